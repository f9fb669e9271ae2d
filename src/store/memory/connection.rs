//! One client's way to a store in memory.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::FutureExt;
use parking_lot::Mutex;
use tokio::task::yield_now;

use super::server::{ConnectionId, Server};
use crate::base::error::{Error, Result};
use crate::store::{
    ClientHolds, Instance, Key, Master, Pending, RecordKey, RecordStore, Reply, Response, Step, Subscriber,
    Subscription, Topic,
};

pub(crate) struct Connection {
    server: Arc<Mutex<Server>>,
    id: ConnectionId,
    instance: Instance,
    polling_only: bool,
}

impl Connection {
    pub(super) fn new(server: Arc<Mutex<Server>>, polling_only: bool) -> Self {
        let (id, instance) = server.lock().accept();
        Self { server, id, instance, polling_only }
    }

    /// Runs a request at once. Its future yields first, as one that waits for Redis would, so that a task which takes
    /// locks in a loop does not starve the others.
    pub(crate) fn run<T: Send + 'static>(&self, request: impl FnOnce(&mut Server) -> Result<T>) -> Pending<T> {
        let mut server = self.server.lock();
        let outcome = match server.begin_request() {
            true => request(&mut server),
            false => Err(Error::unavailable("the store in memory is set to be unavailable")),
        };
        yield_now().map(|()| outcome).boxed()
    }

    fn respond(&self, request: impl FnOnce(&mut Server) -> Reply) -> Pending<Response> {
        self.run(|server| {
            let instance = Instance { uptime: Some(server.uptime()), ..self.instance.clone() };
            Ok(Response { reply: request(server), resent: false, instance, left_backlog: None })
        })
    }
}

impl Master for Connection {
    fn address(&self) -> String {
        "memory".into()
    }

    fn connect(&self) -> Pending<Response> {
        self.respond(|_| Reply::Connected)
    }

    fn send(&self, key: &Key, step: &Step, _lease: Option<Duration>) -> Pending<Response> {
        self.respond(|server| server.run(key, step))
    }

    fn scan(&self, prefix: &str, pattern: &str) -> Pending<Vec<String>> {
        self.run(|server| Ok(server.scan(prefix, pattern)))
    }

    fn subscribe(&self, topic: Topic<'_>) -> Subscriber {
        match self.polling_only {
            true => Subscription::new(None, Arc::default()).subscriber(),
            false => self.server.lock().subscribe(self.id, topic),
        }
    }

    fn liveness(&self, topic: Topic<'_>) -> Pending<Option<Subscriber>> {
        let subscriber = self.subscribe(topic);
        self.run(|_| Ok(subscriber.is_live().then_some(subscriber)))
    }

    fn announce(&self, record: &RecordKey) {
        drop(self.run(|server| {
            server.announce(record);
            Ok(())
        }));
    }

    fn records(&self) -> RecordStore<'_> {
        RecordStore::Memory(self)
    }

    fn attach(&self, holds: Arc<dyn ClientHolds>) {
        self.server.lock().clients.insert(self.id, holds);
    }

    fn stop(&self) {
        self.server.lock().disconnect(self.id);
    }
}

//! One worker's way to one master, over a network that a test can spoil.
//!
//! It stands where the Redis transport would, and makes only that one's promises: requests keep their order, a request
//! that was sent twice says so, and an error says whether the request may have run. A copy that was given up on may
//! still arrive at any later time. With one master, it also dials again while the client holds something, has the holds
//! reclaimed when it finds a new run, and holds a reply back until the run's replicas have its write.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{self, FutureExt};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::{Network, Run};
use crate::store::replicas::{PATIENCE, Replicas};
use crate::store::{
    Acquired, ClientHolds, ClientId, Found, Instance, Key, Master, MessageHandler, Pending, RecordKey, RecordStore,
    Reply, Response, Step, Subscriber, Subscription, Topic,
};
use crate::{Error, Result};

/// How soon a client that holds something dials again.
const REDIAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Delay,
    LoseRequests,
    LoseReplies,
    /// A request runs, its reply is lost, and it is sent again.
    Repeat,
    /// A request is held up and sent again, so that its first copy arrives after later ones.
    Reorder,
    LoseMessages,
    /// Only the replies are slow, so Redis has acted long before the client knows.
    DelayReplies,
    Refuse,
}

pub struct Link {
    pub(super) master: usize,
    network: Arc<Network>,
    this: Weak<Self>,
    state: Mutex<State>,
    /// How many requests it has been given.
    pub requests: AtomicU64,
}

struct State {
    /// With the chance that it hits a request.
    fault: Option<(Fault, f64)>,
    /// The worker has been killed.
    dead: bool,
    connection: Option<Arc<dyn Master>>,
    instance: Instance,
    /// The run that it last reached, and what it knows of that run's replicas.
    run: Option<(Arc<Run>, Arc<Mutex<Replicas>>)>,
    holds: Option<Arc<dyn ClientHolds>>,
    /// When the last request in order arrives, and the last reply.
    last_request: Instant,
    last_reply: Instant,
    /// The client's end of its subscription, and the master's.
    subscription: Option<(ClientId, Arc<Subscription>)>,
    subscriber: Option<Subscriber>,
}

impl Link {
    pub(super) fn new(network: &Arc<Network>, master: usize) -> Arc<Self> {
        let state = Mutex::new(State {
            fault: None,
            dead: false,
            connection: None,
            instance: Instance::new(None),
            run: None,
            holds: None,
            last_request: Instant::now(),
            last_reply: Instant::now(),
            subscription: None,
            subscriber: None,
        });
        let link = Arc::new_cyclic(|this| Self {
            master,
            network: network.clone(),
            this: this.clone(),
            state,
            requests: 0.into(),
        });
        network.links.lock().push(link.clone());
        link
    }

    pub fn set_fault(&self, fault: Option<(Fault, f64)>) {
        self.state.lock().fault = fault;
        if matches!(fault, Some((Fault::Refuse, _))) {
            self.disconnect();
        }
    }

    pub fn disconnect(&self) {
        let mut state = self.state.lock();
        let (connection, _subscriber) = (state.connection.take(), state.subscriber.take());
        if let Some((_, subscription)) = state.subscription.as_ref().filter(|(_, it)| it.is_live()) {
            subscription.note_alive(Instant::now());
            subscription.set_broken();
        }
        drop(state);
        if let Some(connection) = connection {
            connection.stop();
            self.keep_dialling();
        }
    }

    /// This stands for the transport's heartbeat, which a Redlock master does not have.
    fn keep_dialling(&self) {
        let link =
            self.this.upgrade().filter(|link| link.network.terms.redlock_masters.is_none() && !link.state.lock().dead);
        if let Some(link) = link {
            self.network.schedule(Instant::now() + REDIAL, async move {
                if link.connection().is_none() {
                    link.keep_dialling();
                }
            });
        }
    }

    pub fn kill(&self) {
        self.state.lock().dead = true;
        self.disconnect();
    }

    /// Connects and subscribes again if need be. Gives `None` if that is refused.
    fn connection(&self) -> Option<Arc<dyn Master>> {
        let mut state = self.state.lock();
        if state.dead || matches!(state.fault, Some((Fault::Refuse, _))) {
            return None;
        }
        let mut holds_to_reclaim = None;
        if state.connection.is_none() {
            let run = self.network.master(self.master)?;
            // The transport learns which run of the master this is before it sends any request.
            let connection = run.memory.connection(false);
            // A store in memory has answered at once, and only yields before it says so.
            let mut greeting = connection.connect();
            let greeting = (0..2).find_map(|_| (&mut greeting).now_or_never()).expect("it yields only once");
            state.instance.update(greeting.unwrap().instance.id.as_deref(), None);
            state.connection = Some(connection);
            if state.run.as_ref().is_none_or(|(known, _)| !Arc::ptr_eq(known, &run)) {
                state.run = Some((run, Arc::default()));
                holds_to_reclaim = state.holds.clone().filter(|_| self.network.terms.redlock_masters.is_none());
            }
        }
        // The caller may be a hold that has its own state locked.
        if let Some(holds) = holds_to_reclaim.filter(|_| !self.network.terms.restart_grace.is_zero()) {
            self.network.schedule(Instant::now(), async move { holds.reclaim() });
        }
        let (connection, (run, replicas)) = (state.connection.clone()?, state.run.as_ref()?);
        replicas.lock().observe(run.sighting());
        if let (Some((client, subscription)), None) = (state.subscription.clone(), &state.subscriber) {
            let (link, receiver) = (self.this.clone(), subscription.clone());
            let forward: MessageHandler = Arc::new(move |message| {
                if let Some(link) = link.upgrade().filter(|link| link.draw_fault() != Some(Fault::LoseMessages)) {
                    let receiver = receiver.clone();
                    link.network
                        .schedule(Instant::now() + link.latency(), async move { receiver.deliver(Some(message)) });
                }
            });
            state.subscriber = Some(connection.subscribe(Topic::Client(client, &Key::new("", ""), &forward)));
            subscription.set_live();
        }
        Some(connection)
    }

    fn is_open(&self, connection: &Arc<dyn Master>) -> bool {
        self.state.lock().connection.as_ref().is_some_and(|open| Arc::ptr_eq(open, connection))
    }

    fn draw_fault(&self) -> Option<Fault> {
        self.state.lock().fault.filter(|&(_, chance)| self.network.rng.lock().f64() < chance).map(|(fault, _)| fault)
    }

    fn up_to(&self, millis: u64) -> Duration {
        Duration::from_millis(self.network.rng.lock().u64(..=millis))
    }

    fn latency(&self) -> Duration {
        self.up_to(if self.draw_fault() == Some(Fault::Delay) { 250 } else { 1 })
    }

    /// When something that is sent after `pause` arrives, behind all that went the same way before it.
    fn in_order(&self, pause: Duration, last: fn(&mut State) -> &mut Instant) -> Instant {
        let arrival = Instant::now() + pause + self.latency();
        let mut state = self.state.lock();
        *last(&mut state) = arrival.max(*last(&mut state));
        *last(&mut state)
    }

    /// Whether the replicas that must have a write lack it for now.
    fn is_unconfirmed(run: &Run, replicas: &Mutex<Replicas>) -> bool {
        replicas.lock().needed() > run.sighting().online
    }

    /// Waits for the replica, or goes on without it if the run is still vouched for after a while. Gives false if neither
    /// comes about.
    async fn confirmation(run: Arc<Run>, replicas: Arc<Mutex<Replicas>>) -> bool {
        if timeout(PATIENCE, run.until_replicated()).await.is_ok() {
            return true;
        }
        let is_vouched_for = *run.is_vouched_for.borrow();
        if is_vouched_for {
            replicas.lock().reduce_to(0);
        }
        is_vouched_for
    }

    fn reply(&self, pause: Duration, outcome: Result<Response>, caller: oneshot::Sender<Result<Response>>) {
        let (link, due) = (self.this.upgrade().unwrap(), self.in_order(pause, |state| &mut state.last_reply));
        self.network.schedule(due, async move {
            // The client knows a run of the master from its first connection on, whichever one this reply came by.
            let _ = caller.send(outcome.map(|mut response| {
                let known = &link.state.lock().instance;
                if known.id == response.instance.id {
                    response.instance.first_seen = known.first_seen;
                }
                response
            }));
        });
    }
}

fn says_held(response: &Response) -> bool {
    matches!(response.reply, Reply::Acquired(Acquired::Granted(_)) | Reply::Found(Found::Held))
}

impl Master for Link {
    fn address(&self) -> String {
        format!("master {}", self.master)
    }

    fn connect(&self) -> Pending<Response> {
        unreachable!("workers connect lazily")
    }

    fn send(&self, key: &Key, step: &Step, _lease: Option<Duration>) -> Pending<Response> {
        self.requests.fetch_add(1, Relaxed);
        let (caller, response) = oneshot::channel();
        let response = response.map(|response| response.unwrap_or_else(|_| Err(Error::closed()))).boxed();
        let Some(connection) = self.connection() else {
            self.reply(Duration::ZERO, Err(Error::unavailable("the connection was refused")), caller);
            return response;
        };
        // A copy goes to the run of the master that it was sent to, even if another has started since.
        let (key, step) = (key.clone(), step.clone());
        let copy = || {
            let (connection, key, step) = (connection.clone(), key.clone(), step.clone());
            async move { connection.send(&key, &step, None).await }
        };
        let turn = self.network.take_turn(self.master);
        let in_order = |pause| self.in_order(turn + pause, |state| &mut state.last_request);
        let fault = self.draw_fault();
        let resent = matches!(fault, Some(Fault::Repeat | Fault::Reorder));
        match fault {
            Some(Fault::Repeat) => self.network.schedule(in_order(Duration::ZERO), copy().map(drop)),
            Some(Fault::Reorder) => self.network.schedule(Instant::now() + self.up_to(900), copy().map(drop)),
            _ => {}
        }
        let (link, running, connection) = (self.this.upgrade().unwrap(), copy(), connection.clone());
        let (run, replicas) = self.state.lock().run.clone().unwrap();
        let needs_replicas =
            matches!(step, Step::Acquire(_) | Step::Renew(_) | Step::Reclaim(_) | Step::Transfer(_) | Step::Release(_));
        self.network.schedule(in_order(self.up_to(if resent { 30 } else { 0 })), async move {
            let outcome = if fault == Some(Fault::LoseRequests) { None } else { Some(running.await) };
            match outcome.filter(|_| link.is_open(&connection) && fault != Some(Fault::LoseReplies)) {
                Some(Ok(response))
                    if needs_replicas && says_held(&response) && Self::is_unconfirmed(&run, &replicas) =>
                {
                    tokio::spawn(async move {
                        let is_closed = async {
                            while link.is_open(&connection) {
                                sleep(REDIAL).await;
                            }
                        };
                        let is_confirmed = tokio::select! {
                            biased;
                            () = is_closed => false,
                            is_confirmed = Self::confirmation(run, replicas) => is_confirmed,
                        };
                        let error = || Error::unavailable("no replica confirmed the write").after_sending(true);
                        let outcome = is_confirmed.then_some(Response { resent, ..response }).ok_or_else(error);
                        link.reply(Duration::ZERO, outcome, caller);
                    });
                }
                Some(outcome) => {
                    let pause = if fault == Some(Fault::DelayReplies) { link.up_to(250) } else { Duration::ZERO };
                    link.reply(pause, outcome.map(|response| Response { resent, ..response }), caller)
                }
                None => link.reply(link.up_to(100), Err(Error::silent(&link.address()).after_sending(true)), caller),
            }
        });
        response
    }

    fn scan(&self, _: &str, _: &str) -> Pending<Vec<String>> {
        unreachable!("workers do not list locks")
    }

    fn subscribe(&self, topic: Topic<'_>) -> Subscriber {
        let Topic::Client(client, ..) = topic else { unreachable!("workers use no recipe and no Redisson lock") };
        let new = || (client, Subscription::new(topic.handler(), Arc::default()));
        let subscriber = self.state.lock().subscription.get_or_insert_with(new).1.subscriber();
        self.connection();
        subscriber
    }

    fn liveness(&self, topic: Topic<'_>) -> Pending<Option<Subscriber>> {
        future::ok(Some(self.subscribe(topic)).filter(Subscriber::is_live)).boxed()
    }

    fn announce(&self, _: &RecordKey) {
        unreachable!("workers use no recipe")
    }

    fn records(&self) -> RecordStore<'_> {
        unreachable!("workers use no recipe")
    }

    fn attach(&self, holds: Arc<dyn ClientHolds>) {
        self.state.lock().holds = Some(holds);
    }

    fn confirms_grants(&self, _: &Key) -> bool {
        self.state.lock().run.as_ref().is_some_and(|(_, replicas)| replicas.lock().needed() > 0)
    }

    fn stop(&self) {
        self.kill();
    }
}

//! Runs a test of a recipe on a Redis server, and in memory on the paused clock.

use std::sync::atomic::{AtomicU32, Ordering};

use super::*;

/// Tests named `<function>::redis` and `<function>::memory`, for functions that take a [`Store`].
macro_rules! on_each_store {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            #[tokio::test]
            async fn redis() {
                super::$test(super::Store::Redis).await;
            }

            #[tokio::test(start_paused = true)]
            async fn memory() {
                super::$test(super::Store::Memory).await;
            }
        })+
    };
}
pub(super) use on_each_store;

#[derive(Clone, Copy)]
pub(super) enum Store {
    Redis,
    Memory,
}

pub(super) struct Running {
    url: String,
    observer: Client,
    _server: Option<Server>,
}

impl Store {
    /// Starts an empty one, and connects a client to it.
    pub(super) async fn start(self) -> (Running, Client) {
        static NAMES_USED: AtomicU32 = AtomicU32::new(0);
        let server = match self {
            Self::Redis => Some(Server::start().await.unwrap()),
            Self::Memory => None,
        };
        let in_memory = || format!("memory://recipes-{}", NAMES_USED.fetch_add(1, Ordering::Relaxed));
        let url = server.as_ref().map_or_else(in_memory, Server::url);
        let (observer, client) = (connect(&url).await, connect(&url).await);
        (Running { url, observer, _server: server }, client)
    }
}

impl Running {
    pub(super) fn url(&self) -> String {
        self.url.clone()
    }

    /// Waits until `count` waiters stand in the queue of a lock.
    pub(super) async fn queued(&self, count: usize) {
        eventually("the waiters are queued", async || self.has_queued(count).await).await;
    }

    pub(super) async fn has_queued(&self, count: usize) -> bool {
        self.observer.list("*").await.unwrap().iter().any(|lock| lock.waiters.len() == count)
    }

    pub(super) async fn all_released(&self) {
        eventually("the locks are released", async || self.observer.list("*").await.unwrap().is_empty()).await;
    }

    /// Its holder is not told.
    pub(super) async fn remove_lock(&self, name: &str) {
        assert!(self.observer.force_release(name).await.unwrap());
    }
}

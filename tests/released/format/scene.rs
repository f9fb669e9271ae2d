//! Two clients on a new server, and the recording of what they do to it.

use redlatch::kind::Kind;
use redlatch::testing::Server;
use redlatch::{Client, Guard, Lock, Result, Target};
use tokio::task::JoinHandle;

use super::dump::dump;
use super::monitor::{Message, Monitor};
use super::normal::Normaliser;
use crate::fixtures::{WAITER_LEASE, hours, now_ms, patient_builder, subscription};
use crate::raw::Raw;
use crate::recorded::assert_unchanged;
use crate::wait::{eventually, secs, soon, within};

pub struct Scene {
    pub server: Server,
    pub ada: Client,
    /// The one who waits.
    pub bob: Client,
    bobs_id: String,
    pub normaliser: Normaliser,
    monitor: Monitor,
    /// Published, and not yet shown.
    messages: Vec<Message>,
    text: String,
}

/// Plays a scene on one plain server, and compares it with `recorded/format/<name>.txt`.
pub async fn play(name: &str, scene: impl AsyncFnOnce(&mut Scene)) {
    let server = Server::start().await.unwrap();
    let url = server.url();
    play_on(server, url.into(), name, scene).await;
}

pub async fn play_on(server: Server, target: Target, name: &str, play: impl AsyncFnOnce(&mut Scene)) {
    within(secs(120), "the scene", async {
        // A commit's window is 2 s more, and so a whole hour.
        let builder = patient_builder(target).request_timeout(hours(1) - secs(2));
        let (ada, bob) = (builder.clone().connect().await.unwrap(), builder.connect().await.unwrap());
        let (adas_id, bobs_id) = (id_of(&ada, &server).await, id_of(&bob, &server).await);
        let run = server.info("run_id").await.unwrap();
        let known = [(adas_id, "<ada>"), (bobs_id.clone(), "<bob>"), (run, "<run>")];
        let normaliser = Normaliser::new(now_ms(&server).await, known.map(|(text, name)| (text, name.into())).into());
        let monitor = Monitor::start(&server).await;
        let (messages, text) = Default::default();
        let mut scene = Scene { server, ada, bob, bobs_id, normaliser, monitor, messages, text };
        play(&mut scene).await;
        assert_unchanged(&format!("format/{name}"), scene.text.trim_start());
    })
    .await;
}

/// Leaves the server empty.
async fn id_of(client: &Client, server: &Server) -> String {
    let guard = client.mutex("id").lock().await.unwrap();
    let stored: String = server.query(&["GET", "lock:id"]).await;
    guard.release().await.unwrap();
    server.run(&["FLUSHALL"]).await;
    let id = stored.split([' ', ':']).nth(2).unwrap();
    assert!(id.len() == 32 && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')), "{stored}");
    id.into()
}

impl Scene {
    /// Records the messages since the last time, and every key.
    pub async fn show(&mut self, title: &str) {
        assert!(self.show_if_it_has("", title).await);
    }

    /// The same, unless no key's name starts so. It is for keys that soon expire.
    pub async fn show_if_it_has(&mut self, key: &str, title: &str) -> bool {
        let keys = dump(&self.server).await;
        if !keys.iter().any(|found| found.name.starts_with(key)) {
            return false;
        }
        let now_ms = now_ms(&self.server).await;
        self.messages.extend(self.monitor.messages(&self.server).await);
        let lines = self.normaliser.describe(now_ms, &std::mem::take(&mut self.messages), &keys);
        self.text += &format!("\n# {title}\n{}\n", lines.join("\n"));
        true
    }

    /// Adds a line to what was last shown.
    pub fn note(&mut self, line: &str) {
        self.text += &format!("{}\n", self.normaliser.rename(line));
    }

    /// Waits for a subscriber to a channel whose name ends so, and notes it.
    pub async fn note_listener(&mut self, ending: &str) {
        let subscription = subscription(&self.server, ending).await;
        self.note(&subscription);
    }

    pub async fn note_bob_listening(&mut self) {
        self.note_listener(&self.bobs_id.clone()).await;
    }

    pub async fn until_published(&mut self) {
        eventually("a message is published", async || {
            self.messages.extend(self.monitor.messages(&self.server).await);
            !self.messages.is_empty()
        })
        .await;
    }

    /// Waits until the lowest score in the queue of `stock` is that of a monitor, which starts with this digit.
    pub async fn until_monitored(&self, digit: u8) {
        let lowest = ["ZRANGE", "lock:__redlatch:{41171}:queue:stock", "0", "0", "WITHSCORES"];
        let is_monitor = |found: Vec<String>| found.last().is_some_and(|score| score.starts_with(&format!("-{digit}")));
        eventually("there is a monitor", async || is_monitor(self.server.query(&lowest).await)).await;
    }

    /// Recipes release their locks in the background.
    pub async fn until_none_like(&self, pattern: &str) {
        eventually("the lock is released", async || self.server.keys(pattern).await.is_empty()).await;
    }

    /// Returns once one of Bob's handles stands in the queue of `name`, and he listens.
    pub async fn queue<K: Kind>(&self, name: &str, lock: Lock<K>) -> Waiting<K> {
        let waiters = async || self.ada.inspect(name).await.unwrap().waiters.len();
        let before = waiters().await;
        let waiting = tokio::spawn(lock.lock());
        eventually("it stands in the queue", async || waiters().await > before).await;
        subscription(&self.server, &self.bobs_id).await;
        Waiting(waiting)
    }
}

pub struct Waiting<K: Kind>(JoinHandle<Result<Guard<K>>>);

impl<K: Kind> Waiting<K> {
    /// The guard, once it has been extended to its whole TTL.
    pub async fn served(self) -> Guard<K> {
        let guard = soon("the hand-over", self.0).await.unwrap().unwrap();
        eventually("the grant is extended", async || guard.valid_for() > WAITER_LEASE).await;
        guard
    }
}

//! Format version 1 as literal data, put into a real server for today's client to read.
//!
//! This is what the released clients leave in Redis. Every later release must pass with the same
//! data, so add to it and change none.

pub mod fixtures;
mod locks;
mod recipes;
mod stocks;

use redlatch::Client;
use redlatch::testing::Server;
use test_support::Raw;

use self::fixtures::{hours, now_ms, patient_client};

/// The fence counter of `lock:stock`.
const COUNTER: &str = "lock:__redlatch:{41171}:fence";
/// The id of the client that wrote the data.
const OLD: &str = "0123456789abcdef0123456789abcdef";
const FENCE: u64 = 1_700_000_000_000_001;

struct Planted {
    server: Server,
    client: Client,
}

impl Planted {
    async fn start(commands: &[&[&str]]) -> Self {
        let server = Server::start().await.unwrap();
        let planted = Self { client: patient_client(server.url()).await, server };
        planted.add(commands).await;
        planted
    }

    /// Runs the commands, with `<old>` and `<replid>` filled in, and the time in ms for `<in-1h>` and `<1h-ago>`.
    /// The key of each gets an hour to live.
    async fn add(&self, commands: &[&[&str]]) {
        let (now, hour) = (now_ms(&self.server).await, hours(1).as_millis() as u64);
        let blanks = [
            ("<old>", OLD.into()),
            ("<replid>", self.server.info("master_replid").await.unwrap()),
            ("<in-1h>", (now + hour).to_string()),
            ("<1h-ago>", (now - hour).to_string()),
        ];
        let fill = |word: &&str| blanks.iter().fold(word.to_string(), |word, (blank, text)| word.replace(blank, text));
        let mut all = redis::pipe();
        for command in commands {
            let words: Vec<_> = command.iter().map(fill).collect();
            all.cmd(&words[0]).arg(&words[1..]).cmd("PEXPIRE").arg(&words[1]).arg(hour);
        }
        all.cmd("PING").atomic().exec_async(&mut self.server.connection().await).await.unwrap();
    }

    /// What `inspect` says of each holder of `stock`.
    async fn holders(&self) -> Vec<String> {
        let status = self.client.inspect("stock").await.unwrap();
        assert_eq!(status.foreign, None);
        let describe = |it: &redlatch::inspect::Holder| {
            assert!(it.time_left > hours(1) / 2, "{it:?}");
            let (party, limit, fence) = (&it.party, it.limit, it.fence.map(u64::from));
            format!("{} {party:?} {}/{limit:?} {fence:?} {}@{} {:?}", it.kind, it.count, it.process, it.host, it.label)
        };
        status.holders.iter().map(describe).collect()
    }

    /// Asserts that nothing which needs `stock` to itself can have it.
    async fn assert_excludes(&self) {
        let (client, stranger) = (&self.client, "stranger".parse().unwrap());
        assert!(client.mutex("stock").try_lock().await.unwrap().is_none());
        assert!(client.reentrant("stock", &stranger).try_lock().await.unwrap().is_none());
        assert!(client.rwlock("stock").write().try_lock().await.unwrap().is_none());
        assert!(client.group("stock", "strangers").try_lock().await.unwrap().is_none());
    }
}

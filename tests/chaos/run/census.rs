//! Looks at what is in Redis, past the relays.

use std::collections::HashSet;

use chaos::history::Event;
use redis::RedisResult;
use redlatch::testing::Server;
use test_support::{Deployment, Raw, millis};
use tokio::time::sleep;

use crate::journal::Journal;

/// Counted rather than timed, so that a busy machine gets longer. It is several of the longest leases.
const LOOKS_FOR_LEFTOVERS: usize = 100;

/// What a key has in its name if it is meant to outlive its users: a fence counter, a recipe's record, the marker of a
/// server's run, or what is swept on a server that evicts only while some client is active.
const LASTING: [&str; 15] = [
    "}:tag:",
    "}:family:",
    "}:cleared:",
    "}:fence",
    "}:cache:",
    "}:idempotent:",
    "}:job:",
    "}:stock:",
    "}:expiry:stock:",
    "}:sale:",
    "}:expiry:sale:",
    "}:events:sale:",
    "}:run",
    "}:deadlines",
    "}:copies",
];
/// The keys with which the nemesis fills a server start with this.
pub const FILLER: &str = "filler:";

/// Notes each key when it is first seen, and again if it loses its expiry. It never returns.
pub async fn note_keys(deployment: &Deployment, journal: &Journal) {
    let mut seen = HashSet::new();
    loop {
        for server in deployment.servers() {
            // It may be down, or be a cluster's replica.
            for (name, expires) in keys_of(server).await.unwrap_or_default() {
                if !name.starts_with(FILLER) && seen.insert((name.clone(), expires)) {
                    journal.note(Event::Key { name, expires });
                }
            }
        }
        sleep(millis(300)).await;
    }
}

async fn keys_of(server: &Server) -> RedisResult<Vec<(String, bool)>> {
    let mut connection = server.try_connection().await?;
    let names: Vec<String> = redis::cmd("KEYS").arg("*").query_async(&mut connection).await?;
    let mut questions = redis::pipe();
    for name in &names {
        questions.pttl(name);
    }
    let left: Vec<i64> = questions.query_async(&mut connection).await?;
    Ok(names.into_iter().zip(left).map(|(name, left)| (name, left != -1)).collect())
}

/// Waits for all other keys to go, and notes what stays.
pub async fn note_leftovers(deployment: &Deployment, journal: &Journal) {
    let mut left = Vec::new();
    for _ in 0..LOOKS_FOR_LEFTOVERS {
        left.clear();
        for server in deployment.servers() {
            let keys = server.keys("*").await.into_iter();
            let is_lasting = |key: &String| LASTING.iter().any(|part| key.contains(part)) || key.starts_with(FILLER);
            left.extend(keys.filter(|key| !is_lasting(key)));
        }
        if left.is_empty() {
            break;
        }
        sleep(millis(100)).await;
    }
    left.into_iter().for_each(|key| journal.note(Event::Leftover(key)));
}

//! Looks at what is in Redis, past the relays.

use std::collections::HashSet;

use redis::RedisResult;
use redlatch::testing::Server;
use tokio::time::sleep;

use crate::history::Event;
use crate::journal::Journal;
use crate::support::{Deployment, Raw, millis};

/// Counted rather than timed, so that a busy machine gets longer. It is several of the longest leases.
const LOOKS_FOR_LEFTOVERS: usize = 100;

/// What a key has in its name if it is meant to outlive its users: a fence counter, or a recipe's record.
const LASTING: [&str; 6] = ["}:fence", "}:cache:", "}:idempotent:", "}:job:", "}:stock:", "}:expiry:stock:"];

/// Notes each key when it is first seen, and again if it loses its expiry. It never returns.
pub async fn note_keys(deployment: &Deployment, journal: &Journal) {
    let mut seen = HashSet::new();
    loop {
        for server in deployment.servers() {
            // It may be down, or be a cluster's replica.
            for (name, expires) in keys_of(server).await.unwrap_or_default() {
                if seen.insert((name.clone(), expires)) {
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
            left.extend(keys.filter(|key| !LASTING.iter().any(|part| key.contains(part))));
        }
        if left.is_empty() {
            break;
        }
        sleep(millis(100)).await;
    }
    left.into_iter().for_each(|key| journal.note(Event::Leftover(key)));
}

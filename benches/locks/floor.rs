//! The least that a mutex can cost when requests that are ready share a script call.
//!
//! It does redlatch's work in Redis: it issues a fence, looks for a queue, and checks the owner at the release. It does none of
//! the client's: no renewal, no retry, no cancellation, no waiting. So it is a limit to measure against, and not a lock to use.

use std::sync::Arc;

use redis::Script;
use redis::aio::MultiplexedConnection;
use tokio::sync::{mpsc, oneshot};

const MOST_IN_A_CALL: usize = 32;

/// Both scripts take the locks and then their queues as keys, and a value for each lock. They give how many steps succeeded.
const TAKE: &str = "
    if redis.call('EXISTS', unpack(KEYS, #ARGV + 1)) ~= 0 then return 0 end
    local time, taken = redis.call('TIME'), 0
    local fence = string.format('%d%06d', time[1], time[2])
    redis.call('SET', 'floor:fence', fence, 'PX', 3600000, 'GET')
    for at, value in ipairs(ARGV) do
      if redis.call('SET', KEYS[at], fence .. value, 'NX', 'PX', '30000') then taken = taken + 1 end
    end
    return taken";
const RELEASE: &str = "
    if redis.call('EXISTS', unpack(KEYS, #ARGV + 1)) ~= 0 then return 0 end
    local own = {}
    for at, held in ipairs(redis.call('MGET', unpack(KEYS, 1, #ARGV))) do
      if held and string.sub(held, 17) == ARGV[at] then own[#own + 1] = KEYS[at] end
    end
    return redis.call('DEL', unpack(own))";

struct Step {
    name: Arc<str>,
    value: Arc<str>,
    done: oneshot::Sender<()>,
}

/// Sends the steps of one script.
#[derive(Clone)]
pub struct Batches(mpsc::UnboundedSender<Step>);

impl Batches {
    async fn start(mut connection: MultiplexedConnection, source: &str) -> Self {
        let sha = Script::new(source).load_async(&mut connection).await.unwrap();
        let (sender, mut steps) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(first) = steps.recv().await {
                tokio::task::yield_now().await;
                let ready = std::iter::from_fn(|| steps.try_recv().ok()).take(MOST_IN_A_CALL - 1);
                tokio::spawn(call(connection.clone(), sha.clone(), [first].into_iter().chain(ready).collect()));
            }
        });
        Self(sender)
    }

    pub async fn run(&self, name: &Arc<str>, value: &Arc<str>) {
        let (done, is_done) = oneshot::channel();
        self.0.send(Step { name: name.clone(), value: value.clone(), done }).unwrap();
        is_done.await.expect("the step succeeds");
    }
}

async fn call(mut connection: MultiplexedConnection, sha: String, batch: Vec<Step>) {
    let mut command = redis::cmd("EVALSHA");
    command.arg(sha).arg(2 * batch.len());
    for step in &batch {
        command.arg(&*step.name);
    }
    for step in &batch {
        command.arg(["queue:", &step.name].concat());
    }
    for step in &batch {
        command.arg(&*step.value);
    }
    assert_eq!(command.query_async::<usize>(&mut connection).await.unwrap(), batch.len());
    for step in batch {
        let _ = step.done.send(());
    }
}

#[derive(Clone)]
pub struct Floor {
    pub take: Batches,
    pub release: Batches,
}

impl Floor {
    pub async fn start(connection: MultiplexedConnection) -> Self {
        Self {
            take: Batches::start(connection.clone(), TAKE).await,
            release: Batches::start(connection, RELEASE).await,
        }
    }
}

//! The real server: calls to the script, and ways to see and age what it stores
//! that follow `docs/reference/format.md` and do not go through it.

use std::time::Duration;

use redis::{Connection, FromRedisValue, Value, cmd};

use super::messages::{Messages, Published};
use super::ticks::{TICK_MS, Ticks, span, ticks_of_ms};
use crate::store::redis::protocol::batch::{self, Delivery};
use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::hold;
use crate::store::redis::protocol::keys::Keys;
use crate::store::redis::protocol::script::LOCK;
use crate::store::redis::protocol::server::ServerTerms;
use crate::store::{HoldInfo, Key, Role, Token};
use crate::testing::Server;

/// Only so that a broken server fails the test instead of hanging it.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const END_OF_CALL: &str = "end of call";

pub(super) struct Redis {
    commands: Connection,
    listener: Connection,
    keys: Vec<Key>,
    evicts: bool,
}

pub(super) struct Snapshot {
    pub(super) now_us: u64,
    pub(super) locks: Vec<StoredLock>,
}

pub(super) struct StoredLock {
    /// Those alive.
    pub(super) holders: Vec<StoredHolder>,
    pub(super) key_left: Ticks,
    pub(super) foreign: Option<Foreign>,
    pub(super) queue: Vec<StoredWaiter>,
    pub(super) queue_left: Ticks,
}

#[derive(Debug, PartialEq)]
pub(super) struct StoredHolder {
    pub(super) token: Token,
    pub(super) role: Role,
    pub(super) fence: u64,
    pub(super) left: Ticks,
}

#[derive(Debug, PartialEq)]
pub(super) struct StoredWaiter {
    pub(super) token: Token,
    pub(super) role: Role,
    pub(super) place: i64,
    /// At zero it is dead. It keeps its place until a step comes upon it.
    pub(super) left: Ticks,
    pub(super) stamp: u64,
    pub(super) fence_count: u32,
    pub(super) only_woken: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Foreign {
    pub(super) key_type: String,
    pub(super) left: Option<Ticks>,
    /// As DUMP gives it.
    content: Vec<u8>,
}

pub(super) fn by_token(mut holders: Vec<StoredHolder>) -> Vec<StoredHolder> {
    holders.sort_by_key(|holder| holder.token);
    holders
}

/// As `snapshot.lua` gives one.
type RawLock = (String, i64, Option<Vec<u8>>, Vec<RawHolder>, i64, Vec<RawWaiter>);
type RawHolder = (i64, u64, String);
type RawWaiter = (i64, i64, u64, String, u32, String);

impl Redis {
    /// Runs the steps as one batch. Nothing else here knows how a call is sent.
    pub(super) fn send(&mut self, calls: &[Call], terms: ServerTerms<'_>) -> Vec<Value> {
        let (mut command, calls) = (cmd("EVALSHA"), Vec::from_iter(calls));
        batch::write(command.arg(LOCK.sha()), &calls, Delivery::Plain, terms.grace_flags);
        terms.write(&mut command, &calls);
        batch::split(self.query(&command), calls.len()).unwrap()
    }

    pub(super) fn emptied(server: &Server, keys: &[Key], evicts: bool) -> Self {
        let connect = || {
            let connection = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
            connection.set_read_timeout(Some(READ_TIMEOUT)).unwrap();
            connection
        };
        let mut store = Self { commands: connect(), listener: connect(), keys: keys.to_vec(), evicts };
        store.query::<()>(&cmd("FLUSHALL"));
        store.query::<()>(cmd("SCRIPT").arg("LOAD").arg(LOCK.source()));
        cmd("PSUBSCRIBE").arg("*").exec(&mut store.listener).unwrap();
        store
    }

    pub(super) fn run_id(&mut self) -> String {
        self.query::<redis::InfoDict>(cmd("INFO").arg("server")).get("run_id").unwrap()
    }

    /// All that was published since the last time. Messages keep their order, so a last one marks the end.
    pub(super) fn messages(&mut self) -> Messages {
        self.query::<()>(cmd("PUBLISH").arg(END_OF_CALL).arg(""));
        let mut messages = Messages::new();
        loop {
            let (_, _, channel, payload): (String, String, String, Vec<u8>) =
                redis::from_redis_value(self.listener.recv_response().unwrap()).unwrap();
            if channel == END_OF_CALL {
                return messages;
            }
            messages.push_back(Published::parse(&self.keys, &channel, &payload));
        }
    }

    pub(super) fn snapshot(&mut self) -> Snapshot {
        let (now_us, locks): (u64, Vec<Value>) = self.eval(include_str!("snapshot.lua"), self.evicts.into());
        Snapshot { now_us, locks: locks.into_iter().map(read_lock).collect() }
    }

    pub(super) fn age(&mut self, by: Ticks) {
        self.eval(include_str!("age.lua"), by * TICK_MS)
    }

    /// Fences must rise without their counter, provided that the clock has passed them.
    pub(super) fn lose_counters_once_past(&mut self, fence: u64) {
        while let Some(ahead) = fence.checked_sub(self.snapshot().now_us) {
            std::thread::sleep(Duration::from_micros(ahead));
        }
        let counters: Vec<_> = self.keys.iter().map(|key| Keys::of(key).helper(&["fence"])).collect();
        self.query(cmd("DEL").arg(counters))
    }

    pub(super) fn delete(&mut self, key: &Key) {
        self.query(cmd("DEL").arg(key.as_str()))
    }

    pub(super) fn put_foreign(&mut self, key: &Key, key_type: &str, ttl: Option<Ticks>) -> Foreign {
        let (command, rest): (_, &[&str]) = match key_type {
            "string" => ("SET", &["foreign"]),
            "hash" => ("HSET", &["ann", "1"]),
            "zset" => ("ZADD", &["1", "foreign"]),
            _ => ("RPUSH", &["foreign"]),
        };
        self.delete(key);
        self.query::<()>(cmd(command).arg(key.as_str()).arg(rest));
        if let Some(ttl) = ttl {
            self.query::<()>(cmd("EXPIRE").arg(key.as_str()).arg(span(ttl).as_secs()));
        }
        Foreign { key_type: key_type.into(), left: ttl, content: self.query(cmd("DUMP").arg(key.as_str())) }
    }

    /// The script gets each name's lock, queue, counter and counts of waiters.
    fn eval<T: FromRedisValue>(&mut self, script: &str, arg: i64) -> T {
        let of_name = |keys: Keys| {
            let [queue, counts] = ["queue:", "waiting:"].map(|what| keys.helper(&[what, keys.name()]));
            [keys.lock().into(), queue, keys.helper(&["fence"]), counts]
        };
        let keys: Vec<String> = self.keys.iter().map(Keys::of).flat_map(of_name).collect();
        self.query(cmd("EVAL").arg(script).arg(keys.len()).arg(keys).arg(arg))
    }

    fn query<T: FromRedisValue>(&mut self, command: &redis::Cmd) -> T {
        command.query(&mut self.commands).unwrap()
    }
}

fn read_lock(raw: Value) -> StoredLock {
    let (key_type, key_left, foreign, holders, queue_left, queue): RawLock = redis::from_redis_value(raw).unwrap();
    let holders = holders.into_iter().filter(|&(left, ..)| left > 0).map(|(left, fence, hold)| {
        let HoldInfo { token, role, .. } = hold::parse(&hold).unwrap();
        StoredHolder { token, role, fence, left: ticks_of_ms(left) }
    });
    let queue = queue.into_iter().map(|(place, left, stamp, service, fence_count, hold)| {
        let HoldInfo { token, role, .. } = hold::parse(&hold).unwrap();
        StoredWaiter { token, role, place, left: ticks_of_ms(left), stamp, fence_count, only_woken: service == "wake" }
    });
    StoredLock {
        holders: by_token(holders.collect()),
        key_left: ticks_of_ms(key_left),
        foreign: foreign.map(|content| Foreign {
            key_type,
            left: (key_left >= 0).then(|| ticks_of_ms(key_left)),
            content,
        }),
        queue: queue.collect(),
        queue_left: ticks_of_ms(queue_left),
    }
}

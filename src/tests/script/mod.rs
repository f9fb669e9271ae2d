//! Random steps go through the lock script on a real server, and through the lock of the store in memory. Replies,
//! messages and what is stored must agree.
//!
//! Memory takes one step at a time and has no shortcuts, so this also shows that a batch does what its steps would do
//! alone.

mod clients;
mod messages;
mod plan;
mod server;
mod ticks;
mod twin;

use std::cell::RefCell;
use std::collections::BTreeMap;

use redis::Value;

use self::clients::{Clients, Request};
use self::messages::Messages;
use self::plan::{Plan, Round};
use self::server::Redis;
use self::ticks::Ticks;
use self::twin::Twin;
use super::runner::check;
use crate::store::redis::protocol::server::{MemoryPolicy, ServerTerms};
use crate::store::redis::protocol::{reply, steps};
use crate::store::{Acquired, Found, Key, Monitored, Release, Reply, Step};
use crate::testing::Server;

const CASES: u32 = 350;
/// A time, in ms since 1970, that no test lives to see.
const DISTANT_FUTURE: u64 = 9_000_000_000_000;
/// The first two share a slot, and so a fence counter.
const NAMES: [&str; 3] = ["{shop}:a", "{shop}:b", "c d"];
/// A proposal may put the counter 100 ms ahead of the clock, and reserved fences a little more.
const FENCE_LEAD_US: u64 = 110_000;

/// How often each kind of outcome came up.
type Tally = BTreeMap<&'static str, u32>;

#[tokio::test]
async fn the_script_and_the_store_in_memory_agree() {
    let server = Server::start().await.unwrap();
    let tally = RefCell::new(Tally::new());
    let cases = check(CASES, plan::plans(), |plan| Trial::run(&server, &plan, &mut tally.borrow_mut()));

    let tally = tally.into_inner();
    println!("{tally:#?}");
    let replies =
        ["granted", "busy", "foreign", "conflict", "held", "gone", "listed", "reported", "wanted", "monitored"];
    let messages = ["grant message", "wake message", "wanted message", "recall message", "Redisson message"];
    let others = ["postponed", "reclaimable", "eviction"];
    for outcome in replies.iter().chain(&messages).chain(&others).filter(|_| cases >= CASES) {
        assert!(tally.contains_key(outcome), "no case led to {outcome:?}");
    }
}

struct Trial<'a> {
    redis: Redis,
    terms: ServerTerms<'static>,
    keys: [Key; NAMES.len()],
    twins: [Twin; NAMES.len()],
    /// The server's clock, as last seen.
    now_us: u64,
    tally: &'a mut Tally,
}

impl<'a> Trial<'a> {
    fn run(server: &Server, plan: &Plan, tally: &'a mut Tally) {
        let keys = NAMES.map(|name| Key::new("lock:", name));
        let memory = if plan.evicts { MemoryPolicy::Evicts } else { MemoryPolicy::Unlimited };
        let terms = ServerTerms { memory, shares_index: true, prefix: "lock:", ..ServerTerms::default() };
        let mut trial = Self {
            redis: Redis::emptied(server, &keys, plan.evicts),
            terms,
            keys,
            twins: Default::default(),
            now_us: 0,
            tally,
        };
        let mut clients = Clients::new(plan, &trial.redis.run_id());
        trial.compare_stored();
        for round in &plan.rounds {
            match *round {
                Round::Call(ref ops) => {
                    let requests: Vec<_> =
                        ops.iter().filter_map(|op| clients.request(op, &trial.twins, trial.now_us)).collect();
                    trial.call(&requests);
                }
                Round::Age(by) => {
                    trial.redis.age(by);
                    trial.twins.iter_mut().for_each(|twin| twin.age(by));
                }
                Round::Foreign { name, key_type, ttl } => trial.toggle_foreign(name % plan.names, key_type, ttl),
                Round::Grace(begins) if !plan.redlock => {
                    trial.terms.grace_end = begins.then_some(DISTANT_FUTURE);
                    trial.twins.iter_mut().for_each(|twin| twin.is_in_grace = begins);
                }
                Round::Evict if plan.evicts => trial.evict(),
                Round::Grace(_) | Round::Evict => {}
                Round::LoseCounters => {
                    let last_fence = trial.twins.iter().map(|twin| twin.last_fence).max().unwrap();
                    trial.redis.lose_counters_once_past(last_fence);
                }
            }
            trial.compare_stored();
        }
    }

    /// Another library takes the name if it is free, or gives it up if it has it.
    fn toggle_foreign(&mut self, name: usize, key_type: &'static str, ttl: Option<Ticks>) {
        let (twin, key) = (&mut self.twins[name], &self.keys[name]);
        if twin.foreign.is_some() {
            self.redis.delete(key);
            twin.set_foreign(None);
        } else if twin.lock.holders.is_empty() {
            twin.set_foreign(Some(self.redis.put_foreign(key, key_type, ttl)));
        }
    }

    /// The next step on each lock must bring back all that its key had.
    fn evict(&mut self) {
        for name in 0..NAMES.len() {
            if self.twins[name].foreign.is_none() && !self.twins[name].lock.holders.is_empty() {
                self.redis.delete(&self.keys[name]);
                self.call(&[Request { name, step: Step::Inspect(10_000), min_fence: 0 }]);
                self.count("eviction");
            }
        }
    }

    fn call(&mut self, requests: &[Request]) {
        if requests.is_empty() {
            return;
        }
        let calls: Vec<_> =
            requests.iter().map(|request| steps::call(&self.keys[request.name], &request.step, false)).collect();
        let replies = self.redis.send(&calls, self.terms);
        assert_eq!(replies.len(), requests.len(), "one reply for each step");
        let mut messages = self.redis.messages();
        messages.iter().for_each(|message| self.count(message.kind()));
        let mut grants = 0;
        for (at, (request, reply)) in requests.iter().zip(&replies).enumerate() {
            self.compare_reply(request, reply, &requests[..at], &mut messages, &mut grants);
        }
        assert!(messages.is_empty(), "messages for no reason: {messages:?}");
    }

    fn compare_reply(
        &mut self,
        request: &Request,
        value: &Value,
        earlier: &[Request],
        messages: &mut Messages,
        grants: &mut usize,
    ) {
        let of_redis = match request.step {
            Step::Acquire(_) => reply::acquired(value).map(Reply::Acquired),
            Step::Inspect(_) => reply::page(value).map(|page| Reply::Listing(page.listing)),
            Step::Report(_) => reply::reported(value).map(Reply::Reported),
            Step::Monitor(_) => reply::monitored(value).map(Reply::Monitored),
            _ => reply::found(value).map(Reply::Found),
        };
        let of_redis = reply::in_grace(value).unwrap_or_else(|| of_redis.unwrap());
        let [of_memory, of_redis] = self.twins[request.name].run(request, of_redis, messages, grants);
        // Copies of a release in one call may all say that the token held, which it did.
        let released = |request: &Request| {
            if let Step::Release(Release::Token(_, token)) = request.step { Some(token) } else { None }
        };
        let is_copy = released(request).is_some() && earlier.iter().any(|other| released(other) == released(request));
        if !(is_copy && of_redis == Reply::Found(Found::Held)) {
            assert_eq!(of_redis, of_memory, "the reply to {request:?}");
        }
        self.count(match of_redis {
            Reply::Acquired(Acquired::Granted(_)) => "granted",
            Reply::Acquired(Acquired::Busy(busy)) if busy.foreign => "foreign",
            Reply::Acquired(Acquired::Busy(_)) => "busy",
            Reply::Acquired(Acquired::Conflict { .. }) => "conflict",
            Reply::Found(Found::Held) => "held",
            Reply::Found(Found::Gone) => "gone",
            Reply::Reported(_) => "reported",
            Reply::Monitored(Monitored::Wanted) => "wanted",
            Reply::Monitored(_) => "monitored",
            Reply::Postponed(_) => "postponed",
            Reply::Reclaimable => "reclaimable",
            Reply::Listing(_) | Reply::Connected => "listed",
        });
    }

    fn compare_stored(&mut self) {
        let snapshot = self.redis.snapshot();
        self.now_us = snapshot.now_us;
        for (twin, stored) in self.twins.iter().zip(&snapshot.locks) {
            twin.assert_same_as(stored);
            assert!(twin.last_fence <= self.now_us + FENCE_LEAD_US, "fences ran ahead of the clock");
        }
    }

    fn count(&mut self, outcome: &'static str) {
        *self.tally.entry(outcome).or_default() += 1;
    }
}

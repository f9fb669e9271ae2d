//! Writes a history. Times are in milliseconds, and every lease is 400 long.

use std::ops::Range;
use std::time::Duration;

use chaos::checker::{Promise, Verdict, check};
use chaos::history::{
    Answer, CallId, Effect, Event, Failure, Fault, Mode, NEMESIS, Record, Request, Setup, Style, Wait,
};

pub const CALM: u64 = 100_000;

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// For the name "a".
pub fn request(style: Style, mode: Mode) -> Request {
    Request { style, mode, names: vec!["a".into()], wait: Wait::ForEver, ttl: ms(400), grace: None, continues: None }
}

pub fn mutex() -> Request {
    request(Style::Mutex, Mode::Alone)
}

pub fn resumed(ticket: CallId) -> Request {
    Request { continues: Some(ticket), ..request(Style::Resumed, Mode::Alone) }
}

pub fn erased(server: usize) -> Effect {
    Effect::Erased { server, spared: Vec::new() }
}

pub fn failure(kind: &str) -> Failure {
    Failure { kind: kind.into(), message: "a cause".into() }
}

#[derive(Clone)]
pub struct Story {
    pub setup: Setup,
    pub records: Vec<Record>,
}

impl Story {
    /// A round that passes, and in which nothing happens in the first 90 seconds. Its restarts have no grace.
    pub fn new() -> Self {
        let setup = Setup {
            topology: "made-up".into(),
            seed: 0,
            prefix: "lock:".into(),
            restart_grace: ms(0),
            evicts: false,
            has_released_workers: false,
            redlock_masters: None,
            longest_lease: ms(2000),
            semaphore_limit: 3,
            has_recipes: false,
        };
        let mut story = Self { setup, records: Vec::new() };
        for start in (90_000..92_000).step_by(100) {
            story.hold(9, Request { names: vec!["other".into()], ..mutex() }, start..start + 10);
        }
        story.fault(Effect::Hindrance, 90_000..90_100);
        story.note(CALM, NEMESIS, Event::Calm);
        story.note(CALM + 1, 9, Event::Idle { bytes: Some(1000) });
        story
    }

    pub fn note(&mut self, at: u64, by: u32, event: Event) {
        self.records.push(Record { at: ms(at), by, event });
    }

    pub fn fault(&mut self, effect: Effect, during: Range<u64>) {
        self.note(during.end, NEMESIS, Event::Fault(Fault { name: "Fault".into(), since: ms(during.start), effect }));
    }

    pub fn ask(&mut self, worker: u32, request: Request, at: u64) -> CallId {
        let id = CallId(worker, self.records.len() as u32);
        self.note(at, worker, Event::Asked(id, request));
        id
    }

    pub fn call(&mut self, worker: u32, request: Request, during: Range<u64>, answer: Answer) -> CallId {
        let id = self.ask(worker, request, during.start);
        self.note(during.end, worker, Event::Answered(id, answer));
        id
    }

    /// A guard that is seen once, as it is granted.
    pub fn grant(&mut self, worker: u32, request: Request, waiting: Range<u64>, fence: u64) -> CallId {
        let exclusive = matches!(request.mode, Mode::Alone | Mode::Owner(_));
        let fences = vec![fence; if exclusive { request.names.len() } else { 0 }];
        let id = self.call(worker, request, waiting.clone(), Answer::Granted(fences));
        self.note(waiting.end, worker, Event::Held(id, ms(0)));
        id
    }

    pub fn let_go(&mut self, id: CallId, at: u64) {
        self.note(at, id.0, Event::Held(id, ms(100)));
        self.note(at, id.0, Event::LettingGo(id));
        self.note(at, id.0, Event::Over(id));
    }

    pub fn hold_with(&mut self, worker: u32, request: Request, during: Range<u64>, fence: u64) -> CallId {
        let id = self.grant(worker, request, during.start - 1..during.start, fence);
        self.let_go(id, during.end);
        id
    }

    /// Its fence is the time of its grant.
    pub fn hold(&mut self, worker: u32, request: Request, during: Range<u64>) -> CallId {
        self.hold_with(worker, request, during.clone(), during.start)
    }

    pub fn verdict(&self) -> Verdict {
        let mut records = vec![Record { at: ms(0), by: NEMESIS, event: Event::Began(self.setup.clone()) }];
        records.extend(self.records.iter().cloned());
        records.sort_by_key(|record| record.at);
        check(&records).unwrap()
    }

    pub fn with(&self, more: impl FnOnce(&mut Self)) -> Self {
        let mut story = self.clone();
        more(&mut story);
        story
    }

    #[track_caller]
    pub fn passes(&self) {
        let violations = self.verdict().violations;
        assert!(violations.is_empty(), "{violations:#?}");
    }

    #[track_caller]
    pub fn breaks(&self, promise: Promise, words: &str) {
        let violations = self.verdict().violations;
        let found = violations.iter().any(|violation| violation.promise == promise && violation.what.contains(words));
        assert!(found, "no {promise:?} with {words:?} in {violations:#?}");
    }
}

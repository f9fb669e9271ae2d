//! What one task chooses to do.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use redlatch::kind::{Fenced, Kind};
use redlatch::{Guard, Lock};
use tokio::time::sleep;

use super::HOT_NAMES;
use super::millis;
use super::{TTL, Worker};
use crate::history::{CallId, Mode, RETENTION, Request, Style, Wait};

/// Far longer than the grace, so that a cut shows.
const WATCHED_TTL: Duration = millis(1500);
const GRACE: Duration = millis(400);
const CROWD: usize = 4;

pub(super) struct Task {
    pub(super) worker: Arc<Worker>,
    pub(super) rng: Rng,
    /// It keeps each lock for several leases, so that every fault finds a holder to wrong.
    pub(super) resident: bool,
}

pub(super) fn fence<K: Fenced>(guard: &Guard<K>) -> Vec<u64> {
    vec![guard.fence().get()]
}

fn no_fence<K: Kind>(_: &Guard<K>) -> Vec<u64> {
    Vec::new()
}

impl Task {
    pub(super) fn new(worker: Arc<Worker>, rng: Rng) -> Self {
        Self { worker, rng, resident: false }
    }

    pub(super) async fn run(mut self) {
        let styles = Style::openers(&self.worker.setup);
        while !self.worker.is_calm() {
            match self.rng.u8(..16) {
                0 => self.crowd().await,
                1 => self.send_ticket().await,
                2 if self.one_in(8) => self.leave_unpolled().await,
                _ => {
                    let style = self.rng.choice(&styles).copied().unwrap();
                    self.use_lock(style).await;
                }
            }
            self.resume_tickets().await;
            sleep(self.paced_span(10)).await;
        }
        self.crowd().await;
        self.send_ticket().await;
        self.resume_tickets().await;
        for style in styles {
            self.use_lock(style).await;
        }
    }

    pub(super) async fn reside(mut self) {
        self.resident = true;
        while !self.worker.is_calm() {
            let style = self.rng.choice([Style::Mutex, Style::Watched, Style::Reentrant, Style::Write]).unwrap();
            self.use_lock(style).await;
        }
    }

    pub(super) fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub(super) fn span(&mut self, max_millis: u64) -> Duration {
        millis(self.rng.u64(..=max_millis))
    }

    pub(super) fn paced_span(&mut self, max_millis: u64) -> Duration {
        self.span(max_millis * u64::from(self.worker.slowness))
    }

    /// Kinds keep to their own names for the most part, so that they get to share.
    pub(super) fn request(&mut self, style: Style) -> Request {
        let [brief @ .., x, y] = HOT_NAMES;
        let [a, b, owned, shared, permits, kept] = brief;
        let (mode, usual) = match style {
            Style::Reentrant => (Mode::Owner(self.rng.u8(..2)), owned),
            Style::Redisson => (Mode::Owner(self.rng.u8(2..4)), owned),
            Style::Retained => (if self.one_in(3) { Mode::Read } else { Mode::Alone }, kept),
            Style::Write => (Mode::Alone, shared),
            Style::Read => (Mode::Read, shared),
            Style::Group => (Mode::Group(self.rng.u8(..2)), shared),
            Style::Semaphore => (Mode::Permits(self.rng.u32(1..=2)), permits),
            _ => (Mode::Alone, if self.rng.bool() { a } else { b }),
        };
        let names = match style {
            Style::Unique => {
                let CallId(process, serial) = self.worker.new_call();
                vec![format!("unique-{process}-{serial}")]
            }
            _ if self.resident => vec![if self.rng.bool() { x } else { y }.into()],
            Style::All => self.rng.choose_multiple(brief.map(String::from), 2),
            _ if self.one_in(5) => vec![self.rng.choice(brief).unwrap().into()],
            _ => vec![usual.into()],
        };
        let wait = match self.rng.u8(..5) {
            _ if self.worker.is_calm() => Wait::ForEver,
            0 => Wait::No,
            1 => Wait::For(self.span(500)),
            _ => Wait::ForEver,
        };
        let (ttl, grace) = if style == Style::Watched { (WATCHED_TTL, Some(GRACE)) } else { (TTL, None) };
        Request { style, mode, names, wait, ttl, grace, continues: None }
    }

    pub(super) async fn use_lock(&mut self, style: Style) {
        let (request, client) = (self.request(style), self.worker.client.clone());
        let (names, name) = (request.names.clone(), request.names[0].clone());
        let mutex = client.mutex(&name);
        match (style, request.mode) {
            (Style::Retained, _) => self.come_back(request).await,
            (_, Mode::Owner(owner)) => {
                let owner = format!("owner-{owner}").parse().unwrap();
                let is_redisson = style == Style::Redisson;
                let lock = if is_redisson { client.redisson(name, &owner) } else { client.reentrant(name, &owner) };
                self.visit(request, lock, fence).await;
            }
            (_, Mode::Read) => self.visit(request, client.rwlock(name).read(), no_fence).await,
            (_, Mode::Group(group)) => self.visit(request, client.group(name, group.to_string()), no_fence).await,
            (_, Mode::Permits(permits)) => {
                let semaphore = client.semaphore(name, self.worker.setup.semaphore_limit);
                self.visit(request, semaphore.permits(permits), no_fence).await;
            }
            (Style::Write, _) => self.write(request).await,
            (Style::All, _) => {
                let fences = |guard: &Guard<_>| names.iter().map(|name| guard.fence_of(name).unwrap().get()).collect();
                self.visit(request, client.all(&names), fences).await;
            }
            (Style::Fair, _) => self.visit(request, mutex.fair(), fence).await,
            (Style::Priority, _) => {
                let priority = if self.rng.bool() { 1 } else { -1 };
                self.visit(request, mutex.priority(priority), fence).await;
            }
            (Style::Watched, _) => {
                self.visit(request, mutex.ttl(WATCHED_TTL).release_on_disconnect(GRACE), fence).await;
            }
            (Style::Bounded, _) => self.outstay(request, mutex).await,
            _ => self.visit(request, mutex, fence).await,
        }
    }

    async fn visit<K: Kind>(&mut self, request: Request, lock: Lock<K>, fences: impl Fn(&Guard<K>) -> Vec<u64>) {
        if let Some(hold) = self.take(request, lock, fences).await {
            self.work(&hold).await;
            self.give_up(hold).await;
        }
    }

    async fn write(&mut self, request: Request) {
        let lock = self.worker.client.rwlock(&request.names[0]).write();
        let Some(hold) = self.take(request.clone(), lock, fence).await else { return };
        self.work(&hold).await;
        if self.rng.bool() {
            return self.give_up(hold).await;
        }
        let (guard, witness) = hold.let_go();
        let continues = Some(witness.call);
        let request = Request { style: Style::Downgraded, mode: Mode::Read, continues, ..request };
        let reading = self.call(request, async { guard.downgrade().await.map(Some) }, no_fence).await;
        witness.see_end().await;
        if let Some(hold) = reading {
            self.work(&hold).await;
            self.give_up(hold).await;
        }
    }

    /// Takes a lock several times, with pauses that its retention mostly outlasts.
    async fn come_back(&mut self, request: Request) {
        let (client, name, is_mutex) = (self.worker.client.clone(), request.names[0].clone(), self.rng.bool());
        for _ in 0..3 {
            let request = request.clone();
            match request.mode {
                Mode::Read => self.visit(request, client.rwlock(&name).read().retain_for(RETENTION), no_fence).await,
                _ if is_mutex => self.visit(request, client.mutex(&name).retain_for(RETENTION), fence).await,
                _ => self.visit(request, client.rwlock(&name).write().retain_for(RETENTION), fence).await,
            }
            let max_millis = if self.one_in(8) { 120 } else { 5 };
            sleep(self.span(max_millis)).await;
        }
    }

    /// Often keeps the guard until its lease has run out.
    async fn outstay(&mut self, request: Request, mutex: Lock) {
        let (lock, stay) = match self.rng.u8(..4) {
            _ if self.worker.is_calm() => (mutex.renew(false), Duration::ZERO),
            0 => (mutex.min_hold(self.span(50)), Duration::ZERO),
            1 => (mutex.max_hold(millis(100) + self.span(400)), self.span(600)),
            _ => (mutex.renew(false).ttl(TTL / 2), TTL),
        };
        if let Some(hold) = self.take(request, lock, fence).await {
            hold.witness.watch_for(stay).await;
            self.give_up(hold).await;
        }
    }

    /// Tries every name again and again, so that one which is wrongly free is taken at once.
    pub(super) async fn pester(mut self) {
        while !self.worker.is_calm() {
            let request = Request { wait: Wait::No, ..self.request(Style::Mutex) };
            self.touch(HOT_NAMES.map(|name| Request { names: vec![name.into()], ..request.clone() })).await;
            sleep(self.paced_span(80)).await;
        }
    }

    /// Several callers that want one mutex, so that it is passed on locally.
    async fn crowd(&mut self) {
        let request = self.request(Style::Mutex);
        self.touch(vec![request; CROWD]).await;
    }

    /// Asks for these mutexes together, and holds each for an instant.
    async fn touch(&mut self, requests: impl IntoIterator<Item = Request>) {
        let callers = requests.into_iter().map(|request| {
            let mut caller = Self::new(self.worker.clone(), self.rng.fork());
            async move {
                let mutex = caller.worker.client.mutex(&request.names[0]);
                if let Some(hold) = caller.take(request, mutex, fence).await {
                    caller.give_up(hold).await;
                }
            }
        });
        join_all(callers.collect::<Vec<_>>()).await;
    }
}

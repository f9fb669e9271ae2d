//! The recipes that run work under a lease: submissions, jobs and batches. The work notes its lease as a guard's holder
//! would, so the checks of exclusion and fences apply to it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::{FutureExt, join_all};
use parking_lot::Mutex;
use redlatch::recipes::{Json, Submission};
use redlatch::{ErrorKind, Lease};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::super::witness::{LOOK_EVERY, look_at};
use super::super::{TTL, millis};
use super::{Task, Worker, note};
use crate::history::recipes::{Answer, Event, Request};
use crate::history::{self, CallId, Mode, Style, Time, Wait};

/// A new idempotency key comes into use this often, and the last few are tried.
const KEY_PERIOD: Duration = millis(200);
const TICK: Duration = millis(100);
const ITEM_TASKS: usize = 3;

/// A piece of work that a recipe may run.
struct Work {
    worker: Arc<Worker>,
    style: Style,
    /// The recipe asked for its lock no sooner than this.
    asked: Time,
    takes: Duration,
}

/// Notes the end of the work, even if it is dropped.
struct Running<'a>(&'a Worker, CallId);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.host.note(history::Event::LettingGo(self.1));
        self.0.host.note(history::Event::Over(self.1));
    }
}

impl Work {
    async fn run(self, calls: Vec<CallId>, lease: Lease) {
        let (hold, host, names) = (self.worker.new_call(), &*self.worker.host, vec![lease.name().into()]);
        let (style, mode, wait) = (self.style, Mode::Alone, Wait::No);
        let request = history::Request { style, mode, names, wait, ttl: TTL, grace: None, continues: None };
        host.note_at(self.asked, history::Event::Asked(hold, request));
        host.note(history::Event::Answered(hold, history::Answer::Granted(vec![lease.fence().get()])));
        let _running = Running(&self.worker, hold);
        note(host, Event::Started { hold, calls });
        let end = host.now() + self.takes;
        look_at(&lease, hold, host);
        while let Some(left) = end.checked_sub(host.now()) {
            sleep(left.min(LOOK_EVERY)).await;
            look_at(&lease, hold, host);
        }
        note(host, Event::Finished(hold));
    }
}

impl Task {
    fn new_work(&mut self, style: Style) -> Work {
        Work { worker: self.worker.clone(), style, asked: self.worker.host.now(), takes: self.work_time() }
    }

    pub(super) async fn submit(&mut self) {
        let (key, fingerprint) = (self.period(KEY_PERIOD) - self.rng.u64(..5), u8::from(self.one_in(10)));
        let max_wait = if self.rng.bool() { self.span(300) } else { Duration::ZERO };
        let once = self.worker.client.idempotent(key.to_string()).fingerprint([fingerprint]).max_wait(max_wait);
        let work = self.new_work(Style::Submission);
        // Some callers hang up as soon as their work has begun, so that even a short run has interrupted keys.
        let (hangs_up, has_begun) = (self.one_in(4), Notify::new());
        let submit = async |id| {
            let work = |lease| {
                has_begun.notify_one();
                work.run(vec![id], lease).map(move |()| Ok::<_, Infallible>(Json(id)))
            };
            let ran = tokio::select! {
                biased;
                ran = once.run(work) => ran,
                () = has_begun.notified(), if hangs_up => return Ok(Answer::Cancelled),
            };
            let Ok(submission) = match ran {
                Err(error) if error.kind() == ErrorKind::OutcomeUnknown => return Ok(Answer::Interrupted),
                outcome => outcome?,
            };
            Ok(match submission {
                Submission::Ran(_) => Answer::Done,
                Submission::Replayed(Json(first)) => Answer::ResultOf(first),
                Submission::InProgress => Answer::Duplicate,
                _ => Answer::Mismatch,
            })
        };
        self.ask(Request::Submit { key, fingerprint }, submit).await;
    }

    pub(super) async fn offer_tick(&mut self) {
        let (tick, work) = (self.period(TICK) - self.rng.u64(..3), self.new_work(Style::Job));
        let job = self.worker.client.job("report").wait_for_previous(self.span(100));
        let offer = async |id| {
            let scheduled = SystemTime::UNIX_EPOCH + TICK * u32::try_from(tick).unwrap();
            let ran = job.run_tick(scheduled, |lease| work.run(vec![id], lease)).await?;
            Ok(ran.into_output().map_or(Answer::Duplicate, |()| Answer::Done))
        };
        self.ask(Request::Tick(tick), offer).await;
    }

    /// Several callers of one batcher, whose work gives each item back as its result.
    pub(super) async fn submit_items(mut self) {
        let mut other = || Self::new(self.worker.clone(), self.rng.fork());
        // The batcher asks for its lock again only once the last batch has begun.
        let last_batch = Mutex::new((other().worker.host.now(), other()));
        let callers: Vec<_> = (0..ITEM_TASKS).map(|_| other()).collect();
        let batcher = self.worker.client.batcher(move |_, items: Vec<CallId>, lease| {
            let (began, task) = &mut *last_batch.lock();
            let work = task.new_work(Style::Batch);
            let work = Work { asked: std::mem::replace(began, work.asked), ..work };
            work.run(items.clone(), lease).map(|()| Ok::<_, Infallible>(items))
        });
        let callers = callers.into_iter().map(|caller| {
            let batcher = batcher.clone();
            caller.repeat(100, move |task| {
                let batcher = batcher.clone();
                let submit = async move |id| Ok(Answer::ResultOf(batcher.submit("batches", id).await?.unwrap()));
                task.ask(Request::Item, submit).map(drop).boxed()
            })
        });
        join_all(callers.collect::<Vec<_>>()).await;
    }
}

//! A simulated worker process: a client, and the tasks of the workload. It can be paused and killed.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use chaos::history::{self, CallId, Event, Time};
use chaos::workload::{Host, Letter, Worker};
use fastrand::Rng;
use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use redlatch::simulation::{Link, connect};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Size;
use super::world::World;

/// A worker that is not done by then leaves calls unanswered in the history.
const CALM_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Process {
    pub(super) number: history::Process,
    pub(super) links: Vec<Arc<Link>>,
    machine: Arc<Machine>,
    worker: Arc<Worker>,
    tasks: JoinSet<()>,
    _watchdog: JoinSet<()>,
}

struct Machine {
    number: history::Process,
    world: Arc<World>,
    /// While the process is paused, these are the tasks that have been woken.
    paused: Mutex<Option<Vec<Waker>>>,
}

impl Process {
    pub(super) fn start(world: &Arc<World>, number: history::Process, rng: &mut Rng) -> Self {
        let (client, watchdog, links) = connect(&world.network, rng);
        let machine = Arc::new(Machine { number, world: world.clone(), paused: Mutex::default() });
        let worker =
            Worker::new(number, world.setup.clone(), client, machine.clone(), Size::of(world.setup.seed).slowness);
        Self {
            _watchdog: JoinSet::from_iter([machine.clone().run(watchdog)]),
            tasks: worker.tasks(rng.u64(..)).into_iter().map(|task| machine.clone().run(task)).collect(),
            number,
            links,
            machine,
            worker,
        }
    }

    pub(super) fn pause(&self) {
        self.machine.paused.lock().get_or_insert_default();
    }

    /// Its tasks go on in any order.
    pub(super) fn resume(&self, rng: &mut Rng) {
        let mut woken = self.machine.paused.lock().take().unwrap_or_default();
        rng.shuffle(&mut woken);
        woken.into_iter().for_each(Waker::wake);
    }

    pub(super) async fn calm_down(&mut self) {
        self.worker.calm_down();
        if timeout(CALM_LIMIT, std::mem::take(&mut self.tasks).join_all()).await.is_ok() {
            self.machine.note(Event::Idle { bytes: None });
        }
    }
}

/// This kills it. The links go first, so that the guards which are dropped release nothing.
impl Drop for Process {
    fn drop(&mut self) {
        self.links.iter().for_each(|link| link.kill());
    }
}

impl Machine {
    /// Runs a task while the process is not paused, and notes a panic, which tokio would swallow.
    async fn run(self: Arc<Self>, task: BoxFuture<'static, ()>) {
        let mut task = AssertUnwindSafe(task).catch_unwind();
        let outcome = poll_fn(|cx| {
            if let Some(woken) = &mut *self.paused.lock() {
                woken.push(cx.waker().clone());
                return Poll::Pending;
            }
            task.poll_unpin(cx)
        });
        if outcome.await.is_err() {
            self.note(Event::Crashed("a task panicked".into()));
        }
    }
}

impl Host for Machine {
    fn now(&self) -> Time {
        self.world.now()
    }

    fn note_at(&self, at: Time, event: Event) {
        self.world.note_at(at, self.number, event);
    }

    fn post_letter(&self, _sender: CallId, letter: Letter) {
        *self.world.mailbox.lock() = Some(letter);
    }

    fn read_letter(&self) -> Option<Letter> {
        self.world.mailbox.lock().clone()
    }

    fn remove_letter(&self) {
        *self.world.mailbox.lock() = None;
    }
}

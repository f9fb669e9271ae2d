//! Plays one scenario on one deployment.

use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::LazyLock;
use std::thread::available_parallelism;

use futures_util::future::{FutureExt, LocalBoxFuture};
use futures_util::stream::{FuturesUnordered, StreamExt};
use test_support::{SharedDeployment, child};
use tokio::runtime;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::case::{Case, Site};
use super::kinds::{KINDS, Kind};
use super::{ErrorKind, LONG, Topology, fails_saying, puppet, secs, within};

/// Most scenarios only wait, so four fit on a core. More would spoil their timing.
static SEATS: LazyLock<u32> =
    LazyLock::new(|| available_parallelism().map_or(2, |cores| cores.get().min(8) as u32) * 4);
static ROOM: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*SEATS as usize));

type Scenario = fn(Case) -> LocalBoxFuture<'static, ()>;

#[derive(Clone, Copy)]
pub struct Plan {
    only: Option<&'static str>,
    heavy: bool,
}

impl Plan {
    pub const EVERY_KIND: Self = Self { only: None, heavy: false };
    /// Also for scenarios that make their own handles.
    pub const MUTEX: Self = Self::only("mutex");

    pub const fn only(kind: &'static str) -> Self {
        Self { only: Some(kind), heavy: false }
    }

    /// It keeps two cores busy.
    pub const fn heavy(mut self) -> Self {
        self.heavy = true;
        self
    }
}

/// Waits until the machine has room for the plan.
pub async fn take_seats(plan: Plan) -> SemaphorePermit<'static> {
    ROOM.acquire_many(if plan.heavy { 4.min(*SEATS) } else { 1 }).await.unwrap()
}

fn topology_named(name: &str) -> Topology {
    match name {
        "memory" => Topology::Memory,
        "standalone" => Topology::Standalone,
        "pool" => Topology::Pool,
        "sentinel" => Topology::Sentinel,
        "cluster" => Topology::Cluster,
        "redlock" => Topology::Redlock(3),
        _ => panic!("there is no topology named {name}"),
    }
}

pub fn run(topology: &str, plan: Plan, scenario: Scenario) {
    let topology = topology_named(topology);
    let runtime = match topology {
        Topology::Memory => runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap(),
        _ => runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap(),
    };
    if let Some(args) = child::role(puppet::ROLE) {
        return runtime.block_on(puppet::obey(&args));
    }
    let _seats = (topology != Topology::Memory).then(|| runtime.block_on(take_seats(plan)));
    let deployment = runtime.block_on(async {
        let kinds = plan.only.map_or(KINDS, |label| std::slice::from_ref(Kind::labelled(label)));
        let players = kinds.iter().filter(|kind| kind.works_on(topology)).count();
        let site = Rc::new(Site::new(SharedDeployment::take(topology).await, players));
        let mut plays: FuturesUnordered<_> = kinds.iter().map(|kind| play(&site, kind, scenario)).collect();
        within(secs(300), "the scenario", async { while plays.next().await.is_some() {} }).await;
        drop(plays);
        Rc::into_inner(site).expect("no case outlives its scenario").deployment
    });
    // The scenario's clients end with their runtime, so that none of them reaches the deployment's next user.
    drop(runtime);
    deployment.give_back();
}

async fn play(site: &Rc<Site>, kind: &'static Kind, scenario: Scenario) {
    let case = Case::new(site.clone(), kind).await;
    let part = match kind.works_on(case.topology()) {
        true => scenario(case),
        false => is_refused(case).boxed_local(),
    };
    if let Err(panic) = AssertUnwindSafe(part).catch_unwind().await {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        panic!("with the kind {:?}: {}", kind.label, text.unwrap_or_default());
    }
}

async fn is_refused(case: Case) {
    let lock = case.lock(&case.observer());
    fails_saying(lock.lock().await, ErrorKind::Unsupported, "Redlock");
    fails_saying(lock.try_lock().await, ErrorKind::Unsupported, "Redlock");
    fails_saying(lock.try_lock_for(LONG).await, ErrorKind::Unsupported, "Redlock");
}

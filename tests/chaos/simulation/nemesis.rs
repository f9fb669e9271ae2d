//! Injects the faults. The masters have one stream of them and each worker has its own, so they overlap.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chaos::history::{Effect, WORKERS};
use fastrand::Rng;
use futures_util::future::{join, join_all};
use redlatch::simulation::Fault;
use tokio::time::{Instant, sleep};

use super::process::Process;
use super::world::World;
use super::{Scenario, Size};

const NETWORK_FAULTS: [Fault; 8] = [
    Fault::Delay,
    Fault::DelayReplies,
    Fault::LoseRequests,
    Fault::LoseReplies,
    Fault::Repeat,
    Fault::Reorder,
    Fault::LoseMessages,
    Fault::Refuse,
];
/// As a rule this is long enough for a restarted Redlock master to be trusted again.
const UPTIME_MILLIS: Range<u64> = 1000..3500;
/// For what the last fault has held up to arrive.
const DRAIN_TIME: Duration = Duration::from_millis(1000);

pub(super) async fn inject_faults(world: &Arc<World>, processes: &mut [Process], rng: &mut Rng) {
    let end = Instant::now() + Size::of(world.setup.seed).storm;
    let (scenario, own_rng) = (Scenario::of(world.setup.seed), rng.fork());
    let masters = async {
        match scenario {
            Scenario::Restarts => restart_masters(world, own_rng, UPTIME_MILLIS, end).await,
            Scenario::OnlyRestarts => restart_masters(world, own_rng, 200..900, end).await,
            Scenario::Failovers => spoil_replication(world, own_rng, end).await,
        }
    };
    let processes = if scenario == Scenario::OnlyRestarts { &mut [][..] } else { processes };
    join(masters, join_all(processes.iter_mut().map(|process| disturb(world, process, rng.fork(), end)))).await;
    sleep(DRAIN_TIME).await;
}

async fn wait(rng: &mut Rng, millis: Range<u64>) {
    sleep(Duration::from_millis(rng.u64(millis))).await;
}

/// From a fraction of a lease to more than two.
async fn linger(rng: &mut Rng) {
    wait(rng, 20..1000).await;
}

async fn restart_masters(world: &World, mut rng: Rng, uptime_millis: Range<u64>, end: Instant) {
    let is_redlock = world.setup.redlock_masters.is_some();
    loop {
        wait(&mut rng, uptime_millis.clone()).await;
        let master = rng.usize(..world.network.master_count());
        let is_empty = is_redlock || world.setup.restart_grace.is_zero() || rng.bool();
        let data =
            if is_empty { world.network.empty_store() } else { world.network.master(master).unwrap().snapshot() };
        if !is_empty {
            wait(&mut rng, 0..300).await;
        }
        if Instant::now() >= end {
            return;
        }
        let since = world.now();
        world.network.kill_master(master);
        let name = if is_empty { "DataLoss" } else { "ReturnToSnapshot" };
        world.note_fault(name, since, Effect::Erased { server: master, spared: Vec::new() });
        let downtime = if rng.bool() { 5..100 } else { 100..1000 };
        wait(&mut rng, downtime).await;
        world.network.start_master(master, data);
        world.note_fault("Restart", since, Effect::Outage);
        // Otherwise the next restart may well come during the grace.
        if !is_redlock && rng.u8(..3) > 0 {
            sleep(world.setup.restart_grace).await;
        }
    }
}

/// The replica is back and known to every client before the next fault. A failover without it is beyond the promise.
async fn spoil_replication(world: &World, mut rng: Rng, end: Instant) {
    loop {
        let run = world.network.master(0).unwrap();
        run.attach_replica();
        wait(&mut rng, UPTIME_MILLIS).await;
        if Instant::now() >= end {
            return;
        }
        let (since, replica, kind) = (world.now(), run.cut_replica_off(), rng.u8(..4));
        if kind == 0 {
            wait(&mut rng, 100..4500).await;
            world.note_fault("FrozenReplica", since, Effect::Hindrance);
            continue;
        }
        wait(&mut rng, 0..300).await;
        run.begin_failover();
        let (name, master_lives_for) = match kind {
            1 => ("FailoverOfKilled", 0..1),
            2 => ("PlannedFailover", 50..1000),
            _ => ("CutOffMaster", 3000..5000),
        };
        world.network.start_master(0, replica);
        // Some clients go on with the old master for as long as that lives.
        let (staying, moving): (Vec<_>, Vec<_>) = world.network.links_to(0).into_iter().partition(|_| rng.bool());
        moving.iter().for_each(|link| link.disconnect());
        wait(&mut rng, master_lives_for).await;
        staying.iter().for_each(|link| link.disconnect());
        world.note_fault(name, since, Effect::Promoted { spared: Vec::new() });
    }
}

async fn disturb(world: &Arc<World>, process: &mut Process, mut rng: Rng, end: Instant) {
    loop {
        wait(&mut rng, 50..1500).await;
        if Instant::now() >= end {
            return;
        }
        match rng.u8(..10) {
            0 => kill(world, process, &mut rng),
            1 | 2 => pause(world, process, &mut rng).await,
            _ => spoil_network(world, process, &mut rng).await,
        }
    }
}

fn kill(world: &Arc<World>, process: &mut Process, rng: &mut Rng) {
    *process = Process::start(world, process.number + WORKERS, rng);
    world.note_fault("Kill", world.now(), Effect::Hindrance);
}

async fn pause(world: &World, process: &Process, rng: &mut Rng) {
    let since = world.now();
    process.pause();
    linger(rng).await;
    process.resume(rng);
    world.note_fault("Pause", since, Effect::Paused(process.number));
}

async fn spoil_network(world: &Arc<World>, process: &mut Process, rng: &mut Rng) {
    let (fault, since, number) = (rng.choice(NETWORK_FAULTS).unwrap(), world.now(), process.number);
    let count = if rng.bool() { process.links.len() } else { rng.usize(1..=process.links.len()) };
    let (links, chance) = (rng.choose_multiple(process.links.clone(), count), rng.choice([0.1, 0.5, 1.0]).unwrap());
    links.iter().for_each(|link| link.set_fault(Some((fault, chance))));
    match rng.u8(..10) {
        0 => pause(world, process, rng).await,
        1 => {
            linger(rng).await;
            kill(world, process, rng);
        }
        // A lease that was last renewed over a slow network then has to run out.
        _ if fault == Fault::DelayReplies => {
            linger(rng).await;
            links.iter().for_each(|link| link.set_fault(Some((Fault::LoseRequests, 1.0))));
            linger(rng).await;
        }
        _ => linger(rng).await,
    }
    links.iter().for_each(|link| link.set_fault(None));
    let effect = if fault == Fault::Refuse { Effect::Disconnected(number) } else { Effect::Hindered(number) };
    world.note_fault(&format!("{fault:?}"), since, effect);
}

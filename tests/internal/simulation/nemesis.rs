//! Injects the faults. The masters have one stream of them and each worker has its own, so they overlap.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use tokio::time::{Instant, sleep};

use super::history::Effect;
use super::link::Fault;
use super::process::Process;
use super::world::World;
use super::{Size, WORKERS};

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
    // Some promises can be checked only while no network has a fault, so one seed in six has only restarts, and many.
    let (processes, uptime_millis) =
        if world.setup.seed % 6 == 2 { (&mut [][..], 200..900) } else { (processes, UPTIME_MILLIS) };
    let masters = restart_masters(world, rng.fork(), uptime_millis, end);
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
    loop {
        wait(&mut rng, uptime_millis.clone()).await;
        if Instant::now() >= end {
            return;
        }
        let (master, since) = (rng.usize(..world.master_count()), world.now());
        world.kill_master(master);
        world.note_fault("DataLoss", since, Effect::Erased { server: master, spared: Vec::new() });
        let downtime = if rng.bool() { 5..100 } else { 100..1000 };
        wait(&mut rng, downtime).await;
        world.start_master(master);
        world.note_fault("Restart", since, Effect::Outage);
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
    let effect = if fault == Fault::Refuse { Effect::Disconnected(number) } else { Effect::Hindrance };
    world.note_fault(&format!("{fault:?}"), since, effect);
}

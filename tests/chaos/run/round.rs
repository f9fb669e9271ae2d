//! One round on new servers: a storm of faults, then a calm in which every worker must get through.

use std::path::Path;
use std::time::{Duration, Instant};

use chaos::history::{Event, NEMESIS, WORKERS};
use fastrand::Rng;
use futures_util::future::join_all;
use test_support::secs;

use crate::arena::Arena;
use crate::journal::Journal;
use crate::worker::Seat;
use crate::{Args, census, nemesis};

const SHORTEST_STORM: Duration = secs(5);
/// About what it takes to end the last fault and to see the calm through.
const AFTERMATH: Duration = secs(2);

/// Leaves the history in `dir`.
pub async fn play(arena: Arena, seed: u64, share: Duration, dir: &Path, args: &Args) {
    let released = args.released.as_deref();
    let started = Instant::now();
    let mut rng = Rng::with_seed(seed ^ ((arena as u64) << 56));
    let (setup, journal) = (arena.setup(seed, released.is_some()), Journal::create(dir, NEMESIS));
    let deployment = arena.start(&setup).await;
    let new_relays = async |_| match arena {
        Arena::ProxiedRedlock => deployment.relays_to_lasting_proxies().await,
        _ => deployment.relays(),
    };
    let relays = join_all((0..WORKERS).map(new_relays)).await;
    journal.note(Event::Began(setup.clone()));
    let mut seats: Vec<_> = (1..)
        .zip(&relays)
        .map(|(first, relays)| Seat::new(first, relays, &setup, dir, rng.u64(..), released))
        .collect();

    let story = async {
        join_all(seats.iter_mut().map(Seat::await_start)).await;
        let storm = share.saturating_sub(started.elapsed() + AFTERMATH).max(SHORTEST_STORM);
        nemesis::rage(&deployment, &setup, &mut seats, &journal, storm, args.fault, &mut rng).await;
        journal.note(Event::Calm);
        join_all(seats.iter_mut().map(|seat| seat.calm_down(&journal))).await;
        census::note_leftovers(&deployment, &journal).await;
    };
    tokio::select! {
        () = story => {}
        () = census::note_keys(&deployment, &journal) => {}
        _ = journal.note_stalls() => {}
    }
}

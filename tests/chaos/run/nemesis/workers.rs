//! Faults of one worker, and of its view of the network.

use chaos::history::Effect;
use nix::sys::signal::Signal;
use redlatch::testing::{Direction, Flow};
use test_support::millis;

use super::Dice;
use crate::journal::{Journal, now};
use crate::worker::Seat;

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillWorker,
    PauseWorker,
    Network(Network),
}

#[derive(Clone, Copy, Debug)]
enum Network {
    DelayReplies,
    DelayBothWays,
    /// They arrive after those that the client sends again on a new connection.
    LateRequests,
    LateReplies,
    LoseOneReply,
    CutRequests,
    CutReplies,
    Disconnect,
    Refuse,
}

const FAULTS: [Fault; 13] = [
    Fault::KillWorker,
    Fault::PauseWorker,
    Fault::PauseWorker,
    Fault::Network(Network::DelayReplies),
    Fault::Network(Network::DelayBothWays),
    Fault::Network(Network::LateRequests),
    Fault::Network(Network::LateRequests),
    Fault::Network(Network::LateReplies),
    Fault::Network(Network::LoseOneReply),
    Fault::Network(Network::CutRequests),
    Fault::Network(Network::CutReplies),
    Fault::Network(Network::Disconnect),
    Fault::Network(Network::Refuse),
];

pub(super) async fn torment(seat: &mut Seat<'_>, journal: &Journal, mut dice: Dice) {
    let mut deck = Vec::new();
    while let Some(fault) = dice.next(100..1500, &FAULTS, &mut deck).await {
        match fault {
            // A worker that is cut off with its master keeps its connections, so that it has every chance to go on alone.
            _ if seat.relays.is_partitioned() => {}
            Fault::KillWorker => kill(seat, journal).await,
            Fault::PauseWorker => pause(seat, journal, &mut dice).await,
            Fault::Network(fault) => disturb(fault, seat, journal, &mut dice).await,
        }
    }
}

async fn kill(seat: &mut Seat<'_>, journal: &Journal) {
    let since = now();
    seat.replace(journal).await;
    journal.note_fault("KillWorker", since, Effect::Hindrance);
}

async fn pause(seat: &Seat<'_>, journal: &Journal, dice: &mut Dice) {
    let since = now();
    seat.signal(Signal::SIGSTOP);
    dice.linger().await;
    seat.signal(Signal::SIGCONT);
    journal.note_fault("PauseWorker", since, Effect::Paused(seat.process()));
}

async fn disturb(fault: Network, seat: &mut Seat<'_>, journal: &Journal, dice: &mut Dice) {
    let (since, relays) = (now(), seat.relays);
    let all = relays.iter().count();
    let count = if dice.rng.bool() { all } else { dice.rng.usize(1..=all) };
    let delay = Flow::Delay(millis(dice.rng.u64(10..150)));
    for relay in dice.rng.choose_multiple(relays.iter(), count) {
        match fault {
            Network::DelayReplies => relay.set(Direction::Replies, delay),
            Network::DelayBothWays => relay.set(Direction::Both, delay),
            Network::LateRequests => relay.set_open(Direction::Requests, Flow::Hold),
            Network::LateReplies => relay.set_open(Direction::Replies, Flow::Hold),
            Network::LoseOneReply => relay.lose_reply_to("EVAL"),
            Network::CutRequests => relay.set(Direction::Requests, Flow::Drop),
            Network::CutReplies => relay.set(Direction::Replies, Flow::Drop),
            Network::Disconnect => relay.cut(),
            Network::Refuse => relay.refuse(),
        }
    }
    let effect = match fault {
        Network::Disconnect | Network::Refuse => Effect::Disconnected(seat.process()),
        _ => Effect::Hindered(seat.process()),
    };
    match dice.rng.u8(..10) {
        0 => pause(seat, journal, dice).await,
        1 => {
            dice.linger().await;
            kill(seat, journal).await;
        }
        _ => dice.linger().await,
    }
    relays.restore();
    journal.note_fault(&format!("{fault:?}"), since, effect);
}

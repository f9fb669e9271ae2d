//! Time passes only when stored deadlines are moved, by whole ticks. Every lease ends in the middle of a tick, so
//! real time would matter only in a case that took half an hour.

use std::time::Duration;

pub(super) type Ticks = i64;

pub(super) const TICK_MS: i64 = 3_600_000;

/// A lease that ends in the last of so many ticks.
pub(super) fn span(ticks: Ticks) -> Duration {
    Duration::from_millis((ticks * TICK_MS - TICK_MS / 2).try_into().unwrap())
}

/// Zero for what has ended.
pub(super) fn ticks_of_ms(left: i64) -> Ticks {
    (left.max(0) + TICK_MS - 1) / TICK_MS
}

pub(super) fn ticks(left: Duration) -> Ticks {
    ticks_of_ms(left.as_millis().try_into().unwrap())
}

//! The stated limits, and the errors that name them.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::error::{Error, Result};

/// Starts every helper key, after the prefix.
pub(crate) const RESERVED: &str = "__redlatch";

const DAY: u64 = 24 * 60 * 60;

pub(crate) const NAME_BYTES: RangeInclusive<usize> = 1..=1024;
pub(crate) const PREFIX_BYTES: RangeInclusive<usize> = 0..=1024;
pub(crate) const LABEL_BYTES: RangeInclusive<usize> = 0..=256;
/// An owner or a group.
pub(crate) const PARTY_BYTES: RangeInclusive<usize> = 1..=256;
pub(crate) const NAMES_IN_ALL: RangeInclusive<usize> = 1..=1000;
pub(crate) const LOCAL_CACHE_BYTES: RangeInclusive<usize> = 64 << 10..=usize::MAX / 2;
pub(crate) const MASTERS: RangeInclusive<usize> = 1..=15;
pub(crate) const PRIORITY: RangeInclusive<i32> = -1000..=1000;
pub(crate) const TTL: RangeInclusive<Duration> = Duration::from_millis(50)..=Duration::from_secs(30 * DAY);
pub(crate) const UP_TO_TTL: RangeInclusive<Duration> = Duration::ZERO..=*TTL.end();
pub(crate) const MAX_HOLD: RangeInclusive<Duration> = *TTL.start()..=Duration::from_secs(3650 * DAY);
pub(crate) const GRACE: RangeInclusive<Duration> = Duration::from_millis(100)..=*TTL.end();
pub(crate) const RESTART_GRACE: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_secs(600);
pub(crate) const REQUEST_TIMEOUT: RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_secs(3600);

pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    check_bytes(what, name, NAME_BYTES)?;
    check_unreserved(what, name)
}

pub(crate) fn check_unreserved(what: &str, text: &str) -> Result<()> {
    if text.starts_with(RESERVED) {
        return Err(Error::invalid(format!("{what} must not start with {RESERVED}")));
    }
    Ok(())
}

pub(crate) fn check_prefix(prefix: &str) -> Result<()> {
    check_bytes("prefix", prefix, PREFIX_BYTES)?;
    // Such a brace would keep helper keys out of their lock's cluster slot.
    match prefix.split_once('{').map(|(_, rest)| rest.find('}')) {
        Some(None | Some(0)) => Err(Error::invalid("the first { in prefix must be closed, and not empty")),
        _ => Ok(()),
    }
}

#[inline]
pub(crate) fn check_bytes(what: &str, text: &str, bounds: RangeInclusive<usize>) -> Result<()> {
    if bounds.contains(&text.len()) {
        return Ok(());
    }
    let (least, most) = bounds.into_inner();
    Err(Error::invalid(format!("{what} must be {least} to {most} bytes, not {}", text.len())))
}

pub(crate) fn check_number<N: PartialOrd + Display>(what: &str, given: N, bounds: RangeInclusive<N>) -> Result<()> {
    if bounds.contains(&given) {
        return Ok(());
    }
    Err(Error::invalid(format!("{what} must be {} to {}, not {given}", bounds.start(), bounds.end())))
}

#[inline]
pub(crate) fn check_span(what: &str, given: Duration, bounds: RangeInclusive<Duration>) -> Result<()> {
    if bounds.contains(&given) { Ok(()) } else { Err(span_out_of_bounds(what, given, bounds)) }
}

#[cold]
fn span_out_of_bounds(what: &str, given: Duration, bounds: RangeInclusive<Duration>) -> Error {
    let [least, most, given] = [*bounds.start(), *bounds.end(), given].map(in_words);
    Error::invalid(format!("{what} must be {least} to {most}, not {given}"))
}

/// `max_ttl` is the store's bound on every lease, if it has one.
pub(crate) fn check_lease(what: &str, given: Duration, max_ttl: Option<Duration>) -> Result<()> {
    check_span(what, given, TTL)?;
    check_max_ttl(what, given, max_ttl)
}

pub(crate) fn check_max_ttl(what: &str, given: Duration, max_ttl: Option<Duration>) -> Result<()> {
    let Some(max) = max_ttl.filter(|&max| given > max) else {
        return Ok(());
    };
    let [max, given] = [max, given].map(in_words);
    Err(Error::invalid(format!("{what} must be within the Redlock's max_ttl of {max}, not {given}")))
}

pub(crate) fn in_words(span: Duration) -> String {
    match (span.as_secs(), span.subsec_nanos()) {
        (seconds, 0) if seconds > DAY && seconds.is_multiple_of(DAY) => {
            format!("{} days", seconds / DAY)
        }
        (0, nanos) => format!("{} ms", f64::from(nanos / 1000) / 1000.0),
        (seconds, 0) => format!("{seconds} s"),
        _ => format!("{:.3} s", span.as_secs_f64()),
    }
}

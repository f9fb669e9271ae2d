//! Reads the replies of the lock script's steps, and its messages.

use std::time::Duration;

use redis::Value;

use super::hold;
use crate::base::error::{Error, ErrorKind, Result};
use crate::store::{
    Acquired, Busy, ForeignKey, Found, Grant, ListedHolder, ListedWaiter, Listing, Message, Monitored, OwnerHash,
    Reply, Reported, Token,
};

pub(crate) fn unexpected(value: &Value) -> Error {
    let shown: String = format!("{value:?}").chars().take(200).collect();
    Error::new(ErrorKind::Protocol, format!("Redis gave an unexpected reply: {shown}"))
}

pub(crate) fn text(value: &Value) -> Option<&str> {
    match value {
        Value::BulkString(bytes) => std::str::from_utf8(bytes).ok(),
        _ => None,
    }
}

/// The text of the error, if this step of a batch failed.
pub(crate) fn step_error(value: &Value) -> Option<String> {
    match value {
        Value::BulkString(bytes) => bytes.strip_prefix(b"error ").map(|text| String::from_utf8_lossy(text).into()),
        _ => None,
    }
}

/// A negative number means that there is no expiry.
fn time_left(word: &str) -> Option<Option<Duration>> {
    Some(u64::try_from(word.parse::<i64>().ok()?).ok().map(Duration::from_millis))
}

fn grant(fence: &str, count: &str) -> Option<Grant> {
    Some(Grant { fence: fence.parse().ok()?, fence_count: count.parse().ok().filter(|&count| count > 0)? })
}

/// The replies that a step may have in place of its own, during a grace.
pub(crate) fn in_grace(value: &Value) -> Option<Reply> {
    match text(value)? {
        "reclaimable" => Some(Reply::Reclaimable),
        text => Some(Reply::Postponed(Duration::from_millis(text.strip_prefix("postponed ")?.parse().ok()?))),
    }
}

/// Whether the reply says that a token holds a lock.
pub(crate) fn says_held(value: &Value) -> bool {
    matches!(value, Value::BulkString(text) if matches!(text[..], [b'0'..=b'9', ..] | [b'g', b'r', ..] | [b'o', b'k']))
}

pub(crate) fn acquired(value: &Value) -> Result<Acquired> {
    let parse = || {
        let text = text(value)?;
        if text.starts_with(|first: char| first.is_ascii_digit()) {
            return Some(Acquired::Granted(Grant { fence: text.parse().ok()?, fence_count: 1 }));
        }
        Some(match text.split(' ').collect::<Vec<_>>()[..] {
            ["granted", fence, count] => Acquired::Granted(grant(fence, count)?),
            ["busy", left, ahead, whose, ref owner @ ..] if owner.len() <= 1 => Acquired::Busy(Busy {
                expires_in: time_left(left)?,
                ahead: ahead.parse().ok()?,
                foreign: whose == "foreign",
                owner: owner.first().map(|owner| OwnerHash::of(owner)),
            }),
            ["conflict", limit] => Acquired::Conflict { limit: limit.parse().ok()? },
            _ => return None,
        })
    };
    parse().ok_or_else(|| unexpected(value))
}

pub(crate) fn found(value: &Value) -> Result<Found> {
    match text(value) {
        Some("ok") => Ok(Found::Held),
        Some("gone") => Ok(Found::Gone),
        _ => Err(unexpected(value)),
    }
}

pub(crate) fn monitored(value: &Value) -> Result<Monitored> {
    match text(value) {
        Some("wanted") => Ok(Monitored::Wanted),
        Some("quiet") => Ok(Monitored::Quiet),
        Some("began") => Ok(Monitored::Began),
        Some("gone") => Ok(Monitored::Gone),
        _ => Err(unexpected(value)),
    }
}

/// The run id of the server that ran a script, and the least time for which it had been up.
pub(crate) fn identity(value: &Value) -> Option<(&str, Duration)> {
    let (run_id, seconds) = text(value)?.strip_prefix("server ")?.split_once(' ')?;
    // Redis gives the difference of two whole seconds, which can be up to one too many.
    Some((run_id, Duration::from_secs(seconds.parse::<u64>().ok()?.saturating_sub(1))))
}

pub(crate) fn reported(value: &Value) -> Result<Reported> {
    let parse = || {
        let mut words = text(value)?.strip_prefix("reported ")?.split(' ');
        let first_place = Some(words.next()?.parse().ok()?).filter(|&place| place > 0);
        Some(Reported { first_place, owner: words.next().map(OwnerHash::of) })
    };
    parse().ok_or_else(|| unexpected(value))
}

/// Where a page of `inspect` starts.
pub(crate) struct Cursors {
    pub(crate) holders: String,
    pub(crate) waiters: String,
}

impl Cursors {
    /// The cursor of a list that has ended.
    pub(crate) const NONE: &str = "none";

    pub(crate) fn first() -> Self {
        Self { holders: "first".into(), waiters: "first".into() }
    }
}

#[derive(Default)]
pub(crate) struct Page {
    pub(crate) listing: Listing,
    pub(crate) next: Option<Cursors>,
}

pub(crate) fn page(value: &Value) -> Result<Page> {
    let mut page = Page::default();
    for line in value.as_sequence().ok_or_else(|| unexpected(value))? {
        text(line).and_then(|line| add_line(&mut page, line)).ok_or_else(|| unexpected(line))?;
    }
    Ok(page)
}

fn add_line(Page { listing, next }: &mut Page, line: &str) -> Option<()> {
    let (what, rest) = line.split_once(' ')?;
    let (number, rest) = rest.split_once(' ')?;
    match what {
        "foreign" => {
            listing.foreign = Some(ForeignKey { key_type: rest.into(), left: time_left(number)?, redisson: Vec::new() })
        }
        "redisson" => listing.foreign.as_mut()?.redisson.push((rest.into(), number.parse().ok()?)),
        "holder" | "retainer" => {
            let (fence, text) = rest.split_once(' ')?;
            let left = time_left(number)?.unwrap_or(Duration::MAX);
            let (fence, hold) = (fence.parse().ok()?, hold::parse_or_unknown(text));
            listing.holders.push(ListedHolder { left, fence, hold, retains: what == "retainer" });
        }
        "waiter" => {
            let (stamp, text) = rest.split_once(' ')?;
            let (stamp, priority) = (stamp.parse().unwrap_or(0), number.parse().ok()?);
            listing.waiters.push(ListedWaiter { stamp, priority, hold: hold::parse_or_unknown(text) });
        }
        "unlisted" => (listing.unlisted, listing.unlisted_wait) = (number.parse().ok()?, time_left(rest)??),
        "more" => *next = Some(Cursors { holders: number.into(), waiters: rest.into() }),
        _ => return None,
    }
    Some(())
}

/// What a script has published on a client's channel.
pub(crate) fn message(payload: &[u8]) -> Option<Message> {
    match std::str::from_utf8(payload).ok()?.split(' ').collect::<Vec<_>>()[..] {
        ["grant", token, fence, count, stamp] => Some(Message::Grant {
            token: Token::parse(token)?,
            grant: grant(fence, count)?,
            stamp: stamp.parse().ok()?,
        }),
        ["wake", token] => Some(Message::Wake { token: Token::parse(token)? }),
        ["wanted", token] => Some(Message::Wanted { token: Token::parse(token)? }),
        ["recall", token] => Some(Message::Recall { token: Token::parse(token)? }),
        _ => None,
    }
}

/// The name of the record, if this is a message on the channel of local copies.
pub(crate) fn changed_record(payload: &[u8]) -> Option<&str> {
    std::str::from_utf8(payload.strip_prefix(b"rl1 changed ")?).ok()
}

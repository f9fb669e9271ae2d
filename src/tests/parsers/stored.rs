//! What comes back from Redis, and the header that names a stored response.
//! Where only a script writes the text, it is written here as `docs/reference/format.md` says.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use redis::Value;

use super::text;
use crate::recipes::record::Record;
use crate::recipes::record::steps::{read_record, write_head};
use crate::recipes::tower::key;
use crate::recipes::tower::stored::Stored;
use crate::recipes::{Commit, read_commit};
use crate::recipes::{Reservation, Value as _, sale_replies};
use crate::store::redis::protocol::{hold, reply};
use crate::store::{Acquired, Busy, Found, Grant, Hold, HoldInfo, Listing, Message, Role, Token};

pub(super) fn hold(input: &[u8]) -> bool {
    hold::parse(&text(input)).inspect(|hold| assert_hold_reads_back(hold.token, &hold.role)).is_some()
}

pub(in crate::tests) fn assert_hold_reads_back(token: Token, role: &Role) {
    let again = hold::parse(&written_hold(token, role)).unwrap();
    assert_eq!((again.token, &again.role, again.process), (token, role, std::process::id()));
}

fn written_hold(token: Token, role: &Role) -> String {
    let mut written = Vec::new();
    hold::write(&mut written, &Hold { token, role: role.clone(), disconnect_grace: None }, false);
    String::from_utf8(written).unwrap()
}

pub(super) fn message(input: &[u8]) -> bool {
    let Some(message) = reply::message(input) else {
        return false;
    };
    let written = match message {
        Message::Grant { token, grant, stamp } => format!("grant {token} {} {stamp}", written_grant(grant)),
        Message::Wake { token } => format!("wake {token}"),
        Message::Wanted { token } => format!("wanted {token}"),
        Message::Recall { token } => format!("recall {token}"),
    };
    assert_eq!(reply::message(written.as_bytes()), Some(message));
    true
}

fn written_grant(Grant { fence, fence_count }: Grant) -> String {
    assert!(fence_count > 0, "a grant has its first fence at least");
    format!("{fence} {fence_count}")
}

/// The input is tried as one reply, and as a list with one for each line.
pub(super) fn reply(input: &[u8]) -> bool {
    let one = bulk(input);
    let list = Value::Array(input.split(|&byte| byte == b'\n').map(bulk).collect());
    let readings = [
        reply::acquired(&one).map(assert_acquired_reads_back).is_ok(),
        reply::found(&one).map(|found| assert_eq!(found == Found::Held, input == b"ok")).is_ok(),
        reply::step_error(&one).is_some(),
        reply::page(&list).map(|page| assert_listing_reads_back(page.listing)).is_ok(),
    ];
    let ways = readings.into_iter().filter(|&read| read).count();
    assert!(ways <= 1, "a reply has one meaning");
    ways == 1
}

fn assert_acquired_reads_back(mut acquired: Acquired) {
    // Only a hash of the owner is kept, so it cannot be written again.
    if let Acquired::Busy(busy) = &mut acquired {
        busy.owner = None;
    }
    let written = match acquired {
        Acquired::Granted(grant) => format!("granted {}", written_grant(grant)),
        Acquired::Busy(Busy { expires_in, ahead, foreign, .. }) => {
            format!("busy {} {ahead} {}", millis(expires_in), if foreign { "foreign" } else { "ours" })
        }
        Acquired::Conflict { limit } => format!("conflict {limit}"),
    };
    assert_eq!(reply::acquired(&bulk(written)).unwrap(), acquired);
}

fn assert_listing_reads_back(mut listing: Listing) {
    let mut lines =
        Vec::from_iter(listing.foreign.iter().map(|key| format!("foreign {} {}", millis(key.left), key.key_type)));
    let java_holders = listing.foreign.iter().flat_map(|key| &key.redisson);
    lines.extend(java_holders.map(|(owner, count)| format!("redisson {count} {owner}")));
    // A hold is always written with this process as its origin.
    let from_here = |hold: &mut HoldInfo| {
        let written = written_hold(hold.token, &hold.role);
        let here = hold::parse(&written).unwrap();
        (hold.process, hold.host) = (here.process, here.host);
        written
    };
    for holder in &mut listing.holders {
        let left = millis(Some(holder.left).filter(|&left| left < Duration::MAX));
        lines.push(format!("holder {left} {} {}", holder.fence, from_here(&mut holder.hold)));
    }
    for waiter in &mut listing.waiters {
        lines.push(format!("waiter {} {} {}", waiter.priority, waiter.stamp, from_here(&mut waiter.hold)));
    }
    lines.push(format!("unlisted {} {}", listing.unlisted, listing.unlisted_wait.as_millis()));
    assert_eq!(reply::page(&Value::Array(lines.into_iter().map(bulk).collect())).unwrap().listing, listing);
}

fn millis(span: Option<Duration>) -> String {
    span.map_or("-1".into(), |span| span.as_millis().to_string())
}

fn bulk(bytes: impl AsRef<[u8]>) -> Value {
    Value::BulkString(bytes.as_ref().to_vec())
}

/// The record of a commit.
pub(super) fn receipt(input: &[u8]) -> bool {
    let read = |verdict: &str| read_commit(format!("rl1 {verdict}"), &["sold".into(), "cart".into()]);
    let commit = read(&text(input));
    if let Some(Commit::Ran(Ok(sums))) = &commit {
        let written = sums.iter().fold("done".to_owned(), |text, sum| format!("{text} {sum}"));
        assert!(matches!(read(&written), Some(Commit::Ran(Ok(again))) if again == *sums));
    }
    commit.is_some()
}

/// The head of a recipe's record, after its version mark.
pub(super) fn record(input: &[u8]) -> bool {
    let (head, body) = (text(input), Bytes::from("body"));
    let (word, rest) = head.split_once(' ').unwrap_or(("", &head));
    match read_record(&head, Some(body)) {
        Some(Record::Submitted { fingerprint, result }) if word.ends_with("kept") => {
            assert_eq!((word, rest.to_lowercase()), (result.map_or("unkept", |_| "kept"), fingerprint.to_hex()));
        }
        Some(record @ (Record::Submitted { .. } | Record::Claimed { .. })) => {
            let mut written = Vec::new();
            write_head(&mut written, &record);
            assert_eq!(text(&written), format!("rl1 {head}"));
        }
        Some(_) => assert!(word.is_empty()),
        None => return false,
    }
    true
}

/// The field of one version of a cached key. A bar stands for the end of its first line.
pub(super) fn cached(input: &[u8]) -> bool {
    let mut input = input.to_vec();
    input.iter_mut().find(|byte| **byte == b'|').into_iter().for_each(|bar| *bar = b'\n');
    crate::recipes::check_cached_field(input.into())
}

/// The input is tried as a stored cart, and as the first line of a reply that has a stamp.
pub(super) fn sale(input: &[u8]) -> bool {
    let (input, now_ms) = (text(input), 1_000_000);
    let line = sale_replies::read_line(&input).filter(|&(_, stamp, _)| stamp != Default::default());
    if let Some((words, _, is_sold_out)) = line {
        assert!(!words.contains('@') && is_sold_out == input.starts_with('!'));
    }
    let cart = sale_replies::read_cart("r:id", &input, now_ms).inspect(|cart| {
        assert!(input.ends_with(&format!(" b:{}", cart.buyer)));
        assert_eq!(cart.time_left.is_some_and(|left| !left.is_zero()), cart.state == Reservation::Reserved);
    });
    line.is_some() || cart.is_some()
}

pub(super) fn response(input: &[u8]) -> bool {
    Stored::from_bytes(Bytes::copy_from_slice(input)).inspect(assert_response_reads_back).is_ok()
}

pub(in crate::tests) fn assert_response_reads_back(stored: &Stored) {
    let (Stored(before), Stored(after)) = (stored, Stored::from_bytes(stored.to_bytes().unwrap()).unwrap());
    assert_eq!((after.status(), after.headers(), after.body()), (before.status(), before.headers(), before.body()));
}

pub(super) fn idempotency_key(input: &[u8]) -> bool {
    read_key(input).inspect(|key| assert_key_reads_back(key)).is_some()
}

pub(in crate::tests) fn assert_key_reads_back(key: &str) {
    assert!((1..=255).contains(&key.len()) && key.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()));
    let quoted = format!("\"{}\"", key.replace('\\', r"\\").replace('"', "\\\""));
    assert_eq!(read_key(quoted.as_bytes()).as_deref(), Some(key));
}

fn read_key(header: &[u8]) -> Option<String> {
    let mut headers = HeaderMap::new();
    headers.insert("idempotency-key", HeaderValue::from_bytes(header).ok()?);
    key::read(&headers).ok().map(|key| text(&key.expect("the header is there")))
}

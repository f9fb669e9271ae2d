//! Any value, once written, reads back as itself.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use super::parsers::{stored, typed};
use super::runner::check;
use crate::engine::{Detached, Options, Spec};
use crate::kind::{Exclusive, Kind, Multi, Permits, Shared};
use crate::recipes::tower::stored::Stored;
use crate::store::Key;
use crate::store::Token;
use crate::store::{LockKind, Role};
use crate::{Fence, Owner, Ticket};

const CASES: u32 = 300;

/// Any characters, and often those that the formats use.
fn text(min_len: usize) -> impl Strategy<Value = String> {
    vec(prop_oneof![any::<char>(), select(&[' ', '\n', '%', '-', '2', '0'][..])], min_len..8)
        .prop_map(String::from_iter)
}

fn owner() -> impl Strategy<Value = String> {
    let word = any::<char>().prop_map(|c| if c.is_whitespace() || c.is_control() { '%' } else { c });
    vec(word, 1..=64).prop_map(String::from_iter)
}

fn fence() -> impl Strategy<Value = Fence> {
    (0..1_u64 << 53, 0..53).prop_map(|(number, shift)| Fence::try_from(number >> shift).unwrap())
}

fn token() -> impl Strategy<Value = Token> {
    (any::<u128>(), any::<u64>(), prop_oneof![Just(0), any::<u32>()]).prop_map(|(client, serial, attempt)| Token {
        serial,
        attempt,
        ..Token::parse(&format!("{client:032x}:0")).unwrap()
    })
}

fn role(kinds: &'static [LockKind]) -> impl Strategy<Value = Role> {
    let parts = (select(kinds), owner(), text(1), any::<[u32; 2]>(), option::of(text(1)));
    parts.prop_map(|(kind, owner, group, [weight, limit], label)| {
        let party = if kind == LockKind::Group { Some(group) } else { kind.has_owner().then_some(owner) };
        Role { kind, party: party.map(Into::into), weight, limit, label: label.map(Into::into) }
    })
}

fn detached(kinds: &'static [LockKind]) -> impl Strategy<Value = Detached> {
    let span = || any::<u64>().prop_map(Duration::from_millis);
    let options = (any::<bool>(), option::of(span()), option::of(span()), option::of(span())).prop_map(
        |(renew, max_hold, min_hold, grace)| Options {
            renew,
            max_hold,
            min_hold,
            disconnect_grace: grace,
            ..Options::default()
        },
    );
    let role = (role(kinds), option::of(owner())).prop_map(|(role, owner)| match role.kind {
        LockKind::Read => Role { party: owner.map(Into::into), ..role },
        LockKind::Semaphore => Role { party: owner.map(|_| Role::RESIZABLE.into()), ..role },
        _ => role,
    });
    let spec = (text(0), text(1), role, span(), options).prop_map(|(prefix, name, role, ttl, options)| Spec {
        key: Key::new(&prefix, &name),
        role,
        ttl,
        options,
    });
    (spec, token(), fence()).prop_map(|(spec, token, fence)| Detached { spec, token, fence })
}

fn tickets_of<K: Kind>(kinds: &'static [LockKind], max_names: usize) {
    check(CASES / 3, vec(detached(kinds), 1..=max_names), |holds| {
        let written = Ticket::<K>::new(holds.clone()).unwrap().to_string();
        assert!(written.parse::<Ticket<K>>().unwrap().holds.iter().eq(&holds));
    });
}

#[test]
fn tickets() {
    use LockKind::*;
    tickets_of::<Exclusive>(&[Mutex, Reentrant, Redisson, Write], 1);
    tickets_of::<Shared>(&[Read, Group], 1);
    tickets_of::<Permits>(&[Semaphore], 1);
    tickets_of::<Multi>(&[Mutex], 3);
    tickets_of::<Multi>(&[Reentrant], 3);
}

#[test]
fn holds() {
    use LockKind::*;
    let roles = role(&[Mutex, Reentrant, Redisson, Read, Write, Semaphore, Group]);
    check(CASES, (token(), roles), |(token, role)| stored::assert_hold_reads_back(token, &role));
}

#[test]
fn owners() {
    check(CASES, owner(), |text| assert_eq!(text.parse::<Owner>().unwrap().to_string(), text));
}

#[test]
fn fences() {
    check(CASES, fence(), |fence| assert_eq!(fence.to_string().parse::<Fence>().unwrap(), fence));
}

#[test]
fn durations() {
    let spans = (any::<u64>(), 0..64).prop_map(|(nanos, shift)| Duration::from_nanos(nanos >> shift));
    check(10 * CASES, spans, typed::assert_shown_well);
}

#[test]
fn responses() {
    let name = select(&["a", "set-cookie", "x-!#$%", "content-length"][..]).prop_map(HeaderName::from_static);
    let value = vec(prop_oneof![b' '..=b'~', 0x80..=0xff_u8, Just(b'\t'), Just(b':')], 0..8);
    let body = vec(prop_oneof![any::<u8>(), Just(b'\n')], 0..8);
    check(CASES, (100..1000_u16, vec((name, value), 0..5), body), |(status, headers, body)| {
        let headers = headers.into_iter().map(|(name, value)| (name, HeaderValue::from_bytes(&value).unwrap()));
        let stored =
            Stored::new(StatusCode::from_u16(status).unwrap(), &HeaderMap::from_iter(headers), Bytes::from(body));
        stored::assert_response_reads_back(&stored);
    });
}

#[test]
fn idempotency_keys() {
    let keys = vec(prop::char::range(' ', '~'), 1..=255).prop_map(String::from_iter);
    check(CASES, keys, |key| stored::assert_key_reads_back(&key));
}

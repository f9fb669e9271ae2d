//! Whatever belongs to a lock is in the lock's cluster slot. A real server says which slot that is.

use std::cell::RefCell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use redis::{Connection, ToRedisArgs};

use super::runner::check;
use crate::base::limits;
use crate::store::redis::protocol::keys::Keys;
use crate::store::redis::protocol::slot::{SLOTS, Slot};
use crate::store::redis::protocol::steps;
use crate::store::{ClientId, Key, Step};
use crate::testing::Server;

const CASES: u32 = 1000;

async fn cluster_node() -> (Server, Connection) {
    let server = Server::builder().args(["--cluster-enabled", "yes"]).start().await.unwrap();
    let connection = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    (server, connection)
}

fn slots_of(connection: &mut Connection, keys: impl IntoIterator<Item = impl ToRedisArgs>) -> Vec<usize> {
    let mut pipeline = redis::pipe();
    for key in keys {
        pipeline.cmd("CLUSTER").arg("KEYSLOT").arg(key);
    }
    pipeline.query(connection).unwrap()
}

/// Mostly braces: empty, unclosed, nested and backwards.
fn text(min_len: usize) -> impl Strategy<Value = String> {
    vec(prop_oneof![3 => select(&['{', '}', 'a'][..]), 1 => any::<char>()], min_len..8).prop_map(String::from_iter)
}

#[tokio::test]
async fn helpers_share_the_slot_of_any_name_under_any_prefix() {
    let (_server, connection) = cluster_node().await;
    let connection = RefCell::new(connection);
    let prefixes = text(0).prop_filter("the builder refuses it", |prefix| limits::check_prefix(prefix).is_ok());
    check(CASES, (prefixes, text(1)), |(prefix, name)| {
        let key = Key::new(&prefix, &name);
        let (keys, step) = (Keys::of(&key), steps::call(&key, &Step::Inspect(1), true));
        let (record, channel) = (keys.helper(&["cache:", &name]), keys.client_channel(ClientId::random(), true));
        let all: Vec<_> = step.keys().chain([record.as_bytes(), channel.as_bytes()]).collect();
        assert!(all.iter().all(|key| key.starts_with(prefix.as_bytes())));
        // The lock, its queue, its counter, a record and a channel.
        assert_eq!(slots_of(&mut connection.borrow_mut(), all), [keys.slot().index(); 5]);
    });
}

#[tokio::test]
async fn every_slot_has_its_tag() {
    let (_server, mut connection) = cluster_node().await;
    let mut tags = vec![None; SLOTS];
    for slot in (0..200_000).map(|number| Slot::of(&number.to_string())) {
        tags[slot.index()] = Some(slot.tag());
    }
    let keys = tags.into_iter().map(|tag| format!("{{{}}}", tag.unwrap()));
    assert!(slots_of(&mut connection, keys).into_iter().eq(0..SLOTS));
}

//! Tells from the names of keys which locks and records exist, for the command.

use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};

use crate::base::error::Result;
use crate::base::limits::RESERVED;
use crate::store::memory::glob;
use crate::store::redis::Redis;
use crate::store::redis::protocol::keys::scan_pattern;

/// What one key stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Discovered {
    /// A lock of this name, unless the key is another program's.
    Lock(String),
    /// The queue of a lock of this name, or its count of waiters.
    Queue(String),
    /// What a recipe keeps.
    Record {
        /// Such as `cache` or `stock`.
        recipe: String,
        /// The key or the name that the recipe was given.
        key: String,
    },
}

impl Discovered {
    /// `name` is a key without the prefix.
    fn of(name: &str) -> Option<Self> {
        let Some(helper) = name.strip_prefix(RESERVED).and_then(|rest| rest.strip_prefix(":{")) else {
            return Some(Self::Lock(name.into()));
        };
        Some(match helper.split_once("}:")?.1.split_once(':')? {
            ("queue" | "waiting", name) => Self::Queue(name.into()),
            (recipe, key) => Self::Record { recipe: recipe.into(), key: key.into() },
        })
    }
}

/// Only the prefix is matched by the server, since a name stands at another place in each kind of key.
pub(super) fn pages(redis: &Redis, prefix: &str, pattern: &str) -> BoxStream<'static, Result<Vec<Discovered>>> {
    let (pages, prefix, pattern) =
        (redis.transport.scan(scan_pattern(prefix, "*")), prefix.to_owned(), pattern.to_owned());
    let read = move |keys: Vec<String>| {
        let found = keys.iter().filter_map(|key| Discovered::of(key.strip_prefix(&prefix)?));
        let matches = |found: &Discovered| {
            let (Discovered::Lock(name) | Discovered::Queue(name) | Discovered::Record { key: name, .. }) = found;
            glob::matches(&pattern, name)
        };
        found.filter(matches).collect()
    };
    pages.map_ok(read).boxed()
}

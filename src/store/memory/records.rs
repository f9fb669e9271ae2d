//! The recipes' records in memory.

use std::any::Any;
use std::collections::HashMap;
use std::time::Duration;

use super::lock::Holder;
use super::server::Server;
use crate::store::{GuardId, RecordKey};

/// By the key of the recipe's lock.
#[derive(Default)]
pub(super) struct Records(HashMap<Box<str>, Entry>);

/// One record, in a type of its recipe's own.
#[derive(Default)]
pub(crate) struct Entry {
    pub(crate) deadline: Duration,
    content: Option<Box<dyn Any + Send>>,
}

impl Entry {
    pub(crate) fn new(content: impl Any + Send, deadline: Duration) -> Self {
        Self { deadline, content: Some(Box::new(content)) }
    }

    pub(crate) fn get<Content: Any>(&mut self) -> Option<&mut Content> {
        self.content.as_mut()?.downcast_mut()
    }

    /// Removes the content, and leaves the deadline.
    pub(crate) fn take<Content: Any>(&mut self) -> Option<Content> {
        self.content.take()?.downcast().ok().map(|content| *content)
    }

    pub(crate) fn get_or_default<Content: Any + Send + Default>(&mut self) -> &mut Content {
        let content = self.content.get_or_insert_with(|| Box::new(Content::default()));
        content.downcast_mut().expect("the key of a record names its recipe, which has one type for it")
    }
}

impl Records {
    /// Drops what has expired, and says how many records are left.
    pub(super) fn expire(&mut self, now: Duration) -> usize {
        self.0.retain(|_, entry| entry.deadline > now);
        self.0.len()
    }
}

/// The live entry for `key`, or an empty one that counts as expired until its deadline is set.
pub(crate) fn entry<'a>(server: &'a mut Server, key: &RecordKey) -> &'a mut Entry {
    let now = server.now();
    let entry = server.records.0.entry(key.lock.as_str().into()).or_default();
    if entry.deadline <= now {
        *entry = Entry::default();
    }
    entry
}

pub(crate) fn holder<'a>(server: &'a mut Server, key: &RecordKey) -> Option<&'a mut Holder> {
    server.lock(&key.lock)?.holders.first_mut()
}

/// Ends the hold on a record's lock, and hands the lock to nobody.
pub(crate) fn displace_holder(server: &mut Server, key: &RecordKey) {
    if let Some(lock) = server.lock(&key.lock) {
        lock.holders.clear();
    }
}

pub(crate) fn is_guard(holder: &Holder, guard: GuardId) -> bool {
    holder.hold.token == guard.token && holder.fence == guard.fence
}

/// A `keep_for` of `None` is for good.
pub(crate) fn deadline_after(start: Duration, keep_for: Option<Duration>) -> Duration {
    keep_for.map_or(Duration::MAX, |span| start + span)
}

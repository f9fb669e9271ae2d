//! The keys and arguments of one script call, or of one step in a batch.

use std::time::Duration;

use bytes::Bytes;

use super::keys::Keys;
use super::script::{LOCK, Script};
use super::slot::Slot;
use crate::base::encoding::millis_up;

/// Keys come first, then arguments, each behind its length, in one buffer.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) script: &'static Script,
    /// Its name, if its script takes a batch of steps.
    pub(super) step: Option<&'static str>,
    /// Its script takes one set of keys for a whole batch. This is then the step's [cost](Self::cost).
    cost_on_shared_keys: Option<usize>,
    pub(crate) slot: Slot,
    words: Vec<u8>,
    /// The large arguments, in order. In `words`, each has only the length [`SHARED`].
    shared: Vec<Bytes>,
    key_count: usize,
    keys_end: usize,
}

const LENGTH: usize = size_of::<usize>();
const SHARED: usize = usize::MAX;
/// A value up to this size is cheaper to copy than to share.
const MAX_COPIED: usize = 1024;

impl Call {
    /// The lock key goes first, because proxies route a call by its first key.
    pub(crate) fn new(script: &'static Script, keys: Keys<'_>) -> Self {
        Self::without_keys(script, keys.slot()).key(keys.lock())
    }

    pub(crate) fn without_keys(script: &'static Script, slot: Slot) -> Self {
        Self {
            script,
            step: None,
            cost_on_shared_keys: None,
            slot,
            words: Vec::with_capacity(512),
            shared: Vec::new(),
            key_count: 0,
            keys_end: 0,
        }
    }

    pub(crate) fn into_step(self, name: &'static str) -> Self {
        Self { step: Some(name), ..self }
    }

    /// A step that shares a call only with steps that have the same keys, which are then sent once.
    pub(crate) fn into_step_on_shared_keys(self, name: &'static str, cost: usize) -> Self {
        Self { cost_on_shared_keys: Some(cost), ..self.into_step(name) }
    }

    pub(crate) fn shares_keys(&self) -> bool {
        self.cost_on_shared_keys.is_some()
    }

    /// A step of the lock script.
    pub(super) fn step(name: &'static str, keys: Keys<'_>) -> Self {
        Self::new(&LOCK, keys).into_step(name)
    }

    pub(crate) fn is_on_a_lock(&self) -> bool {
        std::ptr::eq(self.script, &LOCK)
    }

    /// Only the lock script takes steps of several names in one call.
    pub(crate) fn may_share_a_call(&self, other: &Self) -> bool {
        let has_same_keys = || self.slot == other.slot && self.words[..self.keys_end] == other.words[..other.keys_end];
        std::ptr::eq(self.script, other.script)
            && (self.is_on_a_lock() || self.step == other.step)
            && (!self.shares_keys() || has_same_keys())
    }

    pub(crate) fn is_step(&self) -> bool {
        self.step.is_some()
    }

    /// About how long the script takes over this step, where a shortcut of the lock script is 2.
    pub(crate) fn cost(&self) -> usize {
        if let Some(cost) = self.cost_on_shared_keys {
            return cost;
        }
        let is_shortcut = |name: &str| ["lock", "unlock", "keep"].iter().any(|start| name.starts_with(start));
        if self.step.is_some_and(is_shortcut) || !self.is_on_a_lock() { 2 } else { 4 }
    }

    pub(crate) fn key(self, key: &str) -> Self {
        self.key_with(|out| out.extend_from_slice(key.as_bytes()))
    }

    pub(crate) fn key_with(self, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        debug_assert_eq!(self.keys_end, self.words.len(), "keys come before arguments");
        let mut call = self.arg_with(write);
        call.key_count += 1;
        call.keys_end = call.words.len();
        call
    }

    pub(crate) fn arg(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.words.reserve(LENGTH + bytes.as_ref().len());
        self.arg_with(|out| out.extend_from_slice(bytes.as_ref()))
    }

    /// An argument that may be large. It is not copied until it is sent, so that many writes at once neither double their
    /// memory nor hold up the runtime while they wait for room on a connection.
    pub(crate) fn value(mut self, value: &Bytes) -> Self {
        if value.len() <= MAX_COPIED {
            return self.arg(value);
        }
        self.words.extend_from_slice(&SHARED.to_ne_bytes());
        self.shared.push(value.clone());
        self
    }

    pub(crate) fn number(self, number: impl itoa::Integer) -> Self {
        self.arg(itoa::Buffer::new().format(number))
    }

    /// Rounded up, so that Redis never keeps a hold for less than was asked.
    pub(crate) fn millis(self, span: Duration) -> Self {
        self.number(millis_up(span))
    }

    pub(crate) fn arg_with(mut self, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let start = self.words.len() + LENGTH;
        self.words.resize(start, 0);
        write(&mut self.words);
        let length = self.words.len() - start;
        self.words[start - LENGTH..start].copy_from_slice(&length.to_ne_bytes());
        self
    }

    pub(crate) fn key_count(&self) -> usize {
        self.key_count
    }

    pub(crate) fn size(&self) -> usize {
        self.words.len() + self.shared.iter().map(Bytes::len).sum::<usize>()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        words(&self.words[..self.keys_end], &[])
    }

    pub(crate) fn args(&self) -> impl Iterator<Item = &[u8]> {
        words(&self.words[self.keys_end..], &self.shared)
    }
}

fn words<'a>(mut buffer: &'a [u8], shared: &'a [Bytes]) -> impl Iterator<Item = &'a [u8]> {
    let mut shared = shared.iter();
    std::iter::from_fn(move || {
        let (length, rest) = buffer.split_first_chunk::<LENGTH>()?;
        let (word, rest) = match usize::from_ne_bytes(*length) {
            SHARED => (&shared.next()?[..], rest),
            length => rest.split_at(length),
        };
        buffer = rest;
        Some(word)
    })
}

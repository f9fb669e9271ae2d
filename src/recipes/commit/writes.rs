//! The writes of one commit.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;

use super::steps::Write;
use crate::base::encoding::millis_up;
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::recipes::handle::KEEP;
use crate::recipes::value::{self, DEFAULT_MAX_BYTES};

const MAX_WRITES: usize = 1000;
/// Scripts count exactly only this far.
const LARGEST_AMOUNT: i64 = (1 << 53) - 1;

/// From 1 to 1,000 writes, for [`Guard::commit`](crate::Guard::commit) to make in order.
///
/// Keys are whole Redis keys: the client's prefix is not added.
#[derive(Clone)]
#[must_use = "writes do nothing until they are committed"]
pub struct Writes {
    pub(super) writes: Vec<Write>,
    max_bytes: usize,
    /// The first operand that was out of bounds.
    mistake: Option<Error>,
}

impl Default for Writes {
    fn default() -> Self {
        Self::new()
    }
}

impl Writes {
    /// No writes yet.
    pub fn new() -> Self {
        Self { writes: Vec::new(), max_bytes: DEFAULT_MAX_BYTES, mistake: None }
    }

    /// Sets a string, with no expiry (`SET`).
    pub fn set(self, key: impl Into<String>, value: impl AsRef<[u8]>) -> Self {
        self.with("set", key, value, "")
    }

    /// Sets a string that expires after `span`: 1 ms to 3,650 days (`SET PX`).
    pub fn set_for(mut self, key: impl Into<String>, value: impl AsRef<[u8]>, span: Duration) -> Self {
        let span = self.span(span);
        self.with("set_for", key, value, span)
    }

    /// Deletes a key of any type (`DEL`).
    pub fn delete(self, key: impl Into<String>) -> Self {
        self.with("delete", key, "", "")
    }

    /// Makes a key expire after `span`: 1 ms to 3,650 days (`PEXPIRE`).
    pub fn expire(mut self, key: impl Into<String>, span: Duration) -> Self {
        let span = self.span(span);
        self.with("expire", key, span, "")
    }

    /// Adds to a counter, which must stay within ±2^53 (`INCRBY`). The result is
    /// among the [sums](super::Committed::sums).
    pub fn increment(mut self, key: impl Into<String>, amount: i64) -> Self {
        let amount = self.amount(amount);
        self.with("increment", key, "", amount)
    }

    /// Sets a field of a hash (`HSET`).
    pub fn hash_set(self, key: impl Into<String>, field: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.with("hash_set", key, field, value)
    }

    /// Like [`increment`](Self::increment), for a field of a hash (`HINCRBY`).
    pub fn hash_increment(mut self, key: impl Into<String>, field: impl AsRef<[u8]>, amount: i64) -> Self {
        let amount = self.amount(amount);
        self.with("hash_increment", key, field, amount)
    }

    /// Deletes a field of a hash (`HDEL`).
    pub fn hash_delete(self, key: impl Into<String>, field: impl AsRef<[u8]>) -> Self {
        self.with("hash_delete", key, field, "")
    }

    /// Appends to a list (`RPUSH`).
    pub fn push(self, key: impl Into<String>, value: impl AsRef<[u8]>) -> Self {
        self.with("push", key, value, "")
    }

    /// Adds a member to a set (`SADD`).
    pub fn insert_member(self, key: impl Into<String>, member: impl AsRef<[u8]>) -> Self {
        self.with("insert_member", key, member, "")
    }

    /// Removes a member from a set (`SREM`).
    pub fn remove_member(self, key: impl Into<String>, member: impl AsRef<[u8]>) -> Self {
        self.with("remove_member", key, member, "")
    }

    /// Writes whose keys and operands come to more than this are refused. Up to
    /// 256 MiB; the default is 16 MiB.
    pub fn max_bytes(mut self, most: usize) -> Self {
        self.max_bytes = most;
        self
    }

    fn with(
        mut self,
        op: &'static str,
        key: impl Into<String>,
        first: impl AsRef<[u8]>,
        second: impl AsRef<[u8]>,
    ) -> Self {
        let operands = [first.as_ref(), second.as_ref()].map(Bytes::copy_from_slice);
        self.writes.push(Write { op, key: key.into(), operands });
        self
    }

    fn span(&mut self, span: Duration) -> String {
        self.note(limits::check_span("an expiry", span, KEEP));
        millis_up(span).to_string()
    }

    fn amount(&mut self, amount: i64) -> String {
        self.note(limits::check_number("an increment", amount, -LARGEST_AMOUNT..=LARGEST_AMOUNT));
        amount.to_string()
    }

    fn note(&mut self, check: Result<()>) {
        self.mistake = self.mistake.take().or(check.err());
    }

    pub(super) fn check(&self) -> Result<()> {
        self.mistake.clone().map_or(Ok(()), Err)?;
        limits::check_number("the number of writes", self.writes.len(), 1..=MAX_WRITES)?;
        value::check_max_bytes("max_bytes", self.max_bytes)?;
        value::check_size("the commit", self.size(), self.max_bytes)
    }

    pub(super) fn size(&self) -> usize {
        let size = |write: &Write| write.key.len() + write.operands.iter().map(Bytes::len).sum::<usize>();
        self.writes.iter().map(size).sum()
    }
}

/// Values are left out: they may be large, or secret.
impl fmt::Debug for Writes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.writes.iter().map(|write| (write.op, &write.key))).finish()
    }
}

//! The names of keys and channels.

use std::io::Write;

use super::slot::Slot;
use crate::base::limits::RESERVED;
use crate::store::{ClientId, Key};

/// A lock's key and its cluster slot, from which the names of its helper keys and channels follow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keys<'a> {
    key: &'a Key,
    slot: Slot,
}

impl<'a> Keys<'a> {
    pub(crate) fn of(key: &'a Key) -> Self {
        Self { key, slot: Slot::of(key.as_str()) }
    }

    pub(crate) fn lock(self) -> &'a str {
        self.key.as_str()
    }

    pub(crate) fn name(self) -> &'a str {
        self.key.name()
    }

    pub(crate) fn slot(self) -> Slot {
        self.slot
    }

    /// Writes the name of a helper key in the lock's slot.
    pub(crate) fn write_helper(self, out: &mut impl Write, rest: &[&str]) {
        write_helper(out, self.key.prefix(), self.slot, rest);
    }

    pub(crate) fn helper(self, rest: &[&str]) -> String {
        let mut name = Vec::new();
        self.write_helper(&mut name, rest);
        String::from_utf8_lossy(&name).into_owned()
    }

    /// Where scripts tell `client` about this lock: one channel for each slot
    /// where messages stay on their shard, and otherwise one for all.
    pub(crate) fn client_channel(self, client: ClientId, sharded: bool) -> String {
        if sharded {
            self.helper(&["client:", &client.to_string()])
        } else {
            [self.key.prefix(), RESERVED, ":client:", &client.to_string()].concat()
        }
    }

    /// Nothing is published here. Redlatch's waiters for a Redisson lock subscribe to it as well as to Redisson's
    /// channel, so that a script can tell how many of the listeners there are Java's. It has the queue's name.
    pub(crate) fn own_waiters_channel(self) -> String {
        self.helper(&["queue:", self.name()])
    }

    pub(crate) fn redisson_channel(self) -> String {
        if self.lock().contains('{') {
            format!("redisson_lock__channel:{}", self.lock())
        } else {
            format!("redisson_lock__channel:{{{}}}", self.lock())
        }
    }
}

/// Writes `<prefix>__redlatch:{<tag>}:<rest>`, a name in this slot.
pub(crate) fn write_helper(out: &mut impl Write, prefix: &str, slot: Slot, rest: &[&str]) {
    let mut tag = itoa::Buffer::new();
    // It only ever writes to memory. The parts of a known length are copied fastest one by one.
    let mut write = |part: &str| drop(out.write_all(part.as_bytes()));
    write(prefix);
    write(RESERVED);
    write(":{");
    write(tag.format(slot.tag()));
    write("}:");
    rest.iter().for_each(|part| write(part));
}

/// How the name of every helper key begins, a record's included. No lock's name begins so.
pub(crate) fn start_of_helpers(prefix: &str) -> String {
    [prefix, RESERVED, ":{"].concat()
}

/// A key or channel that probes may name. Nothing is ever stored there.
pub(crate) fn probe_name(prefix: &str) -> String {
    format!("{prefix}{RESERVED}:{{{}}}:probe", fastrand::u64(..))
}

/// One of the keys that may mark the runs of a server. A server has the first of them that it serves.
pub(crate) fn marker_name(prefix: &str, number: u32) -> String {
    format!("{prefix}{RESERVED}:{{{number}}}:run")
}

/// The key that exists during the grace of the run that has this marker.
pub(crate) fn grace_flag_name(marker: &str) -> String {
    format!("{marker}:grace")
}

/// The index of deadlines and the directory of copies that have this tag, on a server that evicts.
pub(crate) fn swept_names(prefix: &str, tag: u32) -> [String; 2] {
    ["deadlines", "copies"].map(|what| format!("{prefix}{RESERVED}:{{{tag}}}:{what}"))
}

/// A SCAN pattern for the locks whose names match `pattern`. The prefix is
/// text, not a pattern.
pub(crate) fn scan_pattern(prefix: &str, pattern: &str) -> String {
    let mut escaped = String::new();
    for c in prefix.chars() {
        if matches!(c, '*' | '?' | '[' | ']' | '\\') {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped + pattern
}

/// Where every client that keeps local copies of cached values hears of changes.
pub(crate) fn copies_channel(prefix: &str) -> String {
    [prefix, RESERVED, ":cache"].concat()
}

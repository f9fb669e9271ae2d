//! What a client tells a script of the server that runs it. `lua/server.lua` gives the layout.

use std::time::Duration;

use redis::{Cmd, RedisWrite};

use super::call::Call;

/// What a server does when its memory is full. The later is the less safe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MemoryPolicy {
    /// It has no `maxmemory`, or does not say.
    #[default]
    Unlimited,
    /// It refuses writes.
    Limited,
    /// It evicts keys that have an expiry.
    Evicts,
    /// It evicts any key.
    Forgets,
}

impl MemoryPolicy {
    /// From the fields `maxmemory` and `maxmemory_policy` of INFO.
    pub(crate) fn of(maxmemory: u64, policy: &str) -> Self {
        match policy {
            _ if maxmemory == 0 => Self::Unlimited,
            _ if policy.starts_with("volatile-") => Self::Evicts,
            _ if policy.starts_with("allkeys-") => Self::Forgets,
            _ => Self::Limited,
        }
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Unlimited => "unlimited",
            Self::Limited => "limited",
            Self::Evicts => "evicts",
            Self::Forgets => "forgets",
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ServerTerms<'a> {
    /// The keys that exist during its grace. They are named only where a call may have keys of any slot.
    pub(crate) grace_flags: &'a [String],
    /// When the grace of its run ends, in ms on its clock, if that may be still to come.
    pub(crate) grace_end: Option<u64>,
    pub(crate) memory: MemoryPolicy,
    /// Whether all slots share one index of deadlines and one directory of copies, which then have the tag 0.
    pub(crate) shares_index: bool,
    /// Whether the call's slot is on its way to this server.
    pub(crate) is_moving: bool,
    pub(crate) prefix: &'a str,
    /// How long the grace of a new run is, and the runs that the client has surveyed.
    pub(crate) restart_grace: Duration,
    pub(crate) surveyed_runs: &'a [String],
}

impl ServerTerms<'_> {
    /// Ends a call of these steps, if their script wants to know.
    pub(crate) fn write(&self, command: &mut Cmd, steps: &[&Call]) {
        let Self { grace_flags, grace_end, memory, shares_index, is_moving, prefix, .. } = *self;
        if !steps[0].script.knows_server {
            return;
        } else if grace_flags.len() < 10 && grace_end.is_none() && memory == MemoryPolicy::Unlimited {
            return command.write_arg(&[b'0' + grace_flags.len() as u8]);
        }
        let (tag, grace_end) = (if shares_index { 0 } else { steps[0].slot.tag() }, grace_end.unwrap_or(0));
        let (flags, memory, steps, moving) = (grace_flags.len(), memory.as_str(), steps.len(), u8::from(is_moving));
        command.write_arg_fmt(format_args!("{flags} {grace_end} {memory} {tag} {steps} {moving} {prefix}"));
    }

    /// Follows [`write`](Self::write) in a call that is sent in full: see `lua/first_call.lua`.
    pub(crate) fn write_first_call(&self, command: &mut Cmd) {
        let (grace_ms, flags) = (self.restart_grace.as_millis(), self.grace_flags.len());
        if grace_ms > 0 && flags > 0 {
            command.write_arg_fmt(format_args!("first {grace_ms} {flags} {}", list_of_runs(self.surveyed_runs)));
        }
    }
}

/// The names of runs as `lua/run_marker.lua` takes them.
pub(crate) fn list_of_runs(names: &[String]) -> String {
    names.iter().flat_map(|name| [name, " "]).collect()
}

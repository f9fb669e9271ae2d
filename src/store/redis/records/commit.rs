//! Which keys a commit may write, and what its receipt says.

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits::RESERVED;
use crate::store::redis::protocol::slot::Slot;
use crate::store::redis::transport::Sharding;
use crate::store::{Commit, Key, Write};

pub(super) fn check_keys(lock: &Key, slot: Slot, writes: &[Write], sharding: Sharding) -> Result<()> {
    if sharding == Sharding::Opaque {
        return Err(Error::unsupported("this proxy would send a commit to the lock's server, whichever has its keys"));
    }
    for Write { key, .. } in writes {
        if key == lock.as_str() || key.strip_prefix(lock.prefix()).is_some_and(|name| name.starts_with(RESERVED)) {
            return Err(Error::invalid(format!("a commit must not write {key:?}, which is redlatch's own")));
        }
        if sharding == Sharding::BySlot && Slot::of(key) != slot {
            return Err(Error::invalid(format!(
                "the key {key:?} must share a hash tag with the lock {:?}, \
                 as the server is a cluster or is not proven to be a single Redis",
                lock.as_str()
            )));
        }
    }
    Ok(())
}

/// `keys` are those of the commit's writes.
pub(crate) fn read_commit(reply: String, keys: &[String]) -> Option<Commit> {
    let Some(verdict) = reply.strip_prefix("rl1 ") else {
        return if reply == "gone" {
            Some(Commit::Gone)
        } else {
            reply.strip_prefix("late ")?.parse().ok().map(Commit::Late)
        };
    };
    let (word, rest) = verdict.split_once(' ').unwrap_or((verdict, ""));
    let sums = match word {
        "done" => Ok(rest.split_whitespace().map(|sum| sum.parse().ok()).collect::<Option<_>>()?),
        "unfit" => {
            let (index, why) = rest.split_once(' ')?;
            let key = keys.get(index.parse::<usize>().ok()?)?;
            Err(Error::new(ErrorKind::Conflict, format!("nothing was written: {key:?} {why}")))
        }
        "denied" => Err(Error::new(ErrorKind::Denied, format!("nothing was written: Redis denies {rest}"))),
        "broken" => Err(Error::new(
            ErrorKind::OutcomeUnknown,
            format!("Redis refused a write partway through the commit, so those before it were made: {rest}"),
        )),
        _ => return None,
    };
    Some(Commit::Ran(sums))
}

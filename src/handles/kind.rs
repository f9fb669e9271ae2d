//! Markers for what a [`Guard`](crate::Guard) can do beyond what all can.
//!
//! | Marker | From | Adds |
//! |---|---|---|
//! | [`Exclusive`], the default | `mutex`, `reentrant`, `redisson` | `fence` |
//! | [`Write`] | `rwlock(..).write()` | `fence`, `downgrade` |
//! | [`Shared`] | `rwlock(..).read()`, `group` | |
//! | [`Permits`] | `semaphore` | `permits`, `release_permits` |
//! | [`Multi`] | `all` | `fence_of` |

use std::fmt::Debug;
use std::hash::Hash;

use crate::store::LockKind;

/// Private, so that a bound of `K: Kind` does not give its items to other crates.
pub(crate) trait Sealed {
    const NAME: &'static str;
    const MANY_NAMES: bool = false;

    /// Whether a hold of this kind may be used under this marker.
    fn covers(kind: LockKind) -> bool;
}

/// One of the markers of this module. It is sealed, and more may be added.
#[expect(private_bounds, reason = "this is the seal")]
pub trait Kind: Sealed + Copy + Debug + Ord + Hash + Send + Sync + Unpin + 'static {}

/// A kind whose guards have one fence. It is sealed too.
pub trait Fenced: Kind {}

/// One holder, or one owner, at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Exclusive {}

/// The write side of a read-write lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Write {}

/// Readers, or the members of one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Shared {}

/// Some permits of a semaphore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Permits {}

/// Several mutexes, held together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Multi {}

impl Kind for Exclusive {}
impl Kind for Write {}
impl Kind for Shared {}
impl Kind for Permits {}
impl Kind for Multi {}

impl Fenced for Exclusive {}
impl Fenced for Write {}

impl Sealed for Exclusive {
    const NAME: &'static str = "Exclusive";

    fn covers(kind: LockKind) -> bool {
        kind.is_exclusive()
    }
}

impl Sealed for Write {
    const NAME: &'static str = "Write";

    fn covers(kind: LockKind) -> bool {
        kind == LockKind::Write
    }
}

impl Sealed for Shared {
    const NAME: &'static str = "Shared";

    fn covers(kind: LockKind) -> bool {
        matches!(kind, LockKind::Read | LockKind::Group)
    }
}

impl Sealed for Permits {
    const NAME: &'static str = "Permits";

    fn covers(kind: LockKind) -> bool {
        kind == LockKind::Semaphore
    }
}

impl Sealed for Multi {
    const NAME: &'static str = "Multi";
    const MANY_NAMES: bool = true;

    fn covers(kind: LockKind) -> bool {
        matches!(kind, LockKind::Mutex | LockKind::Reentrant)
    }
}

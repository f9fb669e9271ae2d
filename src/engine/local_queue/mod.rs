//! The tasks of one client that want one name.
//!
//! Only a bounded number of them, the [heads](QueueHead), deal with the store. The others are
//! [followers](Follower), and wait in this process for a [`Handoff`]. So a crowd of tasks costs the store no more than
//! a few do. [`state`] decides who is a head, [`queue`] carries that out, and [`report`] tells the store of the followers.
//!
//! The queue passes guards from task to task without knowing what they are, so its types take the guard as a parameter.

mod caller;
mod followers;
mod queue;
mod report;
mod state;
mod table;
mod tries;
mod window;

pub(super) use self::caller::Caller;
pub(crate) use self::queue::Watcher;
pub(super) use self::queue::{Follower, Handoff, HolderHead, Joined, LocalQueue, LocalQueues, ParkingSlot, QueueHead};

/// How many tasks of one client may use one grant in turn, before other clients get theirs.
pub(super) const MAX_LOCAL_HOLDERS: u32 = 64;

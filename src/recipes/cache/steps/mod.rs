//! The cache's steps, for Redis and for memory. The files under `lua/cache` say what each does.

mod ending;
mod invalidate;
mod memory;
mod peek;
mod read;
mod stamp;

pub(super) use self::ending::{Ending, LoadRecord, NewValue};
pub(super) use self::invalidate::Invalidate;
pub(super) use self::peek::{Peeked, PeekedValue, peek};
pub(super) use self::read::{Claim, Condition, Read};
pub(super) use self::stamp::{StampAction, StampStep};

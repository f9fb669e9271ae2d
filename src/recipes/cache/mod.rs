//! Cache fill: one load for any number of readers, in any number of processes.
//!
//! A read goes through these files, and stops at the first that gives it an answer.
//!
//! 1. [`one`] and [`many`] have the calls of a [`handle`].
//! 2. [`lookup`] tries a local copy, and then a plain read. [`view`] and [`stamps`] check the value's tags.
//! 3. [`search`] joins the key's [`flight`], whose [`lead`] reads by script, [claims](claim) the load, or waits for another's.
//! 4. [`load`] runs the user's load, and [`storing`] stores the value and shares it.

mod change;
mod claim;
mod context;
mod copies;
mod enclosing;
mod flight;
mod handle;
mod lead;
mod load;
mod loaded;
mod lookup;
mod many;
mod names;
mod one;
mod options;
mod outages;
mod search;
mod setters;
mod stamps;
mod steps;
mod stored;
mod storing;
mod unsent;
mod view;

#[cfg(feature = "blocking")]
pub(crate) use self::enclosing::EnclosingLoads;
pub use self::handle::{Cache, CacheMany, ManyKeys, OneKey};
pub use self::loaded::{AnyValue, Codec, LoadOutput, Loaded};
#[cfg(any(test, fuzzing))]
pub(crate) use self::stored::check_cached_field;

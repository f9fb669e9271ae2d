//! The tests that need private items: most are properties that are checked on random input.
//!
//! The seed of the properties is fixed, so a run is repeatable. `PROPTEST_RNG_SEED` chooses
//! another, and `PROPTEST_CASES` says how many cases each property gets.

pub(crate) mod parsers;

#[cfg(test)]
mod any_text;
#[cfg(test)]
mod patterns;
#[cfg(test)]
mod records;
#[cfg(test)]
mod round_trips;
#[cfg(test)]
mod runner;
#[cfg(test)]
mod script;
#[cfg(test)]
mod slots;
#[cfg(test)]
mod standby;

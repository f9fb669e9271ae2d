//! What sets each kind of lock apart, and the client around them. It uses the contract's harness.

mod all;
mod bounds;
mod client;
mod disconnect;
mod hand_over;
mod inspection;
mod late_copies;
mod limits;
pub mod memory;
mod order;
mod owners;
mod permits;
mod reentry;
mod retention;
mod shared;
mod shortcuts;
mod tickets;
mod wanted;

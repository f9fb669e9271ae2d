//! What is particular to each deployment. What they share is in the contract suite.

pub mod access;
pub mod checks;
mod cluster;
pub mod hosted;
mod pool;
mod proxies;
mod redlock;
mod replicas;
mod restricted;
mod sentinel;
#[cfg(feature = "tls")]
mod tls;
mod urls;

//! What the chaos run and the simulation share. Workers run the workload and note what they believe in a history. The checker
//! then reads that history for broken promises.

pub mod checker;
pub mod history;
pub mod workload;

//! Every integration test, in one binary. Each test starts the real servers that it needs.

#[cfg(feature = "blocking")]
mod blocking;
mod recipes;

mod contract;
mod corners;
mod crowd;
mod family;
mod in_memory;
mod interop;
mod layers;
mod operations;
mod overload;
mod planted_faults;
mod run_outcome;
mod send;
mod spent_tokens;
mod stored;
mod telemetry;
mod testing_deployment;
mod testing_relay;
mod testing_server;
mod topology;
mod untuned;

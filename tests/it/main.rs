//! Every integration test, in one binary. Each test starts the real servers that it needs.

mod support;

#[cfg(feature = "blocking")]
mod blocking;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod cli;
mod recipes;

mod contract;
mod corners;
mod crowd;
mod family;
mod in_memory;
mod interop;
mod operations;
mod overload;
mod run_outcome;
mod seckill;
mod spent_tokens;
mod telemetry;
mod testing_deployment;
mod testing_relay;
mod testing_server;
mod topology;
mod untuned;

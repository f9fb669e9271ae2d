//! Running it in a service: credentials, health, configuration, deadlocks and shutting down.

mod begun_work;
mod config;
mod credentials;
mod deadlocks;
mod health;
mod shutdown;

//! Throwaway real servers and a faulty network, for tests of code that takes locks.
//!
//! [`Server`] starts Redis or Valkey on a free loopback port and can pause, kill and restart it.
//! [`Relay`] stands between a client and a server and delays, holds, drops or cuts their traffic.
//! Both need a Unix-like system.
//!
//! ```
//! use redlatch::testing::{Direction, Flow, Relay, Server};
//!
//! # #[tokio::main] async fn main() -> std::io::Result<()> {
//! let server = Server::start().await?;
//! let relay = Relay::start(server.addr())?;
//! // Give `relay.url()` to the code under test, then make the network fail.
//! relay.set(Direction::Replies, Flow::Drop);
//! # Ok(()) }
//! ```
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `REDLATCH_TEST_RUNTIME` | `process` or `container` | `process` if there is a program to run |
//! | `REDLATCH_TEST_PROGRAM` | the server to run as a process | `redis-server` or `valkey-server` on `PATH` |
//! | `REDLATCH_TEST_IMAGE` | the image to run as a container | `redis:8` |

mod container;
#[doc(hidden)]
mod group;
mod link;
#[doc(hidden)]
mod port;
mod process;
mod relay;
mod server;

// The project's own fixtures need these for programs other than Redis.
#[cfg(feature = "test-hooks")]
#[doc(hidden)]
pub use {group::ProcessGroup, port::Port};

pub use relay::{Direction, Flow, Relay};
pub use server::{Server, ServerBuilder};

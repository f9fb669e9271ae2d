//! Plain values that every layer uses.

pub(crate) mod backoff;
pub(crate) mod clock;
pub mod duration;
pub(crate) mod encoding;
pub(crate) mod error;
pub(crate) mod fence;
pub(crate) mod limits;
#[cfg(feature = "metrics")]
pub(crate) mod metric_catalogue;
pub(crate) mod owner;
pub(crate) mod planted;
mod redaction;
pub(crate) mod runtime;
pub(crate) mod tables;
pub(crate) mod telemetry;

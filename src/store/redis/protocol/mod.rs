//! Format version 1: key names, stored holds, script calls, replies and
//! messages. Nothing here does I/O.

pub(crate) mod batch;
pub(crate) mod call;
pub(crate) mod hold;
pub(crate) mod keys;
pub(crate) mod reads;
pub(crate) mod reply;
pub(crate) mod script;
pub(crate) mod server;
pub(crate) mod slot;
pub(crate) mod steps;

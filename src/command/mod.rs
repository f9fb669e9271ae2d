//! What the command `redlatch` asks of the library beyond its API. It is no part of the stable API.

#![allow(clippy::missing_errors_doc)]

mod discovery;

use std::collections::BTreeSet;
use std::ffi::OsStr;

use futures_util::future::join_all;
use futures_util::stream::{BoxStream, StreamExt, select_all};

pub use self::discovery::Discovered;
pub use crate::base::duration;
use crate::base::error::Result;
use crate::handles::client::Client;
use crate::handles::config::Config;
use crate::handles::inspect::Deadlock;
use crate::store::redis::Redis;
pub use crate::store::redis::transport::diagnosis::{Diagnosis, Facts};
use crate::store::{RecordStore, Target};

/// The client's Redis deployment, or each master of its Redlock.
fn deployments(client: &Client) -> impl Iterator<Item = &Redis> {
    client.engine().store.masters().iter().filter_map(|master| match master.records() {
        RecordStore::Redis(redis) => Some(redis),
        RecordStore::Memory(_) => None,
    })
}

/// Examines every master. It writes nothing, so cancelling it has no effect.
pub async fn diagnose(client: &Client) -> Vec<Diagnosis> {
    join_all(deployments(client).map(|redis| redis.transport.diagnose())).await.concat()
}

/// The locks and records whose names match a glob pattern. Each page is one SCAN, which is sent when it is polled. The
/// masters of a Redlock are gone through side by side, and each fails by itself.
pub fn discover(client: &Client, pattern: &str) -> BoxStream<'static, Result<Vec<Discovered>>> {
    let prefix = &client.engine().settings.prefix;
    select_all(deployments(client).map(|redis| discovery::pages(redis, prefix, pattern))).boxed()
}

/// Does what [`Client::deadlocks`] does, for names that the command has found by itself.
pub async fn deadlocks_among(client: &Client, names: BTreeSet<String>) -> Result<Vec<Deadlock>> {
    client.find_deadlocks(names).await
}

/// Whether [`Config::with_vars`] would refuse this variable for its name. The command only warns of such a variable.
pub fn is_unknown_variable(name: &OsStr, value: &OsStr) -> bool {
    // An empty value suits every setting.
    [value, OsStr::new("")].iter().all(|value| Config::default().with_vars([(name, value)]).is_err())
}

/// Whether the target excludes only within this process. The command refuses such a target.
pub fn is_in_memory(target: &Target) -> bool {
    !target.has_servers()
}

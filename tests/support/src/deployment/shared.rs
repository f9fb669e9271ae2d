//! Deployments that one test after another may use, since Sentinel and Cluster are slow to start.
//!
//! A test has its deployment to itself. The next test gets it only if no server was stopped, restarted, demoted or configured
//! anew, and finds it empty. Those that are idle when the tests end are cleaned up as after a crash.

use std::collections::BTreeMap;
use std::ops::Deref;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use redis::RedisResult;
use redlatch::testing::Server;
use tokio::runtime;
use tokio::time::timeout;

use super::{Deployment, Topology};
use crate::{Raw, secs};

static IDLE: Mutex<Vec<SharedDeployment>> = Mutex::new(Vec::new());

/// What a test may have changed of a server, other than its data.
#[derive(PartialEq)]
struct Condition {
    run_id: Option<String>,
    replication_id: Option<String>,
    role: Option<String>,
    config: BTreeMap<String, String>,
    users: Vec<String>,
}

pub struct SharedDeployment {
    deployment: Deployment,
    /// `None` for a topology that is quicker to start than to reset.
    at_start: Option<Vec<Condition>>,
}

impl SharedDeployment {
    pub async fn take(topology: Topology) -> Self {
        let idle = IDLE.lock().extract_if(.., |idle| idle.topology == topology).next();
        if let Some(idle) = idle {
            return idle;
        }
        let deployment = Deployment::start(topology).await;
        let at_start = match topology {
            Topology::Sentinel | Topology::Cluster => Some(conditions(&deployment).await.unwrap()),
            _ => None,
        };
        Self { deployment, at_start }
    }

    /// Call this outside any runtime, once the test's clients are gone.
    pub fn give_back(self) {
        let Some(at_start) = &self.at_start else { return };
        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let is_reset = runtime.block_on(async {
            // A server that is paused gives no answer.
            let now = timeout(secs(1), conditions(&self)).await;
            matches!(now, Ok(Ok(now)) if now == *at_start) && try_join_all(self.servers.iter().map(reset)).await.is_ok()
        });
        if is_reset {
            IDLE.lock().push(self);
        }
    }
}

impl Deref for SharedDeployment {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.deployment
    }
}

async fn conditions(deployment: &Deployment) -> RedisResult<Vec<Condition>> {
    let condition = async |server: &Server| {
        Ok(Condition {
            config: server.try_query(&["CONFIG", "GET", "*"]).await?,
            users: server.try_query(&["ACL", "LIST"]).await?,
            run_id: server.info("run_id").await,
            replication_id: server.info("master_replid").await,
            role: server.info("role").await,
        })
    };
    try_join_all(deployment.servers.iter().map(condition)).await
}

/// The statistics stay, since they tell clients that the server needs no grace. So a test counts commands by difference.
async fn reset(server: &Server) -> RedisResult<()> {
    if server.info("role").await.as_deref() == Some("master") {
        server.try_query::<()>(&["FLUSHALL"]).await?;
        server.try_query::<()>(&["SCRIPT", "FLUSH"]).await?;
    }
    Ok(())
}

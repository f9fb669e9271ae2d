//! Follows the master that a group of sentinels names.
//!
//! Every sentinel is watched, since any may be down or behind. Each failover
//! raises the master's epoch, so the report with the highest one is the truth.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use redis::{ConnectionInfo, Value};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::dial::{dial, dial_pubsub, untimed, within};
use super::driver::Connection;
use super::knowledge::Activity;
use super::request::Lane;
use super::tasks::Tasks;
use super::url::moved_to;
use super::{Settings, failure};
use crate::base::error::{Error, Result};
use crate::base::{backoff, telemetry};

/// Announcements come at once; this is for when one is missed or denied. An idle client does not poll.
const POLL: Duration = Duration::from_millis(500);
const MIN_BETWEEN_POLLS: Duration = Duration::from_millis(50);

/// What a sentinel says of one server.
pub(super) type Fields = HashMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Report {
    address: (String, u16),
    epoch: u64,
    /// The master's replicas that are not flagged as down.
    replicas: Vec<(String, u16)>,
}

#[derive(Default)]
struct View {
    master: Option<Report>,
    /// The latest from each sentinel.
    reports: Vec<Option<Report>>,
    errors: Vec<Option<Error>>,
}

/// What the sentinels' watchers share with the rest of the transport.
#[derive(Clone)]
pub(super) struct Signals {
    pub(super) topology_check: Arc<Notify>,
    pub(super) servers_changed: Arc<Notify>,
    pub(super) activity: Arc<Activity>,
}

pub(super) struct Sentinels {
    pub(super) name: String,
    /// The sentinels that the URL names.
    pub(super) addresses: Vec<ConnectionInfo>,
    signals: Signals,
    data: ConnectionInfo,
    settings: Settings,
    view: watch::Sender<View>,
    pub(super) switched: watch::Sender<()>,
}

impl Sentinels {
    pub(super) fn follow(
        sentinels: Vec<ConnectionInfo>,
        name: String,
        data: ConnectionInfo,
        settings: &Settings,
        tasks: &Tasks,
        signals: Signals,
    ) -> Arc<Self> {
        let view = View { master: None, reports: vec![None; sentinels.len()], errors: vec![None; sentinels.len()] };
        let (view, switched) = (watch::Sender::new(view), watch::Sender::new(()));
        let this = Arc::new(Self {
            name,
            addresses: sentinels.clone(),
            signals,
            data,
            settings: settings.clone(),
            view,
            switched,
        });
        for (index, sentinel) in sentinels.into_iter().enumerate() {
            tasks.spawn(this.clone().watch(index, sentinel));
        }
        this
    }

    /// Waits for the first report, or for every sentinel to fail.
    pub(super) async fn master(&self) -> Result<ConnectionInfo> {
        let mut view = self.view.subscribe();
        let view = view.wait_for(|view| view.master.is_some() || view.errors.iter().all(Option::is_some)).await;
        let view = view.map_err(|_| Error::closed())?;
        match &view.master {
            Some(Report { address: (host, port), .. }) => Ok(moved_to(&self.data, host, *port)),
            None => Err(view
                .errors
                .iter()
                .flatten()
                .min_by_key(|error| error.is_transient())
                .cloned()
                .unwrap_or_else(Error::closed)),
        }
    }

    /// The master, and then the most replicas that any sentinel names for it. It is empty before the first report.
    pub(super) fn servers(&self) -> Vec<ConnectionInfo> {
        let view = self.view.borrow();
        let Some(master) = &view.master else { return Vec::new() };
        let current = view.reports.iter().zip(&view.errors).filter(|(_, error)| error.is_none());
        let reports = current.filter_map(|(report, _)| report.as_ref()).filter(|it| it.address == master.address);
        let replicas = &reports.max_by_key(|report| report.replicas.len()).unwrap_or(master).replicas;
        [&master.address].into_iter().chain(replicas).map(|(host, port)| moved_to(&self.data, host, *port)).collect()
    }

    async fn watch(self: Arc<Self>, index: usize, sentinel: ConnectionInfo) {
        let mut failures = 0;
        loop {
            let Err(error) = self.keep_asking(index, &sentinel, &mut failures).await;
            self.view.send_modify(|view| view.errors[index] = Some(error));
            sleep(backoff::pause_after(failures, POLL)).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn keep_asking(
        &self,
        index: usize,
        sentinel: &ConnectionInfo,
        failures: &mut u32,
    ) -> Result<std::convert::Infallible> {
        let (timeout, address) = (self.settings.request_timeout, sentinel.addr());
        let mut connection =
            within(timeout, address, dial(sentinel, &self.settings.certificates, untimed(), Lane::Locks)).await?;
        let announcements = within(timeout, address, self.announcements(sentinel)).await;
        let mut announcements = announcements.unwrap_or_else(|_| stream::empty().boxed()).fuse();
        loop {
            self.record(index, within(timeout, address, self.ask(&mut connection, &address.to_string())).await?);
            *failures = 0;
            tokio::select! {
                Some(()) = announcements.next() => {}
                () = async { sleep(MIN_BETWEEN_POLLS).await; self.signals.topology_check.notified().await } => {}
                () = async { sleep(POLL).await; self.signals.activity.until_active().await } => {}
            }
        }
    }

    async fn announcements(&self, sentinel: &ConnectionInfo) -> Result<BoxStream<'static, ()>> {
        let failed = |error| failure::from_client(&sentinel.addr().to_string(), error);
        let mut pubsub = dial_pubsub(sentinel, &self.settings.certificates).await?;
        // The sentinel that leads a failover sends the first well before the second. The third is of a new replica.
        pubsub.subscribe(&["+promoted-slave", "+switch-master", "+slave"]).await.map_err(failed)?;
        Ok(pubsub.into_on_message().map(drop).boxed())
    }

    async fn ask(&self, connection: &mut Connection, sentinel: &str) -> Result<Report> {
        // The epoch first, so that it is never newer than the address.
        let mut questions = redis::pipe();
        questions.cmd("SENTINEL").arg("MASTER").arg(&self.name);
        questions.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&self.name);
        questions.cmd("SENTINEL").arg("REPLICAS").arg(&self.name);
        let answers = connection.send_packed_commands(&questions, 0, 3).await;
        let answers = answers.map_err(|error| failure::from_client(sentinel, error))?;
        let address = match answers.get(1).unwrap_or(&Value::Nil) {
            Value::ServerError(error) if error.details().is_some_and(|text| text.starts_with("unknown command")) => {
                return Err(Error::invalid(format!("Redis at {sentinel} is not a Sentinel")));
            }
            Value::ServerError(error) => return Err(failure::from_server(sentinel, error)),
            address => redis::from_redis_value_ref(address).map_err(|_| {
                Error::invalid(format!("the Sentinel at {sentinel} knows no master named {:?}", self.name))
            })?,
        };
        let fields = redis::from_redis_value_ref::<Fields>(&answers[0]);
        let epoch = fields.ok().and_then(|fields| fields.get("config-epoch")?.parse().ok());
        let replicas = redis::from_redis_value_ref::<Vec<Fields>>(&answers[2]).unwrap_or_default();
        // During a failover the leading sentinel still lists the new master among the replicas.
        let replicas = replicas.iter().filter_map(working_replica).filter(|replica| *replica != address).collect();
        Ok(Report { address, epoch: epoch.unwrap_or(0), replicas })
    }

    fn record(&self, index: usize, report: Report) {
        let (mut switched, mut has_new_server) = (false, false);
        self.view.send_modify(|view| {
            let before = view.reports[index].replace(report.clone());
            view.errors[index] = None;
            has_new_server =
                before.as_ref().is_none_or(|it| it.address != report.address || it.replicas != report.replicas);
            let changed_its_mind = before.is_some_and(|before| before.address != report.address);
            // Sentinels that were set up anew count their epochs from zero again.
            let unanimous = view.reports.iter().flatten().all(|other| other.address == report.address);
            let newer =
                |known: &Report| report.epoch > known.epoch || (report.epoch == known.epoch && changed_its_mind);
            match &view.master {
                Some(known) if !newer(known) && (!unanimous || known.address == report.address) => {}
                known => {
                    switched = known.as_ref().is_some_and(|known| known.address != report.address);
                    view.master = Some(report);
                }
            }
        });
        if has_new_server {
            self.signals.servers_changed.notify_one();
        }
        if switched {
            telemetry::master_changed(self);
            self.switched.send_replace(());
        }
    }
}

/// The address of a replica, unless it is down. A former master is listed at once, but counts only when it has been seen
/// to follow another, which is some ten seconds after a planned failover.
fn working_replica(replica: &Fields) -> Option<(String, u16)> {
    let is_down = ["_down", "disconnected"].iter().any(|flag| replica.get("flags").is_some_and(|it| it.contains(flag)));
    let has_followed = replica.get("master-host").is_some_and(|host| host != "?");
    Some((replica.get("ip")?.clone(), replica.get("port")?.parse().ok()?)).filter(|_| has_followed && !is_down)
}

impl fmt::Display for Sentinels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.view.borrow().master {
            Some(Report { address: (host, port), .. }) => write!(f, "{host}:{port}"),
            None => write!(f, "the Sentinel master {:?}", self.name),
        }
    }
}

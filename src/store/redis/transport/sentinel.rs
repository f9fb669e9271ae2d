//! Follows the master that a group of sentinels names.
//!
//! Every sentinel is watched, since any may be down or behind. Each failover
//! raises the master's epoch, so the report with the highest one is the truth.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use redis::{ConnectionInfo, Value};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::dial::{dial, dial_pubsub, untimed, within};
use super::driver::Connection;
use super::request::Lane;
use super::tasks::Tasks;
use super::url::moved_to;
use super::{Settings, failure};
use crate::base::error::{Error, Result};
use crate::base::{backoff, telemetry};

/// Announcements come at once; this is for when one is missed or denied.
const POLL: Duration = Duration::from_millis(500);
const MIN_BETWEEN_POLLS: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Report {
    address: (String, u16),
    epoch: u64,
}

#[derive(Default)]
struct View {
    master: Option<Report>,
    /// The latest from each sentinel.
    reports: Vec<Option<Report>>,
    errors: Vec<Option<Error>>,
}

pub(super) struct Sentinels {
    name: String,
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
        topology_check: &Arc<Notify>,
    ) -> Arc<Self> {
        let view = View { master: None, reports: vec![None; sentinels.len()], errors: vec![None; sentinels.len()] };
        let (view, switched) = (watch::Sender::new(view), watch::Sender::new(()));
        let this = Arc::new(Self { name, data, settings: settings.clone(), view, switched });
        for (index, sentinel) in sentinels.into_iter().enumerate() {
            tasks.spawn(this.clone().watch(index, sentinel, topology_check.clone()));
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

    async fn watch(self: Arc<Self>, index: usize, sentinel: ConnectionInfo, topology_check: Arc<Notify>) {
        let mut failures = 0;
        loop {
            let Err(error) = self.keep_asking(index, &sentinel, &topology_check, &mut failures).await;
            self.view.send_modify(|view| view.errors[index] = Some(error));
            sleep(backoff::pause_after(failures, POLL)).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn keep_asking(
        &self,
        index: usize,
        sentinel: &ConnectionInfo,
        topology_check: &Notify,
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
                () = async { sleep(MIN_BETWEEN_POLLS).await; topology_check.notified().await } => {}
                () = sleep(POLL) => {}
            }
        }
    }

    async fn announcements(&self, sentinel: &ConnectionInfo) -> Result<BoxStream<'static, ()>> {
        let failed = |error| failure::from_client(&sentinel.addr().to_string(), error);
        let mut pubsub = dial_pubsub(sentinel, &self.settings.certificates).await?;
        // The sentinel that leads a failover sends the first well before the second.
        pubsub.subscribe(&["+promoted-slave", "+switch-master"]).await.map_err(failed)?;
        Ok(pubsub.into_on_message().map(drop).boxed())
    }

    async fn ask(&self, connection: &mut Connection, sentinel: &str) -> Result<Report> {
        // The epoch first, so that it is never newer than the address.
        let mut questions = redis::pipe();
        questions.cmd("SENTINEL").arg("MASTER").arg(&self.name);
        questions.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&self.name);
        let answers = connection.send_packed_commands(&questions, 0, 2).await;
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
        let fields = redis::from_redis_value_ref::<std::collections::HashMap<String, String>>(&answers[0]);
        let epoch = fields.ok().and_then(|fields| fields.get("config-epoch")?.parse().ok());
        Ok(Report { address, epoch: epoch.unwrap_or(0) })
    }

    fn record(&self, index: usize, report: Report) {
        let mut switched = false;
        self.view.send_modify(|view| {
            let before = view.reports[index].replace(report.clone());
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
        if switched {
            telemetry::master_changed(self);
            self.switched.send_replace(());
        }
    }
}

impl fmt::Display for Sentinels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.view.borrow().master {
            Some(Report { address: (host, port), .. }) => write!(f, "{host}:{port}"),
            None => write!(f, "the Sentinel master {:?}", self.name),
        }
    }
}

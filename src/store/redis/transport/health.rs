//! Takes and frees a lock on every master, over the connections that locks use.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout, timeout_at};

use super::knowledge::clocks::MAX_ALLOWANCE;
use super::node::Node;
use super::request::{Rank, Request};
use super::router::Transport;
use crate::base::error::Error;
use crate::store::redis::protocol::steps;
use crate::store::{Checked, Key};

impl Transport {
    /// It ends within the request timeout.
    pub(crate) async fn check(self: &Arc<Self>) -> Vec<Checked> {
        let deadline = Instant::now() + self.settings.request_timeout;
        let listing = async { self.masters(&self.connect().await?.server).await };
        // If the masters cannot be listed, those that were known show why.
        let masters = timeout(self.settings.request_timeout / 2, listing).await.ok().and_then(Result::ok);
        let masters = masters.or_else(|| self.map.read().masters()).unwrap_or_else(|| self.seeds.clone());
        let mut checked = join_all(masters.iter().map(|node| self.check_one(node, deadline))).await;
        checked.sort_by(|one, other| one.server.address.cmp(&other.server.address));
        checked
    }

    async fn check_one(self: &Arc<Self>, node: &Arc<Node>, deadline: Instant) -> Checked {
        let (settings, name) = (&self.settings, self.probe_name_on(&node.endpoint));
        let call = steps::probe(&Key::new(&settings.prefix, &name[settings.prefix.len()..]));
        // By default a replica that is missing makes it degraded, and with a fixed count it makes it down.
        let request = if settings.min_replicas > Some(0) { Request::confirmed(call) } else { Request::script(call) };
        // A client's own backlog says nothing against the server.
        let mut request = request.ranked(Rank::Renewal).alone();
        request.identifies = settings.quorum_member;
        let sent = Instant::now();
        let reply = timeout_at(deadline, self.submit_to(node, request)).await;
        let (address, round_trip) = (node.endpoint.source.to_string(), sent.elapsed());
        let reply = match reply.unwrap_or_else(|_| Err(Error::silent(&address))) {
            Ok(reply) => reply,
            Err(error) => return Checked::new(address, Err(error)),
        };
        let mut checked = Checked::new(address, Ok(round_trip));
        checked.uptime = reply.instance.uptime;
        if let Some(why) = reply.server.run.weakness(settings) {
            checked.degrade(&why);
        }
        if self.clocks.spread() > MAX_ALLOWANCE {
            checked.degrade("is among servers whose clocks are over a minute apart, which leases do not allow for");
        }
        if round_trip > settings.request_timeout / 4 {
            checked.degrade("took over a quarter of the request timeout to answer");
        }
        if !reply.server.can_publish && !settings.polling_only {
            checked.degrade("does not allow PUBLISH, so waiters poll; set polling_only if that is meant");
        }
        checked
    }
}

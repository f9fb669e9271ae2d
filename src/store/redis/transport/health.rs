//! Tries a write on every master, over the connections that locks use.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::Value;
use tokio::time::{Instant, timeout, timeout_at};

use super::node::Node;
use super::request::{Lane, Rank, Reply, Request};
use super::router::Transport;
use crate::base::error::Error;
use crate::store::Checked;
use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::script::HEALTH;
use crate::store::redis::protocol::slot::Slot;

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

    async fn check_one(self: &Arc<Self>, node: &Node, deadline: Instant) -> Checked {
        let (settings, key) = (&self.settings, self.probe_name_on(&node.endpoint));
        let call = Call::without_keys(&HEALTH, Slot::of(&key)).key(&key).number(u8::from(settings.quorum_member));
        let lane = if settings.min_replicas > 0 { Lane::Confirmed } else { Lane::Locks };
        // A client's own backlog says nothing against the server.
        let request = Request::script(call).on(lane).ranked(Rank::Renewal);
        let sent = Instant::now();
        let reply = timeout_at(deadline, self.submit_to(node, request)).await;
        let (address, round_trip) = (node.endpoint.source.to_string(), sent.elapsed());
        let reply = match reply.unwrap_or_else(|_| Err(Error::silent(&address))).and_then(Reply::confirmed) {
            Ok(reply) => reply,
            Err(error) => return Checked::new(address, Err(error)),
        };
        let mut checked = Checked::new(address, Ok(round_trip));
        if let Value::Int(seconds @ 1..) = reply.value {
            // Redis gives the difference of two whole seconds, which can be up to one too many.
            checked.uptime = Some(Duration::from_secs(seconds.unsigned_abs() - 1));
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

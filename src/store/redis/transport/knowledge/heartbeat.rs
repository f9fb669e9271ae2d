//! Keeps in touch with one master while the client holds something or is in use.
//!
//! A holder must reach a new run within its grace. So a closed connection is dialled again at once, and a silent one within
//! about a second. Each beat carries a survey, unless another request has just done so.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::timeout;

use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::keys::swept_names;
use crate::store::redis::protocol::script::SWEEP;
use crate::store::redis::protocol::server::MemoryPolicy;
use crate::store::redis::protocol::slot::{SLOTS, Slot};
use crate::store::redis::transport::node::Node;
use crate::store::redis::transport::request::{Lane, Rank, Request};
use crate::store::redis::transport::router::Transport;

const PERIOD: Duration = Duration::from_millis(500);
const PERIOD_WHILE_DOWN: Duration = Duration::from_millis(50);
/// Where each slot has its own index of deadlines, so many slots are swept with each beat.
const SLOTS_SWEPT: usize = 16;

/// A Redlock master has none, since it has no grace.
pub(in super::super) fn start(transport: &Arc<Transport>, node: &Arc<Node>) {
    if !transport.settings.quorum_member {
        transport.tasks.spawn(run(transport.clone(), Arc::downgrade(node)));
    }
}

async fn run(transport: Arc<Transport>, node: Weak<Node>) {
    let Some(endpoint) = node.upgrade().map(|node| node.endpoint.clone()) else { return };
    let (mut pause, mut next_slot) = (PERIOD, fastrand::usize(..SLOTS));
    loop {
        transport.activity.until_active().await;
        let _ = timeout(pause, endpoint.closed.notified()).await;
        let Some(node) = node.upgrade() else { return };
        if !transport.activity.is_active() || !transport.is_master(&endpoint) {
            pause = PERIOD;
            continue;
        }
        sweep_idle_slots(&transport, &node, &mut next_slot);
        let mut beat = Request::command(redis::cmd("PING")).ranked(Rank::Renewal);
        beat.silence_limit = Some(PERIOD);
        let reply = transport.submit_to(&node, beat);
        // The node's links end once the router has let go of it.
        drop(node);
        pause = if reply.await.is_err_and(|error| error.is_transient()) { PERIOD_WHILE_DOWN } else { PERIOD };
    }
}

/// An index that all slots share is swept by the survey.
fn sweep_idle_slots(transport: &Arc<Transport>, node: &Arc<Node>, next_slot: &mut usize) {
    let server = node.endpoint.profile.lock().clone();
    if !server.is_some_and(|server| server.run.memory() == MemoryPolicy::Evicts && !server.takes_any_keys()) {
        return;
    }
    let slots = (*next_slot..*next_slot + SLOTS).map(Slot::at);
    for slot in slots.filter(|&slot| transport.routes_to(slot, &node.endpoint)).take(SLOTS_SWEPT) {
        let [index, directory] = swept_names(&transport.settings.prefix, slot.tag());
        let call = Call::without_keys(&SWEEP, slot).key(&index).key(&directory);
        let mut sweep = Request::script(call).on(Lane::Bulk);
        sweep.is_background = true;
        drop(transport.submit_to(node, sweep));
        *next_slot = slot.index() + 1;
    }
}

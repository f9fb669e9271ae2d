//! Tickets go from one worker to any other through a mailbox, which several may read.

use redlatch::Ticket;

use super::TTL;
use super::task::{Task, fence};
use crate::history::{Request, Step, Style};

impl Task {
    pub(super) async fn send_ticket(&mut self) {
        let request = self.request(Style::Mutex);
        let mutex = self.worker.client.mutex(&request.names[0]);
        let Some(hold) = self.take(request.clone(), mutex, fence).await else { return };
        let (guard, witness) = hold.let_go();
        if let Some(ticket) = self.step(witness.call, Step::Detach, guard.detach(TTL)).await {
            let request = Request { style: Style::Resumed, continues: Some(witness.call), ..request };
            self.worker.host.post_letter(witness.call, (request, ticket.to_string()));
        }
        witness.see_end().await;
    }

    pub(super) async fn resume_tickets(&mut self) {
        let Some((request, ticket)) = self.worker.host.read_letter() else { return };
        // Otherwise someone tries the same ticket again, which must fail.
        if self.rng.bool() {
            self.worker.host.remove_letter();
        }
        let (client, ticket) = (self.worker.client.clone(), ticket.parse::<Ticket>().unwrap());
        if let Some(hold) = self.call(request, async { client.resume(&ticket).await.map(Some) }, fence).await {
            self.work(&hold).await;
            self.give_up(hold).await;
        }
    }
}

//! A candidate and a follower of one election.

use tokio::time::timeout;

use super::super::millis;
use super::super::task::fence;
use super::{Task, note};
use crate::history::recipes::Event;
use crate::history::{Request, Style, Wait};

const NAME: &str = "office";

impl Task {
    pub(super) async fn lead(&mut self) {
        let request = Request { names: vec![NAME.into()], wait: Wait::ForEver, ..self.request(Style::Elected) };
        let candidate = self.worker.client.election(NAME).candidate(self.worker.process.to_string());
        if let Some(hold) = self.call(request, async { candidate.campaign().await.map(Some) }, fence).await {
            hold.witness.watch_for(self.work_time() * 3).await;
            self.give_up(hold).await;
        }
    }

    pub(super) async fn follow_the_leader(self) {
        let mut changes = self.worker.client.election(NAME).changes();
        while !self.worker.is_calm() {
            let Ok(change) = timeout(millis(200), changes.next()).await else { continue };
            let change = change.expect("the stream goes on through an outage");
            if let Ok(Some(leader)) = change {
                // No worker has the number 0, so the checker reports an id that is no number as a wrong leader.
                let (process, term) = (leader.id.parse().unwrap_or(0), leader.term.get());
                note(&*self.worker.host, Event::SawLeader { process, term });
            }
        }
    }
}

//! What can be known of a request that the store may have run without answering.

use tokio::time::Instant;

use super::Response;
use crate::base::error::Error;
use crate::base::planted::is_planted;

/// What is known of the failed tries of one request. This is the one answer to "may an earlier try have run?".
#[derive(Clone, Debug, Default)]
pub(crate) struct Tries {
    /// For each master, when the latest try that may have run there was sent. A try that was refused, or never sent, does not
    /// count. The list is empty until a try does.
    latest_in_doubt: Vec<Option<Instant>>,
}

impl Tries {
    pub(crate) fn note_failure(&mut self, sent: Instant, error: &Error) {
        let masters = match error.may_have_run() {
            _ if is_planted("unsent-try-counts-as-run") => u16::MAX,
            true => error.may_have_run_on(),
            false => return,
        };
        self.latest_in_doubt.resize(u16::BITS as usize, None);
        for (master, latest) in self.latest_in_doubt.iter_mut().enumerate() {
            if masters >> master & 1 == 1 {
                *latest = Some(sent);
            }
        }
    }

    pub(crate) fn may_have_run(&self) -> bool {
        !self.latest_in_doubt.is_empty()
    }

    /// Whether the try that was `sent` to `master` may have met the work of an earlier copy of itself.
    ///
    /// If the server has restarted since the latest such copy, the hold may just as well have been lost in the restart. The
    /// holder must then be told, so the answer is no.
    pub(crate) fn may_be_a_repeat(&self, master: usize, sent: Instant, response: &Response) -> bool {
        let earlier_try = self.latest_in_doubt.get(master).copied().flatten();
        let latest_copy = response.resent.then_some(sent).or(earlier_try);
        latest_copy.is_some_and(|copy| response.instance.first_seen <= copy || is_planted("unsent-try-counts-as-run"))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::store::{Found, Instance, Reply};

    #[test]
    fn a_release_is_a_repeat_only_on_a_run_that_an_earlier_try_may_have_reached() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let lost_on = |masters| Error::unavailable("no answer").after_sending_to(masters);
        let gone_after_a_restart = Response {
            reply: Reply::Found(Found::Gone),
            resent: false,
            instance: Instance { first_seen: at(2), ..Instance::new(Some("new run")) },
            left_backlog: None,
        };
        let mut tries = Tries::default();
        tries.note_failure(at(1), &lost_on(0b11));
        assert!(!tries.may_be_a_repeat(0, at(4), &gone_after_a_restart));

        tries.note_failure(at(3), &lost_on(0b01));
        assert!(tries.may_be_a_repeat(0, at(4), &gone_after_a_restart));
        assert!(!tries.may_be_a_repeat(1, at(4), &gone_after_a_restart));
    }
}

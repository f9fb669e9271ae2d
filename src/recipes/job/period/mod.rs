//! The starts of `redlatch run --every`, which share the record of a job. It is no part of the stable API.

mod steps;

use std::time::Duration;

use self::steps::TakePeriod;
use super::{Job, take};
use crate::base::error::Result;

impl Job {
    /// Takes a start of the job, unless the last start or tick was less than these spans ago. It is for the command, which runs
    /// under a lock of its own.
    #[doc(hidden)]
    #[allow(clippy::missing_errors_doc)]
    pub async fn take_period(&self, after_a_start: Duration, after_a_tick: Duration) -> Result<bool> {
        let handle = self.handle()?;
        let _work = handle.engine.begin()?;
        take(&handle, &TakePeriod { claim: handle.engine.new_token(), after_a_start, after_a_tick }).await
    }
}

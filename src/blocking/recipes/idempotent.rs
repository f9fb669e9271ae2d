use std::time::Duration;

use crate::Result;
use crate::blocking::bridge::Bridge;
use crate::blocking::{Client, Lease};
use crate::recipes::{Recorded, Submission, Value};

wrapper!(Idempotent);

impl Client {
    /// Work that runs once for `key`: see [`crate::Client::idempotent`].
    pub fn idempotent(&self, key: impl AsRef<str>) -> Idempotent {
        Idempotent { inner: self.inner.idempotent(key), bridge: self.bridge.clone() }
    }
}

impl Idempotent {
    options! { recipes::Idempotent:
        fingerprint(payload: impl AsRef<[u8]>);
        keep_for(span: Duration);
        work_timeout(limit: Duration);
        max_wait(wait: Duration);
        max_waiters(most: usize);
        max_bytes(most: usize);
        lock_ttl(ttl: Duration);
        rerun_if_interrupted();
        keep_key_on_error();
    }

    calls! { Idempotent:
        lookup<V>() -> Option<Recorded<V>>;
        forget() -> bool;
    }

    /// Runs `work`, unless it has run or is running for this key.
    ///
    /// # Errors
    ///
    /// As for [the async `run`](crate::recipes::Idempotent::run).
    pub fn run<V: Value + Send + 'static, E>(
        &self,
        work: impl FnOnce(Lease) -> Result<V, E>,
    ) -> Result<Result<Submission<V>, E>> {
        let inner = self.inner.clone();
        self.bridge.call_under_lease(work, async move |work| inner.run(move |lease| work.call(lease)).await)
    }
}

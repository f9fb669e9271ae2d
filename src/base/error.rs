use std::sync::Arc;
use std::time::Duration;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, sorted by what the caller can do about it.
///
/// A busy lock is not an error: the call gives `Ok(None)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Redis cannot serve the call now: it is down, silent, full or a replica,
    /// or too few masters or replicas answered. Trying later may work.
    Unavailable,
    /// The lease is over, so someone else may hold the lock.
    Lost,
    /// Redis refused the password, the certificate or a command.
    Denied,
    /// A name, option, URL or ticket is malformed or out of bounds.
    InvalidInput,
    /// This server or deployment cannot do that safely.
    Unsupported,
    /// The call disagrees with what is in Redis, such as a semaphore's limit.
    Conflict,
    /// The client was shut down, or its runtime is gone.
    Closed,
    /// Redis gave an answer that this version does not understand.
    Protocol,
    /// A write may or may not have been made, or the work of a [submission](crate::recipes::Idempotent::run) was interrupted
    /// and may have had its effect. Find out which before trying it again.
    OutcomeUnknown,
    /// Another caller was still loading the value when the wait for it ended, or a load or a submission's work took
    /// longer than it was allowed.
    TimedOut,
    /// As many tasks of this client already wait as [`max_waiters`](crate::Lock::max_waiters) allows, or as many
    /// items as a batcher's [`max_pending`](crate::recipes::Batcher::max_pending). Trying later may work.
    Overloaded,
    /// A load of this cached value has just failed, so nobody loads it until [`fail_for`](crate::recipes::Cache::fail_for)
    /// has passed. A sale's [rebuild](crate::recipes::Sale::rebuild) gives it if the orders could not be read.
    LoadFailed,
    /// Redis does not have the [sale](crate::recipes::Sale) or the stock that the call names.
    NotFound,
    /// A [sale](crate::recipes::Sale) or a stock may have lost changes, or is being rebuilt. It serves no calls until it has been
    /// [rebuilt](crate::recipes::Sale::rebuild) or [resumed](crate::recipes::Sale::resume).
    Stopped,
}

/// An error with a [kind](Self::kind) to branch on and a message that names
/// the cause. It never contains a password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    /// A bit for each Redlock master on which the request may have run. Other deployments set all or none.
    may_have_run_on: u16,
    /// The server is a replica. If it was a master before, dialling again may find the new one.
    pub(crate) from_replica: bool,
    /// The server has made the write, but its replicas have not confirmed it.
    pub(crate) is_unconfirmed: bool,
    /// The server is in the grace of a new run, and will take the request after so long.
    postponed_for: Option<Duration>,
    #[source]
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// The kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// An error of this kind, such as a test can pass to code that handles errors.
    ///
    /// ```
    /// use redlatch::{Error, ErrorKind};
    ///
    /// let outage = Error::new(ErrorKind::Unavailable, "Redis is down");
    /// assert_eq!(outage.kind(), ErrorKind::Unavailable);
    /// ```
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self {
            kind,
            message: message.as_ref().into(),
            may_have_run_on: 0,
            from_replica: false,
            is_unconfirmed: false,
            postponed_for: None,
            cause: None,
        }
    }

    pub(crate) fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn unavailable(message: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub(crate) fn unsupported(message: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn silent(server: &str) -> Self {
        Self::unavailable(format!("Redis at {server} did not answer in time"))
    }

    /// Nothing has failed, so a caller waits for so long and asks again, whatever its own deadline.
    pub(crate) fn postponed(span: Duration) -> Self {
        let message = "Redis has just started or been promoted, and grants nothing until its holders are back";
        Self { postponed_for: Some(span), ..Self::unavailable(message) }
    }

    pub(crate) fn postponed_for(&self) -> Option<Duration> {
        self.postponed_for
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the client is shut down, or its runtime is gone")
    }

    pub(crate) fn caused_by(mut self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.cause = Some(cause.into().into());
        self
    }

    /// Notes whether Redis may have run the request, although it failed.
    pub(crate) fn after_sending(self, may_have_run: bool) -> Self {
        self.after_sending_to(if may_have_run { u16::MAX } else { 0 })
    }

    /// The same for Redlock, with a bit for each master that may have run it.
    pub(crate) fn after_sending_to(mut self, masters: u16) -> Self {
        self.may_have_run_on = masters;
        self
    }

    pub(crate) fn may_have_run(&self) -> bool {
        self.may_have_run_on != 0
    }

    pub(crate) fn may_have_run_on(&self) -> u16 {
        self.may_have_run_on
    }

    /// Whether the same request is worth sending again.
    pub(crate) fn is_transient(&self) -> bool {
        self.kind == ErrorKind::Unavailable
    }
}

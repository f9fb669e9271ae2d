//! Marks the code that a client's shutdown waits for, and so must not refuse.

use smallvec::SmallVec;

use crate::store::ClientId;

tokio::task_local! {
    static CURRENT: Admission;
}

/// The clients that admit some code. It can be carried to another task or thread that works for that code.
#[derive(Clone, Default)]
pub(crate) struct Admission(SmallVec<[ClientId; 1]>);

impl Admission {
    /// The admission of the code that is running now.
    pub(crate) fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    pub(super) fn is_given_by(client: ClientId) -> bool {
        CURRENT.try_with(|admission| admission.0.contains(&client)).unwrap_or(false)
    }

    pub(super) fn with(mut self, client: ClientId) -> Self {
        if !self.0.contains(&client) {
            self.0.push(client);
        }
        self
    }

    pub(crate) fn cover<Work: Future>(self, work: Work) -> impl Future<Output = Work::Output> + use<Work> {
        CURRENT.scope(self, work)
    }

    #[cfg(feature = "blocking")]
    pub(crate) fn cover_blocking<T>(self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, work)
    }
}

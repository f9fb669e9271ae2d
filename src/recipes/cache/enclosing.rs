//! Knows which loads the present code is a part of. A load that waited for its own key would wait for itself.

use std::collections::HashSet;
use std::sync::Arc;

use crate::store::Token;

tokio::task_local! {
    static CURRENT: EnclosingLoads;
}

/// The loads that some code runs within. They can be carried to another task or thread that works for that code.
#[derive(Clone, Default)]
pub(crate) struct EnclosingLoads(Option<Arc<Level>>);

struct Level {
    tokens: HashSet<Token>,
    outer: EnclosingLoads,
}

impl EnclosingLoads {
    pub(crate) fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    pub(super) fn with(self, tokens: HashSet<Token>) -> Self {
        Self(Some(Arc::new(Level { tokens, outer: self })))
    }

    pub(super) fn contains(&self, token: Token) -> bool {
        std::iter::successors(self.0.as_deref(), |level| level.outer.0.as_deref())
            .any(|level| level.tokens.contains(&token))
    }

    pub(crate) fn cover<Work: Future>(self, work: Work) -> impl Future<Output = Work::Output> + use<Work> {
        CURRENT.scope(self, work)
    }

    #[cfg(feature = "blocking")]
    pub(crate) fn cover_blocking<T>(self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, work)
    }
}

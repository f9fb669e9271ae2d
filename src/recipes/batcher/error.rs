//! The error that all the callers of one batch share.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

/// The error of a [batcher](super::Batcher)'s work, which every caller of that batch is given. It dereferences to that error.
///
/// It is a [`std::error::Error`] even if the work's error is not, as with `anyhow::Error` or a box, so `?` works on it.
pub struct BatchError<E>(Arc<E>);

impl<E> BatchError<E> {
    /// Wraps an error, such as a test can pass to code that handles one.
    pub fn new(error: E) -> Self {
        Self(Arc::new(error))
    }
}

impl<E> Clone for BatchError<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<E> Deref for BatchError<E> {
    type Target = E;

    fn deref(&self) -> &E {
        &self.0
    }
}

impl<E: PartialEq> PartialEq for BatchError<E> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<E: fmt::Debug> fmt::Debug for BatchError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<E: fmt::Display> fmt::Display for BatchError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<E: fmt::Debug + fmt::Display> std::error::Error for BatchError<E> {}

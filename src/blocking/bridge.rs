//! Runs a future on the client's thread while the caller's thread sleeps.
//!
//! The caller polls nothing and enters no runtime, so it makes no difference
//! whether it is inside one, or whether the client's is still there.
//!
//! Work that a shutdown admits stays admitted when it crosses between the two threads, and the work of a cache's load stays
//! known as that.

use std::sync::{Arc, mpsc};

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::lease::Lease;
use crate::recipes::EnclosingLoads;
use crate::{Client, Error, Result};

#[derive(Clone, Debug)]
pub(super) struct Bridge(pub(super) Handle);

/// The caller's work has failed. Its error stays on the caller's thread, so it need not be `Send`.
pub(super) struct WorkFailed;

/// Lets a future on the client's thread run the caller's work on the caller's thread.
pub(super) struct Callback<In, Out>(Arc<dyn Fn(In, oneshot::Sender<Out>) + Send + Sync>);

impl<In, Out> Callback<In, Out> {
    pub(super) fn call(&self, input: In) -> impl Future<Output = Result<Out, WorkFailed>> + use<In, Out> {
        let (sender, output) = oneshot::channel();
        self.0(input, sender);
        async { output.await.map_err(|_| WorkFailed) }
    }
}

enum Event<In, Out, T> {
    Work(In, oneshot::Sender<Out>),
    Ended(Result<Result<T, WorkFailed>>),
}

impl Bridge {
    /// Runs the future that `start` gives, and runs `work` on this thread whenever that calls back.
    pub(super) fn call_with<In, Out, E, T, Call>(
        &self,
        mut work: impl FnMut(In) -> Result<Out, E>,
        start: impl FnOnce(Callback<In, Out>) -> Call,
    ) -> Result<Result<T, E>>
    where
        In: Send + 'static,
        Out: Send + 'static,
        T: Send + 'static,
        Call: Future<Output = Result<Result<T, WorkFailed>>> + Send + 'static,
    {
        let (sender, events) = mpsc::channel();
        let for_work = sender.clone();
        let call_back = move |input, output| {
            drop(for_work.send(Event::Work((Client::current_admission(), EnclosingLoads::current(), input), output)));
        };
        let call = in_present_surroundings(start(Callback(Arc::new(call_back))));
        self.0.spawn(async move { drop(sender.send(Event::Ended(call.await))) }.in_current_span());
        let mut failure = None;
        loop {
            match events.recv().map_err(|_| Error::closed())? {
                Event::Work((admission, loads, input), output) => {
                    match admission.cover_blocking(|| loads.cover_blocking(|| work(input))) {
                        Ok(value) => drop(output.send(value)),
                        Err(error) => failure = Some(error),
                    }
                }
                Event::Ended(Ok(Err(WorkFailed))) => return failure.map(Err).ok_or_else(Error::closed),
                Event::Ended(Ok(Ok(answer))) => return Ok(Ok(answer)),
                Event::Ended(Err(error)) => return Err(error),
            }
        }
    }

    /// The same for work that is given a lease, and runs at most once.
    pub(super) fn call_under_lease<Out, E, T, Call>(
        &self,
        work: impl FnOnce(Lease) -> Result<Out, E>,
        start: impl FnOnce(Callback<crate::Lease, Out>) -> Call,
    ) -> Result<Result<T, E>>
    where
        Out: Send + 'static,
        T: Send + 'static,
        Call: Future<Output = Result<Result<T, WorkFailed>>> + Send + 'static,
    {
        let mut work = Some(work);
        let once = |inner| work.take().expect("the work runs at most once")(Lease { inner, bridge: self.clone() });
        self.call_with(once, start)
    }

    /// `None` if the thread has ended, which it does once the client is shut down.
    pub(super) fn wait<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Option<T> {
        let (done, output) = mpsc::sync_channel(1);
        let work = in_present_surroundings(work).in_current_span();
        self.0.spawn(async move {
            // The work lets go of what it captured before the caller goes on.
            let finished = work.await;
            let _ = done.send(finished);
        });
        output.recv().ok()
    }

    pub(super) fn call<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        self.wait(work).unwrap_or_else(|| Err(Error::closed()))
    }
}

fn in_present_surroundings<Work: Future>(work: Work) -> impl Future<Output = Work::Output> {
    Client::current_admission().cover(EnclosingLoads::current().cover(work))
}

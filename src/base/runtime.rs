//! A runtime on a thread of its own, for work that must not share its caller's.

use std::sync::mpsc;
use std::{io, thread};

use futures_util::future::BoxFuture;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use super::error::{Error, Result};

/// The thread runs until the future sent to it ends, or the sender is dropped.
pub(crate) fn start(name: &str) -> Result<(Handle, oneshot::Sender<BoxFuture<'static, ()>>)> {
    let (started, handle) = mpsc::channel();
    let (run_until, end) = oneshot::channel::<BoxFuture<'static, ()>>();
    // Built and dropped on its thread: dropping a runtime inside another panics.
    let run = move || match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let _ = started.send(Ok(runtime.handle().clone()));
            runtime.block_on(async {
                if let Ok(end) = end.await {
                    end.await;
                }
            });
        }
        Err(error) => drop(started.send(Err(error))),
    };
    let spawned = thread::Builder::new().name(name.into()).spawn(run);
    match spawned.and_then(|_| handle.recv().map_err(io::Error::other)?) {
        Ok(handle) => Ok((handle, run_until)),
        Err(error) => {
            Err(Error::unavailable(format!("the client's thread could not be started: {error}")).caused_by(error))
        }
    }
}

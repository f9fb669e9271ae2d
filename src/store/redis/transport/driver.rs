//! Does a connection's reading and writing in the task that uses it.
//!
//! Left to itself redis-rs gives that a task of its own. Each request would
//! then change tasks four times, which makes tokio wake a second thread.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, Pipeline, RedisResult, Value};

use super::byte_count::ByteCount;

/// After so many turns, other tasks get theirs.
const MAX_TURNS: usize = 16;

pub(super) struct Connection {
    pub(super) requests: MultiplexedConnection,
    pub(super) driver: Driver,
    pub(super) received: ByteCount,
}

impl Connection {
    pub(super) async fn send_packed_command(&mut self, command: &Cmd) -> RedisResult<Value> {
        self.driver.run(self.requests.send_packed_command(command)).await
    }

    pub(super) async fn send_packed_commands(
        &mut self,
        commands: &Pipeline,
        skip: usize,
        count: usize,
    ) -> RedisResult<Vec<Value>> {
        self.driver.run(self.requests.send_packed_commands(commands, skip, count)).await
    }
}

/// One that redis-rs drives.
impl From<MultiplexedConnection> for Connection {
    fn from(requests: MultiplexedConnection) -> Self {
        Self { requests, driver: Driver(None), received: ByteCount::default() }
    }
}

/// `None` if redis-rs drives the connection, or it has ended.
pub(super) struct Driver(pub(super) Option<BoxFuture<'static, ()>>);

impl Driver {
    /// Runs `work`, and the connection for as long as that takes.
    pub(super) async fn run<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        let signal = Arc::new(Signal { state: AtomicU8::new(WORK | DRIVER), task: AtomicWaker::new() });
        let [for_work, for_driver] = [WORK, DRIVER].map(|part| Waker::from(Arc::new(PartWaker(signal.clone(), part))));
        poll_fn(|task| {
            signal.task.register(task.waker());
            for _ in 0..MAX_TURNS {
                let woken = signal.state.swap(0, SeqCst);
                if woken & WORK != 0
                    && let Poll::Ready(output) = work.as_mut().poll(&mut Context::from_waker(&for_work))
                {
                    return Poll::Ready(output);
                }
                // With what the work has just queued, so that it is written before the work goes on.
                if (woken | signal.state.fetch_and(!DRIVER, SeqCst)) & DRIVER != 0 {
                    // Dropping it fails the requests that it had not answered.
                    self.0.take_if(|driver| driver.as_mut().poll(&mut Context::from_waker(&for_driver)).is_ready());
                }
                if signal.state.compare_exchange(0, ASLEEP, SeqCst, SeqCst).is_ok() {
                    return Poll::Pending;
                }
            }
            task.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }
}

const WORK: u8 = 1;
const DRIVER: u8 = 2;
const ASLEEP: u8 = 4;

/// Which parts have been woken. A wake-up during a poll leads to another turn, without going through the scheduler.
struct Signal {
    state: AtomicU8,
    task: AtomicWaker,
}

/// Wakes one part.
struct PartWaker(Arc<Signal>, u8);

impl Wake for PartWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let Self(signal, part) = &**self;
        if signal.state.fetch_or(*part, SeqCst) == ASLEEP {
            signal.task.wake();
        }
    }
}

//! Leader election: the leader holds a mutex, labelled with its id, and the fence is its term.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use tokio::time::Instant;

use super::handle::RecordHandle;
use crate::base::error::{Error, Result};
use crate::base::fence::Fence;
use crate::base::limits;
use crate::base::planted::is_planted;
use crate::engine::{MaxWaiters, Options, Wait, inspect};
use crate::handles::client::Client;
use crate::handles::guard::Guard;
use crate::store::Subscriber;

/// A winner announces itself, but nobody announces a vacancy.
const POLL: Duration = Duration::from_millis(250);

/// An election, from [`Client::election`]: stand in it, or see who leads.
#[derive(Clone, Debug)]
#[must_use = "a handle does nothing until it is used"]
pub struct Election {
    client: Client,
    name: Arc<str>,
}

/// One who may stand in an [`Election`].
#[derive(Clone, Debug)]
#[must_use = "a candidate does nothing until it campaigns"]
pub struct Candidate {
    election: Election,
    id: Arc<str>,
    options: Options,
    max_waiters: MaxWaiters,
}

/// Who leads, as Redis last knew it. Only the leader's own guard can say that it still does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Leader {
    /// The candidate's id.
    pub id: String,
    /// The fence of its guard: larger than every earlier leader's.
    pub term: Fence,
    /// Its host name.
    pub host: String,
    /// Its process id.
    pub process: u32,
}

impl Client {
    /// An election with one leader at a time. The name is any text of 1 to 1,024 bytes.
    pub fn election(&self, name: impl AsRef<str>) -> Election {
        Election { client: self.clone(), name: name.as_ref().into() }
    }
}

impl Election {
    /// A candidate. Its id is 1 to 256 bytes that others see, such as its address.
    /// Two with the same id are still two candidates.
    pub fn candidate(&self, id: impl AsRef<str>) -> Candidate {
        Candidate {
            election: self.clone(),
            id: id.as_ref().into(),
            options: Options { is_long_lived: true, ..Options::default() },
            max_waiters: MaxWaiters::default(),
        }
    }

    /// The present leader. One that has died is shown until its lease ends.
    /// Cancelling this has no effect.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// if let Some(leader) = client.election("scheduler").leader().await? {
    ///     println!("{} leads in term {}", leader.id, leader.term);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Only [those of any request](crate::Client#errors).
    pub async fn leader(&self) -> Result<Option<Leader>> {
        let handle = self.handle()?;
        let mut holders = inspect::listing(&handle.engine, &handle.key.lock, 1).await?.holders;
        // On Redlock, a split vote with masters missing can look like two holders.
        let holder = holders.pop().filter(|_| holders.is_empty());
        Ok(holder.map(|holder| Leader {
            id: holder.hold.role.label.as_deref().filter(|_| !is_planted("leader-misnamed")).unwrap_or_default().into(),
            term: holder.fence,
            host: holder.hold.host,
            process: holder.hold.process,
        }))
    }

    /// The present leader, and then each change.
    pub fn changes(&self) -> Changes {
        let watcher = Watcher { election: self.clone(), subscriber: None, last: None, highest_term: None };
        let changes = stream::unfold(Some(watcher), |watcher| async {
            let mut watcher = watcher?;
            let change = watcher.next().await;
            let goes_on = change.as_ref().err().is_none_or(Error::is_transient);
            Some((change, goes_on.then_some(watcher)))
        });
        Changes(changes.fuse().boxed())
    }

    fn handle(&self) -> Result<RecordHandle> {
        RecordHandle::new(self.client.engine(), "election", &self.name)
    }
}

impl Candidate {
    /// How long a leader that dies keeps the office: see [`Lock::ttl`](crate::Lock::ttl).
    pub fn lock_ttl(mut self, ttl: Duration) -> Self {
        self.options.ttl = Some(ttl);
        self
    }

    /// Replaces a leader soon after it crashes: see
    /// [`Lock::release_on_disconnect`](crate::Lock::release_on_disconnect).
    pub fn release_on_disconnect(mut self, grace: Duration) -> Self {
        self.options.disconnect_grace = Some(grace);
        self
    }

    /// Bounds this client's candidates that wait: see [`Lock::max_waiters`](crate::Lock::max_waiters).
    pub fn max_waiters(mut self, most: usize) -> Self {
        self.max_waiters = MaxWaiters(Some(most));
        self
    }

    /// Waits to be elected. The guard's fence is the term, and releasing or
    /// dropping it resigns. Cancelling this withdraws the candidate.
    ///
    /// ```
    /// # async fn lead(_: redlatch::Fence) {}
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let office = client.election("scheduler").candidate("10.0.0.7:8080").campaign().await?;
    /// office.run(|lease| lead(lease.fence())).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Lock::lock`](crate::Lock::lock).
    pub fn campaign(&self) -> impl Future<Output = Result<Guard>> + Send + 'static + use<> {
        let standing = self.clone().stand(Wait::For(Duration::MAX));
        async move { standing.await?.ok_or_else(Error::closed) }
    }

    /// Takes the office if it is vacant and nobody is waiting for it; otherwise
    /// `None`. It is safe to cancel.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let candidate = redlatch::Client::in_memory().election("scheduler").candidate("ada");
    /// if let Some(office) = candidate.try_campaign().await? {
    ///     println!("leading in term {}", office.fence());
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Lock::try_lock`](crate::Lock::try_lock).
    pub fn try_campaign(&self) -> impl Future<Output = Result<Option<Guard>>> + Send + 'static + use<> {
        self.clone().stand(Wait::No)
    }

    async fn stand(self, wait: Wait) -> Result<Option<Guard>> {
        limits::check_bytes("a candidate's id", &self.id, limits::PARTY_BYTES)?;
        let handle = self.election.handle()?.with_max_waiters(self.max_waiters)?;
        let office = handle.lock(&handle.mutex(Some(self.id), self.options)?, wait).await?;
        if office.is_some() {
            handle.engine.store.announce(&handle.key);
        }
        Ok(office)
    }
}

/// A [`Stream`] of who leads, from [`Election::changes`]. `None` is a vacancy.
///
/// Terms only rise along it. It shows the latest state, so a leader that comes
/// and goes between two looks is missed. After
/// [`Unavailable`](crate::ErrorKind::Unavailable) it goes on; any other error ends it.
#[must_use = "a stream does nothing until it is polled"]
pub struct Changes(BoxStream<'static, Result<Option<Leader>>>);

impl Changes {
    /// The next change, or `None` once the stream has ended. Cancelling this loses nothing.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let mut changes = client.election("scheduler").changes();
    /// while let Some(leader) = changes.next().await {
    ///     println!("now led by {:?}", leader?.map(|leader| leader.id));
    /// #   break;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn next(&mut self) -> Option<Result<Option<Leader>>> {
        self.0.next().await
    }
}

impl Stream for Changes {
    type Item = Result<Option<Leader>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").finish_non_exhaustive()
    }
}

struct Watcher {
    election: Election,
    subscriber: Option<Subscriber>,
    /// What was last reported.
    last: Option<Option<Leader>>,
    highest_term: Option<Fence>,
}

impl Watcher {
    async fn next(&mut self) -> Result<Option<Leader>> {
        loop {
            if let Some(subscriber) = &mut self.subscriber {
                subscriber.wait(Instant::now() + self.election.client.engine().random.jittered(POLL)).await;
            }
            let leader = self.election.leader().await?;
            if self.subscriber.is_none() {
                self.subscriber = Some(self.election.handle()?.subscribe());
            }
            let term = leader.as_ref().map(|leader| leader.term);
            // A promoted replica may still have the hold of a leader from before.
            let outdated = term.is_some() && term < self.highest_term;
            if !outdated && self.last.as_ref() != Some(&leader) {
                self.highest_term = self.highest_term.max(term);
                self.last = Some(leader.clone());
                return Ok(leader);
            }
        }
    }
}

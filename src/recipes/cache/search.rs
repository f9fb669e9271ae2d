//! Looks for a value in the store, and waits there for another caller's load or for the lock.
//!
//! The [readers](super::readers) of one key in one client take turns at this, and share what they find.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::fill::{Answer, Fill, Next};
use super::load::Load;
use super::options::Entry;
use super::readers::{Given, Reader};
use crate::base::error::{Error, ErrorKind, Result};
use crate::engine::Wait;
use crate::engine::inspect::end_holds;
use crate::handles::guard::Guard;
use crate::recipes::handle::{Reading, RecordHandle};
use crate::recipes::waiter::{RecordWaiter, WaitState};
use crate::store::{Found, OVERTAKEN, Release};

/// How often the readers that wait for a load in their own client look for an invalidation.
const POLL_DURING_LOCAL_LOAD: Duration = Duration::from_millis(250);

/// What the leading reader learns from the store.
enum Outcome {
    Found(Entry),
    /// Nobody is to load yet, and there is no value to serve. It was so at this time.
    Failed(Instant, Error),
    Won {
        guard: Guard,
        last: Option<Entry>,
        waited: bool,
    },
    TimeUp(Option<Entry>),
}

/// Joins this client's other readers, until one of them has the answer or this one is to load it.
pub(super) async fn take_part(fill: Arc<Fill>) -> Result<Next> {
    let mut reader = Reader::join(&fill);
    loop {
        let search = Search { fill: &fill, reader: &reader };
        let given = tokio::select! {
            biased;
            given = reader.given() => Some(given),
            given = search.lead() => given,
        };
        match given {
            Some(Given::Answer(entry)) => {
                let entry = entry?;
                fill.terms().keep_copy(fill.name(), &entry, fill.version);
                return Ok(Next::Return(Answer { entry, waited: reader.has_waited() }));
            }
            Some(Given::Lock(guard, last)) => {
                reader.start_loading(&guard);
                return Ok(Next::Load(Load::under_lock(&fill, guard, reader, last)));
            }
            Some(Given::TimeUp(last)) => return Ok(Next::TimeUp(last)),
            Some(Given::Miss) => reader.count_as_waiter(|| fill.watch())?,
            None => {}
        }
    }
}

struct Search<'a> {
    fill: &'a Fill,
    reader: &'a Reader,
}

impl Search<'_> {
    /// Waits for the lead, and searches. `None` if it won the lock and offered it to the newest reader.
    async fn lead(&self) -> Option<Given> {
        let Self { fill, reader } = self;
        let at_once = reader.try_lead();
        let followed = at_once.is_none();
        let _lead = match (at_once, fill.deadline) {
            (Some(lead), _) => lead,
            (None, None) => reader.lead().await,
            (None, Some(deadline)) => match timeout_at(deadline, reader.lead()).await {
                Ok(lead) => lead,
                Err(_) => return Some(self.last_read().await.unwrap_or_else(|error| Given::Answer(Err(error)))),
            },
        };
        let (as_of, answer) = match Box::pin(self.search()).await {
            Ok(Outcome::Found(entry)) => (entry.as_of, Ok(entry)),
            Ok(Outcome::Failed(as_of, error)) => (as_of, Err(error)),
            Ok(Outcome::Won { guard, last, waited }) => {
                match last.as_ref().filter(|last| fill.options.serves_meanwhile(last)) {
                    Some(last) => reader.share(last.as_of, Ok(last.clone())),
                    None if waited || followed => {
                        reader.offer(guard, last);
                        return None;
                    }
                    None => {}
                }
                return Some(Given::Lock(guard, last));
            }
            Ok(Outcome::TimeUp(last)) => return Some(Given::TimeUp(last)),
            // Other readers may be among the calls that outlast a shutdown, or may allow more waiters.
            Err(error) if matches!(error.kind(), ErrorKind::Closed | ErrorKind::Overloaded) => {
                return Some(Given::Answer(Err(error)));
            }
            // It is shared, or each reader in turn would wait for the same failure.
            Err(error) => (Instant::now(), Err(error)),
        };
        reader.share(as_of, answer.clone());
        Some(Given::Answer(answer))
    }

    fn entry(&self, reading: &Reading) -> Result<Option<Entry>> {
        self.fill.terms().entry(&self.fill.handle.key, reading)
    }

    /// For a reader whose time ran out behind the lead. That one may only be reading, and a hit must not time out.
    async fn last_read(&self) -> Result<Given> {
        let reading = self.fill.handle.clone().sharing_reads(&self.fill.client).read().await?;
        Ok(match self.entry(&reading)? {
            Some(entry) if self.fill.options.serves_meanwhile(&entry) => Given::Answer(Ok(entry)),
            last => Given::TimeUp(last),
        })
    }

    async fn search(&self) -> Result<Outcome> {
        let Fill { handle, spec, options, deadline, .. } = self.fill;
        let mut waiter = RecordWaiter::new(handle, spec, *deadline).riding_out_outages(!options.fail_open);
        let (mut reading, mut turn, mut waited) = (handle.read().await?, WaitState::Watching, false);
        loop {
            let is_loading = reading.snapshot.holder.is_some();
            (reading, turn) = match (self.entry(&reading)?, turn) {
                (Some(entry), _) if options.is_current(&entry) => return Ok(Outcome::Found(entry)),
                (last, _) if reading.snapshot.has_failed && !options.fail_for.is_zero() => {
                    let last = self.fill.during_failure(last);
                    return Ok(last.map_or_else(|error| Outcome::Failed(reading.asked, error), Outcome::Found));
                }
                (last, WaitState::Holding(guard)) => return Ok(Outcome::Won { guard, last, waited }),
                (Some(last), _) if options.serves_meanwhile(&last) && is_loading => return Ok(Outcome::Found(last)),
                (Some(last), _) if options.serves_meanwhile(&last) => match self.try_refresh().await {
                    Ok(Some(held)) => held,
                    Ok(None) => return Ok(Outcome::Found(last)),
                    // A full server can still be read.
                    Err(error) if error.is_transient() && !options.fail_open => return Ok(Outcome::Found(last)),
                    Err(error) => return Err(error),
                },
                (last, WaitState::TimeUp) => return Ok(Outcome::TimeUp(last)),
                (_, WaitState::Watching) if end_overtaken_load(handle, &reading).await => {
                    (handle.read().await?, WaitState::Watching)
                }
                (_, WaitState::Watching) => {
                    if is_loading {
                        waited = true;
                        self.reader.count_as_waiter(|| self.fill.watch())?;
                        self.reader.share_miss();
                    }
                    self.wait_for_loader(&mut waiter, reading).await?
                }
            };
        }
    }

    /// A loader in this client shares its answer directly, so there is no need to queue in Redis behind it.
    async fn wait_for_loader(&self, waiter: &mut RecordWaiter<'_>, last: Reading) -> Result<(Reading, WaitState)> {
        let holder = last.snapshot.holder.as_ref().map(|holder| holder.token);
        let Some(token) = holder.filter(|&token| self.reader.is_local(token)) else {
            return waiter.next(last).await;
        };
        let Fill { handle, deadline, .. } = self.fill;
        loop {
            let next_read = deadline.iter().copied().fold(Instant::now() + POLL_DURING_LOCAL_LOAD, Instant::min);
            let still_loading = timeout_at(next_read, self.reader.load_ends(token)).await.is_err();
            let time_up = still_loading && *deadline == Some(next_read);
            match handle.read().await {
                // The loader can give its value without Redis.
                Err(error) if error.is_transient() && still_loading && !time_up => {}
                reading => return Ok((reading?, if time_up { WaitState::TimeUp } else { WaitState::Watching })),
            }
        }
    }

    async fn try_refresh(&self) -> Result<Option<(Reading, WaitState)>> {
        let Fill { handle, spec, .. } = self.fill;
        let Some(guard) = handle.lock(spec, Wait::No).await? else {
            return Ok(None);
        };
        Ok(Some((handle.read_as(&guard).await?, WaitState::Holding(guard))))
    }
}

/// A load that an invalidation has overtaken cannot store its value, so waiting for it is pointless, and might
/// be endless. Says whether there was one, and its lock is gone.
pub(super) async fn end_overtaken_load(handle: &RecordHandle, reading: &Reading) -> bool {
    let holder = reading.snapshot.holder.as_ref();
    let Some(holder) = holder.filter(|holder| holder.role.label.as_deref() == Some(OVERTAKEN)) else {
        return false;
    };
    matches!(end_holds(&handle.engine, &handle.key.lock, Release::Force(holder.token)).await, Ok(Found::Held))
}

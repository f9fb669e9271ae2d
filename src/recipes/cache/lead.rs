//! Deals with the store for all the readers of a [flight](super::flight): reads the key, claims its load if nobody has, and
//! otherwise waits for that load.
//!
//! The lead judges nothing. It runs only while its own reader has no answer.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::sleep;

use super::claim;
use super::flight::{Member, Offer, RunningLoad};
use super::lookup::Miss;
use super::outages::Access;
use super::search::Search;
use super::steps::{Claim, Condition};
use super::stored::{Fetched, Seen};
use super::view::{Asked, View};
use crate::base::backoff::MAX_RETRY_PAUSE;
use crate::base::error::{Error, ErrorKind, Result};
use crate::handles::guard::Guard;
use crate::recipes::waiter::Queued;
use crate::store::Token;

/// How often the readers that wait for a load in their own flight look for an invalidation.
const POLL_DURING_LOCAL_LOAD: Duration = Duration::from_millis(250);
/// Readers that join during a load within so long share one read.
const NEWCOMERS_GATHER_FOR: Duration = Duration::from_millis(2);

/// Waits for the lead, and then keeps it. It ends only with an error that is this reader's alone.
pub(super) async fn lead(search: &Search, member: &Member, miss: Miss) -> Error {
    let _lead = member.lead().await;
    let reported = member.news().report.and_then(Result::ok);
    let (view, size) = match (reported, miss) {
        (Some(view), _) => {
            // The report may have come since the reader last looked.
            yield_now().await;
            (Some(view), 0)
        }
        (None, Miss::Seen(view)) => (Some(view), 0),
        (None, Miss::Unread(size)) => (None, size),
    };
    let loader = view.as_ref().and_then(|view| view.loader);
    let mut lead = Lead { search, member, view, size, loader, queued: None, held: None };
    loop {
        if let Err(error) = lead.step().await {
            return error;
        }
        yield_now().await;
    }
}

struct Lead<'a> {
    search: &'a Search,
    member: &'a Member,
    /// `None` if the key must be read. Its value then has `size` bytes, or 0 if that is not known.
    view: Option<Arc<View>>,
    size: usize,
    loader: Option<Token>,
    /// While it waits for a load in another flight.
    queued: Option<Queued<'a>>,
    /// The lock that the queue has handed to it.
    held: Option<Guard>,
}

enum Learnt {
    View(Box<View>),
    Won(Option<Guard>),
}

impl From<View> for Learnt {
    fn from(view: View) -> Self {
        Self::View(Box::new(view))
    }
}

impl Lead<'_> {
    async fn step(&mut self) -> Result<()> {
        let (search, member) = (self.search, self.member);
        let may_claim = match self.loader {
            Some(loader) => self.wait_for(loader).await,
            None => Ok(true),
        };
        let claim_on = self.view.clone().filter(|_| matches!(may_claim, Ok(true)));
        let covers = member.arrivals();
        let learnt = match (may_claim, &claim_on) {
            (Err(error), _) => Err(error),
            (Ok(_), Some(view)) => self.claim(view).await,
            (Ok(_), None) => self.read().await.map(Learnt::from),
        };
        let learnt = learnt.or_else(|error| {
            (self.queued, self.held) = (None, None);
            search.context.ignore_if_fail_open(search.name(), error)?;
            let running = self.load_worth_waiting_for().map(|load| load.token);
            Ok::<_, Error>(match claim_on.is_some() && running.is_none() {
                true => Learnt::Won(None),
                false => Learnt::from(View { loader: running, ..search.view_without_store() }),
            })
        });
        match (learnt, claim_on) {
            (Ok(Learnt::View(view)), _) => self.report(covers, *view),
            (Ok(Learnt::Won(guard)), view) => self.offer(guard, view.expect("only a claim wins")),
            // Other readers may be among the calls that outlast a shutdown.
            (Err(error), _) if error.kind() == ErrorKind::Closed => return Err(error),
            (Err(error), _) => {
                // It covers all, or each reader in turn would wait for the same failure.
                member.report(member.arrivals(), Err(error));
                (self.view, self.loader) = (None, None);
                sleep(search.handle.engine.random.jittered(MAX_RETRY_PAUSE)).await;
            }
        }
        Ok(())
    }

    /// For when the store cannot say. A load that this client has invalidated is of no use to the readers that came since.
    fn load_worth_waiting_for(&self) -> Option<RunningLoad> {
        let (search, copies) = (self.search, &self.search.context.state.copies);
        self.member
            .running_load()
            .filter(|load| copies.has_no_change_since(search.name(), search.lookup().tags, load.changes_before))
    }

    fn report(&mut self, covers: u64, mut view: View) {
        self.held.take_if(|guard| view.loader != Some(guard.raw.first.id().token));
        // The store knows nothing of a load that has no lock.
        let unlocked = self.load_worth_waiting_for().filter(|load| !load.has_lock).map(|load| load.token);
        view.loader = view.loader.filter(|_| self.held.is_none()).or(unlocked);
        self.loader = view.loader;
        let view = self.view.insert(Arc::new(view));
        self.member.report(covers, Ok(view.clone()));
    }

    /// A lead that has a value to serve meanwhile loads for itself, since the others may all have gone with that value.
    fn offer(&mut self, guard: Option<Guard>, view: Arc<View>) {
        let search = self.search;
        let token = guard.as_ref().map_or_else(|| search.handle.engine.new_token(), |guard| guard.raw.first.id().token);
        let has_value = search.entry_in(&view).is_some_and(|entry| search.context.options.serves_meanwhile(&entry));
        (self.queued, self.loader) = (None, Some(token));
        self.member.offer(
            Offer { guard, token, view },
            search.has_waited() && !has_value,
            search.context.state.copies.change_count(),
        );
    }

    async fn read(&mut self) -> Result<View> {
        let nothing = Seen::nothing();
        let seen = self.view.as_ref().map_or(&nothing, |view| &view.seen);
        self.search.viewer().read(seen, if self.view.is_some() { 0 } else { self.size }).await
    }

    async fn claim(&mut self, view: &View) -> Result<Learnt> {
        let Search { context, handle, spec, .. } = self.search;
        let record = Claim { version: context.options.version, condition: Condition::AsSeen(view.seen.state.clone()) };
        let asked = Asked::now(context);
        let requests = async {
            context.state.unsent.send(handle).await?;
            match &self.held {
                Some(guard) => Ok(claim::confirm(handle, spec, guard, &record).await?.map_or(Ok(None), Err)),
                None => Ok(claim::take(handle, spec, &record).await?.map(Some)),
            }
        };
        let viewer = self.search.viewer();
        Ok(match context.request(handle, Access::Write, context.options.patience(), requests).await? {
            Ok(guard) => Learnt::Won(guard.or(self.held.take())),
            Err(Fetched::Whole(snapshot)) => Learnt::from(viewer.view(snapshot, &view.seen, asked).await?),
            Err(Fetched::TooLarge(size)) => Learnt::from(viewer.read(&view.seen, size).await?),
        })
    }

    /// Waits until there is a reason to ask the store again. It says whether the lock may then be this flight's to take.
    async fn wait_for(&mut self, loader: Token) -> Result<bool> {
        let (search, member) = (self.search, self.member);
        let newcomers = async {
            member.has_newcomer().await;
            sleep(NEWCOMERS_GATHER_FOR).await;
        };
        // A loader in this flight tells its readers directly, so there is no need to queue in the store behind it.
        if member.running_load().is_some_and(|load| load.token == loader) {
            self.queued = None;
            return tokio::select! {
                biased;
                () = member.load_ends(loader) => {
                    // The reader may have an answer now.
                    yield_now().await;
                    Ok(true)
                }
                () = newcomers => Ok(false),
                () = sleep(POLL_DURING_LOCAL_LOAD) => Ok(false),
            };
        }
        let Queued { lock, changes } =
            self.queued.get_or_insert_with(|| Queued::new(&search.handle, &search.spec, Duration::MAX));
        let won = tokio::select! {
            biased;
            won = lock => won,
            () = changes.next() => return Ok(false),
            () = newcomers => return Ok(false),
        };
        self.queued = None;
        self.held = won?;
        Ok(true)
    }
}

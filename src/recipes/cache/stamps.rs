//! Finds out which stamps tags have now.
//!
//! A value is stored with the stamp that each of its tags had before it was loaded, and counts only while they still have them.
//! So to replace one stamp invalidates any number of values, and so does the loss of a stamp.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::try_join_all;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::context::Context;
use super::names::{Named, Tag};
use super::outages::Access;
use super::steps::{Peeked, StampAction, StampStep};
use super::stored::{Stamp, StampId};
use crate::base::error::Result;

/// However briefly values are kept, their stamps last so long, and so from one look of a running load to the next.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
const MAX_STAMPS_SEEN: usize = 10_000;

/// The tags that have been read, each with its stamp if it has one.
pub(super) type CurrentStamps = HashMap<Tag, Option<Stamp>>;

/// For how long the stamps of a value that is kept for so long must last.
pub(super) fn life_for(kept_for: Duration) -> Duration {
    kept_for.max(SHORTEST_LIFE)
}

/// Reads the stamps of tags, and the marks of families.
pub(super) async fn read(context: &Context, tags: BTreeSet<Tag>) -> Result<CurrentStamps> {
    let is_plain = |tag: &Tag| Named::by(tag.name()) != Named::Mark && context.may_peek(tag.name());
    let (plain, mut by_script): (Vec<_>, Vec<_>) = tags.into_iter().partition(is_plain);
    let mut current = CurrentStamps::new();
    if !plain.is_empty() {
        let mut peeked = Peeked::unread(0, plain.len());
        context.peek(&[], &plain, Instant::now(), &mut peeked).await;
        for (tag, stamp) in plain.into_iter().zip(peeked.stamps) {
            match stamp {
                Some(stamp) => drop(current.insert(tag, stamp)),
                None => by_script.push(tag),
            }
        }
    }
    let action =
        |tag: &Tag| if Named::by(tag.name()) == Named::Mark { StampAction::ReadMark } else { StampAction::Read };
    current.extend(try_join_all(by_script.into_iter().map(|tag| run(context, action(&tag), tag))).await?);
    Ok(current)
}

/// Sees that each tag has a stamp which lasts for `life`. A server that is nearly full makes no new ones.
pub(super) async fn keep(context: &Context, tags: BTreeSet<Tag>, life: Duration) -> Result<CurrentStamps> {
    let each = tags.into_iter().map(|tag| run(context, StampAction::Keep(life), tag));
    Ok(try_join_all(each).await?.into_iter().collect())
}

async fn run(context: &Context, action: StampAction, tag: Tag) -> Result<(Tag, Option<Stamp>)> {
    let handle = context.handle(tag.name());
    let step = StampStep { action, random: handle.engine.random.0.lock().u64(..) };
    let requests = async {
        context.state.unsent.send(&handle).await?;
        handle.retry(0, |records| records.run(&handle.key, &step)).await
    };
    let access = if matches!(action, StampAction::Keep(_)) { Access::Write } else { Access::Read };
    Ok((tag, context.request(&handle, access, context.options.patience(), requests).await?))
}

/// The stamps that this client's loads have met lately, numbered in that order. A stamp that was met before a load began is
/// older than the load, even where its age is too close to tell.
pub(super) struct StampsSeen {
    stamps: Cache<Tag, (StampId, u64)>,
    count: AtomicU64,
}

impl Default for StampsSeen {
    fn default() -> Self {
        Self { stamps: Cache::new(MAX_STAMPS_SEEN), count: AtomicU64::new(0) }
    }
}

impl StampsSeen {
    pub(super) fn count(&self) -> u64 {
        self.count.load(SeqCst)
    }

    /// Notes a stamp. It says whether that had been met when the count was `earlier_count`.
    pub(super) fn note(&self, tag: &Tag, id: StampId, earlier_count: u64) -> bool {
        match self.stamps.get(tag) {
            Some((seen, number)) if seen == id => number < earlier_count,
            _ => {
                self.stamps.insert(tag.clone(), (id, self.count.fetch_add(1, SeqCst)));
                false
            }
        }
    }
}

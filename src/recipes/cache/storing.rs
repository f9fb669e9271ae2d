//! Sees to the stamps of a load's tags, stores what it has loaded, and shares that with the readers who waited.
//!
//! A value may be kept only with stamps that its tags had before its load began. Those of the handle's tags are read or made
//! then. A tag that only the load names counts if its stamp turns out to be older than the load.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::context::Context;
use super::flight::Shared;
use super::load::{Caller, Right};
use super::loaded::{Codec, Loaded};
use super::names::{Tag, Tags};
use super::options::{Entry, millis};
use super::stamps::{self, CurrentStamps};
use super::steps::{Ending, Invalidate};
use super::stored::{Stamp, StampId, Stamps};
use super::view::Asked;
use crate::base::error::{Error, Result};
use crate::base::{limits, telemetry};
use crate::recipes::handle::KEEP;
use crate::recipes::value;

/// How often a running load looks whether one of its tags has been invalidated.
const WATCH_STAMPS_EVERY: Duration = Duration::from_millis(250);

/// How things stood when a load began.
pub(super) struct Start {
    context: Arc<Context>,
    began: Asked,
    /// For each right, the readers that had joined its flight.
    covers: Vec<u64>,
    /// The tags that the values are known to need, as long as they keep their stamps.
    stamps: HashMap<Tag, Stamp>,
    stamps_seen: u64,
}

impl Start {
    pub(super) async fn prepare(rights: &[Right]) -> Result<Self> {
        let context = rights[0].search.context.clone();
        let locked = || rights.iter().filter(|right| right.guard.is_some());
        let (mut stamps, mut sources) = (HashMap::new(), HashSet::new());
        // The keys of one call mostly share one set of stamps.
        for known in locked().map(|right| &right.view.stamps).filter(|known| sources.insert(Arc::as_ptr(known).addr()))
        {
            stamps.extend(existing(known));
        }
        let needed: BTreeSet<Tag> = locked().flat_map(|right| right.tags().to_vec()).collect();
        let life = usual_life(&context);
        let lasts = |tag: &Tag| stamps.get(tag).is_some_and(|stamp| stamp.lasts_for(life));
        let lacking: BTreeSet<Tag> = needed.iter().filter(|tag| !lasts(tag)).cloned().collect();
        stamps.retain(|tag, _| needed.contains(tag) && !lacking.contains(tag));
        match stamps::keep(&context, lacking, life).await {
            Ok(kept) => stamps.extend(existing(&kept)),
            Err(error) => context.ignore_if_fail_open(rights[0].search.name(), error)?,
        }
        Ok(Self {
            began: Asked::now(&context),
            covers: rights.iter().map(|right| right.member.arrivals()).collect(),
            stamps,
            stamps_seen: context.state.stamps_seen.count(),
            context,
        })
    }

    /// Keeps the stamps from expiring while the load runs. If one is replaced, the loads that need it are marked as overtaken,
    /// so that no reader waits for them.
    pub(super) async fn watch_stamps(&mut self, rights: &[Right]) -> Infallible {
        while !self.stamps.is_empty() {
            sleep(WATCH_STAMPS_EVERY).await;
            let Ok(now) = Box::pin(self.read_or_keep()).await else { continue };
            let has_changed =
                |tag: &&Tag| now.get(*tag).copied().flatten().map(|now| now.id) != Some(self.stamps[*tag].id);
            let changed: HashSet<Tag> = self.stamps.keys().filter(has_changed).cloned().collect();
            self.stamps = existing(&now).filter(|(tag, _)| !changed.contains(tag)).collect();
            let Ok(records) = self.context.records() else { continue };
            for right in rights
                .iter()
                .filter(|right| !changed.is_empty() && right.tags().iter().any(|tag| changed.contains(tag)))
            {
                drop(records.run(&right.search.handle.key, &Invalidate::Load(right.token)));
            }
        }
        pending().await
    }

    async fn read_or_keep(&self) -> Result<CurrentStamps> {
        let life = usual_life(&self.context);
        let (lasting, ending) = self.stamps.keys().cloned().partition(|tag| self.stamps[tag].lasts_for(life));
        let mut now = stamps::read(&self.context, lasting).await?;
        now.extend(stamps::keep(&self.context, ending, life).await?);
        Ok(now)
    }

    /// The stamp with which each of these tags may be stored, if it has one. They are made to last for `life`. With
    /// `must_check`, each is also known to have been the tag's stamp after this was called.
    async fn settle(&self, tags: BTreeSet<Tag>, life: Duration, must_check: bool) -> HashMap<Tag, StampId> {
        let will_do = |tag: &Tag| !must_check && self.stamps.get(tag).is_some_and(|stamp| stamp.lasts_for(life));
        let (settled, unsettled): (BTreeSet<_>, _) = tags.into_iter().partition(will_do);
        let now = stamps::keep(&self.context, unsettled, life).await.unwrap_or_default();
        // The two clocks may run 1% apart.
        let load_age = self.began.at.elapsed() * 101 / 100 + Duration::from_millis(1);
        let is_from_before = |(tag, now): &(Tag, Stamp)| {
            let was_seen = self.context.state.stamps_seen.note(tag, now.id, self.stamps_seen);
            was_seen || now.age() > load_age || self.stamps.get(tag).is_some_and(|before| before.id == now.id)
        };
        let checked = existing(&now).filter(is_from_before).map(|(tag, stamp)| (tag, stamp.id));
        settled.into_iter().map(|tag| (tag.clone(), self.stamps[&tag].id)).chain(checked).collect()
    }
}

fn usual_life(context: &Context) -> Duration {
    stamps::life_for(context.options.keep_for + context.options.longest_staleness())
}

fn existing(current: &CurrentStamps) -> impl Iterator<Item = (Tag, Stamp)> {
    current.iter().filter_map(|(tag, stamp)| Some((tag.clone(), (*stamp)?)))
}

/// What a load gave for one key, as bytes.
pub(super) struct Encoded {
    /// `None` is "not found".
    body: Option<Bytes>,
    tags: Tags,
    fresh_for: Duration,
    is_stored: bool,
}

impl Encoded {
    /// Gives `None` if the value cannot be encoded, and `fail_open` excuses that.
    pub(super) fn of<C: Codec<V>, V>(right: &Right, loaded: Option<&Loaded<V>>) -> Result<Option<Self>> {
        let (search, options) = (&right.search, &right.search.context.options);
        let Some(loaded) = loaded else {
            return Ok(Some(Self {
                body: None,
                tags: right.tags(),
                fresh_for: options.fresh_for(false),
                is_stored: true,
            }));
        };
        let fresh_for = loaded.keep_for.unwrap_or(options.keep_for);
        limits::check_span("keep_for", fresh_for, KEEP)?;
        let mut tags = search.lookup().tags.clone();
        loaded.tags.as_ref().map_err(Error::clone)?.iter().try_for_each(|tag| tags.add(tag.clone()))?;
        right.view.inherited_tags.iter().for_each(|tag| drop(tags.add(tag.clone())));

        let excuse = |error: Error| match options.fail_open {
            true => {
                telemetry::not_recorded(search.spec.name(), &error);
                Ok(())
            }
            false => Err(error),
        };
        let body = match C::encode(&loaded.value) {
            Ok(body) => body,
            Err(error) => return excuse(value::unencodable(error)).map(|()| None),
        };
        let is_stored = loaded.is_stored
            && match value::check_size("the value", body.len(), options.max_bytes) {
                Ok(()) => true,
                Err(error) => excuse(error).map(|()| false)?,
            };
        Ok(Some(Self { body: Some(body), tags, fresh_for, is_stored }))
    }
}

/// `values` has one for each right.
pub(super) async fn store(rights: Vec<Right>, values: Vec<Option<Encoded>>, start: Start, caller: Caller) {
    let (context, ended) = (&start.context, Instant::now());
    let covers: Vec<u64> = rights.iter().map(|right| right.member.arrivals()).collect();
    // A reader that joined during the load may take its value only if no tag was invalidated before that.
    let must_check = covers != start.covers;
    let locked = || rights.iter().zip(&values).filter_map(|(right, value)| right.guard.as_ref().and(value.as_ref()));
    let longest = locked().map(|value| value.fresh_for).max().unwrap_or_default();
    let life = stamps::life_for(longest + context.options.longest_staleness());
    let tags = locked().filter(|value| value.is_stored || must_check).flat_map(|value| value.tags.to_vec()).collect();
    let stamps = &start.settle(tags, life, must_check).await;

    let store_one =
        async |((mut right, value), (covers_at_start, covers_at_end)): ((Right, Option<Encoded>), (u64, u64))| {
            telemetry::cache_loaded("loaded");
            if caller != Caller::Gone {
                telemetry::cache_read("miss");
            }
            let Some(Encoded { body, tags, fresh_for, is_stored }) = value else {
                right.end(Ending::Nothing).await;
                return right.member.share(covers_at_end, Shared::Nothing);
            };
            let stamp_of =
                |tag: &Tag| if right.guard.is_some() { stamps.get(tag).copied() } else { Some(StampId::LOCAL) };
            let own_stamps: Option<Stamps> = tags.iter().map(|tag| Some((tag.name(), stamp_of(tag)?))).collect();
            let has_stamps = own_stamps.is_some();
            let random = &context.engine().random;
            let value = context.options.new_value(body, own_stamps.unwrap_or_default(), fresh_for, random);
            let mut entry = Entry {
                value: value.body.clone(),
                stamps: value.stamps.clone(),
                changes_before: start.began.changes,
                as_of: start.began.at,
                fresh_ms: millis(value.fresh_for),
                fresh_for_ms: value.fresh_for.as_millis().try_into().ok(),
            };
            let is_kept = is_stored && has_stamps;
            let was_taken = right.end(if is_kept { Ending::Value(value) } else { Ending::Nothing }).await;
            // Unless the store has said otherwise, the value may have been invalidated since the load began.
            let is_confirmed = was_taken == Some(true) && has_stamps;
            if is_confirmed && (must_check || tags.is_empty()) {
                entry.as_of = ended;
            }
            if is_kept && was_taken != Some(false) {
                right.search.lookup().keep_copy(right.search.name(), &entry);
            }
            right.member.share(if is_confirmed { covers_at_end } else { covers_at_start }, Shared::Value(entry));
        };
    let mut storing = Vec::with_capacity(rights.len());
    for each in rights.into_iter().zip(values).zip(start.covers.iter().copied().zip(covers)) {
        storing.push(store_one(each));
    }
    join_all(storing).await;
}

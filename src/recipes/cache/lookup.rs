//! The two quick ways to a value, for one key or for many: a local copy, and a plain read from the store.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;
use tokio::time::{Instant, timeout};

use super::context::Context;
use super::loaded::Codec;
use super::names::{Tag, Tags, user_key};
use super::options::Entry;
use super::stamps::CurrentStamps;
use super::steps::{self, Peeked, PeekedValue};
use super::stored::{Failures, Seen, Stamp, StoredValue};
use super::view::{Asked, View, learn_stamps};
use crate::base::error::Result;
use crate::base::planted::is_planted;
use crate::base::telemetry;
use crate::recipes::value;

/// What a reader takes for an answer.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    /// Whether "not found" is one.
    pub(super) optional: bool,
    decodes: fn(&Bytes) -> bool,
}

impl Wanted {
    pub(super) fn of<C: Codec<V>, V>(optional: bool) -> Self {
        Self { optional, decodes: |bytes| C::decode(bytes.clone()).is_ok() }
    }
}

/// What is the same for each key of a call.
#[derive(Clone, Copy)]
pub(super) struct Lookup<'a> {
    pub(super) context: &'a Arc<Context>,
    pub(super) tags: &'a Tags,
    pub(super) wanted: Wanted,
}

/// What a plain read has shown of one key.
pub(super) enum Glance {
    /// A value that needs no load.
    Current(Entry),
    Miss(Miss),
}

/// Where the search for a value starts.
#[derive(Clone)]
pub(super) enum Miss {
    Seen(Arc<View>),
    /// The key must be read by script. Its value has so many bytes, or 0 if that is not known.
    Unread(usize),
}

impl Lookup<'_> {
    fn has_copies(self) -> bool {
        !self.context.options.local_for.is_zero()
    }

    pub(super) fn copy(self, name: &str) -> Option<Entry> {
        let Context { state, options, .. } = &**self.context;
        self.has_copies().then(|| state.copies.get(name, options.version, self.tags, options.local_for))?
    }

    pub(super) fn current_copy(self, name: &str) -> Option<Entry> {
        self.copy(name).filter(|entry| self.context.options.is_current(entry))
    }

    pub(super) fn keep_copy(self, name: &str, entry: &Entry) {
        if self.has_copies() && entry.is_fresh() {
            self.context.state.copies.keep(name, self.context.options.version, entry);
        }
    }

    /// Whether the reader can use this entry at all, whatever its age.
    pub(super) fn accepts(self, entry: &Entry) -> bool {
        match &entry.value {
            Some(bytes) => !self.context.options.fail_open || (self.wanted.decodes)(bytes),
            None => self.wanted.optional,
        }
    }

    /// The reader's answer from a current entry, if it [accepts](Self::accepts) that. `outcome` is for the metrics.
    pub(super) fn hit<C: Codec<V>, V>(
        self,
        name: &str,
        entry: Entry,
        outcome: &'static str,
    ) -> Result<Option<Option<V>>> {
        if entry.value.is_none() && !self.wanted.optional {
            return Ok(None);
        }
        match decode::<C, V>(name, entry) {
            Err(_) if self.context.options.fail_open => Ok(None),
            found => found.inspect(|_| telemetry::cache_read(outcome)).map(Some),
        }
    }

    /// Reads these records and the stamps of the handle's tags, in one round trip to each server. Other tags take a second.
    pub(super) async fn glance(self, names: &[&str]) -> Result<SmallVec<[Glance; 1]>> {
        let context = self.context;
        if self.has_copies() && !context.state.copies.has_tried_listening() {
            let patience = context.engine().settings.request_timeout / 4;
            let patience = context.options.patience().map_or(patience, |most| patience.min(most / 4));
            Box::pin(context.state.copies.listen(context.engine(), patience)).await;
        }
        let asked = Asked::now(context);
        let mut peeked = Peeked::unread(names.len(), self.tags.len());
        match context.may_peek_at_any() {
            true => context.peek(names, self.tags, asked.at, &mut peeked).await,
            false => Box::pin(self.peek_where_allowed(names, asked.at, &mut peeked)).await,
        }
        let Peeked { values, stamps } = &mut peeked;
        let mut glances = SmallVec::with_capacity(names.len());
        let mut others = Vec::new();
        for (position, value) in values.drain(..).enumerate() {
            match value {
                PeekedValue::Found(value, now_ms) if self.is_plain_hit(&value, now_ms, stamps) => {
                    glances.push(self.current(names[position], asked.entry(value, now_ms)));
                }
                PeekedValue::Unread(size) => glances.push(Glance::Miss(Miss::Unread(size))),
                PeekedValue::Found(value, now_ms) => {
                    glances.push(Glance::Miss(Miss::Unread(0)));
                    others.push((position, Some(value), now_ms));
                }
                PeekedValue::Absent => {
                    glances.push(Glance::Miss(Miss::Unread(0)));
                    others.push((position, None, 0));
                }
            }
        }
        if !others.is_empty() {
            let known =
                self.tags.iter().zip(stamps).filter_map(|(tag, stamp)| Some((tag.clone(), (*stamp)?))).collect();
            Box::pin(self.examine(names, others, known, asked, &mut glances)).await?;
        }
        Ok(glances)
    }

    /// Whether the value is current, and has just the handle's tags with the stamps that they have now.
    fn is_plain_hit(self, value: &StoredValue, now_ms: u64, stamps: &[Option<Option<Stamp>>]) -> bool {
        let current = self
            .tags
            .iter()
            .zip(stamps)
            .map(|(tag, stamp)| Some((tag.name().as_bytes(), stamp.as_ref()?.as_ref()?.id)));
        let fresh_ms = (value.fresh_until_ms as i64).saturating_sub(now_ms as i64);
        fresh_ms >= self.context.options.refresh_margin_ms(value.fresh_for_ms, value.body.is_some())
            && (value.stamps.raw().map(Some).eq(current) || is_planted("any-stamp-will-do"))
    }

    fn current(self, name: &str, entry: Entry) -> Glance {
        self.keep_copy(name, &entry);
        Glance::Current(entry)
    }

    /// Judges the values that are no plain hits. Each comes with its position among the glances, and the clock of its store.
    async fn examine(
        self,
        names: &[&str],
        values: Vec<(usize, Option<StoredValue>, u64)>,
        mut current: CurrentStamps,
        asked: Asked,
        glances: &mut [Glance],
    ) -> Result<()> {
        let found = values.iter().filter_map(|(_, value, _)| value.as_ref()).collect();
        if let Err(error) = learn_stamps(self.context, self.tags, found, &mut current).await {
            return self.context.ignore_if_fail_open(names[0], error);
        }
        let current = Arc::new(current);
        for (position, value, now_ms) in values {
            let mut view = View::of(Seen::new(value, Failures::default()), now_ms, asked, self.tags, current.clone());
            glances[position] = match view.entry.take_if(|entry| self.context.options.is_current(entry)) {
                Some(entry) => self.current(names[position], entry),
                None => Glance::Miss(Miss::Seen(Arc::new(view))),
            };
        }
        Ok(())
    }

    async fn peek_where_allowed(self, names: &[&str], asked: Instant, all: &mut Peeked) {
        let allowed = names.iter().copied().enumerate().filter(|(_, name)| self.context.may_peek(name));
        let (positions, allowed): (Vec<_>, Vec<_>) = allowed.unzip();
        if !allowed.is_empty() && self.tags.iter().all(|tag| self.context.may_peek(tag.name())) {
            let mut some = Peeked::unread(allowed.len(), self.tags.len());
            self.context.peek(&allowed, self.tags, asked, &mut some).await;
            positions.into_iter().zip(some.values).for_each(|(position, value)| all.values[position] = value);
            all.stamps = some.stamps;
        }
    }
}

impl Context {
    /// Fills in `peeked` as far as it can. The caller's own timer bounds this too, since the client's runtime may be another
    /// one that is not running.
    pub(super) async fn peek(&self, names: &[&str], tags: &[Tag], asked: Instant, peeked: &mut Peeked) {
        let (engine, Ok(records)) = (self.engine(), self.records()) else { return };
        let peeking =
            pin!(steps::peek(records, &engine.settings.prefix, self.options.version, (names, tags), asked, peeked));
        let first = || self.handle(names.first().copied().unwrap_or_else(|| tags[0].name()));
        let Some(patience) = self.options.patience() else {
            engine.answer_in_time(asked, || first().key.lock, peeking).await;
            return;
        };
        if timeout(patience, peeking).await.is_err() {
            self.state.outages.note(&first(), &engine.store.timeout_error());
        }
    }
}

pub(super) fn decode<C: Codec<V>, V>(name: &str, entry: Entry) -> Result<Option<V>> {
    entry.value.map(C::decode).transpose().map_err(|error| value::undecodable::<V>(user_key(name), &error))
}

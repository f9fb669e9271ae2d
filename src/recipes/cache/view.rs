//! What a reader knows of one version of a key, once the stamps of its value have been checked.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::context::Context;
use super::copies::ChangeCount;
use super::names::{Tag, Tags};
use super::options::Entry;
use super::outages::Access;
use super::stamps::{self, CurrentStamps};
use super::steps::Read;
use super::stored::{Failures, Fetched, Seen, Snapshot, StampId, Stamps, StoredValue};
use crate::base::error::Result;
use crate::base::planted::is_planted;
use crate::recipes::handle::RecordHandle;
use crate::store::{FIRST_READ_BYTES, Token};

/// Room for the first line of a value, beside the size of its body and its stamps.
const HEADER_BYTES: usize = 128;

pub(super) struct View {
    pub(super) seen: Seen,
    /// The stored value, if it has all the reader's tags and none of its own has been invalidated.
    pub(super) entry: Option<Entry>,
    /// The tags of a value that lacks only some of the reader's. The next value has them too, or handles with different tags
    /// would keep replacing each other's values.
    pub(super) inherited_tags: Vec<Tag>,
    pub(super) stamps: Arc<CurrentStamps>,
    /// Only a script shows these three.
    pub(super) loader: Option<Token>,
    pub(super) failures: Option<Failures>,
    pub(super) is_held_off: bool,
}

/// The moment before a request was sent. Its answer shows every change from before then.
#[derive(Clone, Copy)]
pub(super) struct Asked {
    pub(super) at: Instant,
    pub(super) changes: ChangeCount,
}

impl Asked {
    pub(super) fn now(context: &Context) -> Self {
        Self { at: Instant::now(), changes: context.state.copies.change_count() }
    }

    /// `now_ms` is the store's clock.
    pub(super) fn entry(self, value: StoredValue, now_ms: u64) -> Entry {
        let fresh_ms = (value.fresh_until_ms.min(i64::MAX as u64) as i64).saturating_sub(now_ms as i64);
        Entry {
            value: value.body,
            stamps: value.stamps,
            changes_before: self.changes,
            as_of: self.at,
            fresh_ms,
            fresh_for_ms: value.fresh_for_ms,
        }
    }
}

/// Adds to `current` what must be known to judge these values for a reader with these tags.
pub(super) async fn learn_stamps(
    context: &Context,
    tags: &Tags,
    values: Vec<&StoredValue>,
    current: &mut CurrentStamps,
) -> Result<()> {
    let mut unknown = BTreeSet::new();
    for value in values {
        let own = value.stamps.iter().filter(|(name, _)| !current.contains_key(*name));
        unknown.extend(own.map(|(name, _)| Tag::from_record_name(name)));
        unknown.extend(tags.iter().filter(|tag| !value.stamps.has(tag.name())).filter_map(Tag::mark));
    }
    if !unknown.is_empty() {
        current.extend(stamps::read(context, unknown).await?);
    }
    Ok(())
}

impl View {
    /// For a reader that has only a local copy, or nothing.
    pub(super) fn without_store(copy: Option<Entry>) -> Self {
        Self {
            seen: Seen::nothing(),
            entry: copy,
            inherited_tags: Vec::new(),
            stamps: Arc::default(),
            loader: None,
            failures: None,
            is_held_off: false,
        }
    }

    /// `current` must have all that [`learn_stamps`] adds.
    pub(super) fn of(seen: Seen, now_ms: u64, asked: Asked, tags: &Tags, current: Arc<CurrentStamps>) -> Self {
        let has_stamp = |(name, id): (&str, StampId)| {
            matches!(current.get(name), Some(Some(stamp)) if stamp.id == id) || is_planted("any-stamp-will-do")
        };
        let (mut entry, mut inherited_tags) = (None, Vec::new());
        if let Some(value) = seen.value.as_ref().filter(|value| value.stamps.iter().all(has_stamp)) {
            let lacking: Vec<_> = tags.iter().filter(|tag| !value.stamps.has(tag.name())).collect();
            let was_never_cleared =
                |tag: &&Tag| tag.mark().is_some_and(|mark| matches!(current.get(&mark), Some(None)));
            if lacking.is_empty() {
                entry = Some(asked.entry(value.clone(), now_ms));
            } else if lacking.iter().all(was_never_cleared) {
                let stamps: Stamps =
                    value.stamps.iter().chain(lacking.iter().map(|tag| (tag.name(), StampId::LOCAL))).collect();
                entry = Some(Entry { stamps, ..asked.entry(value.clone(), now_ms) });
            } else {
                inherited_tags = value.stamps.iter().map(|(name, _)| Tag::from_record_name(name)).collect();
            }
        }
        Self { seen, entry, inherited_tags, stamps: current, loader: None, failures: None, is_held_off: false }
    }
}

/// Makes views of one key from what scripts say.
#[derive(Clone, Copy)]
pub(super) struct Viewer<'a> {
    pub(super) context: &'a Context,
    pub(super) tags: &'a Tags,
    pub(super) handle: &'a RecordHandle,
}

impl Viewer<'_> {
    /// `size` is that of the value, or 0 if it is not known. The value in `seen` is not fetched again.
    pub(super) async fn read(self, seen: &Seen, mut size: usize) -> Result<View> {
        let Self { context, handle, .. } = self;
        loop {
            // There is room for a value that grows meanwhile.
            let max_bytes = FIRST_READ_BYTES.max(size + size / 4 + HEADER_BYTES);
            let step = Read { version: context.options.version, seen_state: &seen.state, max_bytes };
            let requests = async {
                context.state.unsent.send(handle).await?;
                let asked = Asked::now(context);
                Ok((asked, handle.retry(max_bytes, |records| records.run(&handle.key, &step)).await?))
            };
            let patience = context.options.patience().filter(|_| size == 0);
            match context.request(handle, Access::Read, patience, requests).await? {
                (asked, Fetched::Whole(snapshot)) => return self.view(snapshot, seen, asked).await,
                (_, Fetched::TooLarge(bytes)) => size = bytes,
            }
        }
    }

    /// `before` is what the request said that the reader had.
    pub(super) async fn view(self, snapshot: Snapshot, before: &Seen, asked: Asked) -> Result<View> {
        let Snapshot { now_ms, mut seen, has_same_value, loader, failures } = snapshot;
        if has_same_value {
            seen.value = before.value.clone();
        }
        let mut current = CurrentStamps::new();
        learn_stamps(self.context, self.tags, seen.value.iter().collect(), &mut current).await?;
        let view = View::of(seen, now_ms, asked, self.tags, Arc::new(current));
        Ok(View { loader, failures: Some(failures), is_held_off: failures.held_off_until_ms > now_ms, ..view })
    }
}

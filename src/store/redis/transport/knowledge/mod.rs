//! What a client knows of each master: which run of which server it is, whether that run is in its grace, its replicas,
//! and whether it may evict.
//!
//! A [survey] finds these out on each new connection, and again with the first request once they are some time old. The
//! [heartbeat] makes sure that there is such a request while the client holds something. The links read the result.
//! Above the store it shows only as a request that is postponed or slow, and as a call to reclaim the client's holds.

mod activity;
pub(super) mod clocks;
pub(super) mod heartbeat;
pub(super) mod survey;
pub(super) mod witnesses;

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use self::activity::Activity;
use self::survey::Survey;
use super::Settings;
use crate::base::error::Error;
use crate::base::planted::is_planted;
use crate::store::redis::protocol::server::MemoryPolicy;
use crate::store::replicas::{Replicas, Sighting};

/// Older knowledge is renewed by the next request. It is less than the time between heartbeats.
const FRESH_FOR: Duration = Duration::from_millis(400);
/// With older knowledge no script is sent until a survey has been answered, since the server may have begun to evict.
const USABLE_FOR: Duration = Duration::from_secs(5);

/// One run of a master, from a start or a promotion to the next. All connections to it share this. Behind a proxy it
/// stands for all the servers there.
#[derive(Debug, Default)]
pub(crate) struct Run {
    /// One for each server. There are none where INFO is denied.
    names: Vec<String>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// When a survey was last sent, and when one was last answered.
    surveyed: Option<Instant>,
    observed: Option<Instant>,
    /// When the grace ends: in ms on the server's clock, and at the latest on this one.
    grace: Option<(u64, Instant)>,
    /// When a client first reached it after a promotion.
    promoted: Option<Instant>,
    memory: MemoryPolicy,
    replicas: Replicas,
    /// How much it had written at the last survey.
    offset: u64,
    hides_replicas: bool,
    lacks_wait: bool,
}

/// What the links need of a [`Run`] for one pipeline.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub(super) grace_end: Option<u64>,
    pub(super) memory: MemoryPolicy,
    pub(super) needs_survey: bool,
    pub(super) is_outdated: bool,
}

impl Run {
    pub(super) fn named_in(surveys: &[Survey]) -> Self {
        Self { names: surveys.iter().filter_map(|survey| survey.run.clone()).collect(), ..Self::default() }
    }

    /// Whether the surveys are of this run. One that names no run may be of any.
    pub(super) fn includes(&self, surveys: &[Survey]) -> bool {
        surveys.iter().filter_map(|survey| survey.run.as_ref()).all(|name| self.names.contains(name))
    }

    pub(super) fn names(&self) -> &[String] {
        &self.names
    }

    /// Takes in surveys of this run. `named` is how many replicas Sentinel or the Cluster names. Gives true if the
    /// client's holds must be reclaimed: because a grace has begun, or because they now need copies.
    pub(super) fn observe(&self, surveys: &[Survey], named: Option<u32>) -> bool {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let (grace_before, memory_before) = (state.grace.map(|(end, _)| end), state.memory);
        let Some(memory) = surveys.iter().map(|survey| survey.memory).max() else {
            return false;
        };
        (state.surveyed, state.observed, state.memory) = (Some(now), Some(now), memory);
        for survey in surveys {
            if let Some(left) =
                survey.grace_left().filter(|_| state.grace.is_none_or(|(end, _)| end < survey.grace_end))
            {
                state.grace = Some((survey.grace_end, now + left));
            }
            state.promoted = state.promoted.or_else(|| now.checked_sub(survey.promoted_for()?));
        }
        let sightings = surveys.iter().map(|survey| survey.sighting(state.offset));
        let most = sightings.max_by_key(|sighting| sighting.online).unwrap_or_default();
        state.replicas.observe(Sighting { named, ..most });
        (state.offset, state.hides_replicas) = (surveys[0].offset, surveys.iter().any(Survey::hides_replicas));
        state.grace.map(|(end, _)| end) != grace_before || memory == MemoryPolicy::Evicts && memory_before != memory
    }

    /// If the knowledge is old, it counts as fresh from now on, since the caller is about to send a survey.
    pub(super) fn rules(&self, now: Instant) -> Rules {
        let mut state = self.state.lock();
        let needs_survey = state.surveyed.is_none_or(|time| time + FRESH_FOR <= now);
        if needs_survey {
            state.surveyed = Some(now);
        }
        let grace_end = state.grace.filter(|&(_, until)| now < until).map(|(end, _)| end);
        let is_outdated = state.observed.is_some_and(|time| time + USABLE_FOR <= now);
        Rules { grace_end, memory: state.memory, needs_survey: needs_survey || is_outdated, is_outdated }
    }

    pub(crate) fn grace_left(&self) -> Option<Duration> {
        let (_, until) = self.state.lock().grace?;
        until.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
    }

    pub(super) fn promoted(&self) -> Option<Instant> {
        self.state.lock().promoted
    }

    pub(super) fn memory(&self) -> MemoryPolicy {
        self.state.lock().memory
    }

    /// How many replicas must confirm a write.
    pub(super) fn replicas_needed(&self, settings: &Settings) -> u32 {
        settings.min_replicas.unwrap_or_else(|| {
            let state = self.state.lock();
            if state.lacks_wait || is_planted("no-wait") { 0 } else { state.replicas.needed() }
        })
    }

    pub(super) fn go_on_with(&self, confirming: u32) {
        self.state.lock().replicas.reduce_to(confirming);
    }

    pub(super) fn note_lack_of_wait(&self) {
        self.state.lock().lacks_wait = true;
    }

    /// Why a failover or an eviction here could lose what was acknowledged, although the settings did not ask for that.
    pub(super) fn weakness(&self, settings: &Settings) -> Option<String> {
        let state = self.state.lock();
        let (known, missing) = (state.replicas.known(), state.replicas.missing());
        if state.memory == MemoryPolicy::Forgets && !settings.allow_eviction {
            Some(format!("{MAY_EVICT_ANY_KEY}, so only the cache works there"))
        } else if settings.min_replicas.is_some() {
            None
        } else if state.lacks_wait && (known > 0 || state.hides_replicas) {
            Some("has no WAIT, so a failover can lose locks and sales; set min_replicas to 0 if that is meant".into())
        } else {
            (missing > 0).then(|| {
                format!("is missing {missing} of its {known} replicas, so a failover can lose locks and sales")
            })
        }
    }
}

const MAY_EVICT_ANY_KEY: &str = "has maxmemory and an allkeys-* policy";

/// The refusal of a request that must not be evicted, by a server that may evict any key.
pub(super) fn cannot_keep(address: &str) -> Error {
    Error::unsupported(format!(
        "Redis at {address} {MAY_EVICT_ANY_KEY}, so it could evict a lock, a sale or a submission; set maxmemory-policy \
         to noeviction or a volatile-* policy, or accept that with allow_eviction(true)"
    ))
}

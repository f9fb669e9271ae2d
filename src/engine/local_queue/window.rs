//! How many tasks of a local queue may ask the store at a time, going by what the store's answers have shown.

use std::time::Duration;

use tokio::time::Instant;

/// Up to so many waiters all ask the store, unless its queue is long.
pub(super) const FEW: usize = 8;
/// Up to so many do too, while the store's queue is shorter than this and hand-overs would not serve them sooner.
/// Any more are a crowd.
pub(super) const MANY: usize = 64;
/// Hand-overs are of no use to the waiters once no task of this client has had the lock for so long.
const STANDSTILL: Duration = Duration::from_millis(20);

/// How many heads of a crowd ask at a time. With several, the next is in the store's queue before its turn comes.
const USUAL: u8 = 8;
/// The size while the store's queue is at least [`LONG_QUEUE`], or the store is congested. Many clients then do
/// not multiply its work.
const NARROW: u8 = 2;
const LONG_QUEUE: u32 = 128;
/// So many ask before the store has said anything of this lock. Hundreds of clients may be starting on it at once.
const FIRST_ASKS: usize = 2;
/// The window grows to this while the lock is granted without a wait, as it is to readers.
const WIDE: u8 = 128;

/// What came with an answer from the store.
#[derive(Clone, Copy)]
pub(super) struct Feedback {
    /// Requests queue up in the store.
    pub(super) is_congested: bool,
    /// The head had a reserved place. It did not join at the end, so few ahead of it do not make a short queue.
    pub(super) had_place: bool,
}

pub(super) struct Window {
    size: u8,
    last_grant: Option<Instant>,
    /// The store's queue was shorter than [`MANY`] when that was last known.
    is_short: bool,
    /// It was at least [`LONG_QUEUE`] then.
    is_long: bool,
    is_busy: bool,
    is_congested: bool,
}

impl Default for Window {
    fn default() -> Self {
        Self { size: USUAL, last_grant: None, is_short: false, is_long: false, is_busy: false, is_congested: false }
    }
}

impl Window {
    /// How many heads of a crowd may ask.
    pub(super) fn size(&self) -> usize {
        self.size.into()
    }

    pub(super) fn is_narrow(&self) -> bool {
        self.size == NARROW
    }

    /// The store has refused a head, and has granted none at once since.
    pub(super) fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Whether so many callers may all ask. `passes` says whether the one in question could be served by a hand-over instead.
    pub(super) fn has_room_for_all(&self, callers: usize, passes: bool, now: Instant) -> bool {
        let is_at_a_standstill = self.last_grant.is_none_or(|grant| now.saturating_duration_since(grant) > STANDSTILL);
        callers <= FEW && !self.is_long
            || callers <= MANY && self.is_short && !self.is_congested && (!passes || is_at_a_standstill)
    }

    /// Waiters join a busy lock's queue a few at a time, since each answer may show that it has become long. Those who
    /// are granted at once ask a window at a time, since each answer may show that the store is congested.
    pub(super) fn most_unanswered(&self) -> usize {
        match (self.is_busy, self.last_grant) {
            (true, _) => FEW,
            (false, None) => FIRST_ASKS,
            (false, Some(_)) => self.size(),
        }
    }

    /// `ahead` is given for a head that has just joined the store's queue.
    pub(super) fn note_refusal(&mut self, feedback: Feedback, ahead: Option<u32>) {
        (self.is_busy, self.is_congested) = (true, feedback.is_congested);
        if let Some(ahead) = ahead {
            self.note_length(ahead, feedback);
            self.size = if ahead < LONG_QUEUE && !self.is_congested { USUAL } else { NARROW };
        }
    }

    fn note_length(&mut self, ahead: u32, feedback: Feedback) {
        self.is_short = (ahead as usize) < MANY && (self.is_short || !feedback.had_place);
        self.is_long = ahead >= LONG_QUEUE;
    }

    pub(super) fn note_grant(&mut self, feedback: Feedback, waited: bool, has_followers: bool, now: Instant) {
        (self.last_grant, self.is_congested) = (Some(now), feedback.is_congested);
        if !waited {
            self.is_busy = false;
            self.note_length(0, feedback);
            self.size = match self.is_congested {
                true => (self.size - 1).max(NARROW),
                false => (self.size + u8::from(has_followers)).min(WIDE),
            };
        }
    }

    /// Hand-overs cost the store nothing, so the window makes way for them.
    pub(super) fn note_hand_over(&mut self, now: Instant) {
        self.last_grant = Some(now);
        self.size -= u8::from(self.size > USUAL);
    }
}

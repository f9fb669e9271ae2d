//! The events of a sale in memory. An event's position is `0-<its number>`.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use crate::recipes::sale::{Event, EventKind};

#[derive(Default)]
pub(crate) struct Stream {
    /// The latest events, back to the first that some consumer has yet to finish with.
    kept: VecDeque<Event>,
    count: u64,
    /// For each consumer, the number of the last event that it has finished with.
    done: BTreeMap<String, u64>,
}

fn number_of(position: &str) -> u64 {
    position.strip_prefix("0-").and_then(|number| number.parse().ok()).unwrap_or(0)
}

impl Stream {
    /// A consumer that is new has had every event so far.
    pub(super) fn set_consumers(&mut self, names: &[String]) {
        self.done = names.iter().map(|name| (name.clone(), *self.done.get(name).unwrap_or(&self.count))).collect();
        self.trim();
    }

    pub(super) fn add(&mut self, kind: EventKind, id: &str, buyer: &str, lines: BTreeMap<String, u64>, now: Duration) {
        if !self.done.is_empty() {
            self.count += 1;
            let position = format!("0-{}", self.count);
            let at = SystemTime::UNIX_EPOCH + now;
            self.kept.push_back(Event { kind, id: id.into(), buyer: buyer.into(), lines, at, position });
        }
    }

    pub(crate) fn acknowledge(&mut self, consumer: &str, position: &str) {
        if let Some(done) = self.done.get_mut(consumer).filter(|_| number_of(position) <= self.count) {
            *done = number_of(position).max(*done);
        }
        self.trim();
    }

    fn trim(&mut self) {
        let most_behind = self.done.values().map(|done| self.count - done).max().unwrap_or(0);
        self.kept.drain(..self.kept.len().saturating_sub(most_behind as usize));
    }

    fn after_number(&self, number: u64) -> impl Iterator<Item = &Event> {
        self.kept.range(self.kept.len().saturating_sub(self.count.saturating_sub(number) as usize)..)
    }

    pub(crate) fn after(&self, position: Option<&str>) -> impl Iterator<Item = &Event> {
        self.after_number(position.map_or(0, number_of))
    }

    pub(crate) fn for_consumer(&self, consumer: &str) -> Option<impl Iterator<Item = &Event>> {
        self.done.get(consumer).map(|&done| self.after_number(done))
    }

    pub(crate) fn behind(&self) -> BTreeMap<String, u64> {
        self.done.iter().map(|(name, done)| (name.clone(), self.count - done)).collect()
    }
}

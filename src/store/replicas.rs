//! How many replicas must confirm a write to one run of a master.
//!
//! The present count is not enough: in a planned failover the old master shows no replica while it still takes writes.
//! A fixed count would stop everything after a failover. So each run starts from its own count, which only rises until
//! the client gives up on a replica.

use std::time::Duration;

use crate::base::planted::is_planted;

/// For how long a replica may fail to confirm before the client tries to go on without it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(3);

/// What one look at a master has shown of its replicas.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sighting {
    /// Those that follow its writes, or did so before they fell silent.
    pub(crate) online: u32,
    /// Those of them that it has heard from within [`PATIENCE`].
    pub(crate) prompt: u32,
    /// Those of the prompt ones that have all that it had written at the last look.
    pub(crate) caught_up: u32,
    /// Those that are still copying its data, and so cannot confirm anything yet.
    pub(crate) copying: u32,
    /// Those that Sentinel or the Cluster names, and does not flag as down. It is `None` if neither speaks of this master.
    pub(crate) named: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Replicas {
    /// The most that have been seen to be prompt.
    seen: u32,
    named: u32,
    /// The most that have been online or named.
    known: u32,
    /// How many were prompt at the last look.
    prompt: u32,
    /// How many were still copying at the last look.
    copying: u32,
    /// Set while the client goes on with only so many.
    reduced_to: Option<u32>,
}

impl Replicas {
    pub(crate) fn observe(&mut self, sighting: Sighting) {
        let Sighting { online, prompt, caught_up, copying, named } = sighting;
        self.named = named.map_or(self.named, |named| named.saturating_sub(copying));
        self.known = self.known.max(online).max(self.named);
        (self.prompt, self.copying) = (prompt, copying);
        self.seen = self.seen.max(prompt);
        // A replica that answers but stays behind would otherwise stop the writes again and again.
        self.reduced_to = self.reduced_to.map(|count| count.max(caught_up)).filter(|&count| count < self.known);
    }

    /// How many must confirm a write.
    pub(crate) fn needed(self) -> u32 {
        let known = if is_planted("only-present-replicas-count") { self.prompt } else { self.seen.max(self.named) };
        self.reduced_to.unwrap_or(known)
    }

    /// Goes on with the replicas that still confirm, until the others have caught up.
    pub(crate) fn reduce_to(&mut self, confirming: u32) {
        self.reduced_to = Some(confirming.min(self.needed()));
    }

    /// How many the master is known to have. Those that are copying count only while it has no other, and only until they
    /// leave, since a backup looks the same.
    pub(crate) fn known(self) -> u32 {
        if self.known == 0 { self.copying } else { self.known }
    }

    /// How many of those are not keeping up.
    pub(crate) fn missing(self) -> u32 {
        self.known() - self.prompt.min(self.needed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn healthy(count: u32) -> Sighting {
        Sighting { online: count, prompt: count, caught_up: count, ..Sighting::default() }
    }

    fn after(sightings: &[Sighting]) -> Replicas {
        let mut replicas = Replicas::default();
        sightings.iter().for_each(|&sighting| replicas.observe(sighting));
        replicas
    }

    #[test]
    fn a_replica_that_has_left_still_counts() {
        let replicas = after(&[healthy(2), healthy(0)]);
        assert_eq!((replicas.needed(), replicas.missing()), (2, 2));
    }

    #[test]
    fn a_replica_that_is_only_named_counts_unless_it_is_copying() {
        let named = Sighting { named: Some(1), ..healthy(0) };
        assert_eq!(after(&[named]).needed(), 1);
        assert_eq!(after(&[named, healthy(0)]).needed(), 1);
        assert_eq!(after(&[named, Sighting { copying: 1, ..named }]).needed(), 0);
    }

    #[test]
    fn a_replica_that_was_silent_from_the_start_is_missing_but_not_needed() {
        let replicas = after(&[Sighting { online: 1, ..healthy(0) }]);
        assert_eq!((replicas.needed(), replicas.missing()), (0, 1));
    }

    #[test]
    fn a_replica_that_was_given_up_counts_again_once_it_has_caught_up() {
        let mut replicas = after(&[healthy(2)]);
        replicas.reduce_to(1);
        replicas.observe(Sighting { caught_up: 1, named: Some(2), ..healthy(2) });
        assert_eq!((replicas.needed(), replicas.missing()), (1, 1));
        replicas.observe(healthy(2));
        assert_eq!((replicas.needed(), replicas.missing()), (2, 0));
    }
}

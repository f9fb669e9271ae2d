//! One view of a lock, out of the masters' several.

use std::collections::{BTreeMap, HashSet};

use super::votes::Votes;
use crate::store::{ListedHolder, Listing, Reply};

/// Keeps what a majority has, or would have if the silent masters had it too.
pub(super) fn merge(votes: &Votes) -> Listing {
    let enough = votes.quorum().saturating_sub(votes.masters() - votes.answered()).max(1);
    let listings =
        || votes.iter().filter_map(|vote| if let Reply::Listing(listing) = &vote.reply { Some(listing) } else { None });

    let mut copies: BTreeMap<_, Vec<&ListedHolder>> = BTreeMap::new();
    for holder in listings().flat_map(|listing| &listing.holders) {
        copies.entry(holder.hold.token).or_default().push(holder);
    }
    let holders = copies.into_values().filter(|seen| seen.len() >= enough).filter_map(|mut seen| {
        let fence = seen
            .iter()
            .map(|holder| holder.fence)
            .max_by_key(|&fence| (seen.iter().filter(|other| other.fence == fence).count(), fence))?;
        // The hold ends when too few masters have it.
        seen.sort_by_key(|holder| std::cmp::Reverse(holder.left));
        Some(ListedHolder { fence, ..seen[enough - 1].clone() })
    });
    let holders: Vec<_> = holders.collect();

    // A holder may still stand in the queue of a master that refused it.
    let mut listed: HashSet<_> = holders.iter().map(|holder| holder.hold.token.waiter_id()).collect();
    let mut queues: Vec<_> = listings().map(|listing| &listing.waiters).collect();
    queues.sort_by_key(|queue| std::cmp::Reverse(queue.len()));
    let waiters = queues.into_iter().flatten().filter(|waiter| listed.insert(waiter.hold.token.waiter_id()));

    let foreign = listings().filter_map(|listing| listing.foreign.clone()).nth(enough - 1);
    let unlisted = listings().map(|listing| listing.unlisted).max().unwrap_or(0);
    let unlisted_wait = listings().map(|listing| listing.unlisted_wait).max().unwrap_or_default();
    Listing { foreign, holders, waiters: waiters.cloned().collect(), unlisted, unlisted_wait }
}

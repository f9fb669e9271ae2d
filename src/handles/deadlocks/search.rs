//! Finds the cycles among owners' waits.

use std::collections::BTreeMap;

use super::{Deadlock, Wait};

/// A depth-first search. Once a cycle is found its youngest lock counts as forced, so no other cycle goes through that.
pub(super) fn cycles(waits: Vec<Wait>) -> Vec<Deadlock> {
    let mut by_owner = BTreeMap::<String, Vec<Wait>>::new();
    waits.into_iter().for_each(|wait| by_owner.entry(wait.blocked.owner.clone()).or_default().push(wait));
    let (mut found, mut path) = (Vec::<Deadlock>::new(), Vec::<Wait>::new());
    while let Some(owner) =
        path.last().map(Wait::holder).or(by_owner.keys().next().map(String::as_str)).map(String::from)
    {
        if let Some(start) = path.iter().position(|wait| wait.blocked.owner == owner) {
            let mut cycle: Vec<_> = path[start..].iter().map(|wait| wait.blocked.clone()).collect();
            let youngest = (0..cycle.len()).max_by_key(|&at| cycle[at].holder.since).unwrap_or(0);
            cycle.rotate_left(youngest);
            path.drain(..).for_each(|wait| by_owner.entry(wait.blocked.owner.clone()).or_default().push(wait));
            by_owner.values_mut().for_each(|waits| waits.retain(|wait| wait.blocked.waits_for != cycle[0].waits_for));
            found.push(Deadlock { cycle });
        } else if let Some(next) = by_owner.get_mut(&owner).and_then(Vec::pop) {
            path.push(next);
        } else {
            // No cycle goes through this owner.
            by_owner.remove(&owner);
            path.pop();
        }
    }
    found
}

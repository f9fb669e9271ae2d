//! Compares the clocks of all servers, between which leases move in a failover or with a slot.

use redlatch::command::Diagnosis;

use super::Finding;

/// In seconds. A measurement over a slow network can be off by so much.
const TOLERABLE_SPREAD: f64 = 0.1;

/// `None` unless two servers have told the time.
pub fn judge(masters: &[Diagnosis]) -> Option<Finding> {
    let mut clocks = Vec::new();
    for (address, facts) in masters.iter().filter_map(|master| Some((&master.address, master.facts.as_ref().ok()?))) {
        clocks.extend(facts.clock_ahead.map(|ahead| (address, ahead)));
        clocks.extend(facts.replica_clocks.iter().map(|(address, ahead)| (address, *ahead)));
    }
    clocks.sort_by(|one, other| one.1.total_cmp(&other.1));
    let [(slowest, least), .., (fastest, most)] = clocks[..] else {
        return None;
    };
    let spread = most - least;
    Some(if spread <= TOLERABLE_SPREAD {
        Finding::ok("clocks", format!("{} servers agree within {spread:.3} s", clocks.len()))
    } else {
        let advice = "synchronise the clocks without stepping them: a lease that moves to the faster one ends early";
        Finding::warning("clocks", format!("{fastest} is {spread:.3} s ahead of {slowest}"), advice)
    })
}

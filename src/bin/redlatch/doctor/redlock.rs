//! The checks of Redlock's masters taken together.

use std::collections::BTreeMap;
use std::time::Duration;

use redlatch::command::Diagnosis;

use super::Finding;
use crate::{duration, exit};

pub fn judge(masters: &[Diagnosis], max_ttl: Duration) -> Vec<Finding> {
    let findings = [Some(quorum(masters)), Some(independence(masters)), youth(masters, max_ttl)];
    findings.into_iter().flatten().collect()
}

fn info<T: std::str::FromStr>(master: &Diagnosis, field: &str) -> Option<T> {
    master.facts.as_ref().ok()?.info(field)
}

fn quorum(masters: &[Diagnosis]) -> Finding {
    let usable = masters.iter().filter(|master| master.facts.is_ok()).count();
    let (all, needed) = (masters.len(), masters.len() / 2 + 1);
    let text = format!("{usable} of {all} masters are usable, and {needed} are needed");
    if usable < needed {
        Finding::failure("quorum", text, "bring masters back").failing_with(exit::UNAVAILABLE)
    } else if all.is_multiple_of(2) {
        Finding::warning("quorum", text, "use an odd number: one fewer survives as many failures")
    } else {
        Finding::ok("quorum", text)
    }
}

fn independence(masters: &[Diagnosis]) -> Finding {
    let topic = "independence";
    let run_id = |master: &Diagnosis| info(master, "run_id");
    let host = |master: &Diagnosis| {
        let host = master.address.rsplit_once(':');
        Some(host.map_or("localhost", |(host, _)| host).to_owned())
    };
    if let Some(twins) = sharing(masters, run_id) {
        Finding::failure(topic, format!("{twins} are the same server"), "list each server once")
    } else if let Some(neighbours) = sharing(masters, host) {
        let advice = "put each master on a machine of its own, so that they fail apart";
        Finding::warning(topic, format!("{neighbours} are on one host"), advice)
    } else if masters.iter().any(|master| run_id(master).is_none()) {
        let text = "not every master said which server it is";
        Finding::warning(topic, text, "check again when all of them answer INFO")
    } else {
        Finding::ok(topic, "different servers, at different hosts")
    }
}

/// The addresses of some masters that have the same `property`.
fn sharing(masters: &[Diagnosis], property: impl Fn(&Diagnosis) -> Option<String>) -> Option<String> {
    let mut groups = BTreeMap::<_, Vec<&str>>::new();
    for master in masters {
        if let Some(value) = property(master) {
            groups.entry(value).or_default().push(&master.address);
        }
    }
    let group = groups.into_values().find(|group| group.len() > 1)?;
    Some(group.join(" and "))
}

fn youth(masters: &[Diagnosis], max_ttl: Duration) -> Option<Finding> {
    let is_young = |master: &&Diagnosis| {
        let uptime = info(master, "uptime_in_seconds").map(Duration::from_secs);
        master.facts.is_ok() && uptime.is_none_or(|uptime| uptime <= max_ttl)
    };
    let young: Vec<_> = masters.iter().filter(is_young).map(|master| &*master.address).collect();
    (!young.is_empty()).then(|| {
        Finding::warning(
            "uptime",
            format!("not known to have been up for {}: {}", duration::show(max_ttl), young.join(", ")),
            "wait, and allow INFO: until then their votes count only when every master agrees",
        )
    })
}

//! The checks of one master.

use redlatch::command::{Diagnosis, Facts};
use redlatch::{Error, ErrorKind};

use super::Finding;
use crate::connection::Connection;
use crate::exit;

/// Fences follow a server's clock once their counter is gone.
const TOLERABLE_CLOCK_OFFSET: f64 = 1.0;

pub fn judge(master: &Diagnosis, connection: &Connection) -> Vec<Finding> {
    let facts = match &master.facts {
        Ok(facts) => facts,
        Err(error) => return vec![unusable(error, &connection.prefix)],
    };
    let millis = facts.round_trip.as_secs_f64() * 1000.0;
    let findings = [
        Some(Finding::ok("connection", format!("answers in {millis:.1} ms"))),
        Some(version(facts)),
        role(facts, connection),
        Some(eviction(facts, connection)),
        persistence(facts, connection),
        Some(rights(facts)),
        Some(messages(facts, &connection.prefix)),
        facts.clock_ahead.map(clock),
    ];
    findings.into_iter().flatten().collect()
}

fn unusable(error: &Error, prefix: &str) -> Finding {
    let text = error.to_string();
    let (topic, advice) = match error.kind() {
        _ if text.contains("read-only replica") => ("role", "give the master's URL, or a redis+sentinel:// URL".into()),
        ErrorKind::Unsupported => ("version", "upgrade the server, or use another".into()),
        ErrorKind::Denied if text.contains("NOPERM") => ("rights", format!("ACL SETUSER <user> ~{prefix}*")),
        ErrorKind::Denied => ("connection", "check the URL's user and password, and any certificates".into()),
        ErrorKind::InvalidInput => ("connection", "correct the URL".into()),
        _ => ("connection", "check the URL, the network, and that the server is running".into()),
    };
    Finding::failure(topic, text, advice).failing_with(exit::code_of(error))
}

/// A server that is too old has been refused already.
fn version(facts: &Facts) -> Finding {
    match (facts.info::<String>("valkey_version"), facts.info::<String>("redis_version")) {
        (Some(version), _) => Finding::ok("version", format!("Valkey {version}")),
        (None, Some(version)) => Finding::ok("version", format!("Redis {version}")),
        (None, None) => Finding::warning(
            "version",
            "INFO is not allowed, so the client cannot know its replicas, its eviction policy, or of a restart from a snapshot",
            "allow +info, or see to it that each server is a master of 6.0 or later with noeviction",
        ),
    }
}

fn role(facts: &Facts, connection: &Connection) -> Option<Finding> {
    let replicas: u32 = facts.info("connected_slaves")?;
    let role = if facts.cluster { "cluster master" } else { "master" };
    let text = match replicas {
        0 => format!("{role} with no replica"),
        1 => format!("{role} with 1 replica"),
        _ => format!("{role} with {replicas} replicas"),
    };
    let min_replicas = connection.config.min_replicas;
    Some(if Some(replicas) < min_replicas {
        Finding::failure("role", text, "add replicas, or lower --min-replicas")
    } else if replicas > 0 && connection.is_redlock() {
        Finding::warning(
            "role",
            text,
            "a promoted replica of a Redlock master may lack locks, so it counts as restarted",
        )
    } else if replicas > 0 && facts.lacks_wait {
        let advice = "a failover can lose a lock that was just granted: allow +wait, or check fences";
        Finding::warning("role", format!("{text}, but no WAIT"), advice)
    } else if min_replicas.is_some_and(|count| count < replicas) {
        let advice = "a failover can lose a lock that was just granted: leave --min-replicas unset, or check fences";
        Finding::warning("role", text, advice)
    } else {
        Finding::ok("role", text)
    })
}

fn eviction(facts: &Facts, connection: &Connection) -> Finding {
    let advice = "set maxmemory-policy to noeviction or a volatile-* policy";
    let Some(policy) = facts.info::<String>("maxmemory_policy").filter(|policy| !policy.is_empty()) else {
        let advice = "make sure in the server's or the service's settings that it never evicts keys";
        return Finding::warning("eviction", "could not check: the server does not show its policy", advice);
    };
    match (policy.as_str(), facts.info::<u64>("maxmemory")) {
        ("noeviction", _) => Finding::ok("eviction", policy),
        _ if policy.starts_with("volatile-") => {
            Finding::ok("eviction", format!("{policy}; locks and records are kept from it"))
        }
        (_, Some(0)) => {
            Finding::warning("eviction", format!("{policy} would allow only the cache, if maxmemory were set"), advice)
        }
        _ if connection.config.allow_eviction == Some(true) => {
            Finding::warning("eviction", format!("{policy} can evict a held lock"), advice)
        }
        _ => Finding::failure("eviction", format!("{policy} can evict a held lock, so only the cache works"), advice),
    }
}

fn persistence(facts: &Facts, connection: &Connection) -> Option<Finding> {
    let appends = facts.info::<u8>("aof_enabled")? == 1;
    let text = match (appends, facts.append_fsync.as_deref()) {
        (true, Some("always")) => {
            return Some(Finding::ok("persistence", "every write is on disk"));
        }
        (true, Some(fsync)) => {
            format!("appendfsync is {fsync}, so a power cut can forget new sales and submissions")
        }
        (true, None) => "appendfsync is unknown, so a power cut may forget new sales and submissions".into(),
        (false, _) => "appendonly is off, so a restart forgets sales, submissions and tickets".into(),
    };
    Some(if connection.is_redlock() {
        Finding::ok("persistence", format!("{text}; Redlock allows for that"))
    } else {
        Finding::warning(
            "persistence",
            text,
            "set appendonly yes and appendfsync always, unless locks are all that is kept here",
        )
    })
}

fn rights(facts: &Facts) -> Finding {
    if facts.denied.is_empty() {
        return Finding::ok("rights", "every command that locks need is allowed");
    }
    let text = format!("denied: {}", facts.denied.join(", "));
    let advice = format!(
        "ACL SETUSER <user> +{}, or use a server that lets scripts call them",
        facts.denied.join(" +").to_lowercase()
    );
    Finding::failure("rights", text, advice).failing_with(exit::DENIED)
}

fn messages(facts: &Facts, prefix: &str) -> Finding {
    let Some(why) = &facts.no_messages else {
        return Finding::ok("pub/sub", "waiters are told of a release");
    };
    let sharded = if facts.cluster { " +spublish +ssubscribe +sunsubscribe" } else { "" };
    Finding::warning(
        "pub/sub",
        format!("waiters will poll: {why}"),
        format!("unless this is a proxy: ACL SETUSER <user> &{prefix}* +publish +subscribe +unsubscribe{sharded}"),
    )
}

fn clock(ahead: f64) -> Finding {
    let side = if ahead < 0.0 { "behind" } else { "ahead of" };
    let text = format!("{:.3} s {side} this machine's", ahead.abs());
    if ahead.abs() <= TOLERABLE_CLOCK_OFFSET {
        return Finding::ok("clock", text);
    }
    let advice = "synchronise the clocks without stepping the server's: fences come from it";
    Finding::warning("clock", text, advice)
}

#[cfg(test)]
mod tests {
    use super::clock;

    #[test]
    fn a_clock_that_is_far_off_either_way_is_a_warning() {
        assert!(clock(0.2).lines().starts_with("  ok "));
        assert!(clock(3.0).lines().starts_with("  warn  clock         3.000 s ahead of"));
        assert!(clock(-3.0).lines().starts_with("  warn  clock         3.000 s behind"));
    }
}

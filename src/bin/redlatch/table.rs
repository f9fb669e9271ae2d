//! Locks as text for people.

use redlatch::inspect::{Foreign, Holder, LockKind, Status};

use crate::duration::show;
use crate::output::escaped;

const HOLDER: [&str; 7] = ["KIND", "HOST", "PID", "HELD", "LEFT", "FENCE", "LABEL"];

pub fn status(status: &Status) -> String {
    let name = escaped(&status.name);
    let mut text = match (&status.foreign, &status.holders[..]) {
        (Some(key), _) => format!("{name} is held by {}\n", foreign(key)),
        (None, []) => format!("{name} is free\n"),
        (None, holders) => format!("{name} is held\n\n{}", table(&HOLDER, holders.iter().map(holder))),
    };
    if !status.waiters.is_empty() {
        let rows = status.waiters.iter().map(|waiter| {
            vec![
                kind(waiter.kind, waiter.party.as_deref(), waiter.count, None),
                waiter.host.clone(),
                waiter.process.to_string(),
                waiter.priority.to_string(),
                waiter.label.clone(),
            ]
        });
        text += "\nWaiting, next first:\n\n";
        text += &table(&["KIND", "HOST", "PID", "PRIORITY", "LABEL"], rows);
    }
    match status.waiting - status.waiters.len() {
        0 => text,
        more => format!("{text}\nWaiting in their own processes: {more}\n"),
    }
}

/// A row for each holder.
pub fn list(locks: &[Status]) -> String {
    if locks.is_empty() {
        return "No matching lock is held\n".into();
    }
    let rows = locks.iter().flat_map(|lock| {
        let start = [lock.name.clone(), lock.waiting.to_string()];
        let holders = lock.holders.iter();
        holders.map(move |each| [&start[..], &holder(each)].concat())
    });
    table(&[&["NAME", "WAITING"][..], &HOLDER].concat(), rows)
}

/// A row for each lock, with its oldest holder.
pub fn top(locks: &[Status]) -> String {
    let row = |lock: &Status| {
        let wait = if lock.waiting > 0 { show(lock.longest_wait) } else { "-".into() };
        let start = [lock.name.clone(), lock.waiting.to_string(), wait, lock.holders.len().to_string()];
        let oldest = lock.holders.first().map_or([""; 5].map(String::from), |first| {
            [held_for(first), kind_held(first), first.host.clone(), first.process.to_string(), first.label.clone()]
        });
        [&start[..], &oldest].concat()
    };
    table(&["NAME", "WAITING", "LONGEST", "HOLDERS", "HELD", "KIND", "HOST", "PID", "LABEL"], locks.iter().map(row))
}

/// Who holds it, to follow "held by". `None` if nobody does.
pub fn holders_in_brief(status: &Status) -> Option<String> {
    let Some((first, others)) = status.holders.split_first() else {
        return status.foreign.as_ref().map(foreign);
    };
    let mut text = format!("process {} on {}", first.process, first.host);
    if !first.label.is_empty() {
        text += &format!(" ({})", first.label);
    }
    text += &format!(" for {}", held_for(first));
    if !others.is_empty() {
        text += &format!(", and by {} more", others.len());
    }
    Some(text)
}

fn foreign(key: &Foreign) -> String {
    let end = match key.time_left {
        Some(left) => format!("expires in {}", show(left)),
        None => "never expires".into(),
    };
    if !key.redisson.is_empty() {
        let owners: Vec<_> = key.redisson.iter().map(|holder| format!("{} x{}", holder.owner, holder.count)).collect();
        return format!("Redisson ({}), and {end}", escaped(&owners.join(", ")));
    }
    let key_type = escaped(&key.key_type);
    format!("a {key_type} key that is not redlatch's and {end}")
}

fn held_for(holder: &Holder) -> String {
    show(holder.since.elapsed().unwrap_or_default())
}

fn kind_held(holder: &Holder) -> String {
    let retained = if holder.retains { " (retained)" } else { "" };
    kind(holder.kind, holder.party.as_deref(), holder.count, holder.limit) + retained
}

fn holder(holder: &Holder) -> Vec<String> {
    vec![
        kind_held(holder),
        holder.host.clone(),
        holder.process.to_string(),
        held_for(holder),
        show(holder.time_left),
        holder.fence.map_or("-".into(), |fence| fence.to_string()),
        holder.label.clone(),
    ]
}

fn kind(kind: LockKind, party: Option<&str>, count: u32, limit: Option<u32>) -> String {
    let party = party.map(|party| format!(" {party}")).unwrap_or_default();
    match (limit, count) {
        (Some(limit), _) => format!("{kind} {count}/{limit}"),
        (None, 1) => format!("{kind}{party}"),
        (None, _) => format!("{kind}{party} x{count}"),
    }
}

pub fn table(heading: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let heading: Vec<String> = heading.iter().map(|&title| title.into()).collect();
    let rows = rows.map(|row| row.iter().map(|cell| escaped(cell)).collect());
    let rows: Vec<Vec<String>> = std::iter::once(heading).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..rows[0].len()).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths);
        let line: String = cells.map(|(cell, &width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", line.trim_end())
    };
    rows.iter().map(line).collect()
}

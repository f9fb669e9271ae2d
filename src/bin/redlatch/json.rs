//! Locks as JSON. Scripts depend on these fields, so add to them and change none.

use std::fmt::Write;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_util::{Stream, TryStreamExt};
use redlatch::Fence;
use redlatch::inspect::{Blocked, Deadlock, Foreign, Holder, Status, Waiter};
use serde_json::{Value, json};

use crate::exit::Failure;
use crate::output::{is_unprintable, print};

pub fn status(status: &Status) -> Value {
    let foreign = status.foreign.as_ref().map(foreign);
    json!({
        "name": status.name,
        "held": !status.holders.is_empty() || foreign.is_some(),
        "holders": status.holders.iter().map(holder).collect::<Value>(),
        "waiters": status.waiters.iter().map(waiter).collect::<Value>(),
        "waiting": status.waiting,
        "longest_wait_ms": millis(status.longest_wait),
        "foreign": foreign,
    })
}

fn foreign(key: &Foreign) -> Value {
    let mut value = json!({ "key_type": key.key_type, "time_left_ms": key.time_left.map(millis) });
    if !key.redisson.is_empty() {
        let holders = key.redisson.iter();
        value["redisson"] = holders.map(|holder| json!({ "owner": holder.owner, "count": holder.count })).collect();
    }
    value
}

fn holder(holder: &Holder) -> Value {
    let since = holder.since.duration_since(SystemTime::UNIX_EPOCH);
    json!({
        "kind": holder.kind.as_str(),
        "party": holder.party,
        "host": holder.host,
        "process": holder.process,
        "label": holder.label,
        "since_unix_ms": millis(since.unwrap_or_default()),
        "time_left_ms": millis(holder.time_left),
        "count": holder.count,
        "limit": holder.limit,
        "fence": holder.fence.map(Fence::get),
        "retains": holder.retains,
    })
}

fn waiter(waiter: &Waiter) -> Value {
    json!({
        "kind": waiter.kind.as_str(),
        "party": waiter.party,
        "host": waiter.host,
        "process": waiter.process,
        "label": waiter.label,
        "count": waiter.count,
        "priority": waiter.priority,
    })
}

pub fn deadlock(deadlock: &Deadlock) -> Value {
    let blocked = |it: &Blocked| json!({ "owner": it.owner, "waits_for": it.waits_for, "holder": holder(&it.holder) });
    json!({ "cycle": deadlock.cycle.iter().map(blocked).collect::<Value>(), "youngest": deadlock.youngest() })
}

pub fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Prints each element as it is read, so that the whole reads as [`text`] would give it. After a failure the array is
/// left open, so that it cannot pass for the whole list.
pub async fn print_array(elements: impl Stream<Item = redlatch::Result<Value>>) -> Result<(), Failure> {
    let (mut elements, mut is_empty) = (pin!(elements), true);
    while let Some(element) = elements.try_next().await? {
        let before = if std::mem::take(&mut is_empty) { "[" } else { "," };
        print(format!("{before}\n  {}", text(&element).trim_end().replace('\n', "\n  ")))?;
    }
    print(if is_empty { "[]\n" } else { "\n]\n" })
}

/// One line, for output that goes on.
pub fn line(value: &Value) -> String {
    printable(&format!("{value}\n"))
}

pub fn text(value: &Value) -> String {
    printable(&format!("{value:#}\n"))
}

/// JSON need only escape the controls below a space, but terminals obey more than those.
fn printable(json: &str) -> String {
    let mut text = String::new();
    for c in json.chars() {
        if c > ' ' && is_unprintable(c) {
            let _ = write!(text, "\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    text
}

//! What all the steps on a sale have in common on Redis: their keys, their scripts, and the first line of their replies.

use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, Value};

use super::Sent;
use crate::base::error::Result;
use crate::recipes::sale::knowledge::Stamp;
use crate::recipes::sale::refusal::Refusal;
use crate::recipes::sale::{Cart, ItemStatus, Reservation, StockCounts, lines};
use crate::store::RecordKey;
use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::script::{Script, lua};
use crate::store::redis::protocol::{keys, reply};
use crate::store::redis::{Lane, Rank, Request, ScriptReply};

/// A script that has the ledger, and then these files.
macro_rules! on_a_sale {
    ($($file:literal),+) => {
        Script::new(lua!(
            "lock/lib/clock", "lock/lib/master", "lock/lib/info",
            "sale/ledger", "sale/format_1", "sale/history", "sale/carts", $($file),+
        ))
    };
}

pub(super) static CARTS: Script = on_a_sale!("recipes/lib/run", "sale/cart_steps", "sale/batch");
pub(super) static READS: Script = on_a_sale!("sale/single", "sale/reads", "sale/events", "sale/run_step");
pub(super) static CHANGES: Script =
    on_a_sale!("lock/lib/large", "recipes/lib/touch", "sale/single", "sale/manage", "sale/build", "sale/run_step");

/// The sale that a step is for, and what its client has seen of it.
pub(crate) struct Keys<'a> {
    pub(super) record: &'a RecordKey,
    pub(super) seen: Stamp,
}

impl Keys<'_> {
    /// The sale's own hash goes first, and proxies route by that.
    pub(super) fn call(&self, script: &'static Script) -> Call {
        let (keys, name) = (keys::Keys::of(&self.record.lock), &*self.record.name);
        Call::without_keys(script, keys.slot())
            .key_with(|out| keys.write_helper(out, &[name]))
            .key_with(|out| keys.write_helper(out, &["expiry:", name]))
            .key_with(|out| keys.write_helper(out, &["events:", name]))
    }

    pub(super) fn write_seen(&self, out: &mut Vec<u8>) {
        let Stamp { epoch, change, vouched_until_ms } = self.seen;
        for number in [epoch, change, vouched_until_ms] {
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            out.push(b' ');
        }
        out.pop();
    }

    /// The start of a call to a script that runs one step.
    pub(super) fn single(&self, script: &'static Script, step: &str) -> Call {
        self.call(script).arg(step).arg_with(|out| self.write_seen(out))
    }
}

/// Adds the name of a field, such as `r:<id>`.
pub(super) fn with_field(call: Call, kind: &str, name: &str) -> Call {
    call.arg_with(|out| [kind, name].iter().for_each(|part| out.extend_from_slice(part.as_bytes())))
}

/// A reply that has a stamp counts only once the replicas have what it reports.
pub(super) fn read_request(call: Call) -> Request {
    let mut request = Request::script(call).on(Lane::Bulk);
    request.needs_replicas = Some(|value| first_line(value).is_some_and(|line| line.contains('@')));
    request.must_be_kept = true;
    request
}

pub(super) fn change_request(call: Call) -> Request {
    read_request(call).ranked(Rank::Finish)
}

/// A reply that is no refusal.
pub(crate) struct Answer<'a> {
    pub(super) word: &'a str,
    /// The values after the first line.
    pub(super) values: &'a [Value],
    /// The run id of the server that gave it.
    pub(super) server: &'a Option<Arc<str>>,
}

impl Answer<'_> {
    pub(super) fn value<T: FromRedisValue>(&self, index: usize) -> Option<T> {
        redis::from_redis_value_ref(self.values.get(index)?).ok()
    }

    pub(super) fn is_ok(&self) -> Option<()> {
        (self.word == "ok").then_some(())
    }
}

pub(super) type Read<Output> = fn(Answer<'_>) -> Option<Output>;

fn first_line(value: &Value) -> Option<&str> {
    reply::text(value.as_sequence().and_then(<[Value]>::first).unwrap_or(value))
}

pub(super) fn read_reply<Output>(reply: &ScriptReply, seen: Stamp, read: Read<Output>) -> Result<Sent<Output>> {
    let values = reply.value.as_sequence().and_then(|all| all.get(1..)).unwrap_or_default();
    let sent = first_line(&reply.value).and_then(read_line).and_then(|(word, stamp, is_sold_out)| {
        let outcome = match Refusal::parse(word) {
            Some(refusal) => Err(refusal),
            None => Ok(read(Answer { word, values, server: &reply.instance.id })?),
        };
        Some(Sent { outcome, seen, stamp, is_sold_out })
    });
    sent.ok_or_else(|| reply::unexpected(&reply.value))
}

/// Reads `[!]<words>[@<stamp>]`, where the mark at the start says that a stock is sold out.
pub(crate) fn read_line(line: &str) -> Option<(&str, Stamp, bool)> {
    let (line, is_sold_out) = line.strip_prefix('!').map_or((line, false), |rest| (rest, true));
    let (words, stamp) = match line.split_once('@').unwrap_or((line, "")) {
        (words, "") => (words, Stamp::default()),
        (words, stamp) => {
            let [epoch, change, vouched_until_ms] = read_numbers(stamp)?;
            (words, Stamp { epoch, change, vouched_until_ms })
        }
    };
    Some((words, stamp, is_sold_out))
}

fn read_numbers<const COUNT: usize>(text: &str) -> Option<[u64; COUNT]> {
    let (mut words, mut numbers) = (text.split(' '), [0; COUNT]);
    for number in &mut numbers {
        *number = words.next()?.parse().ok()?;
    }
    words.next().is_none().then_some(numbers)
}

/// Reads the field `i:<item>` of `lua/sale/ledger.lua`.
pub(super) fn read_item(text: &str) -> Option<ItemStatus> {
    let [put_in, reserved, sold, limit] = read_numbers(text)?;
    Some(ItemStatus { counts: StockCounts::of(put_in, reserved, sold), limit_per_buyer: (limit > 0).then_some(limit) })
}

/// Reads the field `r:<id>` of `lua/sale/carts.lua`, in either of its forms.
pub(crate) fn read_cart(field: &str, value: &str, now_ms: u64) -> Option<Cart> {
    let [state, second, rest] = value.splitn(3, ' ').collect::<Vec<_>>().try_into().ok()?;
    let (lines, refunded, deadline, buyer) = if let Ok(units) = second.parse::<u64>() {
        let (deadline, buyer) = rest.split_once(' ')?;
        let lines = (units > 0).then(|| (lines::STOCK_ITEM.to_owned(), units));
        (lines.into_iter().collect(), Default::default(), deadline, buyer)
    } else {
        let [refunded, deadline, _began, buyer] = rest.splitn(4, ' ').collect::<Vec<_>>().try_into().ok()?;
        (lines::parse(second)?, lines::parse(refunded)?, deadline, buyer)
    };
    let time_left = Duration::from_millis(deadline.parse::<u64>().ok()?.saturating_sub(now_ms));
    let state = match state {
        "r" if !time_left.is_zero() => Reservation::Reserved,
        "r" | "e" | "x" => Reservation::Expired,
        "s" => Reservation::Confirmed,
        "c" => Reservation::Cancelled,
        "o" => Reservation::SoldOut,
        _ => return None,
    };
    Some(Cart {
        id: field.strip_prefix("r:")?.into(),
        buyer: buyer.strip_prefix("b:")?.into(),
        lines,
        refunded,
        state,
        time_left: (state == Reservation::Reserved).then_some(time_left),
    })
}

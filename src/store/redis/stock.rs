//! Stocks in Redis. The scripts under `lua/stock` say what each step does, and how a stock is laid out.

use std::time::Duration;

use ::redis::Value;
use futures_util::future::FutureExt;

use super::Redis;
use super::protocol::call::Call;
use super::protocol::keys::Keys;
use super::protocol::script::Script;
use super::protocol::{record_scripts as scripts, reply};
use super::records::kept_for;
use super::transport::{Lane, Rank, Reply, Request};
use crate::base::encoding::millis_up;
use crate::base::error::{Error, Result};
use crate::store::{
    Found, ListedReservation, Pending, RecordKey, Reservation, StockAnswer, StockCounts, StockCursor, StockPage,
    StockReply, StockStep, StockStore, Token, Written,
};

/// As `list.lua` gives it: the time, the next cursor, and each field with its value.
type RawPage = Option<(u64, u64, Vec<(String, String)>)>;

/// A stock has no lock, so its own hash goes first, and proxies route by that.
fn call(script: &'static Script, key: &RecordKey) -> Call {
    let keys = Keys::of(&key.lock);
    Call::without_keys(script, keys.slot())
        .key_with(|out| keys.write_helper(out, &[&key.name]))
        .key_with(|out| keys.write_helper(out, &["expiry:", &key.name]))
}

fn with_field(call: Call, kind: &str, name: &str) -> Call {
    call.arg_with(|out| [kind, name].iter().for_each(|part| out.extend_from_slice(part.as_bytes())))
}

fn with_terms(call: Call, name: &str, numbers: &[u64]) -> Call {
    call.arg_with(|out| {
        out.extend_from_slice(name.as_bytes());
        for &number in numbers {
            out.push(b' ');
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        }
    })
}

fn with_step(call: Call, step: StockStep<'_>) -> Call {
    match step {
        StockStep::Reserve { id, buyer, units, limit, hold_for } => {
            let call = with_terms(call, "reserve", &[units, limit.unwrap_or(0), millis_up(hold_for)]);
            with_field(with_field(call, "r:", id), "b:", buyer)
        }
        StockStep::Confirm(id) => with_field(call.arg("confirm"), "r:", id).arg(""),
        StockStep::Cancel(id) => with_field(call.arg("cancel"), "r:", id).arg(""),
        StockStep::Add { id, units, token, made_by } => {
            with_field(with_terms(call, "add", &[units]), "a:", id).arg(format!("{token} {made_by}"))
        }
        StockStep::Count => call.arg("count").arg("").arg(""),
    }
}

impl StockStore for Redis {
    fn create_stock(
        &self,
        key: &RecordKey,
        units: u64,
        token: Token,
        keep_for: Option<Duration>,
    ) -> Pending<Written<Found>> {
        let call = call(&scripts::STOCK_CREATE, key).number(units).arg_with(|out| token.write(out));
        self.send_write(Request::lasting(kept_for(call, keep_for)), 0, |Reply { value, resent, .. }| {
            Ok(Written { outcome: reply::found(&value)?, resent })
        })
    }

    fn run_on_stock(&self, key: &RecordKey, step: StockStep<'_>) -> Pending<Written<StockReply>> {
        let is_change = !matches!(step, StockStep::Count);
        let call = with_step(call(&scripts::STOCK, key).into_step("stock"), step);
        let mut request = Request::lasting(call).on(Lane::Bulk);
        request.needs_replicas = request.needs_replicas.filter(|_| is_change);
        request.is_dropped_with_caller = matches!(step, StockStep::Reserve { .. });
        let rank = if matches!(step, StockStep::Confirm(_) | StockStep::Cancel(_)) { Rank::Finish } else { Rank::Ask };
        let name = key.name.clone();
        let read = move |reply: Result<Reply>| {
            let Reply { value, resent, .. } = reply?;
            let outcome = match reply::text(&value) {
                Some("unreadable") => return Err(RecordKey::unreadable_named(&name)),
                line => line.and_then(read_reply).ok_or_else(|| reply::unexpected(&value))?,
            };
            Ok(Written { outcome, resent })
        };
        self.transport.submit(request.ranked(rank)).map(read).boxed()
    }

    fn list_stock(&self, key: &RecordKey, cursor: &StockCursor) -> Pending<Option<StockPage>> {
        let request = Request::script(call(&scripts::STOCK_LIST, key).number(cursor.position)).on(Lane::Bulk);
        let (key, cursor) = (key.clone(), cursor.clone());
        let read = move |Reply { value, instance, .. }| {
            if cursor.position != 0 && cursor.server != instance.id {
                return Err(Error::unavailable("the stock moved to another server while it was being listed"));
            }
            let page: RawPage = ::redis::from_redis_value(value).map_err(|_| key.unreadable())?;
            let Some((now_ms, position, fields)) = page else {
                return Ok(None);
            };
            let reservations = fields.iter().map(|(field, value)| read_reservation(field, value, now_ms));
            Ok(Some(StockPage {
                reservations: reservations.collect::<Option<_>>().ok_or_else(|| key.unreadable())?,
                next: (position != 0).then_some(StockCursor { position, server: instance.id }),
            }))
        };
        self.transport.submit(request).map(move |reply| read(reply?)).boxed()
    }

    fn remove_stock(&self, key: &RecordKey, made_by: Option<Token>) -> Pending<Written<Option<Token>>> {
        let call = call(&scripts::STOCK_REMOVE, key).arg_with(|out| made_by.iter().for_each(|token| token.write(out)));
        let key = key.clone();
        let read = move |reply: Result<Reply>| {
            let Reply { value, resent, .. } = reply?;
            let maker = |value| reply::text(value).and_then(Token::parse).ok_or_else(|| key.unreadable());
            Ok(Written { outcome: if value == Value::Nil { None } else { Some(maker(&value)?) }, resent })
        };
        self.send_write(Request::confirmed(call), 0, Ok).map(read).boxed()
    }
}

pub(crate) fn read_reply(line: &str) -> Option<StockReply> {
    let (is_sold_out, line) = line.strip_prefix('!').map_or((false, line), |rest| (true, rest));
    let answer = match line {
        "reserved" => StockAnswer::Reservation(Reservation::Reserved),
        "sold_out" => StockAnswer::Reservation(Reservation::SoldOut),
        "confirmed" => StockAnswer::Reservation(Reservation::Confirmed),
        "expired" => StockAnswer::Reservation(Reservation::Expired),
        "cancelled" => StockAnswer::Reservation(Reservation::Cancelled),
        "over_limit" => StockAnswer::Reservation(Reservation::OverLimit),
        "mismatch" => StockAnswer::Reservation(Reservation::Mismatch),
        "not_found" => StockAnswer::Reservation(Reservation::NotFound),
        "added" | "repeated" => StockAnswer::Added(line == "added"),
        "too_many" => StockAnswer::TooMany,
        "again" => StockAnswer::Again,
        "missing" => StockAnswer::Missing,
        _ => {
            let mut numbers = line.strip_prefix("counts ")?.split(' ').map(|number| number.parse().ok());
            let (available, reserved, sold) = (numbers.next()??, numbers.next()??, numbers.next()??);
            StockAnswer::Counts(StockCounts { available, reserved, sold })
        }
    };
    Some(StockReply { answer, is_sold_out })
}

pub(crate) fn read_reservation(field: &str, value: &str, now_ms: u64) -> Option<ListedReservation> {
    let [state, units, deadline, buyer] = value.splitn(4, ' ').collect::<Vec<_>>().try_into().ok()?;
    let time_left = Duration::from_millis(deadline.parse::<u64>().ok()?.saturating_sub(now_ms));
    let state = match state {
        "r" if !time_left.is_zero() => Reservation::Reserved,
        "r" | "e" => Reservation::Expired,
        "s" => Reservation::Confirmed,
        "c" => Reservation::Cancelled,
        _ => return None,
    };
    Some(ListedReservation {
        id: field.strip_prefix("r:")?.into(),
        buyer: buyer.strip_prefix("b:")?.into(),
        units: units.parse().ok()?,
        state,
        time_left: (state == Reservation::Reserved).then_some(time_left),
    })
}

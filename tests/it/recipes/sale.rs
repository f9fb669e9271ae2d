//! Carts of several items: their terms, their changes, and bad input. `sale_model` tries the calls in every order.

use std::time::SystemTime;

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use redlatch::recipes::Reservation::*;
use redlatch::recipes::{Sale, Terms};
use test_support::millis;

use super::*;

on_each_store! {
    rival_carts_get_all_their_lines_or_none,
    a_change_keeps_the_cart_from_a_rival_and_a_payment_for_the_old_lines_is_refused,
    an_extension_lasts_within_the_longest_hold,
    units_that_are_written_off_under_buyers_are_owed,
    a_late_payment_gets_its_units_only_if_they_are_free_and_it_was_not_cancelled_or_refused,
    bad_input_is_refused_and_changes_nothing,
    any_text_is_an_item_and_a_cart_has_a_thousand_lines,
    a_large_sale_is_created_once_by_rivals,
    a_buyer_has_every_cart_however_many,
}

pub(super) async fn opened(client: &Client, terms: Terms) -> Sale {
    let sale = client.sale("noon");
    assert!(sale.create(terms).await.unwrap());
    sale
}

/// Available, reserved, sold and owed.
pub(super) async fn counts(sale: &Sale, item: &str) -> [u64; 4] {
    let counts = soon("the counts", sale.counts(item)).await.unwrap();
    [counts.available, counts.reserved, counts.sold, counts.owed]
}

pub(super) async fn buy(sale: &Sale, id: &str, buyer: &str, units: u64) {
    assert_eq!(sale.reserve(id, buyer, [("shirt", units)]).await.unwrap(), Reserved);
    assert_eq!(sale.confirm(id, [("shirt", units)]).await.unwrap(), Confirmed);
}

async fn rival_carts_get_all_their_lines_or_none(store: Store) {
    let (server, client) = store.start().await;
    let terms = Terms::new().item("shirt", 200).item("cap", 200).item("gone", 0);
    let sales = [opened(&client, terms).await, connect(&server.url()).await.sale("noon")];
    let reserve = async |n: usize| {
        let second = if n.is_multiple_of(3) { "cap" } else { "gone" };
        sales[n % 2].reserve(&n.to_string(), "ada", [("shirt", 1), (second, 1)]).await.unwrap()
    };
    let answers = join_all((0..600).map(reserve)).await;
    assert!(answers.chunks(3).all(|three| three == [Reserved, SoldOut, SoldOut]));
    assert_eq!(sales[1].available(["shirt", "cap", "gone"]).await.unwrap(), [0; 3]);
}

async fn a_change_keeps_the_cart_from_a_rival_and_a_payment_for_the_old_lines_is_refused(store: Store) {
    let (_server, client) = store.start().await;
    let sale = opened(&client, Terms::new().item("shirt", 2).item("cap", 1)).await;
    assert_eq!(sale.reserve("a", "ada", [("shirt", 2), ("cap", 1)]).await.unwrap(), Reserved);
    assert_eq!(sale.reserve("a", "ada", [("cap", 1), ("shirt", 2)]).await.unwrap(), Reserved);
    let (changed, rival) = tokio::join!(sale.change("a", [("shirt", 1)]), sale.reserve("b", "bob", [("shirt", 2)]));
    assert_eq!([changed.unwrap(), rival.unwrap()], [Reserved, SoldOut]);
    assert_eq!(sale.change("a", [("shirt", 3)]).await.unwrap(), SoldOut);
    assert_eq!(sale.confirm("a", [("shirt", 2), ("cap", 1)]).await.unwrap(), Mismatch);
    let cart = sale.get("a").await.unwrap().unwrap();
    assert_eq!(sale.confirm("a", &cart.lines).await.unwrap(), Confirmed);
    assert_eq!([sale.cancel("a").await.unwrap(), sale.change("a", [("cap", 1)]).await.unwrap()], [Confirmed; 2]);
    assert_eq!([counts(&sale, "shirt").await, counts(&sale, "cap").await], [[1, 0, 1, 0], [1, 0, 0, 0]]);
}

async fn an_extension_lasts_within_the_longest_hold(store: Store) {
    let (_server, client) = store.start().await;
    let sale = opened(&client, Terms::new().item("shirt", 1).hold_for(secs(100)).max_hold(secs(900))).await;
    assert_eq!(sale.reserve("a", "ada", [("shirt", 1)]).await.unwrap(), Reserved);
    for (asked, given) in [(1, 100), (500, 500), (200, 500), (5000, 900)] {
        assert_eq!(sale.extend("a", secs(asked)).await.unwrap(), Reserved);
        let left = sale.get("a").await.unwrap().unwrap().time_left.unwrap();
        assert!((secs(given - 60)..=secs(given)).contains(&left), "{asked}: {left:?}");
    }
    assert_eq!(sale.extend("b", secs(1)).await.unwrap(), NotFound);
}

async fn units_that_are_written_off_under_buyers_are_owed(store: Store) {
    let (_server, client) = store.start().await;
    let sale = opened(&client, Terms::new().item("shirt", 10)).await;
    for id in ["a", "b", "c", "d"] {
        assert_eq!(sale.reserve(id, id, [("shirt", 2)]).await.unwrap(), Reserved);
    }
    assert_eq!(
        [sale.adjust("damp", "shirt", -5).await.unwrap(), sale.adjust("damp", "shirt", -5).await.unwrap()],
        [true, false]
    );
    assert_eq!(counts(&sale, "shirt").await, [0, 8, 0, 3]);
    for (id, answer) in [("a", Confirmed), ("b", Confirmed), ("c", SoldOut), ("c", SoldOut)] {
        assert_eq!(sale.confirm(id, [("shirt", 2)]).await.unwrap(), answer);
    }
    assert_eq!(counts(&sale, "shirt").await, [0, 2, 4, 1]);
    assert_eq!((sale.cancel("d").await.unwrap(), counts(&sale, "shirt").await), (Cancelled, [1, 0, 4, 0]));
    assert_eq!(
        (sale.refund("a", "one", [("shirt", 1)]).await.unwrap(), counts(&sale, "shirt").await),
        (Refunded, [2, 0, 3, 0])
    );
    assert!(sale.adjust("new", "cap", 7).await.unwrap() && counts(&sale, "cap").await == [7, 0, 0, 0]);
}

async fn a_late_payment_gets_its_units_only_if_they_are_free_and_it_was_not_cancelled_or_refused(store: Store) {
    let (_server, client) = store.start().await;
    let (sale, one) = (opened(&client, Terms::new().item("shirt", 1).hold_for(millis(1))).await, [("shirt", 1)]);
    for id in ["a", "refused", "cancelled"] {
        assert_eq!(sale.reserve(id, id, one).await.unwrap(), Reserved);
        eventually("it expires", async || counts(&sale, "shirt").await[0] == 1).await;
    }
    assert_eq!(
        [sale.confirm("a", one).await.unwrap(), sale.confirm_late("a", one).await.unwrap()],
        [Expired, Confirmed]
    );
    assert_eq!(
        [sale.confirm_late("refused", one).await.unwrap(), sale.cancel("cancelled").await.unwrap()],
        [SoldOut, Expired]
    );
    assert_eq!(sale.refund("a", "all", one).await.unwrap(), Refunded);
    // The shop has given the money back, and the payment is reported again now that the shirt is free.
    for id in ["refused", "cancelled"] {
        assert_eq!(sale.confirm_late(id, one).await.unwrap(), Expired, "{id}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sale_keeps_its_hours_in_memory() {
    keeps_its_hours(&Client::in_memory()).await;
}

#[tokio::test]
async fn a_sale_keeps_its_hours_on_redis() {
    keeps_its_hours(&start().await.1).await;
}

async fn keeps_its_hours(client: &Client) {
    let (now, terms) = (SystemTime::now(), Terms::new().item("shirt", 9));
    let early = client.sale("early");
    early.create(terms.clone().opens_at(now + secs(3600))).await.unwrap();
    assert_eq!(early.reserve("a", "ada", [("shirt", 2)]).await.unwrap(), NotOpen);

    let sale = opened(client, terms.opens_at(now + secs(2)).closes_at(now + secs(5))).await;
    eventually("it opens", async || sale.reserve("a", "ada", [("shirt", 2)]).await.unwrap() == Reserved).await;
    eventually("it closes", async || sale.reserve("b", "bob", [("shirt", 9)]).await.unwrap() == Closed).await;
    assert_eq!(
        [sale.change("a", [("shirt", 3)]).await.unwrap(), sale.change("a", [("shirt", 1)]).await.unwrap()],
        [Closed, Reserved]
    );
    assert_eq!(sale.confirm("a", [("shirt", 1)]).await.unwrap(), Confirmed);
}

async fn bad_input_is_refused_and_changes_nothing(store: Store) {
    let (_server, client) = store.start().await;
    let sale = opened(&client, Terms::new().item("shirt", 5).item("cap", 5).events_for("orders")).await;
    buy(&sale, "sold", "ada", 2).await;
    assert_eq!(sale.reserve("held", "bob", [("cap", 1)]).await.unwrap(), Reserved);
    let before = sale.status().await.unwrap();

    let reserve = async |lines: &[(&str, u64)]| sale.reserve("new", "cy", lines.iter().copied()).await.map(drop);
    let create = async |terms: Terms| client.sale("new").create(terms).await.map(drop);
    let (soon, shirts) = (SystemTime::now() + secs(3600), || Terms::new().item("shirt", 1));
    for (refused, why) in [
        (reserve(&[("shirt", 1), ("hat", 1)]).await, "no item \"hat\""),
        (reserve(&[("shirt", 1), ("cap", 1), ("shirt", 1)]).await, "\"shirt\" is on two lines"),
        (reserve(&[]).await, "1 to 1000 lines"),
        (sale.reserve("new", "cy", (0..).map(|n: u64| (n.to_string(), 1))).await.map(drop), "1 to 1000 lines"),
        (reserve(&[("shirt", 0)]).await, "units must be"),
        (reserve(&[("", 1)]).await, "an item must be"),
        (sale.change("held", [("hat", 1)]).await.map(drop), "no item"),
        (sale.confirm("held", [("hat", 1)]).await.map(drop), "no item"),
        (sale.extend("held", Duration::ZERO).await.map(drop), "the extension must be"),
        (sale.refund("sold", "r", [("shirt", 3)]).await.map(drop), "more units of \"shirt\""),
        (sale.refund("sold", "r", [("shirt", 1), ("cap", 1)]).await.map(drop), "more units of \"cap\""),
        (sale.refund("held", "r", [("cap", 1)]).await.map(drop), "more units"),
        (sale.refund("sold", "", [("shirt", 1)]).await.map(drop), "the id of a refund"),
        (sale.adjust("a", "shirt", 0).await.map(drop), "units must be"),
        (sale.adjust("a", "shirt", i64::MIN).await.map(drop), "units must be"),
        (sale.adjust("a", "shirt", -4).await.map(drop), "available and reserved"),
        (sale.adjust("a", "hat", -1).await.map(drop), "no item"),
        (sale.counts("hat").await.map(drop), "no item"),
        (sale.available(["cap", "hat"]).await.map(drop), "no item"),
        (sale.events("mail").consume(|_, _| async {}).await, "events_for"),
        (create(shirts().opens_at(soon).closes_at(soon - secs(1))).await, "closes_at must be after opens_at"),
        (create(shirts().item("shirt", 2)).await, "twice"),
        (create(shirts().item_limit("hat", 1)).await, "not among the items"),
        (create(shirts().item_limit("shirt", 0)).await, "item_limit must be"),
        (create(shirts().hold_for(secs(2)).max_hold(secs(1))).await, "longer than max_hold"),
        (create(shirts().item("cap", u64::MAX)).await, "units must be"),
        (create(shirts().events_for("")).await, "the name of a consumer"),
        (create(Terms::new().items((0..=100_000).map(|n| (n.to_string(), 1)))).await, "0 to 100000, not 100001"),
    ] {
        fails_saying(refused, ErrorKind::InvalidInput, why);
    }
    assert_eq!(sale.status().await.unwrap(), before);
    assert_eq!(sale.list().try_collect::<Vec<_>>().await.unwrap().len(), 2);
    fails(client.sale("new").status().await, ErrorKind::NotFound);
}

async fn any_text_is_an_item_and_a_cart_has_a_thousand_lines(store: Store) {
    let (_server, client) = store.start().await;
    let odd = ["head", " ", "a=1&b", "b:x", "%41", "A", "+@!", "two\nlines\0", "error x", "é"].map(String::from);
    let names: Vec<_> = odd.into_iter().chain((10..1000).map(|n| format!("{n:x<1024}"))).collect();
    let terms =
        names.iter().fold(Terms::new().events_for("a & b"), |terms, name| terms.item(name, 3).item_limit(name, 2));
    let sale = opened(&client, terms).await;
    let lines = |units: u64| names.iter().map(move |name| (name, units));
    assert_eq!(sale.reserve("a b\n", "x=1 b:\n", lines(1)).await.unwrap(), Reserved);
    assert_eq!(
        [sale.change("a b\n", lines(3)).await.unwrap(), sale.change("a b\n", lines(2)).await.unwrap()],
        [OverLimit, Reserved]
    );
    assert_eq!(sale.confirm("a b\n", lines(2)).await.unwrap(), Confirmed);
    assert_eq!(sale.refund("a b\n", "r 1", lines(1)).await.unwrap(), Refunded);
    assert_eq!(sale.available(&names).await.unwrap(), [2; 1000]);

    let cart = sale.of_buyer("x=1 b:\n").await.unwrap().remove(0);
    assert!(cart.id == "a b\n" && names.iter().all(|name| (cart.lines[name], cart.refunded[name]) == (2, 1)));
    assert!(sale.status().await.unwrap().items.keys().eq(cart.lines.keys()));
    let events = super::sale_events::drain(&sale, "a & b").await;
    assert!(events.len() == 4 && events[2].lines == cart.lines && events[2].buyer == cart.buyer);
    fails_saying(sale.counts("no @ such\n").await, ErrorKind::InvalidInput, r#"no item "no @ such\n""#);
}

async fn a_large_sale_is_created_once_by_rivals(store: Store) {
    let (server, client) = store.start().await;
    let terms = |units| Terms::new().items((0..2000).map(move |n| (n.to_string(), units)));
    let (sale, rival) = (client.sale("noon"), connect(&server.url()).await.sale("noon"));
    // A creation that was cut off shows no part of the sale, and the next one finishes it.
    let cut_off = crate::contract::harness::cancel_at(2, sale.create(terms(3))).await;
    assert!(cut_off.is_none());
    eventually("it has begun", async || rival.status().await.is_ok()).await;
    fails(rival.counts("0").await, ErrorKind::NotFound);
    fails_saying(rival.create(terms(4)).await, ErrorKind::Conflict, "other items");
    let (first, second) = tokio::join!(sale.create(terms(3)), rival.create(terms(3)));
    assert_eq!([first.unwrap(), second.unwrap()], [false; 2]);
    assert_eq!(sale.available((0..2000).map(|n| n.to_string())).await.unwrap(), [3; 2000]);

    assert!(sale.remove().await.unwrap());
    let (first, second) = tokio::join!(sale.create(terms(4)), rival.create(terms(4)));
    assert_ne!(first.unwrap(), second.unwrap());
}

async fn a_buyer_has_every_cart_however_many(store: Store) {
    let (_server, client) = store.start().await;
    let sale = opened(&client, Terms::new().item("shirt", 2000)).await;
    let reserve =
        async |n: u32| sale.reserve(&n.to_string(), ["ada", "bob"][n as usize % 2], [("shirt", 1)]).await.unwrap();
    for n in 0..1000 {
        assert_eq!(reserve(n).await, Reserved);
    }
    let ids = sale.of_buyer("ada").await.unwrap().into_iter().map(|cart| cart.id.parse::<u32>().unwrap());
    assert!(ids.eq((0..1000).step_by(2).rev()) && sale.of_buyer("cy").await.unwrap().is_empty());
}

#[tokio::test]
async fn a_full_server_refuses_to_mark_unknown_ids_and_marks_do_not_last() {
    let (server, client) = start().await;
    let sale = opened(&client, Terms::new().item("shirt", 5)).await;
    assert_eq!(
        [sale.reserve("a", "ada", [("shirt", 1)]).await.unwrap(), sale.cancel("early").await.unwrap()],
        [Reserved, Cancelled]
    );
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    let hasty = Client::builder(server.url()).request_timeout(millis(500)).connect().await.unwrap().sale("noon");
    fails_saying(hasty.cancel("unknown").await, ErrorKind::Unavailable, "out of memory");
    assert_eq!(sale.cancel("a").await.unwrap(), Cancelled);
    server.run(&["CONFIG", "SET", "maxmemory", "0"]).await;

    // The mark's five minutes are cut short, in the index and in the head.
    let index = &server.keys("*:expiry:sale:*").await[0];
    let due: u64 = server.query(&["ZSCORE", index, "r:early"]).await;
    assert!(SystemTime::UNIX_EPOCH + millis(due) <= SystemTime::now() + secs(300));
    server.run(&["ZADD", index, "1", "r:early"]).await;
    let hash = index.replace("expiry:", "");
    let head: String = server.query(&["HGET", &hash, "head"]).await;
    server.run(&["HSET", &hash, "head", &format!("{} 1", head.rsplit_once(' ').unwrap().0)]).await;
    assert_eq!(counts(&sale, "shirt").await, [5, 0, 0, 0]);
    assert!(sale.get("early").await.unwrap().is_none() && !server.exists(index).await);
}

#[tokio::test]
async fn available_takes_one_request_however_many_carts_have_expired() {
    let (server, client) = start().await;
    let sale = opened(&client, Terms::new().item("shirt", 2000).hold_for(secs(3))).await;
    assert_eq!(sale.available(["shirt"]).await.unwrap(), [2000]);
    join_all((0..2000).map(async |n| sale.reserve(&n.to_string(), "ada", [("shirt", 1)]).await.unwrap())).await;
    let is_expired = async || sale.get("1999").await.unwrap().unwrap().state == Expired;
    eventually("the last has expired", is_expired).await;
    server.run(&["CONFIG", "RESETSTAT"]).await;
    assert!((1..2000).contains(&sale.available(["shirt"]).await.unwrap()[0]));
    assert_eq!(server.calls("zrange").await, 1);
    assert_eq!(counts(&sale, "shirt").await, [2000, 0, 0, 0]);
}

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use redlatch::recipes::Reservation::*;
use redlatch::recipes::{ListedReservation, Order, Stock};
use test_support::millis;
use tokio::time::sleep;

use super::*;

on_each_store! {
    a_repeat_gives_the_state_of_the_first_reservation_even_when_sold_out,
    an_unpaid_reservation_returns_by_itself_and_frees_its_buyer,
    a_crowd_in_several_clients_gets_exactly_the_stock,
    expired_units_are_found_however_many_have_expired,
    bad_input_is_refused_and_changes_nothing,
    the_hint_follows_the_answers_and_soon_lapses,
    a_stock_that_is_removed_or_has_expired_is_not_made_afresh,
    any_text_is_an_id_or_a_buyer,
    what_the_creating_handle_says_binds_every_other,
    a_stock_has_the_calls_of_a_sale,
}

const MAX_UNITS: u64 = (1 << 53) - 1;

/// Available, reserved and sold.
pub(super) async fn counts(stock: &Stock) -> [u64; 3] {
    let counts = soon("the counts", stock.counts()).await.unwrap();
    [counts.available, counts.reserved, counts.sold]
}

pub(super) async fn listed(stock: &Stock) -> Vec<ListedReservation> {
    let mut all: Vec<_> = stock.list().try_collect().await.unwrap();
    all.sort_by(|one, other| one.id.cmp(&other.id));
    all
}

pub(super) async fn with_units(client: &Client, units: u64) -> Stock {
    let stock = client.stock("sku");
    assert!(stock.create(units).await.unwrap());
    stock
}

async fn a_repeat_gives_the_state_of_the_first_reservation_even_when_sold_out(store: Store) {
    let (server, client) = store.start().await;
    let (stock, other) = (with_units(&client, 3).await, connect(&server.url()).await.stock("sku"));
    assert_eq!(stock.reserve("a", "ada", 2).await.unwrap(), Reserved);
    assert_eq!(stock.reserve("b", "bob", 2).await.unwrap(), SoldOut);
    assert_eq!(stock.reserve("b", "bob", 1).await.unwrap(), Reserved);
    assert!(!other.create(100).await.unwrap());
    assert_eq!(other.reserve("a", "ada", 2).await.unwrap(), Reserved);
    for (buyer, units) in [("ada", 1), ("bob", 2)] {
        assert_eq!(other.reserve("a", buyer, units).await.unwrap(), Mismatch);
    }
    assert_eq!([other.confirm("a").await.unwrap(), stock.confirm("a").await.unwrap()], [Confirmed; 2]);
    assert_eq!(other.reserve("a", "ada", 2).await.unwrap(), Confirmed);
    assert_eq!(other.confirm("c").await.unwrap(), NotFound);
    assert_eq!(counts(&stock).await, [0, 1, 2]);

    for (id, answer) in [("a", Confirmed), ("c", Cancelled), ("c", Cancelled)] {
        assert_eq!(other.cancel(id).await.unwrap(), answer);
    }
    assert_eq!((stock.reserve("c", "cy", 1).await.unwrap(), counts(&stock).await), (Cancelled, [0, 1, 2]));
    assert_eq!([stock.refund("a", "all", 2).await.unwrap(), other.refund("a", "all", 2).await.unwrap()], [Refunded; 2]);
    assert_eq!([stock.add("a", 5).await.unwrap(), other.add("a", 5).await.unwrap()], [true, false]);
    fails_saying(other.add("a", 6).await, ErrorKind::Conflict, "another number of units");
    assert_eq!(counts(&stock).await, [7, 1, 0]);
    let all = listed(&stock).await;
    let shown: Vec<_> = all.iter().map(|one| (&*one.id, &*one.buyer, one.units, one.state)).collect();
    assert_eq!(shown, [("a", "ada", 2, Confirmed), ("b", "bob", 1, Reserved), ("c", "", 0, Cancelled)]);
    assert!(all[0].time_left.is_none() && (secs(800)..=secs(900)).contains(&all[1].time_left.unwrap()));
}

async fn an_unpaid_reservation_returns_by_itself_and_frees_its_buyer(store: Store) {
    let (_server, client) = store.start().await;
    let stock = with_units(&client, 5).await.limit_per_buyer(2);
    assert_eq!(stock.reserve("long", "ada", 1).await.unwrap(), Reserved);
    assert_eq!(stock.reserve("two", "ada", 2).await.unwrap(), OverLimit);
    assert_eq!(stock.clone().hold_for(millis(20)).reserve("brief", "ada", 1).await.unwrap(), Reserved);
    eventually("it shows as expired", async || listed(&stock).await[0].state == Expired).await;
    assert_eq!(stock.reserve("again", "ada", 1).await.unwrap(), Reserved);
    assert_eq!([stock.confirm("brief").await.unwrap(), stock.reserve("brief", "ada", 1).await.unwrap()], [Expired; 2]);
    assert_eq!(stock.confirm("again").await.unwrap(), Confirmed);
    assert_eq!(stock.reserve("third", "ada", 1).await.unwrap(), OverLimit);
    assert_eq!(stock.cancel("brief").await.unwrap(), Expired);
    assert_eq!(counts(&stock).await, [3, 1, 1]);
}

async fn a_crowd_in_several_clients_gets_exactly_the_stock(store: Store) {
    let (server, client) = store.start().await;
    let stocks = [with_units(&client, 700).await, connect(&server.url()).await.stock("sku")];
    let stocks = stocks.map(|stock| stock.limit_per_buyer(1));
    let buy = async |n: usize| stocks[n % 2].reserve(&n.to_string(), &(n / 2).to_string(), 1).await.unwrap();
    let answers = join_all((0..2000).map(buy)).await;
    assert_eq!(answers.iter().filter(|&&answer| answer == Reserved).count(), 700);
    assert!(answers.chunks(2).all(|buyer| buyer != [Reserved; 2]));
    assert_eq!((counts(&stocks[0]).await, listed(&stocks[1]).await.len()), ([0, 700, 0], 700));
}

async fn expired_units_are_found_however_many_have_expired(store: Store) {
    let (_server, client) = store.start().await;
    let stock = with_units(&client, 1500).await.limit_per_buyer(1);
    // The last buyer's own reservation is the last to be returned, and the second call needs all of them.
    for (round, buyer, units) in [("a", "1499", 1), ("b", "new", 1500)] {
        let brief = stock.clone().hold_for(secs(2));
        let reserve = async |n: u32| brief.reserve(&format!("{round}{n:04}"), &n.to_string(), 1).await.unwrap();
        assert_eq!(join_all((0..1500).map(reserve)).await, [Reserved; 1500]);
        // A listing returns no units.
        sleep(secs(2)).await;
        eventually("all have expired", async || listed(&stock).await.iter().all(|one| one.state != Reserved)).await;
        assert_eq!(stock.clone().limit_per_buyer(units).reserve(round, buyer, units).await.unwrap(), Reserved);
        assert_eq!(stock.cancel(round).await.unwrap(), Cancelled);
        assert_eq!(counts(&stock).await, [1500, 0, 0]);
    }
}

async fn bad_input_is_refused_and_changes_nothing(store: Store) {
    let (_server, client) = store.start().await;
    let (stock, huge) = (with_units(&client, MAX_UNITS - 1).await, "x".repeat(1025));
    let with = |stock: Stock| async move { stock.reserve("a", "ada", 1).await.map(drop) };
    for (refused, why) in [
        (stock.reserve("a", "ada", 0).await.map(drop), "units must be 1 to 9007199254740991, not 0"),
        (stock.reserve("a", "ada", MAX_UNITS + 1).await.map(drop), "units must be"),
        (stock.reserve("", "ada", 1).await.map(drop), "id must be 1 to 1024 bytes, not 0"),
        (stock.reserve("a", &huge, 1).await.map(drop), "buyer must be"),
        (stock.confirm(&huge).await.map(drop), "not 1025"),
        (stock.cancel("").await.map(drop), "id must be"),
        (stock.add("a", 0).await.map(drop), "units must be"),
        (stock.add("a", 2).await.map(drop), "past 9007199254740991"),
        (client.stock("new").create(MAX_UNITS + 1).await.map(drop), "units must be"),
        (with(client.stock("")).await, "the stock key must be"),
        (with(stock.clone().limit_per_buyer(0)).await, "limit_per_buyer must be"),
        (with(stock.clone().hold_for(Duration::ZERO)).await, "hold_for must be"),
        (with(stock.clone().keep_for(Duration::MAX)).await, "keep_for must be"),
    ] {
        fails_saying(refused, ErrorKind::InvalidInput, why);
    }
    assert_is_missing(&client.stock("new")).await;
    assert!(listed(&stock).await.is_empty() && stock.add("a", 1).await.unwrap());
    assert_eq!(stock.reserve("a", "ada", MAX_UNITS - 2).await.unwrap(), Reserved);
    assert_eq!(counts(&stock).await, [2, MAX_UNITS - 2, 0]);
    assert_eq!(stock.cancel("a").await.unwrap(), Cancelled);
    assert_eq!(counts(&stock).await, [MAX_UNITS, 0, 0]);
}

pub(super) async fn assert_is_missing(stock: &Stock) {
    for refused in [
        stock.reserve("a", "ada", 1).await.map(drop),
        stock.confirm("a").await.map(drop),
        stock.cancel("a").await.map(drop),
        stock.add("a", 1).await.map(drop),
        stock.counts().await.map(drop),
        stock.list().try_next().await.map(drop),
    ] {
        fails(refused, ErrorKind::NotFound);
    }
}

async fn the_hint_follows_the_answers_and_soon_lapses(store: Store) {
    let (server, client) = store.start().await;
    let stock = with_units(&client, 2).await;
    assert_eq!((stock.reserve("a", "ada", 3).await.unwrap(), stock.looks_sold_out()), (SoldOut, false));
    let is_hinted =
        async || stock.reserve("a", "ada", 2).await.unwrap() == Reserved && client.stock("sku").looks_sold_out();
    eventually("there is a hint", is_hinted).await;
    connect(&server.url()).await.stock("sku").add("more", 2).await.unwrap();
    assert_eq!((stock.reserve("b", "bob", 1).await.unwrap(), stock.looks_sold_out()), (Reserved, false));
    assert_eq!(stock.reserve("c", "cy", 1).await.unwrap(), Reserved);
    sleep(millis(250)).await;
    assert!(!stock.looks_sold_out());
}

async fn a_stock_that_is_removed_or_has_expired_is_not_made_afresh(store: Store) {
    let (_server, client) = store.start().await;
    let stock = with_units(&client, 2).await;
    assert_eq!(stock.reserve("a", "ada", 1).await.unwrap(), Reserved);
    assert_eq!([stock.remove().await.unwrap(), stock.remove().await.unwrap()], [true, false]);
    assert_is_missing(&stock).await;
    assert!(stock.create(1).await.unwrap() && listed(&stock).await.is_empty());

    let brief = client.stock("brief").keep_for(millis(50));
    brief.create(1).await.unwrap();
    eventually("it expires", async || brief.counts().await.is_err()).await;
    assert_is_missing(&brief).await;
}

async fn any_text_is_an_id_or_a_buyer(store: Store) {
    let (_server, client) = store.start().await;
    let (stock, long) = (with_units(&client, 10).await.limit_per_buyer(1), "é".repeat(512));
    let mut texts = ["head", "made", " ", "a b\n!c", "r:*", "%s\0", "error x", &long];
    texts.sort_unstable();
    for text in texts {
        assert_eq!(
            [stock.reserve(text, text, 1).await.unwrap(), stock.confirm(text).await.unwrap()],
            [Reserved, Confirmed]
        );
    }
    let all = listed(&stock).await;
    assert_eq!(all.iter().map(|one| (&*one.id, &*one.buyer)).collect::<Vec<_>>(), texts.map(|text| (text, text)));
}

async fn what_the_creating_handle_says_binds_every_other(store: Store) {
    let (server, client) = store.start().await;
    client.stock("sku").limit_per_buyer(2).hold_for(secs(60)).create(10).await.unwrap();
    let plain = connect(&server.url()).await.stock("sku");
    let looser = plain.clone().limit_per_buyer(5).hold_for(secs(3600));
    for (handle, units) in [(&plain, 3), (&looser, 3), (&plain.clone().limit_per_buyer(1), 2)] {
        assert_eq!(handle.reserve("a", "ada", units).await.unwrap(), OverLimit);
    }
    assert_eq!(looser.reserve("a", "ada", 2).await.unwrap(), Reserved);
    assert!(plain.get("a").await.unwrap().unwrap().time_left.unwrap() <= secs(60));
    let later = std::time::SystemTime::now() + secs(3600);
    assert_eq!(plain.opens_at(later).reserve("b", "bob", 1).await.unwrap(), NotOpen);
}

async fn a_stock_has_the_calls_of_a_sale(store: Store) {
    let (_server, client) = store.start().await;
    let stock = client.stock("sku").events_for("orders");
    stock.create(10).await.unwrap();
    assert_eq!(stock.clone().hold_for(millis(1)).reserve("a", "ada", 3).await.unwrap(), Reserved);
    eventually("it expires", async || stock.available().await.unwrap() == 10).await;
    assert_eq!(
        [stock.extend("a", secs(60)).await.unwrap(), stock.confirm_late("a").await.unwrap()],
        [Expired, Confirmed]
    );
    assert_eq!(stock.refund("a", "one", 1).await.unwrap(), Refunded);
    assert!(stock.adjust("damp", -4).await.unwrap());
    let bought = stock.of_buyer("ada").await.unwrap().remove(0);
    assert_eq!((bought.units, bought.refunded, counts(&stock).await), (3, 1, [4, 0, 2]));
    assert_eq!(stock.status().await.unwrap().behind["orders"], 5);

    // The consumer has had nothing, so the first order and the write-off are kept without being given.
    let orders = [Order::of_stock("b", "bob", 4).refund_of_stock("two", 2)];
    stock.rebuild(10, async || Ok::<_, Infallible>(orders)).await.unwrap();
    assert_eq!((stock.refund("b", "two", 2).await.unwrap(), counts(&stock).await), (Refunded, [2, 0, 4]));
}

#[tokio::test]
async fn calls_that_are_ready_together_share_a_script_and_its_commands() {
    let (server, client) = start().await;
    let stock = with_units(&client, 1000).await;
    assert_eq!(stock.reserve("first", "ada", 1).await.unwrap(), Reserved);
    server.run(&["CONFIG", "RESETSTAT"]).await;
    join_all((0..640).map(async |n| stock.reserve(&n.to_string(), "ada", 1).await.unwrap())).await;
    for command in ["evalsha", "hmget", "hset", "zadd"] {
        assert!((10..=30).contains(&server.calls(command).await), "{command}");
    }
    for key in server.keys("*").await {
        assert!(key.starts_with("lock:") && server.query::<i64>(&["PTTL", &key]).await == -1, "{key}");
    }
}

#[tokio::test]
async fn other_data_in_a_key_is_left_alone_and_fails_no_other_stock() {
    let (server, client) = start().await;
    let (stock, sound) = (with_units(&client, 5).await, client.stock("sound"));
    sound.create(5).await.unwrap();
    let hash = server.keys("*}:stock:sku").await.remove(0);
    let index = hash.replace("}:stock", "}:expiry:stock");
    for key in [&index, &hash] {
        server.run(&["SET", key, "other"]).await;
        let (refused, reserved) = tokio::join!(stock.reserve("a", "ada", 1), sound.reserve(key, "ada", 1));
        fails_saying(refused, ErrorKind::Conflict, "other data");
        assert_eq!((reserved.unwrap(), server.query::<String>(&["GET", key]).await), (Reserved, "other".into()));
        if key == &index {
            assert_eq!(counts(&stock).await, [5, 0, 0]);
        }
    }
    fails_saying(stock.create(5).await, ErrorKind::Conflict, "other data");
    server.run(&["DEL", &hash, &index]).await;
    server.run(&["HSET", &hash, "head", "rl3 5"]).await;
    for refused in [
        stock.reserve("a", "ada", 1).await.map(drop),
        stock.add("a", 1).await.map(drop),
        stock.list().try_next().await.map(drop),
        stock.remove().await.map(drop),
    ] {
        fails_saying(refused, ErrorKind::Protocol, "format version 1");
    }
    assert!(server.exists(&hash).await);
}

#[tokio::test]
async fn the_index_of_a_stock_with_an_expiry_always_has_one() {
    let (server, client) = start().await;
    let stock = client.stock("sku").keep_for(secs(315_360_000));
    stock.create(2).await.unwrap();
    for id in ["a", "b"] {
        assert_eq!(stock.reserve(id, "ada", 1).await.unwrap(), Reserved);
        let index = &server.keys("*:expiry:*").await[0];
        assert!(server.query::<i64>(&["TTL", index]).await > 315_000_000);
        server.run(&["DEL", index]).await;
    }
    // Some of these reserve in the last millisecond of their stock.
    for name in 0..300 {
        let brief = client.stock(name.to_string()).keep_for(millis(1));
        let _ = brief.create(1).await.and(brief.reserve("a", "ada", 1).await);
    }
    eventually("every index goes", async || server.keys("*:expiry:*").await.is_empty()).await;
}

#[tokio::test]
async fn a_stray_member_of_the_index_does_not_keep_a_reservation_from_expiring() {
    let (server, client) = start().await;
    let stock = with_units(&client, 2).await.hold_for(millis(300));
    assert_eq!(stock.reserve("a", "ada", 1).await.unwrap(), Reserved);
    server.run(&["ZADD", &server.keys("*:expiry:*").await[0], "1", "r:b"]).await;
    eventually("the first expires", async || listed(&stock).await[0].state == Expired).await;
    assert_eq!(stock.reserve("b", "bob", 1).await.unwrap(), Reserved);
    eventually("both units are back", async || counts(&stock).await == [2, 0, 0]).await;
}

#[tokio::test]
async fn a_stock_has_no_expiry_and_another_create_gives_it_none() {
    let (server, client) = start().await;
    let stock = with_units(&client, 2).await;
    assert!(!stock.clone().keep_for(secs(60)).create(5).await.unwrap());
    assert_eq!(server.query::<i64>(&["TTL", &server.keys("*:stock:*").await[0]]).await, -1);
    assert_eq!(counts(&stock).await, [2, 0, 0]);
}

//! Stocks, with their reservations and their buyers' counts.

use futures_util::TryStreamExt;
use redlatch::ErrorKind;
use redlatch::recipes::Reservation::*;
use test_support::Raw;

use super::Planted;

const STOCK: &str = "lock:__redlatch:{45942}:stock:sku";
const INDEX: &str = "lock:__redlatch:{45942}:expiry:stock:sku";

#[tokio::test]
async fn a_stock_keeps_its_units_its_reservations_and_its_buyers() {
    let old = Planted::start(&[
        &["HSET", STOCK, "head", "rl1 10 3 2 <1h-ago>", "made", "<old>:1", "a:lorry", "5 <old>:2"],
        &["HSET", STOCK, "r:open", "r 1 <in-1h> b:a buyer", "r:overdue", "r 2 <1h-ago> b:bob", "b:bob", "2"],
        &["HSET", STOCK, "r:paid", "s 2 <1h-ago> b:a buyer", "b:a buyer", "3", "r:unpaid", "e 1 <1h-ago> b:bob"],
        &["HSET", STOCK, "r:refunded", "c 3 <1h-ago> b:a buyer", "r:early", "c 0 0 b:"],
        &["ZADD", INDEX, "<in-1h>", "r:open", "<1h-ago>", "r:overdue"],
    ])
    .await;
    let stock = old.client.stock("sku").limit_per_buyer(3);
    let mut listed: Vec<_> = stock.list().try_collect().await.unwrap();
    listed.sort_by(|one, other| one.id.cmp(&other.id));
    assert_eq!(
        listed.iter().map(|it| (&*it.id, &*it.buyer, it.units, it.state)).collect::<Vec<_>>(),
        [
            ("early", "", 0, Cancelled),
            ("open", "a buyer", 1, Reserved),
            ("overdue", "bob", 2, Expired),
            ("paid", "a buyer", 2, Confirmed),
            ("refunded", "a buyer", 3, Cancelled),
            ("unpaid", "bob", 1, Expired),
        ]
    );
    assert!(!stock.create(1).await.unwrap() && !stock.add("lorry", 5).await.unwrap());
    assert_eq!(stock.reserve("new", "a buyer", 1).await.unwrap(), OverLimit);
    assert_eq!(stock.reserve("early", "bob", 1).await.unwrap(), Cancelled);
    assert_eq!(stock.reserve("new", "bob", 3).await.unwrap(), Reserved);
    assert_eq!(stock.confirm("open").await.unwrap(), Confirmed);
    let counts = stock.counts().await.unwrap();
    assert_eq!([counts.available, counts.reserved, counts.sold], [9, 3, 3]);
    assert_eq!(stock.of_buyer("a buyer").await.unwrap().len(), 3);
    assert_eq!(
        [stock.cancel("paid").await.unwrap(), stock.refund("paid", "one", 1).await.unwrap()],
        [Confirmed, Refunded]
    );
    assert_eq!(stock.confirm_late("unpaid").await.unwrap(), OverLimit);
    assert_eq!(stock.reserve("again", "a buyer", 1).await.unwrap(), Reserved);
    let counts = stock.status().await.unwrap().items[""].counts;
    assert_eq!([counts.available, counts.reserved, counts.sold], [9, 4, 2]);
    assert!(stock.remove().await.unwrap());
}

#[tokio::test]
async fn a_look_at_a_stock_leaves_it_in_format_version_1_and_a_change_does_not() {
    let old = Planted::start(&[
        &[
            "HSET",
            STOCK,
            "head",
            "rl1 3 2 0 <1h-ago>",
            "made",
            "<old>:1",
            "r:overdue",
            "r 2 <1h-ago> b:bob",
            "b:bob",
            "2",
        ],
        &["ZADD", INDEX, "<1h-ago>", "r:overdue"],
    ])
    .await;
    let (stock, field) =
        (old.client.stock("sku"), async |name| old.server.query::<String>(&["HGET", STOCK, name]).await);
    assert_eq!(stock.status().await.unwrap().items[""].counts.available, 5);
    assert!(field("head").await.starts_with("rl1 5 0 0 ") && field("r:overdue").await.starts_with("e 2 "));
    assert_eq!(field("b:bob").await, "0");
    // A client of that version refuses the new head, and so cannot sell past what it does not understand.
    assert_eq!(stock.confirm_late("overdue").await.unwrap(), Confirmed);
    assert!(field("head").await.starts_with("rl2 open "));
    assert_eq!(stock.counts().await.unwrap().available, 3);
}

#[tokio::test]
async fn a_removed_stock_is_not_found_and_can_be_made_again() {
    let old = Planted::start(&[&["HSET", STOCK, "made", "<old>:1"]]).await;
    let stock = old.client.stock("sku");
    assert_eq!(stock.counts().await.unwrap_err().kind(), ErrorKind::NotFound);
    assert!(stock.create(1).await.unwrap());
}

#[tokio::test]
async fn records_lose_the_expiries_that_they_had_by_default_when_they_are_used() {
    let (stock, index) = ("lock:__redlatch:{45942}:stock:sku", "lock:__redlatch:{45942}:expiry:stock:sku");
    let (value, job) = ("lock:__redlatch:{42423}:fenced:log", "lock:__redlatch:{2358}:job:report");
    let old = Planted::start(&[
        &["HSET", stock, "head", "rl1 4 1 0 <in-1h>", "made", "<old>:1", "r:first", "r 1 <in-1h> b:ada", "b:ada", "1"],
        &["ZADD", index, "<in-1h>", "r:first"],
        &["HSET", value, "head", "rl1 0000000000000041", "body", "a line"],
        &["ZADD", job, "-1", "rl1 floor"],
    ])
    .await;
    let time_left = async |key| old.server.query::<i64>(&["TTL", key]).await;
    let reserve = async |id| old.client.stock("sku").reserve(id, "bob", 1).await.unwrap();
    // An hour is no default, so this stock was given it on purpose.
    assert_eq!(old.client.stock("sku").counts().await.unwrap().reserved, 1);
    assert!(time_left(stock).await > 0);

    for key in [stock, index, value] {
        old.server.run(&["EXPIRE", key, "315360000"]).await;
    }
    assert_eq!(reserve("second").await, Reserved);
    assert_eq!(old.client.fenced("log").read::<String>(41_u64.try_into().unwrap()).await.unwrap().unwrap(), "a line");
    assert!(crate::untuned::offer_tick(&old.client, "report", std::time::SystemTime::now()).await.unwrap());
    for key in [stock, index, value, job] {
        assert_eq!(time_left(key).await, -1, "{key}");
    }
    assert_eq!(old.client.stock("sku").counts().await.unwrap().reserved, 2);
}

//! `redlatch sale`.

use redlatch::recipes::Terms;
use serde_json::{Value, json};
use test_support::{Raw, secs};

use super::*;

async fn run(server: &Server, args: &str) -> Ended {
    redlatch(&server.url(), &Vec::from_iter(args.split(' '))).await
}

async fn json_of(server: &Server, args: &str) -> Value {
    serde_json::from_str(&run(server, &format!("{args} --json")).await.success()).unwrap()
}

#[tokio::test]
async fn a_sale_and_a_cart_are_shown_and_adjusted() {
    let (server, client) = server_and_client().await;
    let sale = client.sale("noon");
    let terms = Terms::new().item("shirt", 5).item("cap\x1b[2J", 2).item_limit("shirt", 3).hold_for(secs(600));
    sale.create(terms.limit_per_buyer(4).events_for("orders")).await.unwrap();
    let _ = (sale.reserve("a", "ada", [("shirt", 3)]).await, sale.confirm("a", [("shirt", 3)]).await);
    let _ = sale.refund("a", "first", [("shirt", 1)]).await;

    for words in ["noon is adjusted by -2\n", "noon was already adjusted by -2\n"] {
        assert_eq!(run(&server, "sale adjust noon --item shirt --by -2 --id damp").await.success(), words);
    }
    run(&server, "sale adjust noon --item shirt --by -2 --id more").await.assert_failure(2, "available and reserved");
    run(&server, "sale adjust noon --by 1 --id more").await.assert_failure(2, "--item");
    assert_eq!(
        run(&server, "sale show noon").await.success(),
        r"noon is running
It holds a cart for 10m00s, limits each buyer to 4.

ITEM          AVAILABLE  RESERVED  SOLD  OWED  LIMIT
cap\u{1b}[2J  2          0         0     0     -
shirt         1          0         2     0     3

CONSUMER  EVENTS BEHIND
orders    4
"
    );
    let shown = json_of(&server, "sale show noon").await;
    assert_eq!((&shown["phase"], &shown["items"][1]["sold"]), (&json!("running"), &json!(2)));
    assert_eq!(shown["consumers"], json!([{ "name": "orders", "behind": 4 }]));
    assert_eq!(
        json_of(&server, "sale cart noon a").await,
        json!({
            "id": "a", "buyer": "ada", "state": "confirmed", "time_left_ms": null,
            "lines": [{ "item": "shirt", "units": 3, "refunded": 1 }],
        })
    );
    assert!(run(&server, "sale cart noon a").await.success().starts_with("a of ada is confirmed\n"));
    assert_eq!(json_of(&server, "sale cart noon b").await, Value::Null);
    assert_eq!(
        json_of(&server, "list --recipe sale").await,
        json!([{ "key": "noon", "phase": "running", "items": 2, "sold": 2 }])
    );
    run(&server, "sale show dusk").await.assert_failure(1, "no sale \"dusk\"");
}

#[tokio::test]
async fn a_stopped_stock_is_shown_and_resumed() {
    let (server, client) = server_and_client().await;
    client.stock("sku").create(5).await.unwrap();
    let _ = client.stock("sku").reserve("a", "ada", 2).await;
    server.run(&["SAVE"]).await;
    server.restart().await.unwrap();

    assert!(run(&server, "sale show --stock sku").await.success().starts_with("sku has stopped"));
    assert_eq!(json_of(&server, "list --recipe stock").await[0]["reserved"], 2);
    run(&server, "sale adjust --stock sku --by 1 --id more").await.assert_failure(1, "rebuild it");
    for words in ["sku is resumed\n", "sku was running\n"] {
        assert_eq!(run(&server, "sale resume --stock sku").await.success(), words);
    }
    run(&server, "sale adjust --stock sku --by +1 --id more").await.success();
    assert_eq!(json_of(&server, "sale cart --stock sku a").await["lines"][0]["units"], 2);
    assert_eq!(client.stock("sku").counts().await.unwrap().available, 4);
}

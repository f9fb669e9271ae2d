//! `status --recipe` and `list --recipe`.

use serde_json::{Value, json};
use test_support::{Deployment, Topology, secs};

use super::*;

#[tokio::test]
async fn stocks_values_and_submissions_are_shown_on_request() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let (client, url) = (deployment.builder().connect().await.unwrap(), &deployment.urls()[0]);
    for name in ["sku:1", "sku:{2}", "removed"] {
        client.stock(name).create(10).await.unwrap();
    }
    client.stock("removed").remove().await.unwrap();
    let _ = client.stock("sku:1").reserve("first", "ada", 3).await.unwrap();
    client.cache("page\x1b[2J").keep_for(secs(600)).set(&"hello".to_owned()).await.unwrap();
    client.cache("gone").invalidate().await.unwrap();
    let _ = client.idempotent("order").run(async |_| Ok::<_, ()>("done".to_owned())).await.unwrap().unwrap();

    let text = async |args: &str| redlatch(url, &Vec::from_iter(args.split(' '))).await.success();
    let json = async |args: &str| serde_json::from_str::<Value>(&text(&format!("{args} --json")).await).unwrap();
    let first = json!({ "key": "sku:1", "available": 7, "reserved": 3, "sold": 0 });
    let second = json!({ "key": "sku:{2}", "available": 10, "reserved": 0, "sold": 0 });
    assert_eq!(json("list --recipe stock").await, json!([first, second]));
    assert_eq!(json("list --recipe stock *1").await, json!([first]));
    assert_eq!(json("status --recipe stock sku:1").await, first);
    assert_eq!(json("status --recipe stock removed").await, Value::Null);
    assert_eq!(
        text("status --recipe stock sku:1").await,
        "KEY    AVAILABLE  RESERVED  SOLD\nsku:1  7          3         0\n"
    );

    let values = json("list --recipe cache").await;
    assert_eq!(
        (values.as_array().unwrap().len(), &values[0]["state"], &values[0]["bytes"]),
        (1, &json!("fresh"), &json!(5))
    );
    assert!(values[0]["fresh_for_ms"].as_u64().unwrap() > 400_000);
    assert!(text("list --recipe cache").await.contains(r"page\u{1b}[2J  fresh  5"));

    assert_eq!(json("list --recipe idempotent").await[0]["state"], "done");
    assert_eq!(text("status --recipe idempotent other").await, "other has no record\n");
    assert_eq!(text("list --recipe http").await, "No matching record is kept\n");
    assert_eq!(json("list").await, json!([]));
}

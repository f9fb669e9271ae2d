//! Two instances of the shop example, over HTTP.

use std::collections::HashSet;
use std::future::pending;
use std::net::SocketAddr;

use futures_util::future::join_all;
use redlatch::Client;
use redlatch::testing::Server;
use test_support::http::{self, Answer};
use test_support::{Child, Raw, child, secs};

use crate::app;

/// Fifty copies of a request at once, spread over the instances.
async fn storm(shops: [SocketAddr; 2], what: &str, headers: &[&str], body: &str) -> Vec<Answer> {
    join_all((0..50).map(|n| http::request(shops[n % 2], what, headers, body))).await
}

#[track_caller]
fn assert_all_say(answers: &[Answer], words: &str) {
    for answer in answers {
        assert!(answer.status == 200 && answer.body.contains(words), "{answer:?}");
    }
}

/// Each instance has a copy of the page until the message of a sale reaches it. That is well within the copy's 5 s.
async fn until_all_show(shops: [SocketAddr; 2], words: &str) {
    let all_show = async || storm(shops, "GET /", &[], "").await.iter().all(|page| page.body.contains(words));
    test_support::eventually_within(secs(3), words, all_show).await;
}

#[tokio::test]
async fn two_instances_share_their_page_their_orders_and_their_stock() {
    if let Some(args) = child::role("shop") {
        let shop =
            app::open(Client::builder(&args[0]).request_timeout(secs(10)).connect().await.unwrap(), &args[0], 10)
                .await
                .unwrap();
        child::say(http::serve(shop).await);
        return pending().await;
    }
    let server = Server::start().await.unwrap();
    let mut instances = [(); 2].map(|()| Child::spawn("shop", &[&server.url()]));
    let shops = [instances[0].hear().await, instances[1].hear().await].map(|address| address.parse().unwrap());

    let pages = storm(shops, "GET /", &[], "").await;
    assert_all_say(&pages, "10 left");
    assert_all_say(&pages, "rendering 1 of");

    let form = http::request(shops[0], "GET /order", &[], "").await.body;
    let key = &form.split_once(r#"type="hidden" name="key" value=""#).unwrap().1[..36];
    assert_eq!(http::request(shops[0], "POST /order", &[], &format!("key={key}&units=9")).await.status, 422);
    let order = format!("key={key}&units=2");
    assert_all_say(&storm(shops, "POST /order", &["Accept: text/html"], &order).await, "Order 1 is placed, for 2");
    for (body, status) in [(format!("key={key}&units=3"), 422), ("key=<b>&units=1".into(), 400)] {
        assert_eq!(http::request(shops[1], "POST /order", &[], &body).await.status, status);
    }
    // As if Redis had restarted without the record.
    server.run(&["DEL", &server.keys("*}:http:*").await[0]]).await;
    assert_all_say(&storm(shops, "POST /order", &["Accept: text/html"], &order).await, "Order 1 is placed, for 2");

    let headers = ["X-Account: ada", "Idempotency-Key: \"first\""];
    let answers = storm(shops, "POST /api/orders", &headers, "units=3").await;
    assert!(answers.iter().all(|answer| [201, 409].contains(&answer.status)), "{answers:?}");
    assert_eq!(answers.iter().filter(|answer| answer.status == 201 && !answer.is_replay()).count(), 1);
    for shop in shops {
        let replay = http::request(shop, "POST /api/orders", &headers, "units=3").await;
        assert!(replay.is_replay() && replay.body.contains("Order 2 is placed"), "{replay:?}");
    }
    until_all_show(shops, " 5 left").await;
    assert_all_say(&storm(shops, "GET /teas", &[], "").await, "<li>Loose-leaf assam</li><li>Loose-leaf oolong</li>");

    let order = async |n: usize| {
        http::request(
            shops[n % 2],
            "POST /api/orders",
            &["X-Account: bob", &format!("Idempotency-Key: {n}")],
            "units=1",
        )
        .await
    };
    let (sold, refused): (Vec<_>, Vec<_>) =
        join_all((0..50).map(order)).await.into_iter().partition(|answer| answer.status == 201);
    assert_eq!(sold.len(), 5);
    assert_eq!(sold.iter().map(|answer| &answer.body).collect::<HashSet<_>>().len(), 5);
    assert!(refused.iter().all(|answer| answer.status == 410), "{refused:?}");
    until_all_show(shops, " 0 left").await;
}

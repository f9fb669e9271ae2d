use std::collections::BTreeMap;

use futures_util::future::join_all;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use redlatch::Client;
use redlatch::testing::Server;
use test_support::{millis, relayed, secs};
use tokio::time::sleep;

/// Each series as `name label=value ..`, with a counter's total or a histogram's samples. Each must have a description.
fn series(recorder: &DebuggingRecorder) -> BTreeMap<String, Vec<f64>> {
    let all = recorder.snapshotter().snapshot().into_vec().into_iter();
    all.map(|(key, _, description, value)| {
        assert!(description.is_some(), "{} has no description", key.key().name());
        let labels = key.key().labels();
        let labels: String = labels.map(|label| format!(" {}={}", label.key(), label.value())).collect();
        let numbers = match value {
            DebugValue::Counter(total) => vec![total as f64],
            DebugValue::Histogram(samples) => samples.iter().map(|sample| sample.0).collect(),
            DebugValue::Gauge(_) => panic!("there are no gauges"),
        };
        (format!("{}{labels}", key.key().name()), numbers)
    })
    .collect()
}

#[tokio::test]
async fn waits_holds_and_contention_are_measured_once_for_each_call() {
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let server = Server::start().await.unwrap();
    let (holder, client) = (Client::connect(server.url()).await.unwrap(), Client::connect(server.url()).await.unwrap());
    let guard = holder.rwlock("job").write().lock().await.unwrap();
    let lock = client.mutex("job");
    assert!(lock.try_lock().await.unwrap().is_none());
    // The last two wait in the process, and then, when the first gives up, in Redis.
    let waits = [millis(100), secs(30), secs(30)].map(|wait| {
        let lock = lock.try_lock_for(wait);
        async { lock.await.unwrap().is_some() }
    });
    let (granted, ()) = tokio::join!(join_all(waits), async {
        sleep(secs(1)).await;
        drop(guard.downgrade().await.unwrap());
    });
    assert_eq!(granted, [false, true, true]);

    let series = series(&recorder);
    assert_eq!(series["redlatch_contended_total kind=mutex"], [4.0]);
    assert_eq!(series["redlatch_contended_total kind=write"], [0.0]);
    assert_eq!(series["redlatch_wait_seconds kind=mutex outcome=busy"].len(), 2);
    assert_eq!(series["redlatch_hold_seconds kind=mutex"].len(), 2);
    assert_eq!(series["redlatch_hold_seconds kind=read"].len(), 1);
    for (name, count) in
        [("redlatch_wait_seconds kind=mutex outcome=granted", 2), ("redlatch_hold_seconds kind=write", 1)]
    {
        let long = series[name].iter().filter(|seconds| (0.9..30.0).contains(*seconds));
        assert_eq!(long.count(), count, "{series:?}");
    }
}

#[tokio::test]
async fn renewals_losses_and_reconnections_are_counted_with_no_name_in_a_label() {
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let server = Server::start().await.unwrap();
    let (relay, client) = relayed(&server).await;
    let guard = client.mutex("job").ttl(secs(2)).lock().await.unwrap();
    sleep(millis(2200)).await;
    relay.refuse();
    guard.lost().await;
    drop(guard);

    let series = series(&recorder);
    assert_eq!(
        series.iter().filter(|(_, numbers)| **numbers != [0.0]).map(|(name, _)| name).collect::<Vec<_>>(),
        [
            "redlatch_hold_seconds kind=mutex",
            "redlatch_losses_total kind=mutex reason=expired",
            "redlatch_reconnects_total",
            "redlatch_renewals_total kind=mutex outcome=failed",
            "redlatch_renewals_total kind=mutex outcome=renewed",
            "redlatch_wait_seconds kind=mutex outcome=granted",
        ]
    );
    assert_eq!(series["redlatch_losses_total kind=mutex reason=expired"], [1.0]);
    assert_eq!(series["redlatch_reconnects_total"], [1.0]);
}

#[tokio::test(start_paused = true)]
async fn the_recipes_count_their_outcomes() {
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let client = Client::in_memory();
    let (loads, fails) = (|_| async { Ok::<_, ()>(()) }, |_| async { Err::<(), _>(()) });
    let page = client.cache("page").stale_if_error(secs(600));
    for cache in [&page, &page, &page.clone().local_for(secs(1)), &page.clone().local_for(secs(1))] {
        cache.get_or_load(loads).await.unwrap().unwrap();
    }
    sleep(secs(61)).await;
    page.get_or_load(fails).await.unwrap().unwrap();
    for payload in ["a", "a", "a", "b"] {
        let _ = client.idempotent("form").fingerprint(payload).run(loads).await.unwrap();
    }
    let stock = client.stock("sku");
    stock.create(1).await.unwrap();
    join_all(["a", "b", "c"].map(|id| stock.reserve(id, "ada", 1))).await;
    let sale = client.sale("noon");
    sale.create(redlatch::recipes::Terms::new().item("cap", 5).events_for("orders")).await.unwrap();
    join_all(["a", "b"].map(|id| sale.reserve(id, "ada", [("cap", 1)]))).await;
    sleep(secs(3)).await;
    tokio::time::timeout(secs(1), sale.events("orders").consume(|_, _| async {})).await.unwrap_err();
    let sales = client.batcher(|_, items: Vec<u8>, _| async { Ok::<_, ()>(items) }).max_pending(3);
    join_all((0..4).map(|item| sales.submit("sku", item))).await;

    let series = series(&recorder);
    for (name, total) in [
        ("cache_reads_total outcome=miss", 1.0),
        ("cache_reads_total outcome=hit", 2.0),
        ("cache_reads_total outcome=local_hit", 1.0),
        ("cache_reads_total outcome=stale", 1.0),
        ("cache_loads_total outcome=loaded", 1.0),
        ("cache_loads_total outcome=failed", 1.0),
        ("submissions_total outcome=ran", 1.0),
        ("submissions_total outcome=replayed", 2.0),
        ("submissions_total outcome=mismatch", 1.0),
        ("batch_items", 3.0),
        ("sale_events", 2.0),
        ("sale_lag_seconds", 3.0),
    ] {
        assert_eq!(series[&format!("redlatch_{name}")], [total], "{name}");
    }
    for (name, samples) in [
        ("stock_seconds call=reserve outcome=reserved", 1),
        ("stock_seconds call=reserve outcome=sold_out", 2),
        ("sale_seconds call=reserve outcome=reserved", 2),
        ("sale_consume_seconds outcome=done", 1),
        ("submit_seconds outcome=done", 3),
        ("submit_seconds outcome=overloaded", 1),
        ("batch_seconds outcome=done", 1),
    ] {
        assert_eq!(series[&format!("redlatch_{name}")].len(), samples, "{name}");
    }
}

#[tokio::test]
async fn every_counter_exists_at_zero_once_a_client_is_made() {
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let _client = Client::in_memory();

    let mut expected = vec!["reconnects_total".to_owned(), "sale_stopped_total".to_owned()];
    let mut expect = |start: &str, values: &str| expected.extend(values.split(' ').map(|it| format!("{start}={it}")));
    let kinds = "mutex reentrant redisson read write semaphore group";
    expect("contended_total kind", kinds);
    for kind in kinds.split(' ') {
        expect(&format!("renewals_total kind={kind} outcome"), "renewed failed");
        expect(&format!("losses_total kind={kind} reason"), "expired refused closed shutdown");
    }
    expect("cache_reads_total outcome", "local_hit hit miss stale");
    expect("cache_loads_total outcome", "loaded failed timed_out lost");
    expect("submissions_total outcome", "ran replayed in_progress mismatch interrupted failed error");
    assert_eq!(series(&recorder), expected.iter().map(|name| (format!("redlatch_{name}"), vec![0.0])).collect());
}

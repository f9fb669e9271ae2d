//! What `run` and the recipes say of work that finished, when its lock may not have lasted.

use std::time::SystemTime;

use redlatch::{Client, ErrorKind, Lease, Memory};
use test_support::{Raw, millis, secs, server_and_client};

/// Does not yield, so the work cannot be dropped when its lease ends.
fn block_until_lost(lease: &Lease) {
    while lease.is_held() {
        std::thread::sleep(millis(5));
    }
}

#[tokio::test]
async fn work_that_blocks_past_its_lease_is_lost() {
    let (_server, client) = server_and_client().await;
    let guard = client.mutex("job").ttl(secs(1)).renew(false).lock().await.unwrap();
    let error = guard.run(async |lease| block_until_lost(&lease)).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Lost && error.to_string().contains("ran out"), "{error}");
}

#[tokio::test]
async fn work_whose_hold_is_gone_at_the_release_is_lost() {
    let (server, client) = server_and_client().await;
    let guard = client.all(["a", "b"]).ttl(secs(600)).lock().await.unwrap();
    let outcome = guard.run(async |_| server.run(&["DEL", "lock:b"]).await).await;
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Lost);
    assert!(!server.exists("lock:a").await);
}

#[tokio::test(start_paused = true)]
async fn a_release_that_cannot_reach_redis_leaves_the_value() {
    let memory = Memory::new();
    let guard = Client::connect(memory.clone()).await.unwrap().mutex("job").lock().await.unwrap();
    let work = async |_| {
        memory.set_available(false);
        7
    };
    assert_eq!(guard.run(work).await.unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_name_that_cannot_be_released_does_not_hide_the_loss_of_another() {
    let memory = Memory::new();
    let guard = Client::connect(memory.clone()).await.unwrap().all(["a", "b"]).lock().await.unwrap();
    let work = async |_| {
        memory.lose("b");
        memory.set_available(false);
    };
    assert_eq!(guard.run(work).await.unwrap_err().kind(), ErrorKind::Lost);
}

#[tokio::test]
async fn a_tick_and_a_batch_that_finished_keep_their_results() {
    let (server, client) = server_and_client().await;
    let job = client.job("report").lock_ttl(secs(600));
    let work = async |_| server.query::<u32>(&["DEL", "lock:__redlatch:job:report"]).await;
    assert_eq!(job.run_tick(SystemTime::now(), work).await.unwrap().into_output(), Some(1));

    let url = server.url();
    let sales = client.batcher(move |_, _: Vec<()>, _| {
        let url = url.clone();
        async move { Ok::<_, ()>(vec![url.query::<u32>(&["DEL", "lock:sku"]).await]) }
    });
    assert_eq!(sales.lock_ttl(secs(600)).submit("sku", ()).await.unwrap(), Ok(1));
}

#[cfg(feature = "blocking")]
#[tokio::test]
async fn blocking_work_is_judged_in_the_same_way() {
    let (server, _) = server_and_client().await;
    let relay = redlatch::testing::Relay::start(server.addr()).unwrap();
    let [client, other] = [relay.url(), server.url()].map(|url| redlatch::blocking::Client::connect(url).unwrap());

    let guard = client.mutex("expires").ttl(secs(1)).renew(false).lock().unwrap();
    assert_eq!(guard.run(|lease| lease.lost()).unwrap_err().kind(), ErrorKind::Lost);

    let guard = client.mutex("forced").ttl(secs(600)).lock().unwrap();
    assert_eq!(guard.run(|_| other.force_release("forced").unwrap()).unwrap_err().kind(), ErrorKind::Lost);

    let guard = client.mutex("cut off").ttl(secs(600)).lock().unwrap();
    guard.run(|_| relay.refuse()).unwrap();
}

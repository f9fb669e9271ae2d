use redlatch::Fence;
use redlatch::testing::{Direction, Flow};

use super::*;

on_each_store! {
    neighbouring_fences_are_told_apart_at_the_top_of_their_range,
}

pub(super) fn fence(number: u64) -> Fence {
    number.try_into().unwrap()
}

#[tokio::test]
async fn a_paused_holder_cannot_write_once_the_next_has_read() {
    if let Some(args) = child::role("worker") {
        let lock = connect(&args[0]).await.mutex("log").ttl(SHORT_TTL);
        let (guard, log) = (lock.lock().await.unwrap(), connect(&args[1]).await.fenced("log"));
        log.write(guard.fence(), &"first".to_string()).await.unwrap();
        let line = work_for_parent(guard.lease()).await.unwrap();
        fails_saying(log.write(guard.fence(), &line).await, ErrorKind::Lost, "larger fence");
        fails_saying(log.read::<String>(guard.fence()).await, ErrorKind::Lost, "larger fence");
        return;
    }
    let ((lock_server, locks), (data_server, data)) = (start().await, start().await);
    let mut worker = Child::spawn("worker", &[&lock_server.url(), &data_server.url()]);
    worker.expect("working").await;
    worker.pause();
    let (guard, log) = (locks.mutex("log").lock().await.unwrap(), data.fenced("log"));
    assert_eq!(log.read::<String>(guard.fence()).await.unwrap().unwrap(), "first");
    resume_as_lost(worker).await;
    assert_eq!(log.peek::<String>().await.unwrap().unwrap(), "first");
}

async fn neighbouring_fences_are_told_apart_at_the_top_of_their_range(store: Store) {
    let (_server, client) = store.start().await;
    let (value, top) = (client.fenced("value"), (1 << 53) - 1);
    assert_eq!(value.read::<String>(fence(9)).await.unwrap(), None);
    value.write(fence(top), &vec![1]).await.unwrap();
    value.write(fence(top), &Vec::new()).await.unwrap();
    fails_saying(value.write(fence(top - 1), &vec![2]).await, ErrorKind::Lost, "larger fence");
    assert_eq!(value.peek::<Vec<u8>>().await.unwrap(), Some(Vec::new()));
}

#[tokio::test]
async fn a_late_copy_does_not_undo_a_later_write_under_the_same_fence() {
    let server = Server::start().await.unwrap();
    let (relay, client) = relayed(&server).await;
    let value = client.fenced("value");
    value.write(fence(1), &vec![0]).await.unwrap();
    relay.set_open(Direction::Requests, Flow::Hold);
    fails(value.write(fence(1), &vec![1]).await, ErrorKind::OutcomeUnknown);
    eventually("the client reconnects", async || value.peek::<()>().await.is_ok()).await;
    value.write(fence(1), &vec![2]).await.unwrap();

    let stamps = server.calls("persist").await;
    relay.restore();
    eventually("the copy arrives", async || server.calls("persist").await > stamps).await;
    assert_eq!(value.peek::<Vec<u8>>().await.unwrap(), Some(vec![2]));
}

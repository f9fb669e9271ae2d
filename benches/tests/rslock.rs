//! The real rslock, on one server and as a Redlock.

use rslock::LockManager;
use test_support::{Deployment, Topology, assert_notices_release, millis, secs};

async fn on_each_topology(test: impl AsyncFn(redlatch::Lock, LockManager)) {
    for topology in [Topology::Standalone, Topology::Redlock(3)] {
        let deployment = Deployment::start(topology).await;
        let client = deployment.endpoint().builder().prefix("").connect().await;
        let mut theirs = LockManager::new(deployment.urls());
        theirs.set_retry(10, millis(20));
        test(client.unwrap().mutex("job"), theirs).await;
    }
}

#[tokio::test]
async fn each_excludes_the_other() {
    on_each_topology(async |ours, theirs| {
        let guard = ours.lock().await.unwrap();
        theirs.lock(b"job", secs(60)).await.unwrap_err();
        guard.release().await.unwrap();

        let held = theirs.lock(b"job", secs(60)).await.unwrap();
        assert!(ours.try_lock().await.unwrap().is_none());
        assert!(ours.try_lock_for(millis(300)).await.unwrap().is_none());
        theirs.extend(&held, secs(60)).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn its_silent_release_is_noticed_within_100_ms() {
    on_each_topology(async |ours, theirs| {
        assert_notices_release(
            &ours,
            async || theirs.lock(b"job", secs(60)).await.unwrap(),
            async |held| theirs.unlock(&held).await,
        )
        .await;
    })
    .await;
}

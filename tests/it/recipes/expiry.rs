//! How long records last, in memory on the paused clock.

use redlatch::recipes::Submission::{Ran, Replayed};
use tokio::time::sleep;

use super::fenced::fence;
use super::idempotent::submit;
use super::job::runs;
use super::*;

#[tokio::test(start_paused = true)]
async fn a_value_lasts_for_its_time_and_not_found_for_a_tenth_of_it() {
    let cache = Client::in_memory().cache("user").keep_for(secs(1000)).jitter(0.0);
    let find = async |found: Option<&str>| {
        cache.get_or_load_optional(|_| async { Ok::<_, Infallible>(found.map(String::from)) }).await.unwrap().unwrap()
    };
    assert_eq!(find(None).await, None);
    sleep(secs(99)).await;
    assert_eq!(find(Some("early")).await, None);
    sleep(secs(1)).await;
    assert_eq!(get(&cache, "first").await, "first");
    sleep(secs(999)).await;
    assert_eq!(get(&cache, "early").await, "first");
    sleep(secs(1)).await;
    assert_eq!(get(&cache, "second").await, "second");
}

#[tokio::test(start_paused = true)]
async fn a_submission_is_replayed_until_its_result_expires() {
    let form = Client::in_memory().idempotent("form").keep_for(secs(1000));
    assert_eq!(submit(&form, "first").await, Ran("first".into()));
    sleep(secs(999)).await;
    assert_eq!(submit(&form, "early").await, Replayed("first".into()));
    sleep(secs(1)).await;
    assert_eq!(submit(&form, "second").await, Ran("second".into()));
}

#[tokio::test(start_paused = true)]
async fn a_fenced_value_refuses_an_older_fence_until_it_expires() {
    let value = Client::in_memory().fenced("value").keep_for(secs(1000));
    value.write(fence(5), &vec![5]).await.unwrap();
    assert_eq!(value.read::<Vec<u8>>(fence(6)).await.unwrap(), Some(vec![5]));
    sleep(secs(999)).await;
    fails_saying(value.write(fence(5), &vec![0]).await, ErrorKind::Lost, "larger fence");
    sleep(secs(1)).await;
    assert_eq!(value.read::<Vec<u8>>(fence(1)).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn ticks_that_are_dropped_from_a_record_stay_taken() {
    let job = Client::in_memory().job("report");
    for number in 1..=1010 {
        assert!(runs(&job, 2 * number).await);
    }
    assert!(!runs(&job, 2).await && !runs(&job, 20).await && !runs(&job, 22).await);
    assert!(runs(&job, 23).await);
    assert!(!runs(&job, 22).await && !runs(&job, 23).await);
}

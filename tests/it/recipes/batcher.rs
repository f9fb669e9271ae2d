use std::collections::HashSet;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use redlatch::recipes::Batcher;
use redlatch::{Fence, Memory};
use test_support::{Deployment, Topology, millis};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::*;
use crate::contract::harness::cancel_at;

on_each_store! {
    items_that_arrive_during_a_batch_make_the_next_ones_in_order,
    an_item_is_withdrawn_with_its_caller_unless_its_batch_has_started,
    a_batch_that_goes_wrong_tells_its_callers_and_the_next_one_runs,
    beyond_max_pending_an_item_is_refused_at_once,
    a_shutdown_waits_for_the_items_that_were_submitted,
    wherever_a_submission_is_dropped_its_item_runs_at_most_once,
}

type Batch = (Vec<u32>, Fence);
type Sales = Batcher<u32, u32, String>;
type Answer = redlatch::Result<Result<u32, redlatch::recipes::BatchError<String>>>;

/// Items that make their batch go wrong.
const FAILS: u32 = 1001;
const PANICS: u32 = 1002;
const MISCOUNTS: u32 = 1003;

/// Its batcher doubles each item. Every batch needs a permit to end.
#[derive(Clone)]
struct Shop {
    batches: Arc<Mutex<Vec<Batch>>>,
    permits: Arc<Semaphore>,
}

impl Shop {
    fn new(permits: usize) -> Self {
        Self { batches: Arc::default(), permits: Arc::new(Semaphore::new(permits)) }
    }

    fn sales(&self, client: &Client) -> Sales {
        let shop = self.clone();
        client.batcher(move |name, items: Vec<u32>, lease| {
            assert!(name.starts_with("sku") && lease.is_held());
            shop.batches.lock().push((items.clone(), lease.fence()));
            let permits = shop.permits.clone();
            async move {
                permits.acquire().await.unwrap().forget();
                match items[0] {
                    FAILS => Err("the database is down".to_string()),
                    PANICS => panic!("the batch panics, as the test asks"),
                    MISCOUNTS => Ok(Vec::new()),
                    _ => Ok(items.iter().map(|item| item * 2).collect()),
                }
            }
        })
    }

    fn batches(&self) -> Vec<Vec<u32>> {
        self.batches.lock().iter().map(|(items, _)| items.clone()).collect()
    }

    async fn until_batches(&self, count: usize) {
        eventually("the batch starts", async || self.batches().len() == count).await;
    }
}

/// The item is in the queue when this returns.
fn submit(sales: &Sales, item: u32) -> JoinHandle<Answer> {
    let sales = sales.clone();
    let mut call = Box::pin(async move { sales.submit("sku", item).await });
    let at_once = (&mut call).now_or_never();
    tokio::spawn(async move { if let Some(answer) = at_once { answer } else { call.await } })
}

async fn answer(call: JoinHandle<Answer>) -> Answer {
    soon("an answer", call).await.unwrap()
}

async fn items_that_arrive_during_a_batch_make_the_next_ones_in_order(store: Store) {
    let ((_server, client), shop) = (store.start().await, Shop::new(0));
    let sales = shop.sales(&client).max_batch(3);
    let mut calls = vec![submit(&sales, 0)];
    shop.until_batches(1).await;
    assert!(client.mutex("sku").try_lock().await.unwrap().is_none());
    calls.extend((1..6).map(|item| submit(&sales.clone(), item)));
    shop.permits.add_permits(3);
    for (item, call) in (0..).zip(calls) {
        assert_eq!(answer(call).await.unwrap(), Ok(item * 2));
    }
    assert_eq!(shop.batches(), [vec![0], vec![1, 2, 3], vec![4, 5]]);
    assert!(shop.batches.lock().is_sorted_by(|(_, earlier), (_, later)| earlier < later));
}

async fn an_item_is_withdrawn_with_its_caller_unless_its_batch_has_started(store: Store) {
    let ((server, client), shop) = (store.start().await, Shop::new(0));
    let sales = shop.sales(&client);
    let started = submit(&sales, 1);
    shop.until_batches(1).await;
    let (withdrawn, kept) = (submit(&sales, 2), submit(&sales, 3));
    for call in [started, withdrawn] {
        call.abort();
        call.await.unwrap_err();
    }
    shop.permits.add_permits(2);
    assert_eq!(answer(kept).await.unwrap(), Ok(6));
    assert_eq!((shop.batches(), shop.permits.available_permits()), (vec![vec![1], vec![3]], 0));

    // With no caller left, it stops waiting for the lock.
    let _blocker = connect(&server.url()).await.mutex("sku").lock().await.unwrap();
    let last = submit(&sales, 4);
    server.queued(1).await;
    last.abort();
    server.queued(0).await;
}

async fn a_batch_that_goes_wrong_tells_its_callers_and_the_next_one_runs(store: Store) {
    let ((server, client), shop) = (store.start().await, Shop::new(6));
    let sales = shop.sales(&client);
    for (item, words) in [(FAILS, ""), (PANICS, "panicked"), (MISCOUNTS, "0 results for 2 items")] {
        for call in [submit(&sales, item), submit(&sales, 1)] {
            match item {
                FAILS => assert_eq!(*answer(call).await.unwrap().unwrap_err(), "the database is down"),
                _ => drop(fails_saying(answer(call).await, ErrorKind::OutcomeUnknown, words)),
            }
        }
        assert_eq!(answer(submit(&sales, 2)).await.unwrap(), Ok(4));
    }

    let sales = sales.lock_ttl(SHORT_TTL);
    let lost = submit(&sales, 3);
    shop.until_batches(7).await;
    let next = submit(&sales, 4);
    server.remove_lock("sku").await;
    fails(answer(lost).await, ErrorKind::OutcomeUnknown);
    shop.permits.add_permits(1);
    assert_eq!(answer(next).await.unwrap(), Ok(8));
    assert_eq!(shop.batches()[6..], [[3], [4]]);
}

async fn beyond_max_pending_an_item_is_refused_at_once(store: Store) {
    let ((_server, client), shop) = (store.start().await, Shop::new(0));
    let sales = shop.sales(&client).max_pending(2);
    let mut calls = vec![submit(&sales, 0)];
    shop.until_batches(1).await;
    calls.extend([submit(&sales, 1), submit(&sales, 2)]);
    fails_saying(sales.submit("sku", 3).now_or_never().unwrap(), ErrorKind::Overloaded, "max_pending is 2");
    shop.permits.add_permits(3);
    assert_eq!(sales.submit("sku 2", 4).await.unwrap(), Ok(8));
    assert!(join_all(calls.into_iter().map(answer)).await.iter().all(Result::is_ok));

    for (sales, name, why) in [
        (shop.sales(&client).max_pending(0), "sku", "max_pending must be"),
        (shop.sales(&client).max_batch(0), "sku", "max_batch must be"),
        (shop.sales(&client).lock_ttl(Duration::ZERO), "sku", "ttl must be"),
        (shop.sales(&client), "", "name must be"),
    ] {
        fails_saying(sales.submit(name, 5).await, ErrorKind::InvalidInput, why);
    }
    assert_eq!(shop.batches().len(), 3);
}

async fn a_shutdown_waits_for_the_items_that_were_submitted(store: Store) {
    let ((server, client), shop) = (store.start().await, Shop::new(0));
    let sales = shop.sales(&client);
    let running = submit(&sales, 1);
    shop.until_batches(1).await;
    let (pending, mut shutdown) = (submit(&sales, 2), Box::pin(client.shutdown()));
    assert!((&mut shutdown).now_or_never().is_none());
    fails(sales.submit("sku", 3).await, ErrorKind::Closed);
    shop.permits.add_permits(2);
    soon("the shutdown", shutdown).await;
    assert_eq!([answer(running).await.unwrap(), answer(pending).await.unwrap()], [Ok(2), Ok(4)]);
    server.all_released().await;
}

async fn wherever_a_submission_is_dropped_its_item_runs_at_most_once(store: Store) {
    let ((server, client), shop) = (store.start().await, Shop::new(100));
    let sales = shop.sales(&client);
    let mut point = 0;
    while cancel_at(point as usize, sales.submit("sku", point)).await.is_none() {
        server.all_released().await;
        point += 1;
    }
    let items = shop.batches().concat();
    assert!(items.is_sorted_by(|one, next| one < next) && items[0] > 0 && items.last() == Some(&point), "{items:?}");
}

#[tokio::test(start_paused = true)]
async fn a_lone_item_waits_for_no_timer_and_an_outage_fails_items_unseen() {
    let (memory, shop) = (Memory::new(), Shop::new(1));
    let (sales, started) = (shop.sales(&Client::connect(memory.clone()).await.unwrap()), Instant::now());
    assert_eq!(sales.submit("sku", 1).await.unwrap(), Ok(2));
    assert_eq!(started.elapsed(), Duration::ZERO);
    memory.set_available(false);
    fails(sales.submit("sku", 2).await, ErrorKind::Unavailable);
    assert_eq!(shop.batches(), [[1]]);
}

/// Two clients each read a count, wait, and write it back. The count is right only if no two batches overlap.
async fn take_turns(clients: [Client; 2], meanwhile: impl AsyncFn()) {
    let (count, seen) = (Arc::new(Mutex::new(0)), Arc::new(Mutex::new(HashSet::new())));
    let sales = clients.map(|client| {
        let (count, seen) = (count.clone(), seen.clone());
        client.batcher(move |_, items: Vec<u32>, _| {
            assert!(items.iter().all(|&item| seen.lock().insert(item)));
            let (count, before) = (count.clone(), *count.lock());
            async move {
                sleep(millis(2)).await;
                *count.lock() = before + items.len();
                Ok::<_, Infallible>((before..before + items.len()).collect::<Vec<_>>())
            }
        })
    });
    let mut numbers = Vec::new();
    for round in 0..5 {
        meanwhile().await;
        let calls = (0..40).map(|item| sales[item % 2].submit("sku", (round * 40 + item) as u32));
        numbers.extend(soon("a round", join_all(calls)).await.into_iter().map(|answer| answer.unwrap().unwrap()));
    }
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..200));
}

#[tokio::test]
async fn clients_take_turns_on_every_topology_and_through_lost_replies() {
    use Topology::*;
    for topology in [Standalone, Pool, Sentinel, Cluster, Twemproxy, Redlock(3)] {
        let deployment = Deployment::start(topology).await;
        let relays = deployment.relays();
        let clients = [relays.builder().connect().await.unwrap(), deployment.builder().connect().await.unwrap()];
        take_turns(clients, async || relays.lose_reply_to("lock:sku")).await;
        assert!(relays.lost_replies() > 0, "{topology:?}");
    }
}

#[tokio::test]
async fn a_process_that_is_killed_or_paused_in_a_batch_is_overtaken() {
    if let Some(args) = child::role("worker") {
        let sales = connect(&args[0])
            .await
            .batcher(|_, _: Vec<()>, lease| work_for_parent(lease).map(|done| done.map(|it| vec![it])));
        fails(sales.lock_ttl(SHORT_TTL).submit("sku", ()).await, ErrorKind::OutcomeUnknown);
        return;
    }
    let ((server, client), shop) = (start().await, Shop::new(2));
    let sales = shop.sales(&client);
    working_child(&server).await.kill();
    assert_eq!(answer(submit(&sales, 1)).await.unwrap(), Ok(2));
    let worker = working_child(&server).await;
    worker.pause();
    assert_eq!(answer(submit(&sales, 2)).await.unwrap(), Ok(4));
    resume_as_lost(worker).await;
}

#[tokio::test(start_paused = true)]
async fn a_clone_that_sets_an_option_still_shares_the_batches() {
    let sizes = |_, items: Vec<()>, _| async move { Ok::<_, ()>(vec![items.len(); items.len()]) };
    let batcher = Client::in_memory().batcher(sizes);
    let clone = batcher.clone().max_batch(2);
    let (first, second, third) =
        tokio::join!(batcher.submit("sku", ()), clone.submit("sku", ()), batcher.submit("sku", ()));
    assert_eq!([first, second, third].map(|answer| answer.unwrap().unwrap()), [2, 2, 1]);
}

#[tokio::test]
async fn the_error_of_a_batch_works_with_the_question_mark_even_if_it_is_a_box() {
    use redlatch::recipes::BoxError;
    let batcher =
        Client::in_memory().batcher(|_, _: Vec<()>, _| async { Err::<Vec<()>, BoxError>("no database".into()) });
    let buy = async || Ok::<_, BoxError>(batcher.submit("sku", ()).await??);
    assert_eq!(buy().await.unwrap_err().to_string(), "no database");
}

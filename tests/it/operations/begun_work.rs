//! Work that has begun can finish during a shutdown, and new work is refused.

use std::fmt::Debug;
use std::time::Duration;

use futures_util::FutureExt;
use redlatch::recipes::{Reservation, Writes};
use redlatch::{Client, ErrorKind, Owner};
use test_support::{server_and_client, soon};

fn begin_shutdown(client: &Client) {
    assert!(client.shutdown().now_or_never().is_none());
}

#[track_caller]
fn assert_closed<T: Debug>(outcome: redlatch::Result<T>) {
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn work_under_run_may_use_the_client() {
    let (_server, client) = server_and_client().await;
    let work = async |_| {
        begin_shutdown(&client);
        assert_closed(tokio::spawn(client.mutex("spawned").lock()).await.unwrap());
        client.mutex("inner").lock().await?.release().await?;
        client.stock("sku").create(1).await
    };
    assert!(client.mutex("outer").lock().await.unwrap().run(work).await.unwrap().unwrap());
    soon("the shutdown ends", client.shutdown()).await;
}

#[tokio::test]
async fn an_owner_may_reenter_what_it_holds_and_take_nothing_else() {
    let (_server, client) = server_and_client().await;
    let owner = Owner::new();
    let (account, java) = (client.reentrant("account", &owner), client.redisson("java", &owner));
    let [written, read] = ["written", "read"].map(|name| client.rwlock(name).reentrant(&owner));
    let both = client.all(["a", "b"]).reentrant(&owner);
    let first = account.lock().await.unwrap();
    let held = tokio::try_join!(java.lock(), written.write().lock(), read.read().lock(), both.lock()).unwrap();
    begin_shutdown(&client);

    let second = soon("a re-entry", account.lock()).await.unwrap();
    first.release().await.unwrap();
    assert_eq!(account.try_lock().await.unwrap().unwrap().fence(), second.fence());
    let again = async { tokio::try_join!(java.lock(), written.read().lock(), read.read().lock(), both.lock()) };
    drop(soon("the re-entries", again).await.unwrap());

    assert_closed(client.reentrant("account", &Owner::new()).lock().await);
    assert_closed(client.reentrant("another", &owner).lock().await);
    assert_closed(client.all(["a", "c"]).reentrant(&owner).lock().await);
    assert_closed(read.write().lock().await);
    second.release().await.unwrap();
    assert_closed(account.lock().await);
    drop(held);
    soon("the shutdown ends", client.shutdown()).await;
}

#[tokio::test]
async fn calls_that_finish_work_are_admitted_until_the_client_stops() {
    for is_cut_short in [false, true] {
        let (_server, client) = server_and_client().await;
        let (stock, balance, page) = (client.stock("sku"), client.fenced("balance"), client.cache("page"));
        stock.create(3).await.unwrap();
        for id in ["paid", "abandoned"] {
            assert_eq!(stock.reserve(id, "ada", 1).await.unwrap(), Reservation::Reserved);
        }
        let guard = client.mutex("account").lock().await.unwrap();
        let (fence, value) = (guard.fence(), "7".to_owned());
        begin_shutdown(&client);

        assert_closed(stock.reserve("new", "ada", 1).await);
        assert_eq!(stock.confirm("paid").await.unwrap(), Reservation::Confirmed);
        assert_eq!(stock.cancel("abandoned").await.unwrap(), Reservation::Cancelled);
        guard.commit(Writes::new().increment("sold", 1)).await.unwrap();
        balance.write(fence, &value).await.unwrap();
        page.set(&value).await.unwrap();
        page.invalidate().await.unwrap();
        client.cache_many(["a", "b"]).invalidate().await.unwrap();

        if is_cut_short {
            assert!(!client.shutdown_within(Duration::ZERO).await.unwrap().has_stopped);
        } else {
            drop(guard);
            soon("the shutdown ends", client.shutdown()).await;
        }
        assert_closed(stock.confirm("paid").await);
        assert_closed(stock.cancel("abandoned").await);
        assert_closed(balance.write(fence, &value).await);
        assert_closed(page.set(&value).await);
        assert_closed(page.invalidate().await);
    }
}

#[tokio::test(start_paused = true)]
async fn closing_tells_a_leader_to_resign() {
    let client = Client::in_memory();
    let office = client.election("scheduler").candidate("ada").campaign().await.unwrap();
    let closing = client.closing();
    let term = tokio::spawn(office.run(|_| closing));
    tokio::time::sleep(Duration::from_secs(100)).await;
    assert!(!term.is_finished() && !client.is_closing());

    soon("the shutdown ends", client.shutdown()).await;
    term.await.unwrap().unwrap();
    assert!(client.is_closing() && client.closing().now_or_never().is_some());
    let of_a_dropped_client = Client::in_memory().closing();
    assert!(of_a_dropped_client.now_or_never().is_none());
}

#[cfg(feature = "blocking")]
mod blocking {
    use std::thread;
    use std::time::{Instant, SystemTime};

    use redlatch::blocking::Client;
    use redlatch::recipes::Submission::Ran;
    use redlatch::testing::Server;

    use test_support::{PATIENCE, millis};

    /// Begins a shutdown, waits until another thread is refused, and then takes a lock.
    fn work(client: &Client) -> redlatch::Result<()> {
        let (closing, other) = (client.clone(), client.clone());
        thread::spawn(move || closing.shutdown());
        let until_refused = move || {
            let began = Instant::now();
            while other.inspect("any").is_ok() {
                assert!(began.elapsed() < PATIENCE);
                thread::sleep(millis(5));
            }
        };
        thread::spawn(until_refused).join().unwrap();
        client.mutex("inner").lock()?.release()
    }

    #[test]
    fn closing_tells_a_leader_to_resign() {
        let client = Client::connect(redlatch::Memory::new()).unwrap();
        let office = client.election("scheduler").candidate("ada").campaign().unwrap();
        assert!(!client.is_closing());
        thread::scope(|scope| {
            let lead = |_| {
                client.closing();
                client.is_closing()
            };
            let term = scope.spawn(move || office.run(lead));
            assert_eq!(client.shutdown_within(PATIENCE), None);
            assert!(term.join().unwrap().unwrap());
        });
        client.closing();
    }

    #[tokio::test]
    async fn work_under_run_or_a_recipe_may_use_the_client() {
        let server = Server::start().await.unwrap();
        let ways: [fn(Client); 5] = [
            |client| client.mutex("outer").lock().unwrap().run(|_| work(&client)).unwrap().unwrap(),
            |client| {
                client
                    .job("job")
                    .run_tick(SystemTime::now(), |_| work(&client))
                    .unwrap()
                    .into_output()
                    .unwrap()
                    .unwrap()
            },
            |client| client.cache("page").get_or_load(|_| work(&client)).unwrap().unwrap(),
            |client| assert_eq!(client.idempotent("form").run(|_| work(&client)).unwrap().unwrap(), Ran(())),
            |client| {
                let sales = client.clone().batcher(move |_, items: Vec<()>, _| work(&client).map(|()| items));
                sales.submit("sku", ()).unwrap().unwrap();
            },
        ];
        for way in ways {
            let client = Client::connect(server.url()).unwrap();
            way(client.clone());
            assert_eq!(client.shutdown_within(PATIENCE), None);
        }
    }
}

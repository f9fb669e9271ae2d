//! The blocking client, inside and outside a runtime.

use std::cell::RefCell;
use std::sync::Mutex;
use std::thread;

use redlatch::blocking::{Client, Guard};
use redlatch::testing::{Direction, Flow, Relay, Server};
use redlatch::{ErrorKind, LossReason, Owner};
use test_support::{Deployment, PATIENCE, Raw, Topology, eventually, millis, secs, soon};

/// Runs `work` on a thread that has no runtime.
async fn outside_a_runtime(work: impl FnOnce() + Send + 'static) {
    let thread = thread::spawn(work);
    eventually("the thread ends", async || thread.is_finished()).await;
    thread.join().unwrap();
}

fn use_every_kind(client: &Client) {
    let mutex = client.mutex("mutex").label("mine").ttl(secs(20));
    let guard = mutex.lock().unwrap();
    assert!(mutex.try_lock().unwrap().is_none());
    assert!(mutex.try_lock_for(millis(20)).unwrap().is_none());
    assert_eq!(client.inspect("mutex").unwrap().holders[0].label, "mine");
    assert_eq!(client.list("m*").unwrap().len(), 1);
    guard.extend_to(secs(600)).unwrap();
    assert!(guard.valid_for() > secs(500));
    let (fence, lease) = (guard.fence(), guard.lease());
    let ticket = guard.detach(secs(20)).unwrap();
    assert_eq!(lease.lost(), LossReason::Released);
    let resumed = client.resume(&ticket).unwrap();
    assert_eq!(resumed.run(|lease| lease.fence()).unwrap(), fence);
    assert!(!client.force_release("mutex").unwrap());

    let owner = Owner::new();
    for lock in [client.reentrant("a", &owner), client.redisson("b", &owner)] {
        let (outer, inner) = (lock.lock().unwrap(), lock.lock().unwrap());
        assert_eq!(outer.fence(), inner.fence());
    }

    let rwlock = client.rwlock("rwlock");
    let writing: Guard = rwlock.write().lock().unwrap().into();
    assert!(writing.is_held() && rwlock.read().try_lock().unwrap().is_none());
    writing.release().unwrap();
    let _reading = rwlock.write().lock().unwrap().downgrade().unwrap();
    assert!(rwlock.read().try_lock().unwrap().is_some());
    assert!(rwlock.write().try_lock().unwrap().is_none());

    let _permits = client.semaphore("pool", 2).permits(2).lock().unwrap();
    assert!(client.semaphore("pool", 2).try_lock().unwrap().is_none());
    let _member = client.group("room", "red").lock().unwrap();
    assert!(client.group("room", "blue").try_lock().unwrap().is_none());
    let both = client.all(["x", "y"]).lock().unwrap();
    assert!(both.fence_of("y").is_some() && both.fence_of("z").is_none());

    let (prices, names) = (client.rwlock("prices").reentrant(&owner), client.all(["p", "q"]).reentrant(&owner));
    let _held = (prices.write().lock().unwrap(), names.lock().unwrap());
    assert!(prices.read().try_lock().unwrap().is_some() && names.try_lock().unwrap().is_some());

    let mut workers = client.semaphore("workers", 3).resizable().permits(3).lock().unwrap();
    workers.release_permits(2).unwrap();
    assert_eq!(workers.permits(), 1);
    assert!(client.semaphore("workers", 4).resizable().permits(3).try_lock().unwrap().is_some());

    let cart = client.mutex("cart").retain_for(secs(20));
    cart.lock().unwrap().release().unwrap();
    assert_eq!(client.stats().names["cart"].retained, 1);
    let guard = cart.lock().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| drop(client.mutex("cart").lock().unwrap()));
        guard.wanted();
        assert!(guard.is_held());
        drop(guard);
    });
}

#[test]
fn it_tells_its_health_and_what_a_shutdown_cut_short() {
    let client = Client::connect(redlatch::Memory::new()).unwrap();
    assert!(client.health().is_up() && client.deadlocks().unwrap().is_empty());
    let guard = client.all(["b", "a"]).lock().unwrap();
    assert!(guard.name() == "a" && guard.names().eq(["a", "b"]));
    let work = thread::spawn(move || guard.run(|lease| lease.lost()));
    assert_eq!(client.shutdown_within(millis(50)).unwrap().locks, ["a", "b"]);
    let error = work.join().unwrap().unwrap_err();
    assert!(error.kind() == ErrorKind::Lost && error.to_string().contains("shut down"), "{error}");
    client.shutdown();
    assert!(client.shutdown_within(secs(1)).is_none() && !client.health().is_up());
}

fn use_and_shut_down(url: &str) {
    let client = Client::connect(url).unwrap();
    use_every_kind(&client);
    let lease = client.mutex("last").lock().unwrap().lease();
    client.shutdown();
    // Some of these come after the client's thread has gone.
    for _ in 0..500 {
        assert_eq!(client.mutex("late").lock().unwrap_err().kind(), ErrorKind::Closed);
        assert_eq!(lease.lost(), LossReason::Released);
        lease.ending(secs(1));
        client.shutdown();
    }
}

#[tokio::test]
async fn everything_works_outside_a_runtime() {
    let server = Server::start().await.unwrap();
    let url = server.url();
    outside_a_runtime(move || use_and_shut_down(&url)).await;
}

#[tokio::test]
async fn everything_works_on_a_runtimes_only_thread() {
    let server = Server::start().await.unwrap();
    use_and_shut_down(&server.url());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn everything_works_in_a_task_and_in_spawn_blocking() {
    let server = Server::start().await.unwrap();
    let (url, same) = (server.url(), server.url());
    tokio::spawn(async move { use_and_shut_down(&url) }).await.unwrap();
    tokio::task::spawn_blocking(move || use_and_shut_down(&same)).await.unwrap();
}

#[tokio::test]
async fn threads_exclude_each_other_on_every_kind_of_target() {
    for topology in [Topology::Standalone, Topology::Pool, Topology::Cluster, Topology::Redlock(3)] {
        let deployment = Deployment::start(topology).await;
        let builder = redlatch::blocking::Builder::from(deployment.endpoint().builder());
        let clients = [(); 2].map(|()| builder.clone().connect().unwrap());
        let fences = Mutex::new(Vec::new());
        let work = |client: &Client| {
            for _ in 0..20 {
                let guard = client.mutex("job").try_lock_for(PATIENCE).unwrap().unwrap();
                let mut alone = fences.try_lock().expect("nobody else is inside");
                thread::yield_now();
                alone.push(guard.fence());
            }
        };
        thread::scope(|scope| {
            for client in clients.iter().chain(&clients) {
                scope.spawn(|| work(client));
            }
        });
        let fences = fences.into_inner().unwrap();
        assert!(fences.len() == 80 && fences.is_sorted_by(|a, b| a < b), "{topology:?}");
    }
}

#[tokio::test]
async fn a_guard_is_renewed_after_its_client_is_dropped_and_is_told_of_a_loss() {
    let server = Server::start().await.unwrap();
    let client = Client::builder(server.url()).ttl(secs(1)).connect().unwrap();
    let guard = client.mutex("job").lock().unwrap();
    drop(client);
    thread::sleep(secs(3));
    assert!(guard.is_held());
    server.run(&["DEL", "lock:job"]).await;
    assert_eq!(guard.lost(), LossReason::Refused);
    let refused = guard.run::<()>(|_| panic!("the work must not start"));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Lost);
}

#[tokio::test]
async fn a_drop_waits_for_redis_only_outside_a_runtime() {
    let server = Server::start().await.unwrap();
    let relay = Relay::start(server.addr()).unwrap();
    let builder = Client::builder(relay.url()).request_timeout(secs(600));
    let client = builder.ttl(secs(600)).connect().unwrap();
    let [inside, outside] = ["inside", "outside"].map(|name| client.mutex(name).lock().unwrap());
    relay.set(Direction::Requests, Flow::Hold);
    drop(inside);
    let lease = outside.lease();
    let dropping = thread::spawn(move || drop(outside));
    assert_eq!(lease.lost(), LossReason::Released);
    tokio::time::sleep(millis(200)).await;
    assert!(!dropping.is_finished());
    relay.restore();
    eventually("the drop returns", async || dropping.is_finished()).await;
    assert!(!server.exists("lock:outside").await && !server.exists("lock:inside").await);
}

#[tokio::test]
async fn a_panic_and_the_end_of_a_thread_release() {
    thread_local!(static KEPT: RefCell<Option<Guard>> = const { RefCell::new(None) });
    let server = Server::start().await.unwrap();
    let client = Client::builder(server.url()).ttl(secs(600)).connect().unwrap();
    let thread = thread::spawn(move || {
        KEPT.with_borrow_mut(|kept| *kept = Some(client.mutex("kept").lock().unwrap()));
        client.mutex("job").lock().unwrap().run(|_| panic!("on purpose"))
    });
    assert!(thread.join().map(|_: redlatch::Result<()>| ()).is_err());
    assert!(!server.exists("lock:job").await && !server.exists("lock:kept").await);
}

#[tokio::test]
async fn shutdown_wakes_a_thread_that_waits() {
    let server = Server::start().await.unwrap();
    let holder = redlatch::Client::connect(server.url()).await.unwrap();
    let _guard = holder.mutex("job").lock().await.unwrap();
    let client = Client::connect(server.url()).unwrap();
    let lock = client.mutex("job");
    let waiter = tokio::task::spawn_blocking(move || lock.lock());
    eventually("it waits", async || client.inspect("job").unwrap().waiters.len() == 1).await;
    client.shutdown();
    let error = soon("it wakes", waiter).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn the_client_stops_with_its_last_guard_although_a_lease_is_kept() {
    let server = Server::start().await.unwrap();
    let relay = Relay::start(server.addr()).unwrap();
    let client = Client::connect(relay.url()).unwrap();
    let guard = client.mutex("job").lock().unwrap();
    let lease = guard.lease();
    assert!(relay.connections() > 0);
    drop((client, guard));
    eventually("it hangs up", async || relay.connections() == 0).await;
    assert!(!server.exists("lock:job").await);
    assert_eq!(lease.lost(), LossReason::Released);
}

#[tokio::test]
async fn errors_keep_their_kinds() {
    let server = Server::start().await.unwrap();
    server.kill().await.unwrap();
    assert_eq!(Client::connect(server.url()).unwrap_err().kind(), ErrorKind::Unavailable);
    let lazy = Client::builder(server.url()).connect_lazy().unwrap();
    assert_eq!(lazy.mutex("").lock().unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn the_cache_and_submissions_run_their_work_on_the_callers_thread() {
    use redlatch::recipes::Submission::{Ran, Replayed};
    let (client, runs) = (Client::connect(redlatch::Memory::new()).unwrap(), std::cell::Cell::new(0));
    let work = |lease: redlatch::blocking::Lease| {
        assert!(lease.is_held());
        Ok::<_, Box<dyn std::error::Error>>(runs.replace(runs.get() + 1).to_string())
    };
    let (page, form) = (client.cache("page").local_for(secs(60)), client.idempotent("form"));
    assert_eq!(page.get_or_load(|_| Err::<String, _>(std::rc::Rc::new("down"))).unwrap(), Err("down".into()));
    assert_eq!([page.get_or_load(work), page.get_or_load(work)].map(|read| read.unwrap().unwrap()), ["0"; 2]);
    page.set(&"set".to_string()).unwrap();
    let load = |keys: Vec<String>| Ok::<_, ()>(keys.into_iter().map(|key| (key.clone(), key)).collect());
    let values = client.cache_many(["page", "other"]).get_or_load(load).unwrap().unwrap();
    assert_eq!([&values["page"], &values["other"]], ["set", "other"]);
    page.invalidate().unwrap();
    assert_eq!(
        (page.get::<String>().unwrap(), page.get_or_load_optional(|_| Ok::<Option<()>, ()>(None)).unwrap()),
        (None, Ok(None))
    );

    thread::scope(|scope| scope.spawn(|| form.run(|_| -> Result<(), ()> { panic!("as the test asks") })).join())
        .unwrap_err();
    let form = form.max_wait(PATIENCE);
    assert_eq!(
        [form.run(work), form.run(work)].map(|run| run.unwrap().unwrap()),
        [Ran("1".into()), Replayed("1".into())]
    );
    assert!(form.lookup::<String>().unwrap().is_some() && form.forget().unwrap());
    let outlasts = |lease: redlatch::blocking::Lease| Ok::<_, ()>(lease.lost().to_string());
    assert_eq!(form.work_timeout(millis(20)).run(outlasts).unwrap_err().kind(), ErrorKind::TimedOut);
}

#[tokio::test]
async fn the_other_recipes_work_without_a_runtime() {
    use redlatch::recipes::{Reservation, Writes};
    let server = Server::start().await.unwrap();
    let client = Client::connect(server.url()).unwrap();
    outside_a_runtime(move || {
        let stock = client.stock("sku").limit_per_buyer(1);
        assert!(stock.create(299).unwrap() && stock.add("more", 1).unwrap());
        assert!((0..300).all(|n| stock.reserve(&n.to_string(), &n.to_string(), 1).unwrap() == Reservation::Reserved));
        assert_eq!(stock.confirm("0").unwrap(), Reservation::Confirmed);
        assert_eq!(stock.cancel("1").unwrap(), Reservation::Cancelled);
        assert_eq!((stock.counts().unwrap().reserved, stock.list().map(Result::unwrap).count()), (298, 300));
        assert!(stock.remove().unwrap() && stock.list().map(|one| one.is_err()).eq([true]));

        let sales = client.batcher(|_, items: Vec<u32>, _| Ok::<_, ()>(items.iter().map(|item| 12 / item).collect()));
        assert_eq!(sales.submit("sku", 0).unwrap_err().kind(), ErrorKind::OutcomeUnknown);
        assert_eq!(sales.submit("sku", 4).unwrap(), Ok(3));

        let office = client.election("boss").candidate("ada").campaign().unwrap();
        assert!(client.election("boss").candidate("bob").try_campaign().unwrap().is_none());
        assert_eq!(client.election("boss").leader().unwrap().unwrap().term, office.fence());
        client.fenced("log").write(office.fence(), &"line".to_string()).unwrap();
        assert_eq!(client.fenced("log").read(office.fence()).unwrap(), Some("line".to_string()));
        assert_eq!(client.mutex("sku").lock().unwrap().commit(Writes::new().increment("sold", 2)).unwrap().sums, [2]);
        let tick =
            || client.job("report").run_tick(std::time::UNIX_EPOCH, |lease| lease.is_held()).unwrap().into_output();
        assert_eq!([tick(), tick()], [Some(true), None]);
    })
    .await;
}

#[tokio::test]
async fn a_sale_works_without_a_runtime() {
    use redlatch::recipes::{Event, EventKind, Reservation::*, Terms};
    let server = Server::start().await.unwrap();
    let client = Client::connect(server.url()).unwrap();
    outside_a_runtime(move || {
        let (sale, terms) = (client.sale("noon"), Terms::new().item("shirt", 5).item("cap", 5).events_for("orders"));
        assert!(sale.create(terms.clone()).unwrap() && sale.adjust("more", "cap", 1).unwrap());
        assert_eq!(sale.reserve("a", "ada", [("shirt", 1)]).unwrap(), Reserved);
        assert_eq!([sale.change("a", [("cap", 2)]).unwrap(), sale.extend("a", secs(60)).unwrap()], [Reserved; 2]);
        assert_eq!([sale.confirm("a", [("cap", 2)]).unwrap(), sale.cancel("a").unwrap()], [Confirmed; 2]);
        assert_eq!(sale.refund("a", "one", [("cap", 1)]).unwrap(), Refunded);
        assert_eq!((sale.available(["shirt", "cap"]).unwrap(), sale.of_buyer("ada").unwrap().len()), (vec![5, 5], 1));

        let unread = sale.rebuild(terms.clone(), || Err::<[redlatch::recipes::Order; 0], _>("the database is down"));
        assert_eq!(unread.unwrap_err().kind(), ErrorKind::LoadFailed);
        sale.rebuild(terms, || Ok::<_, String>([("b", "bob", [("shirt", 4)])])).unwrap();
        assert_eq!((sale.counts("shirt").unwrap().sold, sale.list().count()), (4, 2));

        // A consumer that panics must leave its lock and its events to the next.
        let events = sale.events("orders");
        let panicking = events.clone();
        let fails = |_, _| -> Result<(), String> { std::panic::resume_unwind(Box::new("the consumer fails")) };
        assert!(std::thread::spawn(move || panicking.consume(fails)).join().is_err());
        let mut kinds = Vec::new();
        let note = |batch: Vec<Event>, _| {
            kinds.extend(batch.into_iter().map(|event| event.kind));
            let client = client.clone();
            std::thread::spawn(move || client.shutdown());
        };
        events.consume(note).unwrap();
        assert_eq!((kinds.len(), kinds.last()), (6, Some(&EventKind::Rebuilt)));
    })
    .await;
}

#[test]
fn a_family_has_its_tags_and_its_types_and_knows_its_own_load() {
    let client = redlatch::blocking::Client::connect(redlatch::Memory::new()).unwrap();
    let prices = client.cache("price").version(2).json::<u32>();
    let read = |price: u32| prices.key(1).tags(["seller"]).get_or_load(|_| Ok::<_, ()>(price)).unwrap().unwrap();
    assert_eq!([read(1), read(2)], [1, 1]);
    client.invalidate_tag("seller").unwrap();
    assert_eq!(read(3), 3);
    prices.clear().unwrap();
    let load =
        |ids: Vec<u32>| Ok::<_, ()>(ids.into_iter().map(|id| (id, redlatch::recipes::Loaded::new(id * 10))).collect());
    assert_eq!(prices.keys([1, 2]).get_or_load(load).unwrap().unwrap(), [(1, 10), (2, 20)].into());

    let own = prices.key(3);
    let nested = own.get_or_load(|_| own.get_or_load(|_| Ok::<_, ()>(0)).map(Result::unwrap));
    assert_eq!(nested.unwrap().unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_holder_can_look_whether_its_lock_is_wanted() {
    let memory = redlatch::Memory::new();
    let ([one, other], alone) = ([(); 2].map(|()| Client::connect(memory.clone()).unwrap()), Client::in_memory());
    for (holder, rival) in [(&one, &other), (&alone, &alone)] {
        let guard = holder.mutex("index").lock().unwrap();
        let (lease, began) = (guard.lease(), std::time::Instant::now());
        assert!(!guard.is_wanted());
        thread::scope(|scope| {
            scope.spawn(|| drop(rival.mutex("index").lock().unwrap()));
            while !guard.is_wanted() && began.elapsed() < PATIENCE {
                thread::yield_now();
            }
            let seen = (guard.is_wanted(), guard.is_held());
            drop(guard);
            assert_eq!(seen, (true, true));
        });
        assert!(lease.is_wanted(), "a lease that is over counts as wanted");
    }
}

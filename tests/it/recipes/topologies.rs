//! Every recipe on every deployment.

use std::collections::HashMap;
use std::time::UNIX_EPOCH;

use redlatch::recipes::Submission::{Ran, Replayed};
use redlatch::recipes::{Reservation, Terms, Writes};
use test_support::{Deployment, Topology};

use super::commit::sale;
use super::election::next_leader;
use super::fenced::fence;
use super::idempotent::submit;
use super::job::runs;
use super::stock::{counts, listed};
use super::*;

/// Braces of every shape, to catch a record that strays from its lock's slot.
const KEYS: [&str; 6] = ["plain", "{tag}", "{}", "}{", "{open", "a b\n*é"];

async fn deploy(topology: Topology) -> (Deployment, Client, Client) {
    let deployment = Deployment::start(topology).await;
    let connect = || deployment.endpoint().builder().request_timeout(secs(10)).connect();
    let (a, b) = (connect().await.unwrap(), connect().await.unwrap());
    (deployment, a, b)
}

async fn elects(a: &Client, b: &Client, name: &str) {
    let mut changes = b.election(name).changes();
    let office = a.election(name).candidate("a").campaign().await.unwrap();
    let first = next_leader(&mut changes).await;
    assert_eq!((&*first.id, first.term), ("a", office.fence()));
    let successor = tokio::spawn(b.election(name).candidate("b").campaign());
    office.release().await.unwrap();
    let office = soon("a successor", successor).await.unwrap().unwrap();
    let second = next_leader(&mut changes).await;
    assert_eq!((&*second.id, second.term), ("b", office.fence()));
    assert!(second.term > first.term);
}

async fn keeps_records(a: &Client, b: &Client) {
    for key in KEYS {
        let (cache, other) = (a.cache(key), b.cache(key));
        let load = Gated::begin(|gate| async move { cache.get_or_load(|_| gate.work()).await }).await;
        let (read, _) = tokio::join!(get(&other, "wrong"), async {
            let hasty = other.clone().max_wait(test_support::millis(50));
            fails(hasty.get_or_load(never_run).await, ErrorKind::TimedOut);
            load.finish("loaded").await
        });
        assert_eq!(read, "loaded");
        a.cache(key).invalidate().await.unwrap();
        assert_eq!(get(&other, "again").await, "again");

        assert_eq!(submit(&a.idempotent(key), "order").await, Ran("order".into()));
        assert_eq!(submit(&b.idempotent(key), "wrong").await, Replayed("order".into()));
        assert!(runs(&a.job(key), 1).await && !runs(&b.job(key), 1).await);
        a.fenced(key).write(fence(2), &vec![2]).await.unwrap();
        fails_saying(b.fenced(key).write(fence(1), &vec![1]).await, ErrorKind::Lost, "larger fence");
        elects(a, b, key).await;
        sells(a, b, key).await;
        assert!(b.idempotent(key).forget().await.unwrap());
        assert_eq!(submit(&a.idempotent(key), "anew").await, Ran("anew".into()));
    }
    for key in KEYS {
        let [page, other] = [a, b].map(|client| client.cache(key).key("part").tags(KEYS).version(2));
        assert_eq!((&*get(&page, "tagged").await, &*get(&other, "wrong").await), ("tagged", "tagged"));
        b.invalidate_tag(key).await.unwrap();
        assert_eq!((&*get(&page, "again").await, &*get(&other, "wrong").await), ("again", "again"));
        b.cache(key).key("part").clear().await.unwrap();
        assert_eq!(page.get::<String>().await.unwrap(), None);
        get(&page.key(1), "member").await;
        b.cache(key).key("part").clear().await.unwrap();
        assert_eq!(page.key(1).get::<String>().await.unwrap(), None);
    }
    let loaded =
        |keys: Vec<String>| async { Ok::<_, Infallible>(keys.into_iter().map(|key| (key.clone(), key)).collect()) };
    let keys = || KEYS.into_iter().chain(["new", "{new}"]);
    for client in [a, b] {
        let values: HashMap<_, String> = client.cache_many(keys()).get_or_load(loaded).await.unwrap().unwrap();
        assert!(KEYS.iter().all(|&key| values[key] == "again") && values["new"] == "new" && values.len() == 8);
    }
    b.cache_many(keys()).invalidate().await.unwrap();
    for key in keys() {
        assert_eq!(a.cache(key).get::<String>().await.unwrap(), None);
        b.cache(key).set(&"set".to_string()).await.unwrap();
        assert_eq!(get(&a.cache(key).local_for(secs(600)).fail_open(), "wrong").await, "set");
    }
}

async fn sells(a: &Client, b: &Client, name: &str) {
    let (stock, other) = (a.stock(name), b.stock(name));
    stock.create(2).await.unwrap();
    assert_eq!(
        stock.clone().hold_for(test_support::millis(1)).reserve("brief", "ada", 2).await.unwrap(),
        Reservation::Reserved
    );
    eventually("it expires", async || other.reserve("paid", "bob", 1).await.unwrap() == Reservation::Reserved).await;
    assert_eq!(stock.confirm("paid").await.unwrap(), Reservation::Confirmed);
    assert_eq!((counts(&other).await, listed(&other).await.len()), ([1, 0, 1], 2));
    assert!(other.remove().await.unwrap());

    let (sale, other) = (a.sale(name), b.sale(name));
    sale.create(Terms::new().item(name, 2).events_for(name)).await.unwrap();
    assert_eq!(other.reserve("paid", "ada", [(name, 2)]).await.unwrap(), Reservation::Reserved);
    assert_eq!(sale.confirm("paid", [(name, 2)]).await.unwrap(), Reservation::Confirmed);
    assert_eq!(super::sale_events::drain(&other, name).await.len(), 2);
    sale.rebuild(Terms::new().item(name, 5), async || Ok::<_, Infallible>([("paid", "ada", [(name, 2)])]))
        .await
        .unwrap();
    assert_eq!(other.available([name]).await.unwrap(), [3]);
    assert!(other.remove().await.unwrap());
}

#[tokio::test]
async fn a_change_reaches_the_copies_on_every_node_of_a_cluster() {
    let (_deployment, a, b) = deploy(Topology::Cluster).await;
    for key in KEYS {
        let copied = b.cache(key).local_for(secs(600)).keep_for(secs(600));
        assert_eq!(get(&copied, "old").await, "old");
        a.cache(key).set(&"new".to_string()).await.unwrap();
        eventually("the copy is dropped", async || get(&copied, "wrong").await == "new").await;
    }
}

async fn commits(client: &Client) -> redlatch::Result<Vec<i64>> {
    Ok(client.mutex("{sku}").lock().await?.commit(sale()).await?.sums)
}

#[tokio::test]
async fn on_one_master() {
    for topology in [Topology::Standalone, Topology::Pool, Topology::Sentinel] {
        let (_deployment, a, b) = deploy(topology).await;
        keeps_records(&a, &b).await;
        assert_eq!(commits(&a).await.unwrap(), [-1]);
    }
}

#[tokio::test]
async fn on_a_cluster() {
    let (_deployment, a, b) = deploy(Topology::Cluster).await;
    keeps_records(&a, &b).await;
    assert_eq!(commits(&a).await.unwrap(), [-1]);
    let guard = a.mutex("{sku}").lock().await.unwrap();
    let elsewhere = Writes::new().set("stock", "1");
    fails_saying(guard.commit(elsewhere).await, ErrorKind::InvalidInput, "must share a hash tag");
}

#[tokio::test]
async fn on_a_cluster_a_waiter_is_woken_by_a_sharded_message() {
    let (deployment, a, b) = deploy(Topology::Cluster).await;
    let master = deployment.server_of("lock:__redlatch:cache:page").await;
    let sharded = !master.is_before_7().await;
    let cache = a.cache("page");
    let load = Gated::begin(|gate| async move { cache.get_or_load(|_| gate.work()).await }).await;
    let reader = tokio::spawn(async move { get(&b.cache("page"), "wrong").await });
    let (list, publish) = if sharded { ("SHARDCHANNELS", "spublish") } else { ("CHANNELS", "publish") };
    eventually("the reader listens", async || {
        master.query::<Vec<String>>(&["PUBSUB", list, "*}:cache:page"]).await.len() == 1
    })
    .await;
    // With nobody to hand the lock to, the only message is the recipe's.
    queued(master, 1).await;
    master.run(&["DEL", &master.keys("*:queue:*").await[0]]).await;
    let before = master.calls(publish).await;
    load.finish("loaded").await.unwrap().unwrap();
    assert!(master.calls(publish).await > before);
    assert_eq!(reader.await.unwrap(), "loaded");
}

#[tokio::test]
async fn through_twemproxy() {
    let (_deployment, a, b) = deploy(Topology::Twemproxy).await;
    keeps_records(&a, &b).await;
    fails_saying(commits(&a).await, ErrorKind::Unsupported, "proxy");
}

#[tokio::test]
async fn with_only_the_rights_that_the_manual_lists() {
    let server = Server::start().await.unwrap();
    let rights = crate::topology::access::acl_for(&["Recipes", "A stock", "Events of a sale"]);
    let only = "ACL SETUSER default resetchannels resetkeys nocommands".split(' ');
    server.run(&only.chain(rights.split(' ')).collect::<Vec<_>>()).await;
    keeps_records(&connect(&server.url()).await, &connect(&server.url()).await).await;
}

#[tokio::test]
async fn on_redlock_elections_work_and_the_rest_say_why_not() {
    let (_deployment, a, b) = deploy(Topology::Redlock(3)).await;
    elects(&a, &b, "scheduler").await;
    for refused in [
        a.cache("k").get_or_load(never_run).await.map(drop),
        a.cache("k").invalidate().await,
        a.idempotent("k").run(never_run).await.map(drop),
        a.job("k").run_tick(UNIX_EPOCH, never_run).await.map(drop),
        a.fenced("k").peek::<()>().await.map(drop),
        commits(&a).await.map(drop),
        a.stock("k").create(1).await.map(drop),
        a.sale("k").create(Terms::new()).await.map(drop),
        a.cache("k").fail_open().get::<()>().await.map(drop),
        a.cache_many(["k"]).invalidate().await,
    ] {
        fails_saying(refused, ErrorKind::Unsupported, "Redlock has no one master to");
    }
}

#[tokio::test]
async fn with_min_replicas_records_survive_a_failover() {
    let deployment = Deployment::start(Topology::Sentinel).await;
    let builder = deployment.endpoint().builder().request_timeout(secs(4));
    let client = builder.min_replicas(1).connect().await.unwrap();
    let (form, job, value) = (client.idempotent("form"), client.job("report"), client.fenced("value"));
    assert_eq!(submit(&form, "order").await, Ran("order".into()));
    assert!(runs(&job, 1).await);
    value.write(fence(2), &vec![2]).await.unwrap();
    client.mutex("other").lock().await.unwrap().commit(sale()).await.unwrap();
    deployment.arm_failover().await;
    deployment.servers()[0].kill().await.unwrap();

    let client = deployment.endpoint().builder().connect_lazy().unwrap();
    eventually("the replica takes over", async || client.cache("probe").invalidate().await.is_ok()).await;
    assert_eq!(submit(&client.idempotent("form"), "wrong").await, Replayed("order".into()));
    assert!(!runs(&client.job("report"), 1).await);
    assert_eq!(client.fenced("value").peek::<Vec<u8>>().await.unwrap(), Some(vec![2]));
    assert_eq!(commits(&client).await.unwrap(), [-2]);
}

#[tokio::test]
async fn with_min_replicas_an_unconfirmed_write_does_not_count() {
    let deployment = Deployment::start(Topology::Replicated).await;
    let client = deployment.endpoint().builder().min_replicas(1).connect().await.unwrap();
    let guard = client.mutex("{sku}").lock().await.unwrap();
    client.stock("sku").create(1).await.unwrap();
    deployment.servers()[1].pause().await.unwrap();

    // The repeat changes nothing, and must not count either.
    for _ in 0..2 {
        fails_saying(client.stock("sku").reserve("a", "ada", 1).await, ErrorKind::OutcomeUnknown, "min_replicas");
    }
    fails_saying(guard.commit(sale()).await, ErrorKind::OutcomeUnknown, "min_replicas");
    fails_saying(client.fenced("value").write(fence(1), &()).await, ErrorKind::OutcomeUnknown, "min_replicas");
    fails_saying(client.job("report").run_tick(UNIX_EPOCH, never_run).await, ErrorKind::Unavailable, "min_replicas");
    fails_saying(client.cache("page").invalidate().await, ErrorKind::Unavailable, "min_replicas");
}

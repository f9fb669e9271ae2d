//! What it costs to be safe on a Redis that has a replica, evicts keys, restarts or fails over.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use redlatch::recipes::{Bytes, Reservation, Submission};
use redlatch::testing::Server;
use redlatch::{Builder, Client};
use test_support::{Deployment, MASTER_NAME, Raw, Topology, eventually, millis, secs};
use tokio::time::sleep;

use crate::contender::connection;
use crate::race::{COLUMNS, Runner, compare, id_of};
use crate::report::{row, table};

const TASKS: usize = 64;
/// The results and the reservations of a whole run take less than half of this.
const MAXMEMORY_MB: usize = 400;

/// Each client must have a prefix or a server of its own.
async fn runners(builder: Builder) -> [(&'static str, Runner); 3] {
    let client = builder.connect().await.unwrap();
    client.stock("sku").create(1 << 40).await.unwrap();
    let own_name = |client: Client, task: usize, _| async move {
        client.mutex(task.to_string()).lock().await.unwrap().release().await.unwrap();
    };
    let reserve = |client: Client, _, number: u64| async move {
        assert_eq!(
            client.stock("sku").reserve(&id_of(number), &number.to_string(), 1).await.unwrap(),
            Reservation::Reserved
        );
    };
    let submit = |client: Client, _, number| async move {
        let work = |_| async { Ok::<_, Infallible>(Bytes::from_static(b"order placed")) };
        assert!(matches!(client.idempotent(id_of(number)).run(work).await, Ok(Ok(Submission::Ran(_)))));
    };
    [
        ("mutex, own names", Runner::new(client.clone(), own_name)),
        ("`reserve`", Runner::new(client.clone(), reserve)),
        ("`idempotent`", Runner::new(client, submit)),
    ]
}

/// Each critical section does a GET and then a SET, as in the other tables of one hot name.
async fn on_a_hot_name(builder: Builder, url: &str) -> Runner {
    let state = (builder.connect().await.unwrap(), connection(url).await);
    Runner::new(state, |(client, mut connection), _, _| async move {
        let guard = client.mutex("hot").lock().await.unwrap();
        let count: Option<u64> = redis::cmd("GET").arg("count").query_async(&mut connection).await.unwrap();
        redis::cmd("SET").arg("count").arg(count.unwrap_or(0) + 1).exec_async(&mut connection).await.unwrap();
        guard.release().await.unwrap();
    })
}

pub async fn with_a_replica() {
    const RIVAL: &str = "`min_replicas(0)`";
    table("With one replica, 64 tasks: calls a second", &COLUMNS);
    let deployment = Deployment::start(Topology::Replicated).await;
    let (url, unconfirmed) = (deployment.servers()[0].url(), || deployment.builder().prefix("hasty:").min_replicas(0));
    for ((work, ours), (_, theirs)) in runners(deployment.builder()).await.into_iter().zip(runners(unconfirmed()).await)
    {
        compare(work, TASKS, &ours, RIVAL, &[theirs]).await;
    }
    let (ours, theirs) = (on_a_hot_name(deployment.builder(), &url).await, on_a_hot_name(unconfirmed(), &url).await);
    compare("mutex, one hot name", TASKS, &ours, RIVAL, &[theirs]).await;
}

/// A server that has been given a little more than `MAXMEMORY_MB` of keys that expire.
async fn filled_with_pages(args: &[&str]) -> Server {
    let server = Server::builder().process().args(args.iter().copied()).start().await.unwrap();
    let (mut connection, page) = (connection(&server.url()).await, [0_u8; 1000]);
    for thousand in 0..MAXMEMORY_MB {
        let mut filling = redis::pipe();
        (0..1000).for_each(|number| _ = filling.set_ex(format!("page:{thousand}:{number}"), &page[..], 3600));
        filling.exec_async(&mut connection).await.unwrap();
    }
    server
}

pub async fn at_full_memory() {
    table("Under `volatile-lru` at full memory, 64 tasks: calls a second", &COLUMNS);
    let limit = ["--maxmemory", &format!("{MAXMEMORY_MB}mb"), "--maxmemory-policy", "volatile-lru"];
    let (evicting, roomy) = (filled_with_pages(&limit).await, filled_with_pages(&[]).await);
    assert_ne!(evicting.info("evicted_keys").await.unwrap(), "0");
    let [ours, theirs] = [&evicting, &roomy].map(|server| runners(Client::builder(server.url())));
    for ((work, ours), (_, theirs)) in ours.await.into_iter().zip(theirs.await) {
        compare(work, TASKS, &ours, "`noeviction`", &[theirs]).await;
    }
}

/// Eight tasks lock and release their own names throughout. Prints the longest time in which one of them got no grant,
/// and the same less the time that `fault` says Redis itself took.
async fn pause_after(what: &str, topology: Topology, fault: impl AsyncFnOnce(&Deployment) -> Duration) {
    let (deployment, is_over) = (Deployment::start(topology).await, AtomicBool::new(false));
    let client = deployment.builder().connect().await.unwrap();
    let task = async |task: usize| {
        let (mut pauses, mut failures, mut last) = (Vec::new(), 0, Instant::now());
        while !is_over.load(Relaxed) {
            match client.mutex(task.to_string()).lock().await {
                Ok(_) => pauses.push(std::mem::replace(&mut last, Instant::now()).elapsed()),
                Err(_) => failures += 1,
            }
            sleep(millis(5)).await;
        }
        pauses.sort_by(|one, other| other.cmp(one));
        (pauses[0], pauses[1], failures)
    };
    let story = async {
        sleep(secs(1)).await;
        let own_time = fault(&deployment).await;
        sleep(secs(12)).await;
        is_over.store(true, Relaxed);
        own_time
    };
    let (tasks, own_time) = tokio::join!(join_all((0..8).map(task)), story);
    let [longest, second] =
        [tasks.iter().map(|task| task.0).max(), tasks.iter().map(|task| task.1).max()].map(Option::unwrap);
    let seconds = |span: Duration| format!("{:.2} s", span.as_secs_f64());
    let failures = tasks.iter().map(|task| task.2).sum::<u32>().to_string();
    row(&[what.into(), seconds(longest), seconds(longest.saturating_sub(own_time)), seconds(second), failures]);
}

pub async fn pauses() {
    table(
        "The pause in grants after a fault",
        &["Fault", "Longest pause", "Beyond Redis's own", "Next longest", "Failed calls"],
    );
    for (place, topology) in [
        ("plain address", Topology::Replicated),
        ("Sentinel", Topology::Sentinel),
        ("Cluster", Topology::ReplicatedCluster),
    ] {
        for (what, is_killed) in [("freezes", false), ("dies", true)] {
            let stop_replica = async |deployment: &Deployment| {
                let replica = deployment.servers().last().unwrap();
                if is_killed { replica.kill().await } else { replica.pause().await }.unwrap();
                Duration::ZERO
            };
            pause_after(&format!("a replica {what}, {place}"), topology, stop_replica).await;
        }
    }
    let restart = async |deployment: &Deployment| {
        let killed = Instant::now();
        deployment.servers()[0].restart().await.unwrap();
        killed.elapsed()
    };
    pause_after("restart", Topology::Standalone, restart).await;
    // Redis's own time is from the promotion until the sentinels name the new master.
    let under_sentinel = async |deployment: &Deployment| {
        let (sentinel, replica) = (&deployment.sentinels()[0], &deployment.servers()[1]);
        let ask = async || sentinel.try_query::<()>(&["SENTINEL", "FAILOVER", MASTER_NAME]).await.is_ok();
        eventually("the failover begins", ask).await;
        eventually("the replica is promoted", async || replica.info("role").await.unwrap() == "master").await;
        let promoted = Instant::now();
        eventually("it is named", async || deployment.server_of("").await.addr() == replica.addr()).await;
        promoted.elapsed()
    };
    pause_after("`SENTINEL FAILOVER`", Topology::Sentinel, under_sentinel).await;
    let in_a_cluster = async |deployment: &Deployment| {
        let (asked, replica) = (Instant::now(), &deployment.servers()[3]);
        replica.run(&["CLUSTER", "FAILOVER"]).await;
        eventually("the replica is promoted", async || replica.info("role").await.unwrap() == "master").await;
        asked.elapsed()
    };
    pause_after("`CLUSTER FAILOVER`", Topology::ReplicatedCluster, in_a_cluster).await;
}

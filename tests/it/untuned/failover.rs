//! A replica takes over while clients sell, submit, tick and write. Nothing that they were told may be lost.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::UNIX_EPOCH;

use futures_util::future::join_all;
use parking_lot::Mutex;
use redlatch::{Fence, Guard, Result};
use test_support::MASTER_NAME;

use super::*;

/// Every name has this hash tag, so that on a Cluster one shard has them all.
const TAG: &str = "{shop}";

/// What the clients have been told.
#[derive(Default)]
struct Books {
    sold: Mutex<Vec<String>>,
    submitted: Mutex<Vec<String>>,
    ticks: Mutex<Vec<u64>>,
    written: AtomicU64,
    invalidated: Mutex<Vec<String>>,
    guards: Mutex<Vec<Guard>>,
    released: Mutex<Vec<String>>,
    is_closed: AtomicBool,
}

fn fence(number: u64) -> Fence {
    number.try_into().unwrap()
}

impl Books {
    /// One call of one trade. A call that fails has acknowledged nothing.
    async fn trade(&self, client: &Client, trade: usize, number: u64) -> Result<()> {
        let id = format!("{TAG}{trade}-{number}");
        match trade {
            0 => {
                let claimed = offer_tick(client, TAG, UNIX_EPOCH + secs(number)).await?;
                self.ticks.lock().extend(claimed.then_some(number));
            }
            1 => {
                client.fenced(TAG).write(fence(number), &number.to_string()).await?;
                self.written.store(number, Relaxed);
            }
            2 => {
                let _ =
                    client.idempotent(&id).run(|_| async { Ok::<_, Infallible>(String::from("done")) }).await?.unwrap();
                self.submitted.lock().push(id);
            }
            3 => {
                client.cache(&id).set(&String::from("old")).await?;
                sleep(millis(50)).await;
                client.cache(&id).invalidate().await?;
                self.invalidated.lock().push(id);
            }
            4 => {
                let guard = client.mutex(&id).try_lock().await?;
                self.guards.lock().extend(guard);
            }
            5 => {
                let guard = client.mutex(&id).lock().await?;
                sleep(millis(100)).await;
                guard.release().await?;
                self.released.lock().push(id);
            }
            _ => {
                let stock = client.stock(TAG);
                if stock.reserve(&id, &id, 1).await? == Reservation::Reserved
                    && stock.confirm(&id).await? == Reservation::Confirmed
                {
                    self.sold.lock().push(id);
                }
            }
        }
        Ok(())
    }

    async fn keep_trading(&self, client: &Client) {
        let one_trade = async |trade| {
            for number in (1..100_000).take_while(|_| !self.is_closed.load(Relaxed)) {
                let _ = self.trade(client, trade, number).await;
                sleep(millis(10)).await;
            }
        };
        join_all((0..10).map(one_trade)).await;
    }

    async fn until_more_is_sold(&self) {
        let before = self.sold.lock().len();
        eventually("the sale goes on", async || self.sold.lock().len() > before + 50).await;
    }

    async fn agree_with(self, auditor: &Client) {
        for id in self.sold.into_inner() {
            assert_eq!(auditor.stock(TAG).confirm(&id).await.unwrap(), Reservation::Confirmed, "{id}");
        }
        for key in self.submitted.into_inner() {
            assert!(!submits(auditor, &key).await, "{key} ran twice");
        }
        for tick in self.ticks.into_inner() {
            assert!(!offer_tick(auditor, TAG, UNIX_EPOCH + secs(tick)).await.unwrap(), "{tick} ran twice");
        }
        let value: String = auditor.fenced(TAG).peek().await.unwrap().unwrap();
        assert!(value.parse::<u64>().unwrap() >= self.written.into_inner());
        for key in self.invalidated.into_inner() {
            assert_eq!(auditor.cache(&key).get::<String>().await.unwrap(), None, "{key} came back");
        }
        for name in self.released.into_inner() {
            assert!(auditor.mutex(&name).try_lock().await.unwrap().is_some(), "{name} is held again");
        }
        for guard in self.guards.into_inner() {
            assert!(
                auditor.mutex(guard.name()).try_lock().await.unwrap().is_none(),
                "{} has two holders",
                guard.name()
            );
            assert!(guard.is_held());
        }
    }
}

/// `fail_over` is given the master and its replica.
async fn nothing_is_lost(topology: Topology, fail_over: impl AsyncFnOnce(&Deployment, &Server, &Server)) {
    let deployment = Deployment::start(topology).await;
    let master = deployment.server_of(TAG).await;
    let (replica, client) = (replica_of(&deployment, master).await, connect(deployment.builder()).await);
    client.stock(TAG).create(1_000_000).await.unwrap();
    let (holdings, books) = (Holdings::take(&client, TAG).await, Books::default());
    let fault = async {
        books.until_more_is_sold().await;
        fail_over(&deployment, master, replica).await;
        eventually("the replica takes over", async || is_master(replica).await).await;
        eventually("the client moves", async || replica.calls("evalsha").await > 100).await;
        books.until_more_is_sold().await;
        books.is_closed.store(true, Relaxed);
    };
    tokio::join!(books.keep_trading(&client), fault);
    let auditor = connect(deployment.builder()).await;
    books.agree_with(&auditor).await;
    holdings.are_kept_from(&auditor).await;
}

async fn ask_for_a_failover(deployment: &Deployment) {
    let ask = async || deployment.sentinels()[0].try_query::<()>(&["SENTINEL", "FAILOVER", MASTER_NAME]).await.is_ok();
    eventually("a sentinel begins the failover", ask).await;
}

async fn die_ahead_of_the_replica(deployment: &Deployment, master: &Server, replica: &Server) {
    deployment.arm_failover().await;
    cut_link(replica).await;
    sleep(millis(100)).await;
    master.kill().await.unwrap();
}

#[tokio::test]
async fn a_planned_failover_under_sentinel_loses_nothing() {
    nothing_is_lost(Topology::Sentinel, async |deployment, _, _| ask_for_a_failover(deployment).await).await;
}

#[tokio::test]
async fn a_takeover_in_a_cluster_loses_nothing() {
    let take_over = async |_: &_, _: &_, replica: &Server| replica.run(&["CLUSTER", "FAILOVER", "TAKEOVER"]).await;
    nothing_is_lost(Topology::ReplicatedCluster, take_over).await;
}

#[tokio::test]
async fn a_master_that_dies_ahead_of_its_replica_loses_nothing_under_sentinel() {
    nothing_is_lost(Topology::Sentinel, die_ahead_of_the_replica).await;
}

#[tokio::test]
async fn a_master_that_dies_ahead_of_its_replica_loses_nothing_in_a_cluster() {
    nothing_is_lost(Topology::ReplicatedCluster, die_ahead_of_the_replica).await;
}

#[tokio::test]
async fn a_client_that_is_cut_off_with_its_master_never_goes_on_alone() {
    for topology in [Topology::Sentinel, Topology::ReplicatedCluster] {
        let deployment = Deployment::start(topology).await;
        let (master, relays) = (deployment.server_of("lock:job").await, deployment.relays());
        let lock = connect(relays.builder().outage_limit(secs(1))).await.mutex("job");
        take(&lock).await.release().await.unwrap();
        relays.refuse();
        relays.to(master).restore();
        cut_link(replica_of(&deployment, master).await).await;
        let cut = Instant::now();
        while cut.elapsed() < secs(7) {
            assert_eq!(soon("a refusal", lock.try_lock()).await.unwrap_err().kind(), ErrorKind::Unavailable);
        }
        relays.restore();
        eventually("the witnesses consent", async || matches!(lock.try_lock().await, Ok(Some(_)))).await;
    }
}

#[tokio::test]
async fn consent_that_came_after_one_stall_does_not_count_in_the_next() {
    let deployment = Deployment::start(Topology::Sentinel).await;
    let (master, relays) = (deployment.server_of("lock:job").await, deployment.relays());
    let stock = connect(relays.builder().outage_limit(secs(1))).await.stock(TAG);
    stock.create(10).await.unwrap();
    // The connection to the master must stay, since a stall ends with its connection.
    let others = || relays.iter().filter(|relay| !std::ptr::eq(*relay, relays.to(master)));
    let cut_off_with_the_master = || others().for_each(|relay| relay.refuse());
    cut_off_with_the_master();
    cut_link(replica_of(&deployment, master).await).await;
    assert_eq!(stock.reserve("a", "ada", 1).await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    others().for_each(|relay| relay.restore());
    // The witnesses consent while no call waits, and then their word grows older than the client's patience.
    sleep(secs(5)).await;
    cut_off_with_the_master();
    assert_eq!(stock.reserve("b", "bob", 1).await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
}

#[tokio::test]
async fn the_first_call_of_a_new_client_waits_for_a_replica_that_its_master_has_lost() {
    let cluster = Deployment::start(Topology::ReplicatedCluster).await;
    let master = cluster.server_of("lock:job").await;
    let replica = replica_of(&cluster, master).await;
    let replica_id: String = replica.query(&["CLUSTER", "MYID"]).await;
    // A node names a replica only once gossip has shown that to have received something, and the client may ask any node.
    for node in cluster.servers() {
        let slots = async || format!("{:?}", node.query::<redis::Value>(&["CLUSTER", "SLOTS"]).await);
        eventually("the node names the replica", async || slots().await.contains(&replica_id)).await;
    }
    cut_link(replica).await;
    let (client, asked) = (Client::builder(master.url()).connect_lazy().unwrap(), Instant::now());
    let _held = take(&client.mutex("job")).await;
    assert!(asked.elapsed() >= secs(3));
}

#[tokio::test]
async fn a_result_is_stored_after_a_failover_that_outlasts_its_lease() {
    let deployment = Deployment::start(Topology::Sentinel).await;
    deployment.arm_failover().await;
    for sentinel in deployment.sentinels() {
        sentinel.run(&["SENTINEL", "SET", MASTER_NAME, "down-after-milliseconds", "5000"]).await;
    }
    let client = connect(deployment.builder().ttl(TTL).outage_limit(secs(1))).await;
    let work = async |_| deployment.servers()[0].kill().await.map(|()| String::from("done"));
    assert!(matches!(client.idempotent("form").run(work).await, Ok(Ok(Submission::Ran(_)))));
    eventually("a new client reaches the new master", async || deployment.builder().connect().await.is_ok()).await;
    assert!(!submits(&connect(deployment.builder()).await, "form").await);
}

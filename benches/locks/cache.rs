//! The cache, with values of 1 KB, beside plain commands.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use redis::AsyncCommands;
use redlatch::Client;
use redlatch::recipes::Bytes;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::contender::{connections, redlatch};
use crate::race::{COLUMNS, Runner, compare};
use crate::report::{row, table, whole};
use crate::server::Bench;

const TASKS: usize = 64;
const PAGE: usize = 50;
const HOUR: Duration = Duration::from_secs(3600);
static VALUE: [u8; 1024] = [b'x'; 1024];

async fn never_loads<T, V>(_: T) -> Result<V, Infallible> {
    panic!("every read is a hit")
}

/// The tasks' keys, each with a value in the cache and another at the bare key.
async fn filled(bench: &Bench, client: &Client) -> Arc<[String]> {
    let keys: Arc<[String]> = (0..TASKS).map(|task| format!("product:{task}")).collect();
    let [mut connection, _] = connections(&bench.urls[0]).await;
    for key in &*keys {
        client.cache(key).keep_for(HOUR).set(&Bytes::from_static(&VALUE)).await.unwrap();
        let () = connection.set(key, &VALUE[..]).await.unwrap();
    }
    keys
}

pub async fn speed(bench: &Bench) {
    table("The cache: calls a second", &COLUMNS);
    bench.flush().await;
    let client = redlatch(&bench.urls).await;
    let (keys, plain) = (filled(bench, &client).await, connections(&bench.urls[0]).await);
    let with_keys = || plain.clone().map(|connection| (connection, keys.clone()));

    let hits = |local_for| {
        Runner::new((client.clone(), keys.clone()), move |(client, keys), task, _| async move {
            let cache = client.cache(&keys[task]).keep_for(HOUR).local_for(local_for);
            let Ok::<Bytes, _>(value) = cache.get_or_load(never_loads).await.unwrap();
            assert_eq!(value.len(), VALUE.len());
        })
    };
    let get = with_keys().map(|state| {
        Runner::new(state, |(mut connection, keys), task, _| async move {
            assert_eq!(connection.get::<_, Vec<u8>>(&keys[task]).await.unwrap().len(), VALUE.len());
        })
    });
    compare("Hits, 64 tasks on their own keys", TASKS, &hits(Duration::ZERO), "`GET`", &get).await;
    compare("Hits with `local_for`", TASKS, &hits(HOUR), "`GET`", &get).await;
    let moka = moka::sync::Cache::builder().max_capacity(10_000).time_to_live(HOUR).build();
    keys.iter().for_each(|key| moka.insert(key.clone(), Bytes::from_static(&VALUE)));
    let moka = Runner::new((Arc::new(moka), keys.clone()), |(moka, keys), task, _| async move {
        assert_eq!(moka.get(&keys[task]).unwrap().len(), VALUE.len());
    });
    compare("The same", TASKS, &hits(HOUR), "moka alone", &[moka]).await;

    let many = Runner::new((client.clone(), keys.clone()), |(client, keys), _, _| async move {
        let Ok::<HashMap<_, Bytes>, _>(page) = client.cache_many(&keys[..PAGE]).get_or_load(never_loads).await.unwrap();
        assert_eq!(page.len(), PAGE);
    });
    let mget = with_keys().map(|state| {
        Runner::new(state, |(mut connection, keys), _, _| async move {
            assert_eq!(connection.mget::<_, Vec<Vec<u8>>>(&keys[..PAGE]).await.unwrap().len(), PAGE);
        })
    });
    compare("50 keys with `cache_many`, one task", 1, &many, "`MGET`", &mget).await;
    compare("The same, 64 tasks", TASKS, &many, "`MGET`", &mget).await;
    bench.flush().await;
}

/// 64 tasks read 8 keys, whose loads take 20 ms, while the server is frozen for 10 s.
pub async fn outage(bench: &Bench) {
    table(
        "Redis away for 10 s, with `fail_open` and `local_for`",
        &[
            "Pages",
            "Failed",
            "Most loads of a key at once",
            "First page answered without Redis",
            "Longest page begun after that",
        ],
    );
    let client = redlatch(&bench.urls).await;
    let (running, most): (Arc<[AtomicUsize; 8]>, Arc<AtomicUsize>) = Default::default();
    let page = {
        let most = most.clone();
        move |key: usize| {
            let cache = client.cache(key.to_string()).local_for(Duration::from_millis(200)).fail_open();
            let (running, most) = (running.clone(), most.clone());
            let load = async move |_| {
                most.fetch_max(running[key].fetch_add(1, SeqCst) + 1, SeqCst);
                sleep(Duration::from_millis(20)).await;
                running[key].fetch_sub(1, SeqCst);
                Ok::<_, Infallible>(Bytes::from_static(&VALUE))
            };
            async move { cache.get_or_load(load).await.is_ok() }
        }
    };
    futures_util::future::join_all((0..8).map(&page)).await;
    bench.server.pause().await.unwrap();
    let paused = Instant::now();
    let task = |task: usize| {
        let page = page.clone();
        async move {
            let mut pages = Vec::new();
            while paused.elapsed() < Duration::from_secs(10) {
                pages.push((paused.elapsed(), page(task % 8).await, paused.elapsed()));
                sleep(Duration::from_millis(5)).await;
            }
            pages
        }
    };
    let pages = JoinSet::from_iter((0..TASKS).map(task)).join_all().await.concat();
    bench.server.resume().await.unwrap();
    let timed_out = pages
        .iter()
        .filter(|(began, _, ended)| *ended - *began > Duration::from_secs(1))
        .map(|page| page.2)
        .min()
        .unwrap();
    let longest =
        pages.iter().filter(|page| page.0 >= timed_out).map(|(began, _, ended)| *ended - *began).max().unwrap();
    let failed = pages.iter().filter(|page| !page.1).count();
    row(&[
        whole(pages.len() as f64),
        failed.to_string(),
        most.load(SeqCst).to_string(),
        format!("after {timed_out:.1?}"),
        format!("{longest:.0?}"),
    ]);
}

//! The cache, with values of 1 KB, beside plain commands.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use redis::AsyncCommands;
use redlatch::recipes::{Bytes, Cache};
use redlatch::{Client, Lease};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::contender::{connections, redlatch};
use crate::race::{COLUMNS, Runner, compare};
use crate::report::{median, row, table, times, whole};
use crate::server::Bench;

const TASKS: usize = 64;
const PAGE: usize = 50;
const HOUR: Duration = Duration::from_secs(3600);
static VALUE: [u8; 1024] = [b'x'; 1024];

async fn never_loads(_: Lease) -> Result<Bytes, Infallible> {
    panic!("every read is a hit")
}

async fn never_loads_many<Id>(_: Vec<Id>) -> Result<HashMap<Id, Bytes>, Infallible> {
    panic!("every read is a hit")
}

async fn hit(cache: Cache) {
    let Ok(value) = cache.get_or_load(never_loads).await.unwrap();
    assert_eq!(value.len(), VALUE.len());
}

/// A product's tags: one of its own, one that it shares with a few others, and one that all have.
fn tags_of(product: usize) -> [String; 3] {
    [format!("product:{product}"), format!("seller:{}", product % 8), "catalogue".into()]
}

/// Enough keys for each task to read its own. Each has a value at the bare key, and one in the cache: by itself, in a family, and with tags.
async fn filled(bench: &Bench, client: &Client) -> Arc<[String]> {
    let keys: Arc<[String]> = (0..TASKS * PAGE).map(|number| format!("page:{number}")).collect();
    let [mut connection, _] = connections(&bench.urls[0]).await;
    for (number, key) in keys.iter().enumerate() {
        let tagged = client.cache("tagged").key(number).tags(tags_of(number));
        for cache in [client.cache(key), client.cache("product").key(number), tagged] {
            cache.keep_for(HOUR).set(&Bytes::from_static(&VALUE)).await.unwrap();
        }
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

    let by_key = Runner::new((client.clone(), keys.clone()), |(client, keys), task, _| hit(client.cache(&keys[task])));
    // A service keeps its families in its shared state.
    let family = |name, local_for| Arc::new(client.cache(name).keep_for(HOUR).local_for(local_for));
    let in_a_family =
        |local_for| Runner::new(family("product", local_for), |products, task, _| hit(products.key(task)));
    let tags: Arc<[_]> = (0..TASKS).map(tags_of).collect();
    let with_tags = |local_for| {
        let state = (family("tagged", local_for), tags.clone());
        Runner::new(state, |(products, tags), task, _| hit(products.key(task).tags(&tags[task])))
    };
    let get = with_keys().map(|state| {
        Runner::new(state, |(mut connection, keys), task, _| async move {
            assert_eq!(connection.get::<_, Vec<u8>>(&keys[task]).await.unwrap().len(), VALUE.len());
        })
    });
    compare("Hits, 64 tasks on their own keys", TASKS, &by_key, "`GET`", &get).await;
    compare("The same in a family", TASKS, &in_a_family(Duration::ZERO), "`GET`", &get).await;
    let untagged = [in_a_family(Duration::ZERO)];
    compare("The same with three tags", TASKS, &with_tags(Duration::ZERO), "no tags", &untagged).await;
    let moka = moka::sync::Cache::builder().max_capacity(10_000).time_to_live(HOUR).build();
    keys.iter().for_each(|key| moka.insert(key.clone(), Bytes::from_static(&VALUE)));
    let moka = [Runner::new((Arc::new(moka), keys.clone()), |(moka, keys), task, _| async move {
        assert_eq!(moka.get(&keys[task]).unwrap().len(), VALUE.len());
    })];
    compare("Hits with `local_for`, in a family", TASKS, &in_a_family(HOUR), "moka alone", &moka).await;
    compare("The same with three tags", TASKS, &with_tags(HOUR), "moka alone", &moka).await;

    // No two tasks read the same key, or they would share their reads.
    let many = Runner::new(family("product", Duration::ZERO), |products, task, _| async move {
        let Ok(page) = products.keys(task * PAGE..(task + 1) * PAGE).get_or_load(never_loads_many).await.unwrap();
        assert_eq!(page.len(), PAGE);
    });
    let mget = with_keys().map(|state| {
        Runner::new(state, |(mut connection, keys), task, _| async move {
            assert_eq!(connection.mget::<_, Vec<Vec<u8>>>(&keys[task * PAGE..][..PAGE]).await.unwrap().len(), PAGE);
        })
    });
    compare("50 keys of a family, one task", 1, &many, "`MGET`", &mget).await;
    compare("The same, 64 tasks", TASKS, &many, "`MGET`", &mget).await;
    bench.flush().await;
}

/// Loads the values of so many ids, and adds to `loads` how many it was asked for.
async fn load_all(cache: &Cache, ids: std::ops::Range<usize>, value: Bytes, loads: &AtomicUsize) {
    let load = async |ids: Vec<usize>| {
        loads.fetch_add(ids.len(), SeqCst);
        sleep(Duration::from_millis(20)).await;
        Ok::<_, Infallible>(ids.into_iter().map(|id| (id, value.clone())).collect())
    };
    let Ok(values) = cache.keys(ids.clone()).get_or_load(load).await.unwrap();
    assert_eq!(values.len(), ids.len());
}

pub async fn at_scale(bench: &Bench) {
    table("8 clients ask for the same cold keys at once", &["Keys", "Loads", "Time", "Time for each key"]);
    for keys in [1_000, 3_000, 10_000] {
        bench.flush().await;
        let (loads, mut reads) = (Arc::new(AtomicUsize::new(0)), Vec::new());
        for _ in 0..8 {
            let (cache, loads) = (redlatch(&bench.urls).await.cache("product").keep_for(HOUR), loads.clone());
            reads.push(async move { load_all(&cache, 0..keys, Bytes::from_static(&VALUE), &loads).await });
        }
        let began = Instant::now();
        JoinSet::from_iter(reads).join_all().await;
        let took = began.elapsed();
        let each = took / keys as u32;
        row(&[whole(keys as f64), whole(loads.load(SeqCst) as f64), format!("{took:.2?}"), format!("{each:.0?}")]);
    }

    table("`invalidate_tag`, with values of 1 byte", &["Values with the tag", "Median time", "Against ten values"]);
    bench.flush().await;
    let (client, mut over_ten) = (redlatch(&bench.urls).await, None);
    for values in [10, 1_000_000] {
        let tag = values.to_string();
        let cache = client.cache(&tag).keep_for(HOUR).tags([&tag]);
        for first in (0..values).step_by(10_000) {
            load_all(&cache, first..values.min(first + 10_000), Bytes::from_static(b"x"), &AtomicUsize::new(0)).await;
        }
        assert!(cache.key(0).get::<Bytes>().await.unwrap().is_some());
        let mut seconds = Vec::new();
        for _ in 0..1000 {
            let began = Instant::now();
            client.invalidate_tag(&tag).await.unwrap();
            seconds.push(began.elapsed().as_secs_f64());
        }
        assert!(cache.key(0).get::<Bytes>().await.unwrap().is_none());
        let took = median(seconds);
        let ratio = took / *over_ten.get_or_insert(took);
        row(&[whole(values as f64), format!("{:.0?}", Duration::from_secs_f64(took)), times(ratio)]);
    }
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

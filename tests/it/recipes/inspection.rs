//! An operator can see and free the lock of any recipe.

use std::time::SystemTime;

use super::*;

on_each_store! {
    the_locks_of_recipes_are_listed_inspected_and_forced,
}

async fn the_locks_of_recipes_are_listed_inspected_and_forced(store: Store) {
    let (_server, client) = store.start().await;
    let (cache, form, job) = (client.cache("k"), client.idempotent("k"), client.job("k"));
    let _load = Gated::begin(|gate| async move { cache.get_or_load(|_| gate.work()).await }).await;
    let _order = Gated::begin(|gate| async move { form.run(|_| gate.work()).await }).await;
    let _tick = Gated::begin(|gate| async move { job.run_tick(SystemTime::now(), |_| gate.work()).await }).await;
    let _office = client.election("k".repeat(1024)).candidate("ada").campaign().await.unwrap();

    let names: Vec<_> = client.list("*").await.unwrap().into_iter().map(|lock| lock.name).collect();
    let election = format!("__redlatch:election:{}", "k".repeat(1024));
    assert_eq!(names, ["__redlatch:cache:k", &election, "__redlatch:idempotent:k", "__redlatch:job:k"]);
    for name in names {
        assert_eq!(client.inspect(&name).await.unwrap().holders[0].process, std::process::id());
        assert!(client.force_release(&name).await.unwrap());
    }
    assert_eq!(client.list("*").await.unwrap(), []);
    assert_eq!(get(&client.cache("k"), "loaded").await, "loaded");
    fails_saying(client.force_release("__redlatch:{1}:fence").await, ErrorKind::InvalidInput, "__redlatch");
}

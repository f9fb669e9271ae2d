//! Readers and writers of a few cached values. The source changes all the time, so a load gives the time at which it read.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use redlatch::recipes::{Cache, Json, Loaded};
use tokio::time::sleep;

use super::{Host, Task};
use crate::history::recipes::{Answer, CacheKey, LOCAL_FOR, Origin, Request};

const KEYS: [CacheKey; 7] = [
    CacheKey::Plain,
    CacheKey::FailOpen,
    CacheKey::Local,
    CacheKey::Second,
    CacheKey::Tagged,
    CacheKey::TaggedLocal,
    CacheKey::TaggedByLoad,
];

fn name_of(key: CacheKey) -> String {
    format!("{key:?}")
}

async fn load(host: Arc<dyn Host>, takes: Duration) -> Result<Json<Origin>, Infallible> {
    let read = host.now();
    sleep(takes).await;
    Ok(Json(Origin::Loaded(read)))
}

impl Task {
    /// Each call is of one of two versions, as during a deploy. The name of a tagged key is that of its family and of its tag.
    fn cache(&mut self, key: CacheKey) -> Cache {
        let cache = self.worker.client.cache(name_of(key)).version(self.rng.u32(0..2));
        match key {
            CacheKey::Plain | CacheKey::Second => cache,
            CacheKey::FailOpen => cache.fail_open(),
            CacheKey::Local => cache.local_for(LOCAL_FOR),
            CacheKey::Tagged => cache.key(1).tags([name_of(key)]),
            CacheKey::TaggedLocal => cache.key(1).tags([name_of(key)]).local_for(LOCAL_FOR),
            CacheKey::TaggedByLoad => cache.key(1),
        }
    }

    pub(super) async fn read_cache(&mut self) {
        let key = self.rng.choice(KEYS).unwrap();
        if key == CacheKey::Second {
            return self.read_many([CacheKey::Plain, key]).await;
        }
        let (cache, host, takes, spawns) =
            (self.cache(key), self.worker.host.clone(), self.work_time(), self.rng.bool());
        let read = async |_| {
            let tags = (key == CacheKey::TaggedByLoad).then(|| name_of(key));
            let load = move |_| async move { load(host, takes).await.map(|value| Loaded::new(value).tags(tags)) };
            let Ok(Json(origin)) = if spawns { cache.get_or_spawn(load).await } else { cache.get_or_load(load).await }?;
            Ok(Answer::Values(vec![origin]))
        };
        self.ask(Request::Read(vec![key]), read).await;
    }

    async fn read_many(&mut self, keys: [CacheKey; 2]) {
        let (cache, host, takes) =
            (self.worker.client.cache_many(keys.map(name_of)), self.worker.host.clone(), self.work_time());
        let load_many = move |names: Vec<String>| {
            let loading = load(host.clone(), takes);
            async move {
                let Ok(Json(origin)) = loading.await;
                Ok::<_, Infallible>(names.into_iter().map(|name| (name, Json(origin))).collect::<HashMap<_, _>>())
            }
        };
        let read = async |_| {
            let Ok(values) = cache.get_or_load(load_many).await?;
            Ok(Answer::Values(keys.map(|key| values[&name_of(key)].0).into()))
        };
        self.ask(Request::Read(keys.into()), read).await;
    }

    pub(super) async fn change_cache(&mut self) {
        let key = self.rng.choice(KEYS).unwrap();
        let (client, cache) = (self.worker.client.clone(), self.cache(key));
        if self.one_in(3) {
            let cache = cache.tags(key.is_tagged().then(|| name_of(key)));
            self.ask(Request::Set(key), async |id| cache.set(&Json(Origin::Set(id))).await.map(|()| Answer::Done))
                .await;
            return;
        }
        let way = if key.is_tagged() { self.rng.u8(0..3) } else { 0 };
        let invalidate = async |_| {
            match way {
                0 => cache.invalidate().await?,
                1 => client.invalidate_tag(name_of(key)).await?,
                _ => client.cache(name_of(key)).clear().await?,
            }
            Ok(Answer::Done)
        };
        self.ask(Request::Invalidate(key), invalidate).await;
    }
}

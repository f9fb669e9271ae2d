//! Each kind of hold, and the options that Redis sees.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};

use super::scene::{Scene, play};
use crate::fixtures::hours;
use crate::raw::Raw;

#[tokio::test]
async fn mutex() {
    play("mutex", async |scene| {
        let guard = scene.ada.mutex("stock").label("night shift, 100% é").lock().await.unwrap();
        scene.show("held, with a label").await;
        scene.note(&format!("the guard's fence is {}", guard.fence()));
        let counter: u64 = scene.server.query(&["GET", "lock:__redlatch:{41171}:fence"]).await;
        assert!(counter >= guard.fence().get());
        guard.release().await.unwrap();
        scene.show("released").await;
        let _guard = scene.bob.mutex("stock").try_lock().await.unwrap().unwrap();
        scene.show("taken by another, with no label").await;
    })
    .await;
}

#[tokio::test]
async fn all() {
    play("all", async |scene| {
        let _guard = scene.ada.all(["{sku}b", "{sku}a", "{}odd name"]).lock().await.unwrap();
        scene.show("three names, two of them in one slot").await;
    })
    .await;
}

#[tokio::test]
async fn reentrant() {
    play("reentrant", async |scene| {
        let owner = "order:7%".parse().unwrap();
        let first = scene.ada.reentrant("stock", &owner).lock().await.unwrap();
        scene.show("held").await;
        let _second = scene.bob.reentrant("stock", &owner).ttl(hours(3)).label("again").lock().await.unwrap();
        scene.show("entered again by another client, for 3h").await;
        first.release().await.unwrap();
        scene.show("the first has left").await;
    })
    .await;
}

#[tokio::test]
async fn redisson() {
    play("redisson", async |scene| {
        for name in ["stock", "{sku}stock"] {
            let guard = scene.ada.redisson(name, &"ada:1".parse().unwrap()).lock().await.unwrap();
            scene.show(&format!("{name} is held")).await;
            guard.release().await.unwrap();
            scene.show("released").await;
        }
        let _guard = scene.ada.redisson("stock", &"ada:1".parse().unwrap()).lock().await.unwrap();
        tokio::spawn(scene.bob.redisson("stock", &"bob:1".parse().unwrap()).lock());
        scene.note_listener("stock}").await;
        scene.show("held again, and its waiter does not queue").await;
    })
    .await;
}

#[tokio::test]
async fn rwlock() {
    play("rwlock", async |scene| {
        let writing = scene.ada.rwlock("stock").write().label("prices").lock().await.unwrap();
        scene.show("a writer").await;
        let _reading = writing.downgrade().await.unwrap();
        scene.show("downgraded").await;
        let _other = scene.bob.rwlock("stock").read().ttl(hours(3)).lock().await.unwrap();
        scene.show("a second reader, for 3h").await;
    })
    .await;
}

#[tokio::test]
async fn semaphore() {
    play("semaphore", async |scene| {
        let three = scene.ada.semaphore("stock", 5).permits(3).lock().await.unwrap();
        let _one = scene.bob.semaphore("stock", 5).lock().await.unwrap();
        scene.show("three permits and one, of five").await;
        three.release().await.unwrap();
        scene.show("the three are back").await;
    })
    .await;
}

#[tokio::test]
async fn group() {
    play("group", async |scene| {
        let _first = scene.ada.group("stock", "équipe 100%").lock().await.unwrap();
        let _second = scene.bob.group("stock", "équipe 100%").lock().await.unwrap();
        scene.show("two members of a group whose name needs escaping").await;
    })
    .await;
}

#[tokio::test]
async fn min_hold() {
    play("min-hold", async |scene| {
        let guard = scene.ada.mutex("stock").min_hold(hours(3)).lock().await.unwrap();
        scene.show("held, for 3h at least").await;
        guard.release().await.unwrap();
        scene.show("released early").await;
    })
    .await;
}

#[tokio::test]
async fn release_on_disconnect() {
    play("release-on-disconnect", async |scene| {
        let _guard = scene.bob.mutex("stock").release_on_disconnect(hours(1)).lock().await.unwrap();
        scene.show("held, with a grace of 1h").await;
        scene.note_bob_listening().await;
    })
    .await;
}

/// Notes the lines of its body, and checks the rest.
fn note_ticket(scene: &mut Scene, ticket: &str) {
    let [version, body, check] = ticket.split('.').collect::<Vec<_>>().try_into().unwrap();
    assert_eq!(check, &sha1_smol::Sha1::from(body).digest().to_string()[..8]);
    for line in String::from_utf8(BASE64.decode(body).unwrap()).unwrap().split('\n') {
        let mut words: Vec<_> = line.split(' ').map(String::from).collect();
        // What is left of max_hold and min_hold.
        for word in words.iter_mut().skip(11).take(2) {
            if let Ok(left_ms) = word.parse() {
                *word = format!("<{}>", scene.normaliser.span(left_ms));
            }
        }
        scene.note(&format!("ticket {version} {:?}", words.join(" ")));
    }
}

#[tokio::test]
async fn tickets() {
    play("tickets", async |scene| {
        let guard = scene.ada.mutex("stock").label("night shift").lock().await.unwrap();
        scene.show("held").await;
        let ticket = guard.detach(hours(3)).await.unwrap();
        scene.show("detached for 3h").await;
        note_ticket(scene, &ticket.to_string());
        let resumed = scene.bob.resume(&ticket).await.unwrap();
        scene.show("resumed by another").await;
        resumed.release().await.unwrap();

        let bounded = scene.ada.all(["a", "b c"]).renew(false).max_hold(hours(4)).min_hold(hours(1));
        let ticket = bounded.lock().await.unwrap().detach(hours(3)).await.unwrap();
        scene.show("two names with hold bounds and no renewal, detached").await;
        note_ticket(scene, &ticket.to_string());

        scene.server.run(&["FLUSHALL"]).await;
        let permits = scene.ada.semaphore("stock", 3).permits(2).release_on_disconnect(hours(1));
        let ticket = permits.lock().await.unwrap().detach(hours(3)).await.unwrap();
        scene.show("on an empty server, permits with a grace, detached").await;
        note_ticket(scene, &ticket.to_string());
    })
    .await;
}

#[tokio::test]
async fn owned_read() {
    play("owned-read", async |scene| {
        let sides = scene.ada.rwlock("stock").reentrant(&"order:7".parse().unwrap());
        let reading = sides.read().lock().await.unwrap();
        scene.show("a reader that has an owner").await;
        reading.release().await.unwrap();
        let _guards = (sides.write().lock().await.unwrap(), sides.read().lock().await.unwrap());
        scene.show("the owner writes, and reads as well").await;
    })
    .await;
}

#[tokio::test]
async fn resizable_semaphore() {
    play("resizable-semaphore", async |scene| {
        let mut three = scene.ada.semaphore("stock", 3).resizable().permits(3).lock().await.unwrap();
        let one = scene.bob.semaphore("stock", 5).resizable().lock().await.unwrap();
        three.release_permits(1).await.unwrap();
        scene.show("two limits at once, and one of three permits given back").await;
        let ticket = one.detach(hours(3)).await.unwrap();
        scene.show("the other permit is detached").await;
        note_ticket(scene, &ticket.to_string());
    })
    .await;
}

#[tokio::test]
async fn monitors() {
    play("monitors", async |scene| {
        let guard = scene.bob.mutex("stock").retain_for(hours(1)).lock().await.unwrap();
        scene.note_bob_listening().await;
        scene.until_monitored(8).await;
        scene.show("held by a client that retains it").await;
        assert!(scene.ada.mutex("stock").try_lock().await.unwrap().is_none());
        scene.until_monitored(7).await;
        scene.show("recalled by a try, and still held").await;
        guard.release().await.unwrap();
        scene.show("released").await;
    })
    .await;
}

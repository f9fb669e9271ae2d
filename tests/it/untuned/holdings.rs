//! One hold of every kind of lock, for a fault to wrong.

use redlatch::kind::{Exclusive, Multi, Permits, Shared};
use redlatch::{Guard, Owner};

use super::*;

const NAMES: [&str; 10] =
    ["mutex", "fair", "reentrant", "redisson", "write", "read", "group", "permits", "one-of-two", "two-of-two"];

pub struct Holdings {
    tag: String,
    exclusive: Vec<Guard<Exclusive>>,
    write: Guard<redlatch::kind::Write>,
    shared: [Guard<Shared>; 2],
    permits: Guard<Permits>,
    all: Guard<Multi>,
    leader: Guard<Exclusive>,
}

impl Holdings {
    /// Each name starts with `tag`.
    pub async fn take(client: &Client, tag: &str) -> Self {
        let [mutex, fair, reentrant, redisson, write, read, group, permits, all @ ..] =
            NAMES.map(|name| format!("{tag}{name}"));
        let (owner, mut exclusive) = (Owner::new(), Vec::new());
        let reentrant = || client.reentrant(&reentrant, &owner);
        for lock in [
            client.mutex(mutex),
            client.mutex(fair).fair(),
            reentrant(),
            reentrant(),
            client.redisson(redisson, &owner),
        ] {
            exclusive.push(take(&lock).await);
        }
        Self {
            tag: tag.into(),
            exclusive,
            write: client.rwlock(write).write().lock().await.unwrap(),
            shared: [
                client.rwlock(read).read().lock().await.unwrap(),
                client.group(group, "blue").lock().await.unwrap(),
            ],
            permits: client.semaphore(permits, 3).permits(2).lock().await.unwrap(),
            all: client.all(all).lock().await.unwrap(),
            leader: client.election(format!("{tag}office")).candidate("first").campaign().await.unwrap(),
        }
    }

    /// The rival gets none of them. Then each is released without a loss, and the rival gets it with a larger fence.
    pub async fn are_kept_from(self, rival: &Client) {
        let names = NAMES.map(|name| format!("{}{name}", self.tag));
        for name in &names {
            assert!(rival.mutex(name).try_lock().await.unwrap().is_none(), "{name} has two holders");
        }
        assert!(rival.semaphore(&names[7], 3).permits(2).try_lock().await.unwrap().is_none());
        let leader = rival.election(format!("{}office", self.tag)).leader().await.unwrap().expect("a leader");
        assert_eq!((&*leader.id, leader.term), ("first", self.leader.fence()));

        let last_fence = self.leader.fence();
        for guard in self.exclusive.into_iter().chain([self.leader]) {
            guard.release().await.unwrap();
        }
        for guard in self.shared {
            guard.release().await.unwrap();
        }
        self.write.release().await.unwrap();
        self.permits.release().await.unwrap();
        self.all.release().await.unwrap();
        for name in &names {
            let next = rival.mutex(name).try_lock().await.unwrap().unwrap_or_else(|| panic!("{name} is still held"));
            assert!(next.fence() > last_fence);
            next.release().await.unwrap();
        }
    }
}

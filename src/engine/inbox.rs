//! Gets each message on the client's channel to the waiter or holder that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::store::{Grant, Key, Message, MessageHandler, OwnerHash};

/// This comes to about 5,000 requests a second.
const POLL_PER_INBOX: Duration = Duration::from_micros(200);

/// A grant that came by message.
#[derive(Clone, Copy)]
pub(super) struct Handed {
    pub(super) grant: Grant,
    pub(super) stamp: u64,
}

/// Who has asked for a lock that is held.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rival {
    Tried,
    Waits,
}

#[derive(Default)]
struct Mail {
    handed: Option<Handed>,
    woken: bool,
    rival: Option<Rival>,
}

#[derive(Default)]
struct Mailbox {
    mail: Mutex<Mail>,
    arrived: Notify,
}

impl Mailbox {
    fn post(&self, write: impl FnOnce(&mut Mail)) {
        write(&mut self.mail.lock());
        self.arrived.notify_one();
    }
}

/// A hash of a lock's key and of the owner that waits for it. A collision only wakes a waiter needlessly.
type OwnedLock = u64;

fn owned_lock(key: &Key, owner: OwnerHash) -> OwnedLock {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((key, owner))
}

#[derive(Default)]
struct Table {
    /// By the serial number of the token.
    mailboxes: BTreeMap<u64, Arc<Mailbox>>,
    by_owner: BTreeSet<(OwnedLock, u64)>,
}

#[derive(Clone, Default)]
pub(super) struct Inboxes(Arc<Shared>);

#[derive(Default)]
struct Shared {
    table: Mutex<Table>,
    /// How many messages have found no inbox. It changes only while the table is locked.
    undelivered: AtomicU64,
}

impl Inboxes {
    pub(super) fn open(&self, serial: u64, key: &Key, owner: Option<OwnerHash>) -> Inbox {
        let (mailbox, mut table) = (Arc::<Mailbox>::default(), self.0.table.lock());
        let owned = owner.map(|owner| owned_lock(key, owner));
        table.mailboxes.insert(serial, mailbox.clone());
        table.by_owner.extend(owned.map(|owned| (owned, serial)));
        Inbox { all: self.clone(), serial, owned, mailbox }
    }

    /// If this is the same after an inbox is opened as at some time before, that inbox has missed no message since then.
    pub(super) fn undelivered(&self) -> u64 {
        self.0.undelivered.load(SeqCst)
    }

    /// Without messages, each inbox asks the store no more often than this, which bounds the client's polling.
    pub(super) fn min_poll_interval(&self) -> Duration {
        POLL_PER_INBOX * u32::try_from(self.0.table.lock().mailboxes.len()).unwrap_or(u32::MAX)
    }

    pub(super) fn wake_all(&self) {
        self.0.table.lock().mailboxes.values().for_each(|mailbox| mailbox.post(|mail| mail.woken = true));
    }

    /// `owner` has just come to hold the lock, so those of its calls that wait for it can re-enter.
    pub(super) fn wake_owner(&self, key: &Key, owner: OwnerHash) {
        let (table, owned) = (self.0.table.lock(), owned_lock(key, owner));
        let serials = table.by_owner.range((owned, 0)..=(owned, u64::MAX));
        serials
            .filter_map(|(_, serial)| table.mailboxes.get(serial))
            .for_each(|mailbox| mailbox.post(|mail| mail.woken = true));
    }

    /// A message for a token that no longer waits is dropped: that token's own
    /// release frees whatever it was granted.
    pub(super) fn handler(&self) -> MessageHandler {
        let all = self.clone();
        Arc::new(move |message| {
            let table = all.0.table.lock();
            let Some(mailbox) = table.mailboxes.get(&message.token().serial).cloned() else {
                all.0.undelivered.fetch_add(1, SeqCst);
                return;
            };
            drop(table);
            mailbox.post(|mail| match message {
                Message::Grant { grant, stamp, .. } => mail.handed = Some(Handed { grant, stamp }),
                Message::Wake { .. } => mail.woken = true,
                Message::Wanted { .. } => mail.rival = Some(Rival::Waits),
                Message::Recall { .. } => mail.rival = mail.rival.max(Some(Rival::Tried)),
            });
        })
    }
}

pub(super) struct Inbox {
    all: Inboxes,
    serial: u64,
    owned: Option<OwnedLock>,
    mailbox: Arc<Mailbox>,
}

impl Inbox {
    /// A wake-up is answered by the next request, so call this before sending one.
    pub(super) fn forget_wake_up(&self) {
        self.mailbox.mail.lock().woken = false;
    }

    /// Waits for a grant, or, if `heed_wake_up` says so, a wake-up.
    pub(super) async fn next(&self, heed_wake_up: impl Fn() -> bool) -> Option<Handed> {
        loop {
            {
                let mut mail = self.mailbox.mail.lock();
                if mail.handed.is_some() || (mail.woken && heed_wake_up()) {
                    return mail.handed.take();
                }
            }
            self.mailbox.arrived.notified().await;
        }
    }

    /// Waits until the store says that somebody else has asked for the lock.
    pub(super) async fn rival(&self) -> Rival {
        loop {
            if let Some(rival) = self.mailbox.mail.lock().rival.take() {
                return rival;
            }
            self.mailbox.arrived.notified().await;
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let mut table = self.all.0.table.lock();
        table.mailboxes.remove(&self.serial);
        if let Some(owned) = self.owned {
            table.by_owner.remove(&(owned, self.serial));
        }
    }
}

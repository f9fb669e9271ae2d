//! The kinds of lock that keep the contract.

use redlatch::{Client, Owner};
use test_support::Topology;

use super::Lock;

type Make = fn(&Client, &str) -> Lock;

#[rustfmt::skip]
pub static KINDS: &[Kind] = &[
    Kind::new("mutex", |client, name| client.mutex(name).into()),
    Kind::new("fair", |client, name| client.mutex(name).fair().into()).needing_one_master(),
    Kind::new("reentrant", |client, name| client.reentrant(name, &Owner::new()).into()).shared_by_clones(),
    Kind::new("write", write),
    Kind::new("read", |client, name| client.rwlock(name).read().into()).shared_by_clones().unfenced().against(write),
    Kind::new("semaphore", |client, name| client.semaphore(name, 3).permits(2).into()).unfenced().needing_one_master(),
    Kind::new("group", |client, name| client.group(name, Owner::new().as_str()).into()).shared_by_clones().unfenced(),
    Kind::new("all", |client, name| client.all(pair(name)).into()).over(pair),
];

fn write(client: &Client, name: &str) -> Lock {
    client.rwlock(name).write().into()
}

fn pair(name: &str) -> Vec<String> {
    vec![name.into(), format!("{name}+")]
}

pub struct Kind {
    pub label: &'static str,
    /// The handle under test.
    pub lock: Make,
    /// A handle that conflicts with every other that either function makes.
    pub rival: Make,
    /// The names that a handle locks, in the order in which it takes them.
    pub names: fn(&str) -> Vec<String>,
    /// Whether two guards from one `lock` handle may be held together.
    pub clones_share: bool,
    /// Whether a guard from the `lock` handle has a fence.
    pub is_fenced: bool,
    needs_one_master: bool,
}

impl Kind {
    const fn new(label: &'static str, lock: Make) -> Self {
        Self {
            label,
            lock,
            rival: lock,
            names: |name| vec![name.into()],
            clones_share: false,
            is_fenced: true,
            needs_one_master: false,
        }
    }

    const fn against(self, rival: Make) -> Self {
        Self { rival, ..self }
    }

    const fn over(self, names: fn(&str) -> Vec<String>) -> Self {
        Self { names, ..self }
    }

    const fn shared_by_clones(mut self) -> Self {
        self.clones_share = true;
        self
    }

    const fn unfenced(self) -> Self {
        Self { is_fenced: false, ..self }
    }

    const fn needing_one_master(mut self) -> Self {
        self.needs_one_master = true;
        self
    }

    pub fn labelled(label: &str) -> &'static Self {
        KINDS.iter().find(|kind| kind.label == label).expect("a kind")
    }

    pub fn prefix(&self) -> String {
        format!("{}:", self.label)
    }

    pub fn works_on(&self, topology: Topology) -> bool {
        !(self.needs_one_master && matches!(topology, Topology::Redlock(_)))
    }
}

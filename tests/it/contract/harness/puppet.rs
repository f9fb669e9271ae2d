//! A client in a process of its own, which takes orders and can be paused or killed.

use redlatch::{Fence, Owner};
use test_support::{Child, Endpoint, child};

use super::*;

pub(super) const ROLE: &str = "puppet";

pub struct Puppet {
    pub process: Child,
}

impl Puppet {
    /// All its locks have this TTL.
    pub async fn start(case: &Case, ttl: Duration) -> Self {
        Self::start_at(&case.deployment().endpoint(), case, ttl).await
    }

    pub async fn start_at(endpoint: &Endpoint, case: &Case, ttl: Duration) -> Self {
        let (endpoint, ttl) = (endpoint.to_string(), ttl.as_millis().to_string());
        let mut process = Child::spawn(ROLE, &[&endpoint, case.kind.label, &case.name, &ttl]);
        process.expect("connected").await;
        Self { process }
    }

    pub async fn lock(&mut self) -> Vec<Fence> {
        self.hold("lock").await
    }

    pub async fn lock_until_disconnected(&mut self, grace: Duration) {
        self.hold(&format!("lock-with-grace {}", grace.as_millis())).await;
    }

    pub async fn reenter(&mut self, owner: &Owner) -> Vec<Fence> {
        self.hold(&format!("reenter {owner}")).await
    }

    /// Takes some permits of a semaphore.
    pub async fn take_permits(&mut self, permits: u32, limit: u32) {
        self.hold(&format!("permits {permits} {limit}")).await;
    }

    pub async fn resume(&mut self, ticket: &str) -> Vec<Fence> {
        self.hold(&format!("resume {ticket}")).await
    }

    /// Starts rivals that wait, each in a place of its own.
    pub async fn queue(&mut self, waiters: usize) {
        self.ask(&format!("queue {waiters}")).await;
    }

    pub async fn release(&mut self) -> String {
        self.ask("release").await
    }

    /// Lets a paused process go on, with `is_held` as the first thing that it does.
    pub async fn wakes_holding(&mut self) -> bool {
        self.process.tell("is-held");
        self.process.resume();
        self.process.hear().await.parse().unwrap()
    }

    pub fn kill(self) {
        self.process.kill();
    }

    async fn hold(&mut self, order: &str) -> Vec<Fence> {
        let fences = self.ask(order).await;
        fences.split_whitespace().map(|fence| fence.parse().unwrap()).collect()
    }

    async fn ask(&mut self, order: &str) -> String {
        self.process.tell(order);
        self.process.hear().await
    }
}

pub(super) async fn obey(args: &[String]) {
    let [endpoint, kind, name, ttl] = args else { panic!("{args:?}") };
    let kind = Kind::labelled(kind);
    let builder = case::with_settings(endpoint.parse::<test_support::Endpoint>().unwrap().builder(), kind);
    let client = builder.ttl(millis(ttl.parse().unwrap())).connect().await.unwrap();
    let lock = (kind.lock)(&client, name);
    let mut guards: Vec<Guard> = Vec::new();
    child::say("connected");
    loop {
        let order = child::hear().await;
        let call = match order.split(' ').collect::<Vec<_>>()[..] {
            ["lock"] => lock.lock(),
            ["lock-with-grace", grace] => lock.clone().release_on_disconnect(millis(grace.parse().unwrap())).lock(),
            ["reenter", owner] => Lock::from(client.reentrant(name, &owner.parse().unwrap())).lock(),
            ["permits", permits, limit] => {
                let semaphore = client.semaphore(name, limit.parse().unwrap());
                Lock::from(semaphore.permits(permits.parse().unwrap())).lock()
            }
            ["resume", ticket] => lock.resume(&client, ticket),
            ["queue", waiters] => {
                // Different labels keep them from sharing a place.
                for number in 0..waiters.parse().unwrap() {
                    spawn((kind.rival)(&client, name).label(&usize::to_string(&number)).lock());
                }
                child::say("queued");
                continue;
            }
            ["is-held"] => {
                child::say(guards[0].is_held());
                continue;
            }
            ["release"] => {
                let outcome = guards.remove(0).release().await;
                child::say(format!("{:?}", outcome.map_err(|error| error.kind())));
                continue;
            }
            _ => panic!("no such order: {order}"),
        };
        let guard = call.await.unwrap();
        let fences: Vec<_> = guard.fences(&(kind.names)(name)).iter().map(Fence::to_string).collect();
        guards.push(guard);
        child::say(fences.join(" "));
    }
}

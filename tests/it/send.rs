//! What programs rely on in the types of the API, for the compiler to check.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use redlatch::kind::{Exclusive, Permits, Write};
use redlatch::recipes::{Changes, Terms, Writes};
use redlatch::testing::Server;
use redlatch::{Client, Fence, Guard, Lease, Lock, Ticket};

use crate::stored::fixtures::never_runs;

fn send(_: impl Future + Send) {}

fn any<T>() -> T {
    unreachable!()
}

#[expect(dead_code, reason = "it need only compile")]
fn type_parameters_have_defaults() {
    let _: (Lock, Guard, Lease, Ticket) =
        any::<(Lock<Exclusive>, Guard<Exclusive>, Lease<Exclusive>, Ticket<Exclusive>)>();
    let _: redlatch::Result<()> = any::<Result<(), redlatch::Error>>();
    #[cfg(feature = "blocking")]
    {
        use redlatch::blocking::{Guard, Lease, Lock};
        let _: (Lock, Guard, Lease) = any::<(Lock<Exclusive>, Guard<Exclusive>, Lease<Exclusive>)>();
    }
}

#[expect(dead_code, reason = "it need only compile")]
fn every_future_is_send(client: &Client, ticket: &Ticket, fence: Fence, server: &Server) {
    send(Client::connect("url"));
    send(Client::builder("url").connect());
    send(client.resume(ticket));
    send(client.inspect("name"));
    send(client.list("*"));
    send(client.force_release("name"));
    send(client.shutdown());
    send(client.shutdown_within(Duration::MAX));
    send(client.health());
    send(client.deadlocks());

    send(any::<Guard>().run(never_runs));
    send(any::<Guard>().release());
    send(any::<Guard>().extend_to(Duration::MAX));
    send(any::<Guard>().detach(Duration::MAX));
    send(any::<Guard>().commit(Writes::new()));
    send(any::<Guard<Write>>().downgrade());
    send(any::<Guard<Permits>>().release_permits(1));

    send(client.cache("key").get_or_load(never_runs));
    send(client.cache("key").get_or_load_optional(|lease| async { never_runs(lease).await.map(Some) }));
    send(client.cache("key").invalidate());
    send(client.cache("key").clear());
    send(client.invalidate_tag("tag"));
    send(client.cache("key").get_or_spawn_optional(|lease| async { never_runs(lease).await.map(Some) }));
    send(client.cache("key").get_or_spawn(never_runs));
    send(client.cache("key").get::<String>());
    send(client.cache_many(["key"]).get_or_load(|_| async { Ok::<HashMap<String, String>, ()>(HashMap::new()) }));
    send(client.cache_many(["key"]).invalidate());
    send(client.idempotent("key").run(never_runs));
    send(client.idempotent("key").spawn(never_runs));
    send(client.job("name").run_every(Duration::MAX, never_runs));
    send(client.idempotent("key").lookup::<String>());
    send(client.idempotent("key").forget());
    send(client.http_submission("key").lookup());
    send(client.http_submission("key").forget());
    send(client.force_release_redisson("name"));
    send(client.batcher(|_, items: Vec<u8>, _| async { Ok::<_, ()>(items) }).submit("name", 0));
    let stock = client.stock("name");
    send(stock.create(1));
    send(stock.reserve("id", "buyer", 1));
    send(stock.confirm("id"));
    send(stock.cancel("id"));
    send(stock.add("id", 1));
    send(stock.counts());
    send(stock.remove());
    send(stock.rebuild(1, || async { Ok::<_, String>([redlatch::recipes::Order::of_stock("id", "buyer", 1)]) }));
    let (sale, lines) = (client.sale("name"), [("item", 1)]);
    send(sale.create(Terms::new()));
    send(sale.reserve("id", "buyer", lines));
    send(sale.change("id", lines));
    send(sale.extend("id", Duration::MAX));
    send(sale.confirm("id", lines));
    send(sale.confirm_late("id", lines));
    send(sale.cancel("id"));
    send(sale.refund("id", "refund", lines));
    send(sale.adjust("id", "item", 1));
    send(sale.counts("item"));
    send(sale.available(["item"]));
    send(sale.get("id"));
    send(sale.of_buyer("buyer"));
    send(sale.status());
    send(sale.events("orders").consume(|_, _| async { Ok::<_, String>(()) }));
    send(sale.rebuild(Terms::new(), || async { Ok::<_, String>([("id", "buyer", lines)]) }));
    send(sale.resume());
    send(sale.remove());
    send(client.job("name").run_tick(SystemTime::UNIX_EPOCH, never_runs));
    send(client.fenced("key").read::<String>(fence));
    send(client.fenced("key").write(fence, &()));
    send(client.fenced("key").peek::<String>());
    send(client.election("name").leader());
    send(any::<Changes>().next());

    send(Server::start());
    send(Server::builder().start());
    send(server.pause());
    send(server.resume());
    send(server.kill());
    send(server.restart());
}

#[expect(dead_code, reason = "it need only compile")]
fn handles_and_guards_can_be_shared_among_threads() {
    fn shared<T: Send + Sync + Unpin + 'static>() {}
    use redlatch::recipes::*;
    shared::<(Client, redlatch::Builder, redlatch::Config, redlatch::Error, redlatch::Owner, redlatch::Memory)>();
    shared::<(Lock, Guard, Lease, Ticket, redlatch::RwLock, redlatch::ReentrantRwLock)>();
    shared::<(Cache, CacheMany, Idempotent, Sale, Stock, Events, Job, Election, FencedValue, Writes)>();
    #[cfg(feature = "blocking")]
    {
        use redlatch::blocking::{Client, Guard, Lease, Lock};
        shared::<(Client, Lock, Guard, Lease)>();
    }
}

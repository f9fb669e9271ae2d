//! The standby's limit, which at its real length no test could wait for.

use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use crate::engine::standby;
use crate::testing::Server;
use crate::{Client, Target, store};

const TTL: Duration = Duration::from_secs(1);
const MAX_BLOCKED: Duration = Duration::from_secs(3);

#[tokio::test]
async fn a_runtime_that_makes_no_progress_keeps_its_locks_only_for_a_while() {
    let server = Server::start().await.unwrap();
    let (client, target) =
        (Client::builder(server.url()).ttl(TTL).connect().await.unwrap(), Target::from(server.url()));
    let open = move |runtime: &Handle| store::open(&target, Default::default(), "lock:".into(), TTL, runtime);
    standby::provide(client.engine(), Handle::current(), Box::new(open), MAX_BLOCKED);
    let guard = client.mutex("job").lock().await.unwrap();

    let (mut connection, blocked) =
        (redis::Client::open(server.url()).unwrap().get_connection().unwrap(), Instant::now());
    while redis::cmd("EXISTS").arg("lock:job").query(&mut connection).unwrap() {
        assert!(blocked.elapsed() < 10 * MAX_BLOCKED, "the lock is renewed without end");
        std::thread::sleep(TTL / 20);
    }
    assert!(blocked.elapsed() > MAX_BLOCKED && !guard.is_held());
}

use std::io;
use std::sync::{Arc, LazyLock, Mutex};

use redlatch::Client;
use redlatch::recipes::tower::IdempotencyLayer;
use redlatch::testing::{Direction, Flow, Relay, Server};
use test_support::http;
use test_support::{Deployment, MASTER_NAME, Raw, Topology, eventually, millis, relayed, secs};
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing::{Dispatch, Instrument};
use tracing_subscriber::fmt::format::FmtSpan;

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    fn capture() -> (Self, DefaultGuard) {
        // While there is only one subscriber, tracing lets a thread without it disable a call site for all.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
        LazyLock::force(&SECOND);
        let log = Self::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt().with_span_events(FmtSpan::CLOSE).with_writer(move || writer.clone());
        (log, tracing::subscriber::set_default(subscriber.finish()))
    }

    fn text(&self) -> String {
        String::from_utf8(self.0.lock().unwrap().clone()).unwrap()
    }

    /// How many lines have all these parts.
    fn count(&self, parts: &[&str]) -> usize {
        let has_all = |line: &&str| parts.iter().all(|part| line.contains(part));
        self.text().lines().filter(has_all).count()
    }

    async fn expect(&self, parts: &[&str]) {
        eventually(&parts.join(" "), async || self.count(parts) > 0).await;
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn each_acquisition_has_a_span_with_its_outcome() {
    let (log, _capture) = Log::capture();
    let server = Server::start().await.unwrap();
    let client = Client::connect(server.url()).await.unwrap();
    let lock = client.rwlock("a\nb").write();
    let guard = lock.lock().instrument(tracing::info_span!("caller")).await.unwrap();
    assert!(lock.try_lock().await.unwrap().is_none());
    tokio::time::timeout(millis(50), lock.lock()).await.unwrap_err();
    lock.ttl(millis(1)).lock().await.unwrap_err();
    guard.release().await.unwrap();
    for outcome in ["granted", "busy", "cancelled", "error"] {
        let span = format!(r#"redlatch.acquire{{name="a\nb" kind="write" outcome="{outcome}"}}"#);
        assert_eq!(log.count(&[&span]), 1, "{}", log.text());
    }
    assert_eq!(log.count(&["caller:redlatch.acquire"]), 1);
    assert_eq!(log.count(&["WARN"]), 0, "{}", log.text());
}

#[tokio::test]
async fn an_outage_tells_of_reconnecting_a_failed_renewal_the_loss_and_the_release() {
    let (log, _capture) = Log::capture();
    let server = Server::builder().args(["--requirepass", "hunter2"]).start().await.unwrap();
    let relay = Relay::start(server.addr()).unwrap();
    let client = Client::connect(relay.url().replace("://", "://:hunter2@")).await.unwrap();
    let guard = client.mutex("job").ttl(secs(2)).lock().await.unwrap();
    relay.refuse();
    guard.lost().await;
    drop(guard);
    log.expect(&["WARN", "a release failed", r#"name="job""#]).await;
    for parts in [
        ["WARN", "reconnecting", &format!("server={}", relay.addr())],
        ["WARN", "a renewal failed", r#"name="job" kind="mutex" error="#],
        ["WARN", "a lock was lost", r#"name="job" kind="mutex" reason="expired""#],
    ] {
        assert_eq!(log.count(&parts), 1, "{parts:?} in {}", log.text());
    }
    assert!(!log.text().contains("hunter2"));
}

#[tokio::test]
async fn a_loss_that_is_found_while_the_runtime_is_blocked_goes_to_the_client_s_log() {
    let (log, _capture) = Log::capture();
    let server = Server::start().await.unwrap();
    let client = Client::connect(server.url()).await.unwrap();
    let _guard = client.mutex("job").ttl(secs(2)).lock().await.unwrap();
    server.run(&["DEL", "lock:job"]).await;
    let began = std::time::Instant::now();
    while log.count(&["a lock was lost"]) == 0 {
        assert!(began.elapsed() < test_support::PATIENCE, "{}", log.text());
        std::thread::sleep(millis(10));
    }
}

#[tokio::test]
async fn a_loss_is_told_once_whichever_call_finds_it() {
    let (log, _capture) = Log::capture();
    let server = Server::start().await.unwrap();
    let client = Client::connect(server.url()).await.unwrap();
    let deleted = async |name: &str, ttl| {
        let guard = client.mutex(name).ttl(ttl).lock().await.unwrap();
        server.run(&["DEL", &format!("lock:{name}")]).await;
        guard
    };
    let renewed = deleted("renewal", secs(2)).await;
    renewed.lost().await;
    renewed.release().await.unwrap_err();
    deleted("release", secs(60)).await.release().await.unwrap_err();
    deleted("extension", secs(60)).await.extend_to(secs(99)).await.unwrap_err();
    for name in ["renewal", "release", "extension"] {
        let parts = ["a lock was lost", name, r#"reason="refused""#];
        assert_eq!(log.count(&parts), 1, "{}", log.text());
    }
}

#[tokio::test]
async fn falling_back_to_polling_is_told_once_unless_it_was_asked_for() {
    let server = Server::start().await.unwrap();
    server.run(&["ACL", "SETUSER", "default", "-subscribe"]).await;
    for (polling_only, warnings) in [(false, 1), (true, 0)] {
        let (log, _capture) = Log::capture();
        let builder = Client::builder(server.url()).polling_only(polling_only);
        let lock = builder.connect().await.unwrap().mutex("job").fair();
        let guard = lock.lock().await.unwrap();
        for _ in 0..2 {
            assert!(lock.try_lock_for(millis(500)).await.unwrap().is_none());
        }
        guard.release().await.unwrap();
        assert_eq!(log.count(&["WARN", "fall back to polling"]), warnings, "{}", log.text());
    }
}

#[tokio::test]
async fn a_wait_on_data_with_no_expiry_is_explained() {
    let (log, _capture) = Log::capture();
    let server = Server::start().await.unwrap();
    server.run(&["SET", "lock:job", "data"]).await;
    let client = Client::connect(server.url()).await.unwrap();
    assert!(client.mutex("job").try_lock_for(secs(1)).await.unwrap().is_none());
    assert_eq!(log.count(&["WARN", "no expiry", r#"key="lock:job""#]), 1);
}

#[tokio::test]
async fn a_new_master_is_announced() {
    let (log, _capture) = Log::capture();
    let deployment = Deployment::start(Topology::Sentinel).await;
    let _client = deployment.endpoint().builder().connect().await.unwrap();
    let sentinel = &deployment.sentinels()[0];
    eventually("a failover starts", async || {
        sentinel.try_query::<()>(&["SENTINEL", "FAILOVER", MASTER_NAME]).await.is_ok()
    })
    .await;
    let master = format!("master={}", deployment.servers()[1].addr());
    log.expect(&["INFO", "Sentinel names a new master", &master]).await;
}

#[tokio::test]
async fn a_delay_that_is_too_long_for_a_grace_is_told() {
    let (log, _capture) = Log::capture();
    let server = Server::start().await.unwrap();
    let (relay, client) = relayed(&server).await;
    let _guard = client.mutex("job").release_on_disconnect(millis(400)).lock().await.unwrap();
    relay.set(Direction::Replies, Flow::Delay(millis(250)));
    log.expect(&["WARN", "release_on_disconnect", "grace=400ms"]).await;
}

#[tokio::test]
async fn a_memory_url_warns_once() {
    let (log, _capture) = Log::capture();
    let _unnamed = Client::in_memory();
    for _ in 0..2 {
        Client::connect("memory://warned").await.unwrap();
    }
    assert_eq!((log.count(&["WARN"]), log.count(&["WARN", "warned", "no other process"])), (1, 1));
}

#[tokio::test]
async fn a_batch_and_a_call_on_a_stock_each_have_a_span() {
    let (log, _capture) = Log::capture();
    let client = Client::in_memory();
    client.stock("sku").reserve("a", "ada", 1).await.unwrap_err();
    client.batcher(|_, _: Vec<()>, _| async { Ok::<Vec<()>, ()>(Vec::new()) }).submit("sku", ()).await.unwrap_err();
    log.expect(&[r#"redlatch.stock{name="sku" call="reserve" outcome="error"}"#]).await;
    log.expect(&[r#"redlatch.submit{name="sku" outcome="unknown"}"#]).await;
    log.expect(&[r#"redlatch.batch{name="sku" items=1 outcome="unknown"}"#]).await;
    log.expect(&["WARN", "a batch did not finish", "0 results for 1 items"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_and_a_long_hold_each_warn_once_and_say_who_holds() {
    let (log, _capture) = Log::capture();
    let memory = redlatch::Memory::new();
    let [holder, other] = [(); 2].map(|()| Client::builder(memory.clone()).connect_lazy().unwrap());
    let _guard = holder.mutex("job").label("export").lock().await.unwrap();
    let _waiters = [&holder, &other, &other, &other].map(|client| tokio::spawn(client.mutex("job").lock()));
    let _quick = holder.mutex("quick").lock().await.unwrap().release().await;
    let who = format!(r#"process={} label="export""#, std::process::id());
    let warnings = |what| log.count(&["WARN", what, r#"name="job""#, "host=", &who]);

    for (wait, waits, holds) in [(29, 0, 0), (3, 2, 0), (260, 2, 0), (30, 2, 1), (3600, 2, 1)] {
        tokio::time::sleep(secs(wait)).await;
        assert_eq!([warnings("a wait for a lock"), warnings("has been held")], [waits, holds], "{}", log.text());
    }
    assert_eq!(log.count(&["WARN"]), 3);
}

#[tokio::test(start_paused = true)]
async fn a_long_hold_warns_at_its_release_at_the_latest_and_an_election_never_does() {
    let (log, _capture) = Log::capture();
    let builder = Client::builder(redlatch::Memory::new()).warn_after_wait(secs(1));
    let (client, quiet) = (builder.clone().warn_after_hold(secs(1)), builder.warn_after_hold(secs(0)));
    let (client, quiet) = (client.connect().await.unwrap(), quiet.connect().await.unwrap());
    for name in ["ada", "bob"] {
        let candidate = client.election("leader").candidate(name);
        tokio::spawn(async move { candidate.campaign().await.unwrap().run(|_| std::future::pending::<()>()).await });
    }
    for client in [client, quiet] {
        client.mutex("job").lock().await.unwrap().run(|_| tokio::time::sleep(secs(2))).await.unwrap();
    }
    tokio::time::sleep(secs(60)).await;
    assert_eq!([log.count(&["WARN"]), log.count(&["has been held", "job"])], [1, 1], "{}", log.text());
}

#[tokio::test]
async fn a_response_that_is_too_large_to_keep_warns() {
    let (log, _capture) = Log::capture();
    let layer = IdempotencyLayer::new(Client::in_memory(), |_| Some("ada")).max_response_bytes(4);
    let app = axum::Router::new().route("/", axum::routing::post(async || "too large")).layer(layer);
    let answer = http::request(http::serve(app).await, "POST /", &["Idempotency-Key: 1"], "").await;
    assert_eq!(answer.body, "too large");
    log.expect(&["WARN", "a response was not kept", "max_response_bytes"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_sale_has_spans_and_a_consumer_that_fails_is_logged() {
    let (log, _capture) = Log::capture();
    let sale = Client::in_memory().sale("noon");
    sale.create(redlatch::recipes::Terms::new().events_for("orders")).await.unwrap();
    sale.adjust("first", "cap", 1).await.unwrap();
    let events = sale.events("orders");
    tokio::time::timeout(secs(5), events.consume(|_, _| async { Err::<(), _>("no database") })).await.unwrap_err();
    log.expect(&[r#"redlatch.sale{name="noon" call="adjust" outcome="done"}"#]).await;
    log.expect(&[r#"redlatch.events{name="noon" consumer="orders" events=1 outcome="failed"}"#]).await;
    assert_eq!(log.count(&["WARN", "events were not consumed", "no database"]), 1);
}

#[tokio::test]
async fn a_key_that_may_be_a_secret_is_shown_only_up_to_its_first_colon() {
    let (log, _capture) = Log::capture();
    let server = Server::start().await.unwrap();
    let client = Client::builder(server.url()).request_timeout(millis(500)).connect().await.unwrap();
    let work = async |_| Ok::<_, io::Error>(String::new());
    client.idempotent("hunter2").run(work).await.unwrap().unwrap().into_value().unwrap();
    // The warning about this record has an error that names its key.
    client.cache("token:hunter2").set(&String::new()).await.unwrap();
    server.run(&["HSET", &server.keys("*}:cache:token:*").await[0], "failed", "", "head", "nonsense"]).await;
    client.cache("token:hunter2").fail_open().get_or_load(work).await.unwrap().unwrap();
    server.pause().await.unwrap();
    client.cache("session:hunter2").fail_open().get_or_load(work).await.unwrap().unwrap();
    assert!(!log.text().contains("hunter2"), "{}", log.text());
    log.expect(&["WARN", "cache:session:#"]).await;
    log.expect(&["WARN", "cache:token:#", "is not in"]).await;
}

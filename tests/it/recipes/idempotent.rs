use futures_util::future::join_all;
use redlatch::recipes::Idempotent;
use redlatch::recipes::Progress;
use redlatch::recipes::Submission::{self, InProgress, Mismatch, Ran, Replayed};
use redlatch::testing::{Direction, Flow};
use test_support::{PATIENCE, millis};

use super::*;

on_each_store! {
    duplicates_and_other_payloads_are_told_apart_during_and_after_the_work,
    after_an_error_one_waiting_duplicate_runs,
    after_an_error_the_key_is_free_at_once_for_any_payload,
    a_result_too_large_to_keep_is_refused_but_not_run_again,
    a_record_is_looked_up_and_forgotten,
}

type Submitted = redlatch::Result<Result<Submission<String>, Mishap>>;

pub(super) async fn submit(form: &Idempotent, result: &str) -> Submission<String> {
    soon("a submission", form.run(|_| text(result))).await.unwrap().unwrap()
}

pub(super) async fn running(form: &Idempotent) -> Gated<Submitted> {
    let form = form.clone();
    Gated::begin(|gate| async move { form.run(|_| gate.work()).await }).await
}

#[tokio::test]
async fn fifty_duplicates_in_five_processes_make_one_order() {
    if let Some(args) = child::role("browser") {
        let form = connect(&args[0]).await.idempotent("form").max_wait(PATIENCE);
        child::say("ready");
        child::hear().await;
        let order = |_| async { text(&args[0].query::<u32>(&["INCR", "orders"]).await.to_string()).await };
        for submission in join_all((0..10).map(|_| form.run(order))).await {
            child::say(format!("{:?}", submission.unwrap().unwrap()));
        }
        return;
    }
    let server = Server::start().await.unwrap();
    let mut browsers: Vec<_> = (0..5).map(|_| Child::spawn("browser", &[&server.url()])).collect();
    join_all(browsers.iter_mut().map(|browser| browser.expect("ready"))).await;
    browsers.iter_mut().for_each(|browser| browser.tell("go"));
    let mut answers = Vec::new();
    for n in 0..50 {
        answers.push(browsers[n / 10].hear().await);
    }
    answers.sort();
    assert_eq!(answers[0], r#"Ran("1")"#);
    assert_eq!(answers[1..], [r#"Replayed("1")"#; 49]);
    assert_eq!(server.query::<u32>(&["GET", "orders"]).await, 1);
}

async fn duplicates_and_other_payloads_are_told_apart_during_and_after_the_work(store: Store) {
    let (server, client) = store.start().await;
    let form = client.idempotent("form").fingerprint("2 kettles");
    let other = form.clone().fingerprint("3 kettles");
    let work = running(&form).await;
    assert_eq!(submit(&form, "wrong").await, InProgress);
    assert_eq!(submit(&form.clone().max_wait(millis(100)), "wrong").await, InProgress);
    assert_eq!(submit(&other.clone().max_wait(Duration::MAX), "wrong").await, Mismatch);

    let patient = form.clone().max_wait(Duration::MAX);
    let (waited, first) = tokio::join!(submit(&patient, "wrong"), async {
        server.queued(1).await;
        work.finish("order 1").await
    });
    assert_eq!(first.unwrap().unwrap(), Ran("order 1".into()));
    assert_eq!(waited, Replayed("order 1".into()));
    assert_eq!(submit(&form, "wrong").await, Replayed("order 1".into()));
    assert_eq!(submit(&other, "wrong").await, Mismatch);
}

async fn after_an_error_one_waiting_duplicate_runs(store: Store) {
    let (server, client) = store.start().await;
    let form = client.idempotent("form").lock_ttl(secs(600));
    let work = running(&form).await;
    let patient = form.max_wait(Duration::MAX);
    let (a, b, ()) = tokio::join!(submit(&patient, "retry"), submit(&patient, "retry"), async {
        server.queued(2).await;
        work.suffer(Mishap::Fail).await;
    });
    let answers = [a, b];
    assert!(answers.contains(&Ran("retry".into())) && answers.contains(&Replayed("retry".into())), "{answers:?}");
}

async fn after_an_error_the_key_is_free_at_once_for_any_payload(store: Store) {
    let (_server, client) = store.start().await;
    let form = client.idempotent("form").fingerprint("a typo");
    assert_eq!(form.run(|_| async { Err::<(), _>(7) }).await.unwrap(), Err(7));
    assert_eq!(submit(&form.fingerprint("mended"), "order").await, Ran("order".into()));
}

#[tokio::test]
async fn finished_work_is_recorded_through_an_outage_though_its_call_is_cancelled() {
    let (server, direct) = start().await;
    let (relay, client) = relayed(&server).await;
    let work = running(&client.idempotent("form")).await;
    relay.set(Direction::Requests, Flow::Hold);
    let sent = relay.received(Direction::Requests);
    let call = work.let_finish("order");
    eventually("the record is sent", async || relay.received(Direction::Requests) > sent).await;
    call.abort();
    relay.refuse();

    let form = direct.idempotent("form");
    assert_eq!(submit(&form, "wrong").await, InProgress);
    relay.restore();
    assert_eq!(submit(&form.max_wait(PATIENCE), "wrong").await, Replayed("order".into()));
}

async fn a_result_too_large_to_keep_is_refused_but_not_run_again(store: Store) {
    let (_server, client) = store.start().await;
    let form = client.idempotent("form").max_bytes(3);
    fails_saying(form.run(|_| text("four")).await, ErrorKind::InvalidInput, "the work ran, but the value is 4 bytes");
    fails_saying(form.run(never_run).await, ErrorKind::Conflict, "has run");
}

#[tokio::test]
async fn a_key_runs_again_once_its_result_has_expired() {
    let (server, client) = start().await;
    let form = client.idempotent("form").keep_for(millis(100));
    assert_eq!(submit(&form, "first").await, Ran("first".into()));
    eventually("the record expires", async || server.keys("*idempotent*").await.is_empty()).await;
    assert_eq!(submit(&form, "second").await, Ran("second".into()));
}

#[tokio::test]
async fn a_result_that_the_server_will_not_take_is_recorded_as_unkept() {
    let result = "x".repeat(2 << 20);
    for setting in ["proto-max-bulk-len", "client-query-buffer-limit", "maxmemory", "no memory at all"] {
        let server = Server::start().await.unwrap();
        let (relay, client) = relayed(&server).await;
        let form = client.idempotent("form").max_wait(PATIENCE);
        let work = running(&form).await;
        let used: usize = server.info("used_memory").await.unwrap().parse().unwrap();
        match setting {
            "maxmemory" => server.run(&["CONFIG", "SET", setting, &(used + 600_000).to_string()]).await,
            "no memory at all" => server.run(&["CONFIG", "SET", "maxmemory", "1"]).await,
            _ => server.run(&["CONFIG", "SET", setting, "1mb"]).await,
        }
        assert!(work.finish(&result).await.unwrap().unwrap() == Ran(result.clone()), "{setting}");
        fails_saying(soon(setting, form.run(never_run)).await, ErrorKind::Conflict, "has run");
        let copies = relay.received(Direction::Requests) / result.len() as u64;
        assert!(copies <= 20, "{setting}: the result was sent {copies} times");
    }
}

#[tokio::test]
async fn a_small_result_is_kept_by_a_full_server() {
    let (server, client) = start().await;
    let form = client.idempotent("form");
    let work = running(&form).await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert_eq!(work.finish("order").await.unwrap().unwrap(), Ran("order".into()));
    assert_eq!(submit(&form, "wrong").await, Replayed("order".into()));
}

#[tokio::test]
async fn a_large_result_is_kept_once_the_server_takes_writes_again() {
    let server = Server::start().await.unwrap();
    let form = Client::connect(server.url()).await.unwrap().idempotent("form").max_wait(PATIENCE);
    let (work, result) = (running(&form).await, "x".repeat(100_000));
    server.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]).await;
    assert!(work.finish(&result).await.unwrap().unwrap() == Ran(result.clone()));
    server.run(&["CONFIG", "SET", "min-replicas-to-write", "0"]).await;
    assert!(submit(&form, "wrong").await == Replayed(result));
}

#[tokio::test(start_paused = true)]
async fn work_timeout_does_not_cut_short_the_recording_of_finished_work() {
    let memory = redlatch::Memory::new();
    let form = Client::connect(memory.clone()).await.unwrap().idempotent("form").work_timeout(secs(1));
    let work = running(&form).await;
    memory.set_available(false);
    assert_eq!(work.finish("order").await.unwrap().unwrap(), Ran("order".into()));
    tokio::time::sleep(secs(10)).await;
    memory.set_available(true);
    assert_eq!(submit(&form.max_wait(PATIENCE), "wrong").await, Replayed("order".into()));
}

async fn a_record_is_looked_up_and_forgotten(store: Store) {
    let (server, client) = store.start().await;
    let (form, other) = (client.idempotent("form").fingerprint("abc"), connect(&server.url()).await.idempotent("form"));
    assert_eq!((other.lookup::<String>().await.unwrap(), other.forget().await.unwrap()), (None, false));
    let work = running(&form).await;
    let recorded = other.lookup::<String>().await.unwrap().unwrap();
    assert!(recorded.progress == Progress::Running && recorded.fingerprint.starts_with("ba7816bf"));
    fails_saying(other.forget().await, ErrorKind::Conflict, "is running now");
    assert_eq!(work.finish("first").await.unwrap().unwrap(), Ran("first".into()));
    let recorded = other.lookup::<String>().await.unwrap().unwrap();
    assert_eq!(recorded.progress, Progress::Done("first".into()));
    assert!(other.forget().await.unwrap());
    assert_eq!(submit(&form, "second").await, Ran("second".into()));
}

#[tokio::test]
async fn new_submissions_need_no_read_and_share_their_calls_with_replays() {
    let (server, client) = start().await;
    let run = async |key: u32| submit(&client.idempotent(key.to_string()), &key.to_string()).await;
    join_all((0..64).step_by(2).map(run)).await;
    assert!(server.calls("hstrlen").await == 0 && server.calls("evalsha").await < 16);
    for (key, submission) in (0..).zip(join_all((0..64).map(run)).await) {
        assert_eq!(submission, [Replayed, Ran][key % 2](key.to_string()));
    }
}

#[tokio::test]
async fn a_first_run_takes_two_requests_and_a_replay_one() {
    let (server, client) = test_support::server_and_client().await;
    let _ = submit(&client.idempotent("loads the scripts"), "").await;
    server.run(&["CONFIG", "SET", "slowlog-log-slower-than", "0"]).await;
    for (expected, requests) in [(Ran("order".into()), 2), (Replayed("order".into()), 1)] {
        server.run(&["SLOWLOG", "RESET"]).await;
        assert_eq!(submit(&client.idempotent("form"), "order").await, expected);
        let log: Vec<(u64, u64, u64, Vec<String>, String, String)> = server.query(&["SLOWLOG", "GET", "100"]).await;
        let is_for_the_key = |words: &[String]| words[0].starts_with("EVAL") && words[3].ends_with(":form");
        assert_eq!(log.iter().filter(|entry| is_for_the_key(&entry.3)).count(), requests, "{log:?}");
    }
}

#[tokio::test]
async fn duplicates_that_share_one_script_call_run_once() {
    let (_server, client) = start().await;
    let form = client.idempotent("form").max_wait(PATIENCE);
    let answers = join_all((0..10).map(|_| submit(&form, "order"))).await;
    assert_eq!(answers.iter().filter(|answer| matches!(answer, Ran(_))).count(), 1, "{answers:?}");
}

#[tokio::test]
async fn a_small_result_takes_under_300_bytes() {
    const RECORDS: usize = 8000;
    let (server, client) = start().await;
    let key = |number| format!("{number:036}");
    for batch in (0..RECORDS).step_by(100) {
        join_all(
            (batch..batch + 100).map(async |number| submit(&client.idempotent(key(number)), "sixteen bytes ok").await),
        )
        .await;
    }
    client.shutdown().await;
    // The fence counters are bounded by the number of slots, and not by the number of records.
    server
        .run(&["EVAL", "for _, key in ipairs(redis.call('KEYS', '*}:fence')) do redis.call('DEL', key) end", "0"])
        .await;
    let used = async || server.info("used_memory").await.unwrap().parse::<usize>().unwrap();
    let with_records = used().await;
    server.run(&["FLUSHALL", "SYNC"]).await;
    let each = (with_records - used().await) / RECORDS;
    println!("{each} bytes for each record");
    assert!((100..300).contains(&each), "{each} bytes for each record");
}

#[tokio::test]
async fn the_first_result_is_stored_by_a_server_that_has_too_many_clients() {
    for size in [10, 100_000] {
        let server = Server::start().await.unwrap();
        let form = Client::connect(server.url()).await.unwrap().idempotent("form");
        let (work, result, mut admin) = (running(&form).await, "x".repeat(size), server.connection().await);
        redis::cmd("CONFIG").arg(&["SET", "maxclients", "1"]).exec_async(&mut admin).await.unwrap();
        assert!(work.finish(&result).await.unwrap().unwrap() == Ran(result.clone()));
        // A small result is a string, and a large one a hash.
        let read = "return redis.pcall('HGET', KEYS[1], 'body') == ARGV[1] or string.match(redis.call('GET', KEYS[1]), '\\n(.*)') == ARGV[1]";
        let mut is_stored = redis::cmd("EVAL");
        is_stored.arg(read).arg(1).arg("lock:__redlatch:{21505}:idempotent:form").arg(&result);
        eventually("the result is stored", async || is_stored.query_async(&mut admin).await == Ok(true)).await;
    }
}

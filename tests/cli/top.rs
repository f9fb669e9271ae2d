//! `top`, and the deadlocks that it and `doctor` show.

use redlatch::{Guard, Owner};
use serde_json::Value;
use test_support::{Deployment, Raw, Topology};
use tokio::task::JoinSet;

use super::*;

/// Holds `name`, with so many tasks behind the holder.
async fn crowd(client: &Client, name: &str, waiters: usize) -> (Guard, JoinSet<redlatch::Result<Guard>>) {
    let guard = client.mutex(name).label("export").lock().await.unwrap();
    let tasks = (0..waiters).map(|_| client.mutex(name).lock()).collect();
    eventually("they are counted", async || client.inspect(name).await.unwrap().waiting == waiters).await;
    (guard, tasks)
}

fn names(view: &Value) -> Vec<&str> {
    view["locks"].as_array().unwrap().iter().map(|lock| lock["name"].as_str().unwrap()).collect()
}

async fn view(url: &str, args: &[&str]) -> Value {
    serde_json::from_str(&redlatch(url, &[&["top", "--json"], args].concat()).await.success()).unwrap()
}

#[tokio::test]
async fn the_locks_with_most_waiters_come_first() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let (client, url) = (deployment.builder().connect().await.unwrap(), &deployment.urls()[0]);
    let _locks = tokio::join!(crowd(&client, "calm", 0), crowd(&client, "hot", 30), crowd(&client, "warm\n", 2));
    deployment.server_of("lock:__redlatch").await.run(&["SET", "lock:__redlatch", "another program's"]).await;

    let all = view(url, &[]).await;
    assert_eq!((names(&all), &all["complete"]), (vec!["hot", "warm\n", "calm"], &true.into()));
    assert!(all["locks"][0]["waiting"] == 30 && all["locks"][0]["longest_wait_ms"].as_u64().unwrap() >= 500, "{all}");
    assert_eq!(names(&view(url, &["--rows", "1", "*a*"]).await), ["warm\n"]);

    let text = redlatch(url, &["top"]).await.success();
    let lines: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    assert!(text.starts_with("Locks shown: 3. Waiting for them: 32.\n"), "{text}");
    assert_eq!(lines[2][..5], ["NAME", "WAITING", "LONGEST", "HOLDERS", "HELD"]);
    assert_eq!(
        [lines[3][0], lines[3][1], lines[3][5], lines[3][8], lines[4][0]],
        ["hot", "30", "mutex", "export", r"warm\n"]
    );
}

#[tokio::test]
async fn among_very_many_locks_it_finds_the_hot_one_at_a_bounded_cost_for_each_view() {
    let (server, client) = server_and_client().await;
    let plant = "for i = 1, 60000 do redis.call('SET', 'lock:' .. i, 'x') end";
    server.run(&["EVAL", plant, "0"]).await;
    let _hot = crowd(&client, "hot", 3).await;

    let before = server.calls("pttl").await;
    let (mut top, mut views) = (start(&server.url(), &["top", "--json", "--watch", "--interval", "200ms"]), 0);
    let last = loop {
        let view: Value = serde_json::from_str(&top.line().await).unwrap();
        views += 1;
        if view["complete"] == true {
            break view;
        }
    };
    assert_eq!(names(&last), ["hot"]);
    // A view has time for 10 of the 60 pages, and inspects 1,000 of the keys on them.
    let inspected = server.calls("pttl").await - before;
    assert!(views >= 6 && inspected < 1200 * (views + 2), "{inspected} keys in {views} views");

    drop(top.out);
    assert!(soon("it ends with its reader", top.child.wait()).await.unwrap().success());
}

#[tokio::test]
async fn no_queue_is_passed_over_however_many_there_are() {
    let (server, client) = server_and_client().await;
    let plant = "for i = 1, 3000 do redis.call('ZADD', 'lock:__redlatch:{0}:queue:' .. i, 0, '') end";
    server.run(&["EVAL", plant, "0"]).await;
    let plant = "for i = 1, 3000 do redis.call('SET', 'lock:other ' .. i, 'x') end";
    server.run(&["EVAL", plant, "0"]).await;
    let _hot = tokio::join!(crowd(&client, "a", 3), crowd(&client, "b", 2), crowd(&client, "c", 1));
    assert_eq!(names(&view(&server.url(), &[]).await), ["a", "b", "c"]);
}

#[tokio::test]
async fn top_and_doctor_show_a_deadlock_and_the_hold_to_force() {
    let (server, client) = server_and_client().await;
    let [ada, bob] = ["ada", "bob"].map(|name| name.parse::<Owner>().unwrap());
    let _held = (client.reentrant("older", &ada).lock().await, client.reentrant("younger", &bob).lock().await);
    let _waits = [client.reentrant("younger", &ada), client.reentrant("older", &bob)].map(|it| tokio::spawn(it.lock()));
    tokio::join!(until_waiting(&client, "older", 1), until_waiting(&client, "younger", 1));

    let deadlocks = &view(&server.url(), &["--rows", "1"]).await["deadlocks"];
    assert!(deadlocks[0]["youngest"] == "younger" && deadlocks[0]["cycle"][1]["owner"] == "bob", "{deadlocks}");
    for (subcommand, advice) in
        [("top", r#"the one to force, is "younger""#), ("doctor", r#"youngest hold, "younger""#)]
    {
        let text = redlatch(&server.url(), &[subcommand]).await.success();
        assert!(text.contains(r#""ada" waits for "younger", which "bob" holds"#) && text.contains(advice), "{text}");
    }
}

#[tokio::test]
async fn a_redlock_is_shown_while_a_master_is_away() {
    let deployment = Deployment::start(Topology::Redlock(3)).await;
    let _hot = crowd(&deployment.builder().connect().await.unwrap(), "hot", 2).await;
    deployment.servers()[0].kill().await.unwrap();
    let urls = deployment.urls();
    assert_eq!(names(&view("", &Vec::from_iter(urls.iter().flat_map(|url| ["--url", url]))).await), ["hot"]);
}

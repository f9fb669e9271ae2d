//! The command as a script sees it: its exit codes, its variables and its JSON.

use std::fs::File;
use std::process::{Output, Stdio};

use redlatch::testing::Server;
use serde_json::Value;
use test_support::{Raw, eventually, secs, server_and_client, within};
use tokio::process::Command;

const REDLATCH: &str = env!("CARGO_BIN_EXE_redlatch");
const UNAVAILABLE: i32 = 69;
const MOST_TRIES: u32 = 5;

fn redlatch(args: &[&str]) -> Command {
    let mut command = Command::new(REDLATCH);
    command.args(args).env_clear().env("PATH", "/usr/bin:/bin");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

fn on(server: &Server, args: &[&str]) -> Command {
    let mut command = redlatch(args);
    command.env("REDIS_URL", server.url());
    command
}

/// No flag lengthens the request timeout, so a crowded machine can rightly make Redis unavailable for a moment.
async fn finish(command: &mut Command, expected: i32) -> Output {
    let mut tries = 0;
    loop {
        let ended = within(secs(120), "the command ends", command.spawn().unwrap().wait_with_output());
        let output = ended.await.unwrap();
        tries += 1;
        if output.status.code() != Some(UNAVAILABLE) || expected == UNAVAILABLE || tries == MOST_TRIES {
            return output;
        }
    }
}

async fn printed(mut command: Command) -> String {
    let output = finish(&mut command, 0).await;
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn each_outcome_has_its_exit_code() {
    let (server, client) = server_and_client().await;
    let down = Server::start().await.unwrap();
    down.kill().await.unwrap();
    let guarded = Server::builder().args(["--requirepass", "secret"]).start().await.unwrap();
    let _busy = client.mutex("busy").lock().await.unwrap();
    let _permit = client.semaphore("permits", 3).lock().await.unwrap();
    let mut to_a_full_disk = on(&server, &["status", "busy"]);
    to_a_full_disk.stdout(File::create("/dev/full").unwrap());
    let lose_the_lock = format!("'{REDLATCH}' release --force lost && exec sleep 60");

    for (code, case, mut command) in [
        (0, "the command succeeds", on(&server, &["run", "a", "--", "true"])),
        (3, "the command exits with 3", on(&server, &["run", "b", "--", "sh", "-c", "exit 3"])),
        (137, "signal 9 ends the command", on(&server, &["run", "c", "--", "sh", "-c", "kill -9 $$"])),
        (126, "the command cannot be run", on(&server, &["run", "d", "--", "/dev/null"])),
        (127, "the command is not found", on(&server, &["run", "e", "--", "no-such-program"])),
        (124, "the command takes too long", on(&server, &["run", "--timeout", "10ms", "t", "--", "sleep", "60"])),
        (75, "the lock is busy", on(&server, &["run", "--no-wait", "busy", "--", "true"])),
        (9, "--busy-exit-code 9", on(&server, &["run", "--no-wait", "--busy-exit-code", "9", "busy", "--", "true"])),
        (70, "the lock is lost", on(&server, &["run", "--ttl", "9s", "lost", "--", "sh", "-c", &lose_the_lock])),
        (1, "a semaphore has another limit", on(&server, &["run", "--limit", "2", "permits", "--", "true"])),
        (2, "an unknown flag", on(&server, &["run", "--no-such-flag", "f", "--", "true"])),
        (2, "a TTL out of bounds", on(&server, &["run", "--ttl", "1ms", "g", "--", "true"])),
        (69, "Redis is down", on(&down, &["run", "h", "--", "true"])),
        (77, "Redis wants a password", on(&guarded, &["run", "i", "--", "true"])),
        (71, "the output cannot be written", to_a_full_disk),
        (0, "status of a free lock", on(&server, &["status", "free"])),
        (0, "release of a free lock", on(&server, &["release", "--force", "free"])),
        (3, "the first call of a period", on(&server, &["run", "--every", "366d", "j", "--", "sh", "-c", "exit 3"])),
        (0, "a period that is taken", on(&server, &["run", "--every", "366d", "j", "--", "false"])),
        (75, "a period whose lock is busy", on(&server, &["run", "--every", "1m", "busy", "--", "true"])),
        (0, "lookup of a key with no record", on(&server, &["lookup", "none"])),
        (0, "forget of a key with no record", on(&server, &["forget", "none"])),
        (0, "doctor has only warnings", on(&server, &["doctor"])),
    ] {
        assert_eq!(finish(&mut command, code).await.status.code(), Some(code), "{case}");
    }
}

/// The path and the type of every leaf.
fn shape(path: &str, json: &Value) -> Vec<String> {
    let kind = match json {
        Value::Object(fields) => {
            return fields.iter().flat_map(|(name, it)| shape(&format!("{path}.{name}"), it)).collect();
        }
        Value::Array(items) => return items.iter().flat_map(|item| shape(&format!("{path}[]"), item)).collect(),
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    vec![format!("{path}: {kind}\n")]
}

#[tokio::test]
async fn the_variables_and_the_json_keep_their_fields() {
    let (server, client) = server_and_client().await;
    let _held = client.reentrant("held", &"ada".parse().unwrap()).lock().await.unwrap();
    tokio::spawn(client.group("held", "readers").lock());
    eventually("it waits", async || client.inspect("held").await.unwrap().waiters.len() == 1).await;
    let _permit = client.semaphore("permits", 3).lock().await.unwrap();
    server.run(&["SET", "lock:foreign", "value", "EX", "3600"]).await;

    let mut lines = Vec::new();
    for args in [["status", "held"], ["status", "foreign"], ["list", "permits"]] {
        let json = printed(on(&server, &[args[0], args[1], "--json"])).await;
        lines.extend(shape(&format!("{} ", args.join(" ")), &serde_json::from_str(&json).unwrap()));
    }
    client.stock("k").create(1).await.unwrap();
    client.cache("k").set(&"a page".to_owned()).await.unwrap();
    drop(client.idempotent("k").run(|_| async { Ok::<_, ()>("placed".to_owned()) }).await.unwrap());
    for args in ["lookup k", "status --recipe stock k", "status --recipe cache k", "list --recipe idempotent k", "top"]
    {
        let json = printed(on(&server, &Vec::from_iter(args.split(' ').chain(["--json"])))).await;
        lines.extend(shape(&format!("{args} "), &serde_json::from_str(&json).unwrap()));
    }
    for side in ["--read", "--write"] {
        let variables = printed(on(&server, &["run", side, "job", "--", "env"])).await;
        let names = variables.lines().filter_map(|line| line.split_once('=')).map(|(name, _)| name);
        lines.extend(names.filter(|name| name.starts_with("REDLATCH")).map(|name| format!("run {side} ${name}\n")));
    }
    // A field may be added. One that goes, or changes its type, breaks a script.
    for field in include_str!("fields.txt").split_inclusive('\n') {
        assert!(lines.iter().any(|line| line == field), "no {field} among:\n{}", lines.concat());
    }
}

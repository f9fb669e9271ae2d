//! The command as a script sees it: its flags, exit codes, variables and JSON.

use std::fs::File;
use std::process::{Output, Stdio};

use redlatch::testing::Server;
use serde_json::Value;
use tokio::process::Command;

use crate::fixtures::{gives, patient_client};
use crate::raw::Raw;
use crate::recorded::assert_unchanged;
use crate::wait::{eventually, secs, within};

const REDLATCH: &str = env!("CARGO_BIN_EXE_redlatch");
const UNAVAILABLE: i32 = 69;
const MOST_TRIES: u32 = 5;

fn redlatch(args: &[&str]) -> Command {
    let mut command = Command::new(REDLATCH);
    // So wide that help is not wrapped.
    command.args(args).env_clear().env("PATH", "/usr/bin:/bin").env("COLUMNS", "1000");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

fn on(server: &Server, args: &[&str]) -> Command {
    let mut command = redlatch(args);
    command.env("REDIS_URL", server.url());
    command
}

/// No flag lengthens the request timeout, so a crowded machine can rightly make Redis unavailable for a moment.
async fn finish(command: &mut Command) -> Output {
    let mut tries = 0;
    loop {
        let ended = within(secs(120), "the command ends", command.spawn().unwrap().wait_with_output());
        let output = ended.await.unwrap();
        tries += 1;
        if output.status.code() != Some(UNAVAILABLE) || tries == MOST_TRIES {
            return output;
        }
    }
}

async fn printed(mut command: Command) -> String {
    let output = finish(&mut command).await;
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The usage line, and each argument with its default, variable and values. The wording is free to change.
fn syntax(help: &str) -> String {
    let mut syntax = String::new();
    for paragraph in help.split("\n\n") {
        let (heading, entries) = paragraph.split_once('\n').unwrap_or((paragraph, ""));
        if heading.starts_with("Usage:") {
            syntax += &format!("{heading}\n");
        } else if !heading.starts_with("Example") {
            let is_argument = |entry: &&str| entry.starts_with(['-', '<', '[']);
            for entry in entries.lines().map(str::trim).filter(is_argument) {
                let (argument, description) = entry.split_once("  ").unwrap_or((entry, ""));
                let notes = description.find('[').map_or("", |start| &description[start..]);
                syntax += &format!("{}\n", format!("  {argument} {notes}").trim_end());
            }
        }
    }
    syntax
}

#[tokio::test]
async fn the_subcommands_and_flags_are_as_recorded() {
    let help = printed(redlatch(&["--help"])).await;
    let listed = help.split_once("Commands:\n").unwrap().1.lines().map_while(|line| line.split_whitespace().next());
    let mut all = vec![syntax(&help)];
    for subcommand in listed.filter(|&name| name != "help") {
        all.push(syntax(&printed(redlatch(&[subcommand, "--help"])).await));
    }
    assert_unchanged("flags", &all.join("\n"));
}

#[tokio::test]
async fn the_exit_codes_are_as_recorded() {
    let (server, down) = (Server::start().await.unwrap(), Server::start().await.unwrap());
    down.kill().await.unwrap();
    let guarded = Server::builder().args(["--requirepass", "secret"]).start().await.unwrap();
    let client = patient_client(server.url()).await;
    let _busy = client.mutex("busy").lock().await.unwrap();
    let _permit = client.semaphore("permits", 3).lock().await.unwrap();
    let mut to_a_full_disk = on(&server, &["status", "busy"]);
    to_a_full_disk.stdout(File::create("/dev/full").unwrap());
    let lose_the_lock = format!("'{REDLATCH}' release --force lost && exec sleep 60");

    let mut codes = String::new();
    for (case, mut command) in [
        ("the command succeeds", on(&server, &["run", "a", "--", "true"])),
        ("the command exits with 3", on(&server, &["run", "b", "--", "sh", "-c", "exit 3"])),
        ("signal 9 ends the command", on(&server, &["run", "c", "--", "sh", "-c", "kill -9 $$"])),
        ("the command cannot be run", on(&server, &["run", "d", "--", "/dev/null"])),
        ("the command is not found", on(&server, &["run", "e", "--", "no-such-program"])),
        ("the lock is busy", on(&server, &["run", "--no-wait", "busy", "--", "true"])),
        ("--busy-exit-code 9", on(&server, &["run", "--no-wait", "--busy-exit-code", "9", "busy", "--", "true"])),
        ("the lock is lost", on(&server, &["run", "--ttl", "9s", "lost", "--", "sh", "-c", &lose_the_lock])),
        ("a semaphore has another limit", on(&server, &["run", "--limit", "2", "permits", "--", "true"])),
        ("an unknown flag", on(&server, &["run", "--no-such-flag", "f", "--", "true"])),
        ("a TTL out of bounds", on(&server, &["run", "--ttl", "1ms", "g", "--", "true"])),
        ("Redis is down", on(&down, &["run", "h", "--", "true"])),
        ("Redis wants a password", on(&guarded, &["run", "i", "--", "true"])),
        ("the output cannot be written", to_a_full_disk),
        ("status of a free lock", on(&server, &["status", "free"])),
        ("release of a free lock", on(&server, &["release", "--force", "free"])),
        ("the first call of a period", on(&server, &["run", "--every", "366d", "j", "--", "sh", "-c", "exit 3"])),
        ("a period that is taken", on(&server, &["run", "--every", "366d", "j", "--", "false"])),
        ("a period whose lock is busy", on(&server, &["run", "--every", "1m", "busy", "--", "true"])),
        ("lookup of a key with no record", on(&server, &["lookup", "none"])),
        ("forget of a key with no record", on(&server, &["forget", "none"])),
        ("doctor has only warnings", on(&server, &["doctor"])),
    ] {
        codes += &format!("{:>3}  {case}\n", finish(&mut command).await.status.code().unwrap());
    }
    assert_unchanged("exit-codes", &codes);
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
async fn the_variables_and_the_json_are_as_recorded() {
    let server = Server::start().await.unwrap();
    let client = patient_client(server.url()).await;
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
    drop(client.idempotent("k").run(|_| gives("placed")).await.unwrap());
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
    lines.sort();
    assert_unchanged("output", &lines.concat());
}

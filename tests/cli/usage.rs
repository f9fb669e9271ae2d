//! Help, mistakes, and servers that will not do.

use super::*;

const SUBCOMMANDS: [&[&str]; 4] =
    [&["run", "job", "--", "echo", "ran"], &["status", "job"], &["list"], &["release", "--force", "job"]];

#[tokio::test]
async fn help_has_examples_and_completions_have_the_options() {
    let server = Server::start().await.unwrap();
    let url = server.url().replace("://", "://:hunter2@");
    for subcommand in ["", "run", "status", "list", "release", "doctor", "completions"] {
        let args: Vec<_> = subcommand.split_whitespace().chain(["--help"]).collect();
        let help = redlatch(&url, &args).await.success();
        assert!(help.contains("Example") && !help.contains("hunter2"), "{help}");
    }
    for shell in ["bash", "zsh", "fish"] {
        let script = redlatch(&url, &["completions", shell]).await.success();
        assert!(script.contains("busy-exit-code"), "{shell}");
    }
    let version = redlatch(&url, &["--version"]).await.success();
    assert_eq!(version.trim(), concat!("redlatch ", env!("CARGO_PKG_VERSION")));
}

#[tokio::test]
async fn a_mistake_is_2_and_is_named() {
    let server = Server::start().await.unwrap();
    for (line, complaint) in [
        ("", "Usage"),
        ("run job", "<COMMAND>"),
        ("run job echo", "unexpected argument"),
        ("run --ttl soon job -- true", "such as 500ms"),
        ("run --ttl 1ms job -- true", "50 ms to 30 days"),
        ("run --wait 1s --no-wait job -- true", "cannot be used with"),
        ("run --read --limit 2 job -- true", "cannot be used with"),
        ("run --limit 0 job -- true", "--limit"),
        ("run --busy-exit-code 256 job -- true", "--busy-exit-code"),
        ("run --owner= job -- true", "1 to 256 bytes"),
        ("run __redlatch -- true", "must not start with"),
        ("list --url=", "malformed"),
        ("run --url memory://shop job -- true", "needs a Redis URL"),
        ("list --prefix {", "must be closed"),
        ("list --tls-ca no-such.pem", "cannot read \"no-such.pem\""),
    ] {
        let args: Vec<_> = line.split_whitespace().collect();
        redlatch(&server.url(), &args).await.assert_failure(2, complaint);
    }
}

#[tokio::test]
async fn a_dead_server_is_69_and_the_url_option_overrides_the_variable() {
    let (dead, live) = (Server::start().await.unwrap(), Server::start().await.unwrap());
    dead.kill().await.unwrap();
    for args in SUBCOMMANDS {
        let ended = redlatch(&dead.url(), args).await;
        ended.assert_failure(69, &dead.addr().to_string());
        assert_eq!(ended.out, "");
    }
    redlatch(&dead.url(), &["list", "--url", &live.url()]).await.success();
}

#[tokio::test]
async fn a_wrong_password_is_77_and_no_password_is_printed() {
    let server = Server::builder().args(["--requirepass", "right"]).start().await.unwrap();
    let url = server.url().replace("://", "://:hunter2@");
    let misplaced: [&[&str]; 3] = [&["doctor", &url], &[&url], &["run", "--ttl", &url]];
    for (lines, code, complaint) in [(&SUBCOMMANDS[..], 77, "password"), (&misplaced, 2, "error")] {
        for args in lines {
            let ended = redlatch(&url, args).await;
            ended.assert_failure(code, complaint);
            assert!(!ended.err.contains("hunter2"), "{ended:?}");
        }
    }
}

#[tokio::test]
async fn a_closed_pipe_is_not_an_error_but_a_full_disk_is() {
    let server = Server::start().await.unwrap();
    let output_to = async |sink: Stdio, args: &[&str]| {
        let child = command(&server.url(), PROGRAM).args(args).stdout(sink).spawn();
        let ended = soon("it ends", child.unwrap().wait_with_output()).await.unwrap();
        (ended.status.code(), ended.stderr.is_empty())
    };
    for args in [&["list"][..], &["status", "job", "--json"], &["doctor"], &["completions", "bash"], &["--help"]] {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(output_to(closed.into(), args).await, (Some(0), true), "{args:?}");
    }
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(output_to(full.into(), &["list"]).await, (Some(71), false));
}

#[tokio::test]
async fn a_password_for_a_server_that_has_none_is_77() {
    let server = Server::start().await.unwrap();
    redlatch(&server.url().replace("://", "://:hunter2@"), &["list"]).await.assert_failure(77, "has no password");
}

#[tokio::test]
async fn a_connection_string_in_the_place_of_another_argument_is_not_repeated() {
    let (server, client) = server_and_client().await;
    let secrets = [
        "redis://:hunter2@127.0.0.1",
        "'REDIS://app:a\"b\thunter2@127.0.0.1'\n",
        "unix:///nowhere?pass=hunter2",
        "127.0.0.1:6380,Password=hunter2,ssl=True",
        "app:hunter2@127.0.0.1:6379",
    ];
    let is_never_shown = async |secret| {
        let _held = client.mutex(secret).lock().await.unwrap();
        for line in [
            "*",
            "doctor *",
            "completions *",
            "status *",
            "status --json *",
            "list *",
            "list --json *",
            "list --tls-ca *",
            "list --min-replicas=*",
            "doctor --prefix * --min-replicas 1",
            "run --no-wait * -- true",
            "run --ttl * job -- true",
            "run job -- *",
            "release --force *",
        ] {
            let args: Vec<_> = line.split(' ').map(|word| word.replace('*', secret)).collect();
            let ended = redlatch(&server.url(), &args).await;
            assert!(!format!("{ended:?}").contains("hunter2"), "{args:?}: {ended:?}");
        }
    };
    futures_util::future::join_all(secrets.map(is_never_shown)).await;
    for name in ["user:ada@example.com", "https://example.com/a?b=c"] {
        assert_eq!(redlatch(&server.url(), &["status", name]).await.success(), format!("{name} is free\n"));
    }
}

#[tokio::test]
async fn a_password_is_not_in_the_process_list_nor_passed_to_the_command() {
    let server = Server::builder().args(["--requirepass", "hunter2"]).start().await.unwrap();
    let url = format!("redis://:hunter2@{}", server.addr());
    for flag in [format!("--url {url}"), format!("--url={url}")] {
        let mut run = start_script("redis://127.0.0.1:1", &flag, "echo began; read line; env");
        run.line().await;
        let arguments = std::fs::read_to_string(format!("/proc/{}/cmdline", run.id())).unwrap();
        assert!(arguments.contains("--url") && !arguments.contains("hunter2"), "{arguments:?}");
        let variables = run.end().await.success();
        assert!(variables.contains("REDLATCH_NAME") && !variables.contains("hunter2"), "{variables}");
    }
}

//! The whole sale, on servers that are started as `scripts/flash-sale` starts them.

use std::process::{Command, Output};

fn sale(database_url: &str, args: &str) -> Output {
    Command::new("sh")
        .args(["-euc", r#". scripts/needs.sh; . scripts/servers.sh; start_postgres; "$0" "$@""#])
        .arg(env!("CARGO_BIN_EXE_flash-sale"))
        .args(args.split_whitespace())
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
        .env_remove("REDIS_URL")
        .env("DATABASE_URL", database_url)
        .output()
        .unwrap()
}

#[test]
fn the_books_agree_after_a_kill_a_pause_a_failover_and_a_wipe() {
    let output = sale("", "--buyers 4000 --units 2000 --hold 2");
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}{}", String::from_utf8_lossy(&output.stderr));
    for words in ["is killed just after", "is paused", "has taken over", "is rebuilt", "the buyers agree"] {
        assert!(report.contains(words), "{report}");
    }
    for nothing in [" 0 retries", " 0 orders came after", " 0 webhooks", " 0 payments"] {
        assert!(!report.contains(nothing), "{report}");
    }
}

#[test]
fn a_bad_database_url_is_refused_without_showing_its_password() {
    let output = sale("postgres://shop:hunter2@127.0.0.1:no-port/shop", "");
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && complaint.contains("port") && !complaint.contains("hunter2"), "{complaint}");
}

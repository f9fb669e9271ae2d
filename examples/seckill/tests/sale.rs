//! The flash sale, run as a user runs it.

use std::process::{Command, Output};

use redlatch::testing::Server;
use test_support::Raw;

fn seckill(url: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_seckill")).env("REDIS_URL", url).output().unwrap()
}

/// Sold, oversold and stale writes refused.
fn row(report: &str, way: &str) -> [u32; 3] {
    let line = report.lines().find_map(|line| line.strip_prefix(&format!("{way}  "))).expect(report);
    let mut numbers = line.split_whitespace().map(|number| number.parse().unwrap());
    std::array::from_fn(|_| numbers.next().unwrap())
}

#[tokio::test]
async fn only_the_sale_with_a_fence_sells_exactly_its_stock() {
    let server = Server::start().await.unwrap();
    let output = seckill(&server.url());
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(report.matches("is killed").count(), 4, "{report}");
    assert_eq!(report.matches("is paused").count(), 4, "{report}");
    for way in ["no lock", "lock"] {
        assert!(matches!(row(&report, way), [(501..), (1..), 0]), "{report}");
    }
    for way in ["lock and fence", "the batcher"] {
        assert!(matches!(row(&report, way), [500, 0, (1..)]), "{report}");
    }
}

#[tokio::test]
async fn the_sale_uses_redis_url_and_fails_without_showing_its_password() {
    let server = Server::builder().args(["--requirepass", "right"]).start().await.unwrap();
    let output = seckill(&format!("redis://:hunter2@{}", server.addr()));
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success());
    assert!(complaint.contains("password") && !complaint.contains("hunter2"), "{complaint}");
    let refusals: Vec<redis::Value> = format!("redis://:right@{}", server.addr()).query(&["ACL", "LOG"]).await;
    assert!(!refusals.is_empty());
}

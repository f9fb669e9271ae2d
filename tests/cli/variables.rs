//! Settings from `REDLATCH_*` variables.

use test_support::{Deployment, Raw, Topology};

use super::*;

/// `REDIS_URL` leads nowhere.
async fn with(vars: &[(&str, &str)], args: &[&str]) -> Ended {
    Running::new(command("redis://127.0.0.1:1", PROGRAM).envs(vars.iter().copied()).args(args)).end().await
}

#[tokio::test]
async fn a_flag_comes_before_its_variable_and_that_before_the_default() {
    let server = Server::start().await.unwrap();
    let vars = [("REDLATCH_URL", &*server.url()), ("REDLATCH_PREFIX", "shop:"), ("REDLATCH_TTL", "10m")];
    for (flags, prefix, minutes) in [(&[][..], "shop:", 10), (&["--prefix", "lock:", "--ttl", "30s"], "lock:", 1)] {
        let args = [&["run"], flags, &["job", "--", PROGRAM, "status", "--json", "--prefix", prefix, "job"]].concat();
        let status: serde_json::Value = serde_json::from_str(&with(&vars, &args).await.success()).unwrap();
        assert_eq!(status["holders"][0]["time_left_ms"].as_u64().unwrap().div_ceil(60_000), minutes);
    }
    with(&[("REDLATCH_URL", "redis://127.0.0.1:1")], &["status", "--url", &server.url(), "job"]).await.success();
}

#[tokio::test]
async fn a_variable_names_the_masters_of_a_redlock() {
    let deployment = Deployment::start(Topology::Redlock(3)).await;
    with(&[("REDLATCH_REDLOCK", &deployment.urls().join(","))], &["run", "job", "--", "true"]).await.success();
    for server in deployment.servers() {
        assert_eq!(server.keys("*:fence").await.len(), 1);
    }
}

#[tokio::test]
async fn only_the_default_ttl_gives_way_to_a_smaller_max_ttl() {
    let deployment = Deployment::start(Topology::Redlock(3)).await;
    let masters = ("REDLATCH_REDLOCK", &*deployment.urls().join(","));
    with(&[masters], &["run", "--max-ttl", "10s", "one", "--", "true"]).await.success();
    with(&[masters, ("REDLATCH_MAX_TTL", "10s")], &["run", "two", "--", "true"]).await.success();
    let given = with(&[masters], &["run", "--max-ttl", "10s", "--ttl", "30s", "three", "--", "true"]).await;
    given.assert_failure(2, "max_ttl");
}

#[tokio::test]
async fn a_bad_value_is_refused_and_an_unknown_variable_is_named() {
    let server = Server::start().await.unwrap();
    let url = ("REDLATCH_URL", &*server.url());
    with(&[url, ("REDLATCH_TTL", "30")], &["list"]).await.assert_failure(2, "REDLATCH_TTL: a duration needs a unit");
    with(&[url, ("REDLATCH_PREFIKS", "a")], &["list"]).await.assert_failure(0, "REDLATCH_PREFIKS is no setting");
    with(&[url, ("REDLATCH_MAX_TTL", "1m")], &["list"]).await.assert_failure(2, "only with redlock");
    let vars = [url, ("REDLATCH_TTL", "30"), ("REDLATCH_MESSAGES_URL", url.1)];
    with(&vars, &["run", "--ttl", "30", "--max-ttl", "1m", "job", "--", "true"]).await.success();
    with(&[("REDLATCH_URL", "memory://")], &["list"]).await.assert_failure(2, "needs a Redis URL");
}

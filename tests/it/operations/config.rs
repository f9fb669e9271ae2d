//! `Config`, from variables and through serde.

use redlatch::testing::Server;
use redlatch::{Config, ErrorKind};
use serde_json::json;
use test_support::child::{self, Child};
use test_support::{Raw, millis, secs};

fn of_vars(vars: &[(&str, &str)]) -> redlatch::Result<Config> {
    Config::default().with_vars(vars.iter().copied())
}

#[test]
fn every_setting_reads_alike_from_variables_and_through_serde() {
    let fields = json!({
        "url": "redis://a", "redlock": "redis://b,redis://c", "max_ttl": "1m", "prefix": "shop:", "ttl": "1.5s",
        "request_timeout": "500ms", "outage_limit": "1h30m", "waiter_lease": "2s", "warn_after_wait": "3s",
        "warn_after_hold": 0, "local_cache_bytes": 100_000, "min_replicas": 2, "polling_only": true,
        "messages_url": "redis://d", "own_thread": false, "password_file": "p", "tls_ca": "a", "tls_cert": "c",
        "tls_key": "k", "tls_server_name": "n",
    });
    let config: Config = serde_json::from_value(fields.clone()).unwrap();
    // A value in JSON has quotes around it, as one in an environment file may.
    let vars = fields.as_object().unwrap().iter();
    let vars = vars.map(|(name, value)| (format!("REDLATCH_{}", name.to_uppercase()), format!(" {value}\r")));
    assert_eq!(Config::default().with_vars(vars).unwrap(), config);

    let spans = [config.max_ttl, config.ttl, config.request_timeout, config.outage_limit, config.waiter_lease];
    assert_eq!(spans, [secs(60), millis(1500), millis(500), secs(5400), secs(2)].map(Some));
    assert_eq!([config.warn_after_wait, config.warn_after_hold], [secs(3), secs(0)].map(Some));
    assert_eq!((config.local_cache_bytes, config.min_replicas), (Some(100_000), Some(2)));
    assert_eq!([config.polling_only, config.own_thread], [true, false].map(Some));
    let texts = [config.url, config.prefix, config.messages_url, config.tls_server_name];
    assert_eq!(texts.map(Option::unwrap), ["redis://a", "shop:", "redis://d", "n"]);
    let paths = [config.password_file, config.tls_ca, config.tls_cert, config.tls_key];
    assert_eq!(paths, ["p", "a", "c", "k"].map(|path| Some(path.into())));
}

#[test]
fn lists_of_masters_are_read_as_people_write_them() {
    let masters = ["redis://:a,b@one", "redis://two"];
    for text in ["redis://:a,b@one,redis://two", "redis://:a,b@one, redis://two,", "redis://:a,b@one\nredis://two"] {
        assert_eq!(of_vars(&[("REDLATCH_REDLOCK", text)]).unwrap().redlock, masters);
    }
    assert_eq!(serde_json::from_value::<Config>(json!({ "redlock": masters, "ttl": null })).unwrap().redlock, masters);
}

#[test]
fn the_variables_that_kubernetes_sets_for_a_service_are_not_settings() {
    for service in ["REDLATCH", "REDLATCH_REDIS"] {
        let links = [
            ("SERVICE_HOST", "10.0.0.11"),
            ("SERVICE_PORT", "6379"),
            ("SERVICE_PORT_TCP_REDIS", "6379"),
            ("PORT", "tcp://10.0.0.11:6379"),
            ("PORT_6379_TCP", "tcp://10.0.0.11:6379"),
            ("PORT_6379_TCP_PROTO", "tcp"),
            ("PORT_6379_TCP_PORT", "6379"),
            ("PORT_6379_TCP_ADDR", "10.0.0.11"),
        ];
        let config = Config::default().with_vars(links.map(|(name, value)| (format!("{service}_{name}"), value)));
        assert_eq!(config.unwrap().url, None);
    }
    assert!(of_vars(&[("REDLATCH_PORT", "6379")]).unwrap_err().to_string().contains("no such setting"));
}

#[test]
fn variables_override_and_those_that_are_empty_or_not_settings_do_not() {
    let file: Config = serde_json::from_value(json!({ "ttl": "5s", "waiter_lease": "1s", "prefix": "a:" })).unwrap();
    let vars =
        [("REDLATCH_TTL", ""), ("REDLATCH_WAITER_LEASE", "2 S"), ("REDLATCH_PREFIX", ""), ("REDLATCH_FENCE", "7")];
    let config = file
        .with_vars(vars)
        .unwrap()
        .with_vars([("PATH", "/bin"), ("REDLATCH_RUN_TICK", "1"), ("REDLATCH_TEST_IMAGE", "x")])
        .unwrap();
    assert_eq!((config.ttl, config.waiter_lease, config.prefix), (Some(secs(5)), Some(secs(2)), Some("".into())));

    let one =
        of_vars(&[("REDLATCH_REDLOCK", "redis://a")]).unwrap().with_vars([("REDLATCH_URL", "redis://b")]).unwrap();
    assert_eq!((one.url.as_deref(), one.redlock.len()), (Some("redis://b"), 0));
    assert_eq!(one.clone().with_vars([("REDLATCH_URL", "")]).unwrap(), one);
}

#[test]
fn a_mistake_is_refused_by_name_and_is_not_quoted() {
    for (field, value, cause) in [
        ("tll", "30s", "no such setting"),
        ("ttl", "30000", "needs a unit"),
        ("ttl", "redis://:hunter2@host", "expected a duration"),
        ("min_replicas", "-1", "whole number"),
        ("local_cache_bytes", "64MB", "no unit"),
        ("polling_only", "maybe", "true or false"),
    ] {
        let variable = format!("REDLATCH_{}", field.to_uppercase());
        let error = of_vars(&[(&variable, value)]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        let from_serde = serde_json::from_value::<Config>(json!({ field: value })).unwrap_err();
        for (name, message) in [(&*variable, error.to_string()), (field, from_serde.to_string())] {
            assert!(message.starts_with(name) && message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }
    for (text, cause) in [
        (r#"{"ttl": {"secs": 1}}"#, "ttl: invalid type"),
        (r#"{"url": ["redis://a"]}"#, "url: expected one value"),
        (r#"{"ttl": "1s", "ttl": "2s"}"#, "ttl: it is given twice"),
        (r#""redis://:hunter2@host""#, "a map"),
    ] {
        let message = serde_json::from_str::<Config>(text).unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
    for setting in ["REDLATCH_PASSWORD_FILE", "REDLATCH_TLS_KEY"] {
        let config =
            of_vars(&[("REDLATCH_URL", "memory://"), ("REDLATCH_TLS_CERT", "Cargo.toml"), (setting, "hunter2")]);
        assert!(!format!("{:?}", config.unwrap().builder().unwrap_err()).contains("hunter2"));
    }
    assert!(!format!("{:?}", of_vars(&[("REDLATCH_URL", "redis://:hunter2@host")])).contains("hunter2"));
}

#[tokio::test]
async fn each_setting_reaches_the_builder_or_is_refused() {
    for (name, value, cause) in [
        ("REDLOCK", "redis://127.0.0.1:1", "both set"),
        ("MAX_TTL", "1m", "only with redlock"),
        ("PREFIX", "{", "prefix"),
        ("TTL", "1ms", "ttl"),
        ("REQUEST_TIMEOUT", "1ms", "request_timeout"),
        ("OUTAGE_LIMIT", "99d", "outage_limit"),
        ("WAITER_LEASE", "1ms", "waiter_lease"),
        ("WARN_AFTER_WAIT", "99d", "warn_after_wait"),
        ("WARN_AFTER_HOLD", "99d", "warn_after_hold"),
        ("LOCAL_CACHE_BYTES", "1", "local_cache_bytes"),
        ("MIN_REPLICAS", "1", "min_replicas"),
        ("MESSAGES_URL", "redis://127.0.0.1:1", "messages_url"),
        ("PASSWORD_FILE", "no-such-file", "password_file: cannot read"),
        ("TLS_KEY", "key.pem", "tls"),
        ("TLS_SERVER_NAME", "name", "tls"),
    ] {
        let config = of_vars(&[("REDLATCH_URL", "memory://"), (&format!("REDLATCH_{name}"), value)]).unwrap();
        let error = config.builder().and_then(|builder| builder.connect_lazy()).unwrap_err();
        assert!(error.to_string().contains(cause), "{name}: {error}");
    }
    assert!(Config::default().builder().unwrap_err().to_string().contains("neither url nor redlock"));
    let redlock = of_vars(&[("REDLATCH_REDLOCK", "redis://127.0.0.1:1"), ("REDLATCH_MAX_TTL", "1ms")]).unwrap();
    assert!(redlock.builder().unwrap().connect_lazy().unwrap_err().to_string().contains("max_ttl"));
}

#[tokio::test]
async fn a_password_file_is_read_again_for_a_new_connection() {
    let (server, file) = (Server::start().await.unwrap(), tempfile::NamedTempFile::new().unwrap());
    server.run(&["ACL", "SETUSER", "app", "on", ">first", "~*", "&*", "+@all"]).await;
    std::fs::write(&file, "first\n").unwrap();
    let (url, path) = (format!("redis://app@{}", server.addr()), file.path().to_str().unwrap());
    let config = of_vars(&[("REDLATCH_URL", &url), ("REDLATCH_PASSWORD_FILE", path), ("REDLATCH_PREFIX", "shop:")]);
    let guard = config.unwrap().builder().unwrap().connect().await.unwrap().mutex("job").lock().await.unwrap();
    assert!(server.exists("shop:job").await);

    server.run(&["ACL", "SETUSER", "app", "resetpass", ">second"]).await;
    std::fs::write(&file, "second\r\n").unwrap();
    assert_eq!(server.query::<u32>(&["CLIENT", "KILL", "USER", "app"]).await, 1);
    guard.release().await.unwrap();
}

#[tokio::test]
async fn the_environment_gives_redis_url_only_if_it_names_no_other_target() {
    if child::role("service").is_some() {
        return child::say(Config::from_env().unwrap().url.unwrap_or("none".into()));
    }
    for (redis_url, own, expected) in [
        ("redis://127.0.0.1:1", ("REDLATCH_URL", ""), "redis://127.0.0.1:1"),
        ("redis://127.0.0.1:1", ("REDLATCH_URL", "redis://127.0.0.1:2"), "redis://127.0.0.1:2"),
        ("redis://127.0.0.1:1", ("REDLATCH_REDLOCK", "redis://127.0.0.1:2"), "none"),
        ("''", ("REDLATCH_URL", ""), "none"),
    ] {
        Child::spawn_with("service", &[], &[("REDIS_URL", redis_url), own]).expect(expected).await;
    }
}

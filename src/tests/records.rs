//! The records of recipes. Scripts write them and recipes read them as they go,
//! so these run against a real server.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use tokio::runtime::Runtime;

use super::any_text::near;
use super::runner::check;
use crate::recipes::Submission;
use crate::store::Key;
use crate::store::redis::protocol::keys::Keys;
use crate::testing::Server;
use crate::{Client, ErrorKind, Result};

const CASES: u32 = 150;

struct Bench {
    client: Client,
    server: Server,
    runtime: Runtime,
    keys_used: Cell<u32>,
}

impl Bench {
    fn new() -> Self {
        let runtime = Runtime::new().unwrap();
        let server = runtime.block_on(Server::start()).unwrap();
        let connecting = Client::builder(server.url()).request_timeout(Duration::from_secs(120)).connect();
        Self { client: runtime.block_on(connecting).unwrap(), server, runtime, keys_used: Cell::new(0) }
    }

    fn new_key(&self) -> String {
        self.keys_used.replace(self.keys_used.get() + 1).to_string()
    }

    fn read_cache(&self, key: &str, loaded: Option<Vec<u8>>) -> Result<Option<Vec<u8>>> {
        let cache =
            self.client.cache(key).keep_for(Duration::from_secs(3600)).keep_missing_for(Duration::from_secs(3600));
        self.runtime.block_on(cache.get_or_load_optional(|_| async { Ok::<_, Infallible>(loaded) })).map(Result::unwrap)
    }

    fn submit(&self, key: &str, payload: &[u8], result: Vec<u8>) -> Result<Submission<Vec<u8>>> {
        let once = self.client.idempotent(key).fingerprint(payload);
        self.runtime.block_on(once.run(|_| async { Ok::<_, Infallible>(result) })).map(Result::unwrap)
    }
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..20)
}

#[test]
fn what_a_recipe_stores_reads_back() {
    let bench = Bench::new();
    check(CASES, (prop::option::of(bytes()), bytes(), bytes()), |(value, payload, result)| {
        let key = bench.new_key();
        assert_eq!(bench.read_cache(&key, value.clone()).unwrap(), value);
        assert_eq!(bench.read_cache(&key, Some(b"loaded twice".into())).unwrap(), value);

        assert_eq!(bench.submit(&key, &payload, result.clone()).unwrap(), Submission::Ran(result.clone()));
        assert_eq!(bench.submit(&key, &payload, b"run twice".into()).unwrap(), Submission::Replayed(result));
        assert_eq!(bench.submit(&key, &[&payload[..], b"!"].concat(), Vec::new()).unwrap(), Submission::Mismatch);
    });
}

#[test]
fn a_mangled_record_is_read_or_refused() {
    let bench = Bench::new();
    let connection = redis::Client::open(bench.server.url()).unwrap().get_connection().unwrap();
    let connection = std::cell::RefCell::new(connection);
    let heads = [
        "rl1 value 99999999999999",
        "rl1 missing 1",
        "rl1 void",
        "rl1 kept 1ec1be0ef8edc8b81f7c4feae23ae975c223cfb912ea3b9ab779a6f863850031",
        "rl1 done HsG-DvjtyLgffE_q4jrpdcIjz7kS6juat3mm-GOFADE",
        "rl1 claim HsG-DvjtyLgffE_q4jrpdcIjz7kS6juat3mm-GOFADE",
    ];
    check(2 * CASES, near(heads.map(Vec::from).into()), |head| {
        let key = bench.new_key();
        for recipe in ["cache", "idempotent"] {
            let record =
                Keys::of(&Key::new("lock:", &format!("__redlatch:{recipe}:{key}"))).helper(&[recipe, ":", &key]);
            let fields = ("head", &head, "body", "stored");
            redis::cmd("HSET").arg(record).arg(fields).exec(&mut *connection.borrow_mut()).unwrap();
        }
        match bench.read_cache(&key, Some(b"loaded".into())) {
            Ok(Some(value)) if value == b"stored" => assert!(head.starts_with(b"rl1 value ")),
            Ok(_) => assert!(
                ["rl1 value ", "rl1 missing ", "rl1 void"].iter().any(|start| head.starts_with(start.as_bytes()))
            ),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Protocol, "{error}"),
        }
        // No head here has this payload's fingerprint, and none may let the work run again.
        match bench.submit(&key, b"payload", Vec::new()) {
            Ok(submission) => assert_eq!(submission, Submission::Mismatch),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Protocol, "{error}"),
        }
    });
}

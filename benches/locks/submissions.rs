//! Idempotent submissions beside plain commands, and what the layer adds to a stream and to a hostile body.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use futures_util::stream::{self, StreamExt};
use redis::AsyncCommands;
use redlatch::Client;
use redlatch::recipes::tower::{IdempotencyLayer, fingerprint};
use redlatch::recipes::{Bytes, Submission};
use tower_service::Service;

use crate::contender::{connections, redlatch};
use crate::race::{COLUMNS, Runner, compare, id_of};
use crate::report::{median, row, table, times, whole};
use crate::server::Bench;

const TASKS: usize = 64;
static VALUE: [u8; 1024] = [b'x'; 1024];
const STREAMS: usize = 2000;
const MIB: usize = 1 << 20;

pub async fn first_runs(bench: &Bench) {
    table("Idempotent submissions: calls a second", &COLUMNS);
    bench.flush().await;
    let (client, plain) = (redlatch(&bench.urls).await, connections(&bench.urls[0]).await);

    let first_runs = Runner::new(client, |client, _, number| async move {
        let submission = client.idempotent(id_of(number)).fingerprint(number.to_le_bytes());
        let ran = submission.run(|_| async { Ok::<_, Infallible>(Bytes::from_static(&VALUE)) }).await;
        assert!(matches!(ran, Ok(Ok(Submission::Ran(_)))));
    });
    let by_hand = [0, 1].map(|form| {
        Runner::new(plain[form].clone(), move |mut connection, _, number| async move {
            let (key, mut claim) = (format!("{form}:{}", id_of(number)), redis::cmd("SET"));
            assert!(
                claim
                    .arg(&key)
                    .arg("running")
                    .arg("NX")
                    .arg("PX")
                    .arg(30_000)
                    .query_async::<bool>(&mut connection)
                    .await
                    .unwrap()
            );
            let () = connection.set_ex(&key, &VALUE[..], 86_400).await.unwrap();
        })
    });
    compare("`idempotent`, first runs, 64 tasks", TASKS, &first_runs, "`SET NX`, then `SET`", &by_hand).await;
    bench.flush().await;
}

pub async fn first_byte(bench: &Bench) {
    table(
        "From a request to its stream's first byte, µs",
        &["No layer", "A claim alone", "With the layer", "Added beyond the claim"],
    );
    let client = redlatch(&bench.urls).await;
    let events = async || Body::from_stream(stream::iter(["data: 1\n\n", "data: 2\n\n"].map(Ok::<_, Infallible>)));
    let bare = Router::new().fallback(events);
    let layered = bare.clone().layer(IdempotencyLayer::new(client.clone(), |_| Some("ada")));
    let mut samples = Vec::new();
    for key in 0..STREAMS {
        samples.push([
            until_first_byte(&bare, key).await,
            until_claimed(&client, key).await,
            until_first_byte(&layered, key).await,
        ]);
    }
    let [bare, claim, layered] = [0, 1, 2].map(|column| median(samples.iter().map(|sample| sample[column])));
    row(&[bare, claim, layered, layered - claim - bare].map(whole));
    bench.flush().await;
}

async fn until_first_byte(app: &Router, key: usize) -> f64 {
    let (request, began) =
        (Request::post("/").header("idempotency-key", key).body(Body::empty()).unwrap(), Instant::now());
    let mut chunks = app.clone().call(request).await.unwrap().into_body().into_data_stream();
    chunks.next().await.unwrap().unwrap();
    let micros = began.elapsed().as_secs_f64() * 1e6;
    chunks.count().await;
    micros
}

async fn until_claimed(client: &Client, key: usize) -> f64 {
    let (began, mut micros) = (Instant::now(), 0.0);
    let work = async |_| {
        micros = began.elapsed().as_secs_f64() * 1e6;
        Ok::<_, Infallible>(())
    };
    assert_eq!(client.idempotent(key.to_string()).run(work).await.unwrap(), Ok(Submission::Ran(())));
    micros
}

pub fn fingerprints() {
    table("The fingerprint of 2 MiB of JSON", &["Body", "Time, µs", "One pass by serde_json and SHA-256", "Ratio"]);
    let (head, ()) = Request::post("/").header("content-type", "application/json").body(()).unwrap().into_parts();
    let micros = |work: &dyn Fn()| {
        median((0..9).map(|_| {
            let began = Instant::now();
            work();
            began.elapsed().as_secs_f64() * 1e6
        }))
    };
    for depth in [0, 30, 120] {
        let numbers = ["[", &"0,".repeat(MIB - 1000), "0]"].concat();
        let body = Bytes::from([r#"{"b":0,"a":"#.repeat(depth), numbers, "}".repeat(depth)].concat());
        let ours = micros(&|| drop(black_box(fingerprint::content(&head, &body))));
        let one_pass = micros(&|| {
            serde_json::from_slice::<&serde_json::value::RawValue>(&body).unwrap();
            black_box(fingerprint::exact(&head, &body));
        });
        row(&[format!("numbers within {depth} objects"), whole(ours), whole(one_pass), times(ours / one_pass)]);
    }
}

//! The tower layer's fingerprints, keys in forms, deadline and links. It is called directly, on the store in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use axum::body::{Body, to_bytes};
use axum::http::{Method, Request, StatusCode};
use redlatch::recipes::tower::{IdempotencyLayer, fingerprint};
use tower_service::Service;

use super::*;

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

/// Its handler answers with the number of its run. The body "hang" hangs, and a body that is a status gives that.
#[derive(Clone)]
struct App {
    client: Client,
    layer: IdempotencyLayer,
    runs: Arc<AtomicU32>,
}

impl App {
    fn new() -> Self {
        let client = Client::in_memory();
        Self { layer: IdempotencyLayer::new(client.clone(), |_| Some("ada")), client, runs: Arc::default() }
    }

    fn with(&self, options: impl FnOnce(IdempotencyLayer) -> IdempotencyLayer) -> Self {
        Self { layer: options(self.layer.clone()), ..self.clone() }
    }

    async fn respond(&self, key: &str, content_type: &str, body: &str) -> axum::response::Response {
        let runs = self.runs.clone();
        let handler = async move |body: String| {
            let run = runs.fetch_add(1, SeqCst) + 1;
            tokio::time::sleep(if body == "hang" { secs(3600) } else { secs(1) }).await;
            (body.parse().unwrap_or(StatusCode::OK), format!("run {run}"))
        };
        let mut request = Request::post("/orders").header("content-type", content_type);
        if !key.is_empty() {
            request = request.header("idempotency-key", key);
        }
        let mut router = axum::Router::new().fallback(handler).layer(self.layer.clone());
        router.call(request.body(Body::from(body.to_owned())).unwrap()).await.unwrap()
    }

    /// The body of a 200, and otherwise the status.
    async fn post(&self, key: &str, content_type: &str, body: &str) -> String {
        let response = self.respond(key, content_type, body).await;
        if response.status() == StatusCode::OK { body_of(response).await } else { response.status().as_str().into() }
    }

    async fn post_parts(&self, key: &str, boundary: &str, fields: &[(&str, &str)]) -> String {
        let part = |(name, value): &(&str, &str)| {
            format!("--{boundary}\r\nContent-Disposition: form-data; name={name}\r\n\r\n{value}\r\n")
        };
        let body = format!("{}--{boundary}--\r\n", fields.iter().map(part).collect::<String>());
        self.post(key, &format!("Multipart/Form-Data; boundary={boundary}"), &body).await
    }
}

async fn body_of(response: axum::response::Response) -> String {
    String::from_utf8(to_bytes(response.into_body(), usize::MAX).await.unwrap().into()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn json_is_compared_by_its_content() {
    let app = App::new();
    assert_eq!(app.post("k", JSON, r#"{"a":[1,"é"],"b":{"c":null,"id":18446744073709551617}}"#).await, "run 1");
    let respelled = "{ \"b\": {\"id\": 18446744073709551617, \"c\": null},\n \"\\u0061\": [ 1, \"\\u00e9\" ] }\n";
    assert_eq!(app.post("k", "application/JSON; charset=utf-8", respelled).await, "run 1");
    for other in [
        r#"{"a":["é",1],"b":{"c":null,"id":18446744073709551617}}"#,
        r#"{"a":[1,"é"],"b":{"c":null,"id":18446744073709551616}}"#,
        r#"{"a":["1","é"],"b":{"c":null,"id":18446744073709551617}}"#,
        "{",
    ] {
        assert_eq!(app.post("k", JSON, other).await, "422", "{other}");
    }
    assert_eq!(app.post("k", "text/plain", respelled).await, "422");
    let deep = "[".repeat(128) + &"]".repeat(128);
    assert_eq!([app.post("deep", JSON, &deep).await, app.post("deep", JSON, &deep).await], ["run 2"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_multipart_form_is_compared_without_its_boundary() {
    let (app, fields) = (App::new(), [("units", "2"), ("\"photo\"; filename=\"a.png\"", "x\r\ny")]);
    assert_eq!([app.post_parts("k", "one", &fields).await, app.post_parts("k", "two", &fields).await], ["run 1"; 2]);
    for other in
        [[("units", "3"), fields[1]], [fields[0], ("\"photo\"; filename=\"b.png\"", "x\r\ny")], [fields[1], fields[0]]]
    {
        assert_eq!(app.post_parts("k", "one", &other).await, "422");
    }
    let exact = app.with(|layer| layer.fingerprint(fingerprint::exact));
    assert_eq!(exact.post_parts("old", "one", &fields).await, "run 2");
    assert_eq!(exact.post_parts("old", "two", &fields).await, "422");
}

#[tokio::test(start_paused = true)]
async fn a_double_click_on_a_form_makes_one_order_and_both_get_its_answer() {
    let app = App::new().with(|layer| layer.key_field("key").max_wait(secs(5)));
    assert_eq!(
        tokio::join!(app.post("", FORM, "key=a%2B&units=2"), app.post("", FORM, "key=a%2B&units=2")),
        ("run 1".into(), "run 1".into())
    );
    assert_eq!(app.post("a+", FORM, "key=a%2B&units=2").await, "run 1");
    assert_eq!(app.post("", FORM, "key=a%2B&units=3").await, "422");
    for boundary in ["one", "two"] {
        assert_eq!(app.post_parts("", boundary, &[("units", "2"), ("key", "b")]).await, "run 2");
    }
    for malformed in ["key=a&key=b", "key=%C3%A9", &format!("key={}", "k".repeat(256))] {
        assert_eq!(app.post("", FORM, malformed).await, "400");
    }
    assert_eq!([app.post("", FORM, "key=&units=1").await, app.post("", JSON, "key=c").await], ["run 3", "run 4"]);
    assert_eq!(app.with(|layer| layer.required(true)).post("", FORM, "units=1").await, "400");
}

#[tokio::test(start_paused = true)]
async fn only_an_answer_that_refuses_the_request_frees_the_key_and_a_hung_handler_does_not() {
    let app = App::new().with(|layer| layer.work_timeout(secs(5)));
    for status in ["400", "401", "403", "404", "405", "413", "415", "422", "425", "429"] {
        assert_eq!(app.post("corrected", FORM, status).await, status);
    }
    assert_eq!(app.post("corrected", FORM, "").await, "run 11");
    app.runs.store(0, SeqCst);
    for (key, body, status) in [("a", "hang", "500"), ("b", "408", "408"), ("c", "503", "503"), ("k", "500", "500")] {
        assert_eq!([app.post(key, FORM, body).await, app.post(key, FORM, body).await], [status; 2]);
    }
    assert_eq!(app.runs.load(SeqCst), 4);
    let key = app.layer.scoped_key(&Method::POST, "/orders", "ada", "k");
    let progress = app.client.http_submission(&key).lookup().await.unwrap().unwrap().progress;
    let redlatch::recipes::Progress::Done(recorded) = progress else { panic!("{progress:?}") };
    assert!(recorded.starts_with(b"500\n") && recorded.ends_with(b"\n\nrun 4"), "{recorded:?}");
    assert!(app.client.http_submission(key).forget().await.unwrap());
    assert_eq!(app.post("k", FORM, "").await, "run 5");
}

#[tokio::test(start_paused = true)]
async fn a_problem_links_to_the_docs() {
    let app = App::new().with(|layer| layer.required(true));
    for (url, status, shown) in [
        (None, 400, "https://docs.rs/redlatch/latest/redlatch/recipes/tower/index.html"),
        (Some(" /docs#keys\n"), 400, "/docs#keys"),
        (Some("/\"><script>"), 500, "https://docs.rs/redlatch/latest/redlatch/recipes/tower/index.html"),
    ] {
        let response =
            app.with(|layer| url.into_iter().fold(layer, IdempotencyLayer::docs_url)).respond("", FORM, "").await;
        assert_eq!(response.headers()["link"], format!(r#"<{shown}>; rel="describedby"; type="text/html""#));
        let problem: serde_json::Value = serde_json::from_str(&body_of(response).await).unwrap();
        assert_eq!((&problem["status"], &problem["type"]), (&status.into(), &shown.into()));
    }
}

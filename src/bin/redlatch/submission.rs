//! `lookup` and `forget`: the record of an idempotent submission.

use clap::Args;
use redlatch::Client;
use redlatch::recipes::{Bytes, HttpSubmission, Progress, Recorded, http_key};
use serde_json::json;

use crate::exit::Failure;
use crate::json;
use crate::output::{escaped, print};

#[derive(Args)]
pub struct Submission {
    /// The key that was given to `idempotent`, or the request's Idempotency-Key
    key: String,
    /// It is a request to the tower layer, such as 'POST /orders'
    #[arg(long, value_name = "METHOD PATH", requires = "identity", value_parser = parse_request)]
    http: Option<(String, String)>,
    /// The caller, as the layer identified it
    #[arg(long, value_name = "TEXT", requires = "http")]
    identity: Option<String>,
    /// The layer's scope, if it has one
    #[arg(long, value_name = "NAME", requires = "http")]
    scope: Option<String>,
    /// The key is the ScopedKey that the layer gave its handler
    #[arg(long, conflicts_with = "http")]
    scoped_key: bool,
}

/// A query is no part of the key, so it is dropped.
fn parse_request(text: &str) -> Result<(String, String), &'static str> {
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [method, target] if target.starts_with('/') => {
            Ok((method.to_ascii_uppercase(), target.split('?').next().unwrap_or_default().into()))
        }
        _ => Err("write a method and a path, such as 'POST /orders'"),
    }
}

/// A word for JSON, and words to follow the key.
pub fn state_of(recorded: Option<&Recorded<Bytes>>) -> (&'static str, &'static str) {
    match recorded.map(|recorded| &recorded.progress) {
        None => ("none", "has no record"),
        Some(Progress::Running) => ("running", "is running"),
        Some(Progress::Done(_)) => ("done", "has run"),
        Some(Progress::Interrupted) => ("interrupted", "was interrupted, and may have had its effect"),
        Some(_) => ("unkept", "has run, but its result was not kept"),
    }
}

pub fn result_of(recorded: &Recorded<Bytes>) -> Option<&Bytes> {
    if let Progress::Done(result) = &recorded.progress { Some(result) } else { None }
}

impl Submission {
    /// It is `None` unless this is a request to the layer.
    fn request(&self, client: &Client) -> Option<HttpSubmission> {
        let Some((method, path)) = &self.http else {
            return self.scoped_key.then(|| client.http_submission(&self.key));
        };
        let [scope, identity] = [&self.scope, &self.identity].map(|text| text.as_deref().unwrap_or_default());
        // The header's value may be pasted with its quotes.
        let key = self.key.trim();
        let key = key.strip_prefix('"').and_then(|key| key.strip_suffix('"')).unwrap_or(key);
        Some(client.http_submission(http_key(scope, method, path, identity.as_bytes(), key.as_bytes())))
    }

    pub async fn lookup(&self, client: &Client, as_json: bool) -> Result<(), Failure> {
        let recorded = match self.request(client) {
            Some(request) => request.lookup().await?,
            None => client.idempotent(&self.key).lookup().await?,
        };
        let ((state, words), fingerprint) = (state_of(recorded.as_ref()), recorded.as_ref().map(|it| &it.fingerprint));
        let (size, text) =
            recorded.as_ref().and_then(result_of).map(|bytes| (bytes.len(), String::from_utf8_lossy(bytes))).unzip();
        if as_json {
            let record =
                json!({ "key": self.key, "state": state, "fingerprint": fingerprint, "result": text, "bytes": size });
            return print(json::text(&record));
        }
        let mut lines = vec![format!("{} {words}", self.key)];
        lines.extend(fingerprint.map(|fingerprint| format!("fingerprint: {fingerprint}")));
        lines.extend(size.map(|size| format!("result, {size} bytes:")));
        lines.extend(text.iter().flat_map(|text| text.lines()).map(|line| format!("  {line}")));
        print(lines.iter().map(|line| escaped(line) + "\n").collect::<String>())
    }

    pub async fn forget(&self, client: &Client) -> Result<(), Failure> {
        let had_record = match self.request(client) {
            Some(request) => request.forget().await?,
            None => client.idempotent(&self.key).forget().await?,
        };
        let result = if had_record { "is forgotten" } else { "had no record" };
        print(format!("{} {result}\n", escaped(&self.key)))
    }
}

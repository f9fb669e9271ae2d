//! `redlatch doctor`: what is wrong with a deployment, and what to change.

mod clocks;
mod redlock;
mod server;

use std::time::Duration;

use redlatch::inspect::Deadlock;
use redlatch::{Client, Owner};

use crate::connection::Connection;
use crate::exit::{self, Outcome};
use crate::output::{escaped, print};

/// The search goes through every key, which may be very many.
const DEADLOCK_SEARCH: Duration = Duration::from_secs(10);

enum Verdict {
    Ok,
    /// Locks work, but less well or less safely than they could.
    Warning,
    /// With the exit code that it calls for.
    Failure(u8),
}

struct Finding {
    verdict: Verdict,
    topic: &'static str,
    text: String,
    advice: Option<String>,
}

impl Finding {
    fn ok(topic: &'static str, text: impl Into<String>) -> Self {
        Self { verdict: Verdict::Ok, topic, text: text.into(), advice: None }
    }

    fn warning(topic: &'static str, text: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { verdict: Verdict::Warning, advice: Some(advice.into()), ..Self::ok(topic, text) }
    }

    fn failure(topic: &'static str, text: impl Into<String>, advice: impl Into<String>) -> Self {
        Self::warning(topic, text, advice).failing_with(exit::FAILED)
    }

    fn failing_with(mut self, code: u8) -> Self {
        self.verdict = Verdict::Failure(code);
        self
    }

    fn lines(&self) -> String {
        let verdict = match self.verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "warn",
            Verdict::Failure(_) => "FAIL",
        };
        let mut lines = format!("  {verdict:4}  {:12}  {}\n", self.topic, escaped(&self.text));
        if let Some(advice) = &self.advice {
            lines += &format!("{:22}-> {}\n", "", escaped(advice));
        }
        lines
    }
}

/// Exits with the code of the first failure.
pub async fn examine(connection: &Connection) -> Outcome {
    let client = connection.builder()?.connect_lazy()?;
    let masters = redlatch::command::diagnose(&client).await;
    let mut sections: Vec<_> =
        masters.iter().map(|master| (master.address.as_str(), server::judge(master, connection))).collect();
    if connection.is_redlock() {
        sections.push(("Redlock", redlock::judge(&masters, connection.max_ttl)));
    } else if let Some(finding) = clocks::judge(&masters) {
        sections.push(("All servers", vec![finding]));
    }
    if masters.iter().any(|master| master.facts.is_ok()) {
        sections.push(("Trial", vec![trial(&client).await]));
        sections.push(("Locks in use", deadlocks(&client).await));
    }
    client.shutdown().await;

    let (mut report, mut failures, mut warnings) = (String::new(), Vec::new(), 0);
    for (title, findings) in &sections {
        report += &format!("{}\n", escaped(title));
        for finding in findings {
            report += &finding.lines();
            match finding.verdict {
                Verdict::Ok => {}
                Verdict::Warning => warnings += 1,
                Verdict::Failure(code) => failures.push(code),
            }
        }
        report += "\n";
    }
    print(report + &format!("Failures: {}. Warnings: {warnings}.\n", failures.len()))?;
    Ok(failures.first().copied().unwrap_or(0))
}

/// Takes a real lock, under a name that nobody else has.
async fn trial(client: &Client) -> Finding {
    let lock = client.mutex(format!("redlatch-doctor:{}", Owner::new()));
    let released = match lock.try_lock().await {
        Ok(Some(guard)) => guard.release().await,
        Ok(None) => {
            let advice = "check the masters: a new name should be free on all of them";
            return Finding::failure("lock", "a lock with a new name was busy", advice);
        }
        Err(error) => Err(error),
    };
    match released {
        Ok(()) => Finding::ok("lock", "taken and released"),
        Err(error) => Finding::failure("lock", error.to_string(), "locks will fail in this way until that is mended")
            .failing_with(exit::code_of(&error)),
    }
}

async fn deadlocks(client: &Client) -> Vec<Finding> {
    let warning = |deadlock: &Deadlock| {
        let advice = format!("force the youngest hold, {:?}, with `redlatch release --force`", deadlock.youngest());
        Finding::warning("deadlock", deadlock.to_string(), advice)
    };
    let text = match tokio::time::timeout(DEADLOCK_SEARCH, client.deadlocks()).await {
        Ok(Ok(found)) if !found.is_empty() => return found.iter().map(warning).collect(),
        Ok(Ok(_)) => "none among owners; a guard with no owner cannot be traced".into(),
        Ok(Err(error)) => format!("not looked for: {error}"),
        Err(_) => "not looked for among so many keys; `redlatch top` takes its time".into(),
    };
    vec![Finding::ok("deadlock", text)]
}

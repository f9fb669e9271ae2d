//! The `redlatch` command: `flock` across machines, and a view of the locks in Redis.

#![forbid(unsafe_code)]

#[cfg(not(unix))]
compile_error!("the redlatch command needs a Unix-like system");

mod args;
mod connection;
mod doctor;
mod exit;
mod hidden_urls;
mod json;
mod output;
mod records;
mod run;
mod sale;
mod submission;
mod table;
mod top;

use std::process::ExitCode;

use clap::CommandFactory;
use futures_util::TryStreamExt;
use redlatch::Client;
use redlatch::command::duration;

use crate::args::{Cli, Command};
use crate::exit::{Failure, Outcome};
use crate::output::{complain, escaped, print};

fn main() -> ExitCode {
    let outcome = run::helper().unwrap_or_else(|| perform(args::parse()?));
    ExitCode::from(outcome.unwrap_or_else(|Failure { code, message }| {
        complain(message);
        code
    }))
}

fn perform(command: Command) -> Outcome {
    match command {
        Command::Run(args) => return run::run(*args),
        Command::Doctor { connection } => return block_on(doctor::examine(&connection)),
        Command::Top(top) => block_on(top.show())?,
        Command::Sale(command) => block_on(command.perform())?,
        Command::Status { name, json, recipe: Some(recipe), connection } => {
            block_on(async { recipe.status(&connection.connect().await?, name, json).await })?;
        }
        Command::List { pattern, json, recipe: Some(recipe), connection } => {
            block_on(async { recipe.list(&connection.connect().await?, &pattern, json).await })?;
        }
        Command::Status { name, json, connection, .. } => {
            let status = block_on(async { Ok(connection.connect().await?.inspect(name).await?) })?;
            print(match json {
                true => json::text(&json::status(&status)),
                false => table::status(&status),
            })?;
        }
        Command::List { pattern, json: true, connection, .. } => {
            block_on(async { list_as_json(&connection.connect().await?, &pattern).await })?;
        }
        Command::List { pattern, connection, .. } => {
            print(table::list(&block_on(async { Ok(connection.connect().await?.list(pattern).await?) })?))?;
        }
        Command::Release { name, connection, redisson, .. } => {
            let was_held = block_on(async {
                let client = connection.connect().await?;
                Ok(if redisson {
                    client.force_release_redisson(&name).await
                } else {
                    client.force_release(&name).await
                }?)
            })?;
            let result = if was_held { "is released" } else { "was free" };
            print(format!("{} {result}\n", escaped(&name)))?;
        }
        Command::Lookup { submission, json, connection } => {
            block_on(async { submission.lookup(&connection.connect().await?, json).await })?;
        }
        Command::Forget { submission, connection } => {
            block_on(async { submission.forget(&connection.connect().await?).await })?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "redlatch", &mut script);
            print(script)?;
        }
    }
    Ok(0)
}

async fn list_as_json(client: &Client, pattern: &str) -> Result<(), Failure> {
    json::print_array(client.list_stream(pattern).map_ok(|lock| json::status(&lock))).await
}

fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Failure::system("cannot start a runtime", error))?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not delay the exit.
    runtime.shutdown_background();
    result
}

//! `redlatch top`: the locks that have the most waiters, and any deadlocks among them.

mod screen;
mod survey;

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::{Args, value_parser};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use self::screen::Screen;
use self::survey::{Survey, View};
use crate::connection::Connection;
use crate::exit::{self, Failure};
use crate::output::{complain, escaped, print_if_read};
use crate::{duration, json, table};

const INTERVALS: std::ops::RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);

#[derive(Args)]
pub struct Top {
    /// A Redis glob pattern for their names
    #[arg(default_value = "*")]
    pattern: String,
    /// The time between two views
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration::parse)]
    interval: Duration,
    /// Show at most so many locks
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = value_parser!(u16).range(1..=500))]
    rows: u16,
    /// Print a line of JSON, even on a terminal
    #[arg(long)]
    json: bool,
    /// With no terminal, or with JSON, go on printing views and do not stop after one
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    pub connection: Connection,
}

impl Top {
    pub async fn show(&self) -> Result<(), Failure> {
        if !INTERVALS.contains(&self.interval) {
            return Err(Failure::new(exit::USAGE, "--interval must be from 100ms to 1h"));
        }
        let spare_masters = self.connection.config.redlock.len().saturating_sub(1) / 2;
        let mut survey = Survey::new(self.connection.connect().await?, &self.pattern, self.rows.into(), spare_masters);
        if io::stdout().is_terminal() && !self.json {
            let mut screen = Screen::open().map_err(|error| Failure::system("cannot use the terminal", error))?;
            let draw = |text: String| {
                Screen::draw(&text).map(|()| true).map_err(|error| Failure::system("cannot draw", error))
            };
            tokio::select! {
                outcome = self.keep_showing(&mut survey, |view| draw(view.map_or_else(|error| escaped(&error.to_string()), text))) => outcome,
                () = screen.quit() => Ok(()),
            }
        } else if self.watch {
            let show = |view: redlatch::Result<View>| match view {
                Ok(view) => print_if_read(self.printed(view) + if self.json { "" } else { "\n" }),
                Err(error) => {
                    complain(error.to_string());
                    Ok(true)
                }
            };
            self.keep_showing(&mut survey, show).await
        } else {
            loop {
                let view = survey.look(Instant::now() + self.interval).await?;
                if view.is_complete {
                    return print_if_read(self.printed(view)).map(drop);
                }
            }
        }
    }

    /// It rides out an outage, and ends when `show` gives false.
    async fn keep_showing(
        &self,
        survey: &mut Survey,
        mut show: impl FnMut(redlatch::Result<View>) -> Result<bool, Failure>,
    ) -> Result<(), Failure> {
        loop {
            let next = Instant::now() + self.interval;
            let view = match survey.look(next).await {
                Err(error) if error.kind() != redlatch::ErrorKind::Unavailable => return Err(error.into()),
                view => view,
            };
            if !show(view)? {
                return Ok(());
            }
            sleep_until(next).await;
        }
    }

    fn printed(&self, view: View) -> String {
        if !self.json {
            return text(view);
        }
        json::line(&json!({
            "locks": view.locks.iter().map(json::status).collect::<Value>(),
            "deadlocks": view.deadlocks.iter().map(json::deadlock).collect::<Value>(),
            "complete": view.is_complete,
        }))
    }
}

fn text(View { locks, deadlocks, is_complete }: View) -> String {
    let waiting: usize = locks.iter().map(|lock| lock.waiting).sum();
    let more = if is_complete { "" } else { " Still going through the keys." };
    let mut text = format!("Locks shown: {}. Waiting for them: {waiting}.{more}\n", locks.len());
    for deadlock in deadlocks {
        let youngest = escaped(&format!("{:?}", deadlock.youngest()));
        text += &format!("\nDEADLOCK: the youngest hold, and so the one to force, is {youngest}\n");
        text.extend(deadlock.cycle.iter().map(|blocked| format!("  {}\n", escaped(&blocked.to_string()))));
    }
    if locks.is_empty() { text } else { text + "\n" + &table::top(&locks) }
}

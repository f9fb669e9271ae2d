//! The command line, and its help.

use std::ffi::OsString;
use std::io::Write;
use std::time::Duration;

use clap::{ArgGroup, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueHint, value_parser};
use redlatch::Owner;

use crate::connection::{Connection, is_given};
use crate::exit::Failure;
use crate::records::Recipe;
use crate::sale::SaleCommand;
use crate::submission::Submission;
use crate::top::Top;
use crate::{duration, exit, hidden_urls, output};

const EXAMPLES: &str = "\
Examples:
  redlatch run migrate -- ./migrate.sh    Run it on one machine at a time
  redlatch status migrate                 See who holds the lock, and who waits
  redlatch list 'job:*' --json            See every held lock that matches
  redlatch top                            Watch which locks are hot
  redlatch doctor --url redis://cache     Check that a server is fit for locks

Settings may also come from variables, such as REDLATCH_URL and REDLATCH_PREFIX.";

const RUN_EXAMPLES: &str = "\
Examples:
  redlatch run migrate -- ./migrate.sh --all
  redlatch run --wait 1m30s deploy -- sh -c 'make && make install'
  redlatch run --limit 4 encoders -- ffmpeg -i in.mov out.mp4
  redlatch run --every 5m --url redis://cache report -- ./report.sh

Durations are like 500ms, 1.5s, 2m or 1h30m. A bare number is seconds.
The command gets REDLATCH_NAME and, unless the lock is shared, REDLATCH_FENCE.

Exit status: the command's own, or
  75  the lock was busy           70  the lock was lost, and the command stopped
  69  Redis is unavailable        77  Redis denied access
   2  bad usage                  127  the command was not found
 124  the command took longer than --timeout";

/// Distributed locks on Redis, from the shell.
#[derive(Parser)]
#[command(name = "redlatch", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command while holding a lock
    #[command(after_help = RUN_EXAMPLES)]
    Run(Box<Run>),
    /// Show who holds a lock, and who waits for it
    #[command(after_help = "Example:\n  redlatch status migrate --json | jq '.holders[].host'")]
    Status {
        /// The lock's name
        name: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
        /// Show what this recipe keeps under the name, in place of a lock
        #[arg(long)]
        recipe: Option<Recipe>,
        #[command(flatten)]
        connection: Connection,
    },
    /// List the locks that are held
    #[command(after_help = "Example:\n  redlatch list 'stock:*'")]
    List {
        /// A Redis glob pattern for their names
        #[arg(default_value = "*")]
        pattern: String,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        /// List what this recipe keeps, in place of locks
        #[arg(long)]
        recipe: Option<Recipe>,
        #[command(flatten)]
        connection: Connection,
    },
    /// Watch the locks that have the most waiters
    #[command(after_help = "Example:\n  redlatch top 'stock:*'")]
    Top(Top),
    /// Take a lock away from its holders
    #[command(after_help = "Example:\n  redlatch release --force migrate")]
    Release {
        /// The lock's name
        name: String,
        /// Accept that its holders work on until their next renewal
        #[arg(long, required = true)]
        force: bool,
        /// Free the lock that Redisson keeps under this name, whether Java or redlatch holds it
        #[arg(long)]
        redisson: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Look at a sale or a stock, adjust its units, or resume it
    #[command(subcommand, after_help = "Example:\n  redlatch sale show noon")]
    Sale(SaleCommand),
    /// Show what became of an idempotent submission
    #[command(after_help = "Example:\n  redlatch lookup first --http 'POST /orders' --identity ada")]
    Lookup {
        #[command(flatten)]
        submission: Submission,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Remove the record of an idempotent submission, so that its key runs again
    #[command(after_help = "Example:\n  redlatch forget order-17")]
    Forget {
        #[command(flatten)]
        submission: Submission,
        #[command(flatten)]
        connection: Connection,
    },
    /// Check that Redis is fit for locks, and say what to change
    #[command(after_help = "Example:\n  redlatch doctor --url redis://a --url redis://b --url redis://c")]
    Doctor {
        #[command(flatten)]
        connection: Connection,
    },
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(redlatch completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
#[command(group = ArgGroup::new("kind").args(["read", "write", "limit", "owner"]))]
pub struct Run {
    /// The lock's name
    pub name: String,
    /// The program and its arguments, passed as they are, with no shell
    #[arg(last = true, required = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
    /// How long the lock outlasts a holder that dies
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    pub ttl: Duration,
    /// Give up after this long; with --every, at once unless this is given [default: wait for ever]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub wait: Option<Duration>,
    /// Give up at once if the lock is busy
    #[arg(long, conflicts_with = "wait")]
    pub no_wait: bool,
    /// Keep the lock taken for this long, even if the command ends sooner
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub min_hold: Option<Duration>,
    /// For cron: run once for each round of calls, which come this far apart, on whichever machine is first
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, conflicts_with_all = ["kind", "min_hold"])]
    pub every: Option<Duration>,
    /// Stop the command if it runs for longer than this [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    pub timeout: Option<Duration>,
    /// The time from TERM to KILL when the command must stop; never more than a quarter of the TTL
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration::parse)]
    pub grace: Duration,
    /// Share the lock with other readers
    #[arg(long)]
    pub read: bool,
    /// Exclude readers and other writers
    #[arg(long)]
    pub write: bool,
    /// Let up to N commands hold the lock at once
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub limit: Option<u32>,
    /// Take a reentrant lock, which commands with the same ID may enter
    #[arg(long, value_name = "ID")]
    pub owner: Option<Owner>,
    /// Insist on order of arrival, and fail where there is none, as on Redlock
    #[arg(long)]
    pub fair: bool,
    /// Text for `status` to show [default: the program]
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
    /// The exit status if the lock is busy
    #[arg(long, value_name = "N", default_value_t = exit::BUSY)]
    pub busy_exit_code: u8,
    #[command(flatten)]
    pub connection: Connection,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    match duration::parse(text).map_err(|error| error.to_string())? {
        Duration::ZERO => Err("it must be more than zero; leave it out for no limit".into()),
        limit => Ok(limit),
    }
}

impl Command {
    fn connection(&mut self) -> Option<&mut Connection> {
        match self {
            Self::Run(run) => Some(&mut run.connection),
            Self::Top(Top { connection, .. })
            | Self::Status { connection, .. }
            | Self::List { connection, .. }
            | Self::Release { connection, .. }
            | Self::Lookup { connection, .. }
            | Self::Forget { connection, .. }
            | Self::Doctor { connection } => Some(connection),
            Self::Sale(command) => Some(command.connection()),
            Self::Completions { .. } => None,
        }
    }

    fn with_variables(mut self, matches: &clap::ArgMatches) -> Result<Self, Failure> {
        let innermost = std::iter::successors(Some(matches), |outer| Some(outer.subcommand()?.1)).last();
        let matches = innermost.unwrap_or(matches);
        self.connection().map_or(Ok(()), |connection| connection.resolve(matches))?;
        if let Self::Run(run) = &mut self {
            let Connection { config, max_ttl, .. } = &run.connection;
            // As in the library, only the default gives way to a Redlock's bound.
            let is_bound = run.connection.is_redlock() && !is_given(matches, "ttl");
            run.ttl = config.ttl.unwrap_or(if is_bound { run.ttl.min(*max_ttl) } else { run.ttl });
        }
        Ok(self)
    }
}

/// Exits after printing help or a mistake in the arguments.
pub fn parse() -> Result<Command, Failure> {
    let parsed = Cli::command().try_get_matches().and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    let error = match parsed {
        Ok((cli, matches)) => return hidden_urls::hide().and_then(|()| cli.command.with_variables(&matches)),
        Err(error) => error,
    };
    if !error.use_stderr() {
        error.exit();
    }
    // clap quotes the argument that it rejects, which may be a URL with a password.
    for line in output::secrets::hidden_in_mistake(&error.to_string()).lines() {
        let _ = writeln!(std::io::stderr(), "{}", output::escaped(line));
    }
    std::process::exit(exit::USAGE.into())
}

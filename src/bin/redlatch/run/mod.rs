//! `redlatch run`: a command that runs only while a lock is held.
//!
//! Three processes take part. This one holds the lock and [supervises](supervisor)
//! the command, which leads a process group of its own. The [kill switch] kills it and
//! its descendants if this process cannot, because it was itself killed or stopped.

mod descendants;
mod every;
mod group;
mod kill_switch;
mod program;
mod signals;
mod starter;
mod supervisor;
mod terminal;

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use redlatch::kind::Kind;
use redlatch::{Client, ErrorKind, Fence, Guard, Lock};

use self::group::CommandGroup;
use self::signals::Signals;
use self::supervisor::{Ending, Timing};
use crate::args::Run;
use crate::duration;
use crate::exit::{self, Failure, Outcome};
use crate::output::complain;
use crate::table::holders_in_brief;

/// A shorter wait is not worth a message.
const NOTICEABLE_WAIT: Duration = Duration::from_millis(200);
const OUTAGE_WAIT: Duration = Duration::from_secs(30);
const LABEL_BYTES: usize = 256;

/// Does the work of a helper process, if this is one.
pub fn helper() -> Option<Outcome> {
    let mut args = std::env::args_os().skip(1);
    match args.next()?.to_str()? {
        kill_switch::ROLE => Some(kill_switch::main(args)),
        starter::ROLE => Some(starter::main(args)),
        _ => None,
    }
}

/// This program again, as a helper that leads a new process group.
fn helper_command(role: &str) -> io::Result<Command> {
    // That link works even if the file was replaced during a long wait.
    let program = match cfg!(target_os = "linux") {
        true => "/proc/self/exe".into(),
        false => std::env::current_exe()?,
    };
    let mut command = Command::new(program);
    command.arg0("redlatch").arg(role).process_group(0);
    crate::hidden_urls::withhold_from(&mut command);
    Ok(command)
}

pub fn run(args: Run) -> Outcome {
    // Before any thread starts, so that all of them inherit the mask.
    let signals = Signals::take_over()?;
    let ending = crate::block_on(async {
        let client = args.connection.builder()?.connect_lazy()?;
        let session = Session { args: &args, client: &client, signals };
        let ending = session.run().await;
        // Sees the release out, or the giving up of a place in the queue.
        client.shutdown().await;
        ending
    })?;
    Ok(match ending {
        Ending::Exited(code) => code,
        Ending::TimedOut => exit::TIMED_OUT,
        Ending::Signalled(signal) => 128 + signal as u8,
        Ending::Interrupted => {
            signals::obey(Signal::SIGINT);
            128 + Signal::SIGINT as u8
        }
    })
}

struct Session<'a> {
    args: &'a Run,
    client: &'a Client,
    signals: Signals,
}

impl Session<'_> {
    async fn run(mut self) -> Result<Ending, Failure> {
        let (client, args, name) = (self.client, self.args, &self.args.name);
        if let Some(period) = args.every
            && let Some(ending) = self.take_period(period).await?
        {
            Ok(ending)
        } else if args.read {
            self.under(client.rwlock(name).read(), |_| None).await
        } else if args.write {
            let lock = client.rwlock(name).write();
            self.under(lock, |guard| Some(guard.fence())).await
        } else if let Some(limit) = args.limit {
            self.under(client.semaphore(name, limit), |_| None).await
        } else {
            let lock = match &args.owner {
                Some(owner) => client.reentrant(name, owner),
                None => client.mutex(name),
            };
            self.under(lock, |guard| Some(guard.fence())).await
        }
    }

    async fn under<K: Kind>(
        mut self,
        lock: Lock<K>,
        fence_of: fn(&Guard<K>) -> Option<Fence>,
    ) -> Result<Ending, Failure> {
        let args = self.args;
        let guard = tokio::select! {
            biased;
            signal = self.signals.request_to_end() => return Ok(Ending::by(signal)),
            guard = acquire(self.client, lock, args) => guard?,
        };
        let Some(guard) = guard else {
            return Ok(self.busy().await);
        };
        let Run { command, name, ttl, grace, timeout, .. } = args;
        let job = CommandGroup::start(command, name, fence_of(&guard))?;
        let ending =
            supervisor::supervise(job, guard.lease(), Timing::new(*ttl, *grace, *timeout), &mut self.signals).await;
        let ending = ending.map_err(|why| {
            Failure::new(exit::LOST, format!("the lock {name:?} was lost, so the command was stopped: {why}"))
        })?;
        if let (Ending::TimedOut, Some(limit)) = (ending, timeout) {
            complain(format!(
                "the command was stopped, since it ran for longer than the --timeout of {}",
                duration::show(*limit)
            ));
        }
        if let Err(error) = guard.release().await {
            complain(format!("the command has ended, but {error}"));
        }
        Ok(ending)
    }

    async fn busy(&self) -> Ending {
        let (name, code) = (&self.args.name, self.args.busy_exit_code);
        // Where busy counts as success, cron should have nothing to mail.
        if code != 0 || io::stderr().is_terminal() {
            let status = self.client.inspect(name).await.ok();
            complain(match status.as_ref().and_then(holders_in_brief) {
                Some(holders) => format!("{name:?} is busy: held by {holders}"),
                None => format!("{name:?} is busy"),
            });
        }
        Ending::Exited(code)
    }
}

async fn acquire<K: Kind>(client: &Client, lock: Lock<K>, args: &Run) -> redlatch::Result<Option<Guard<K>>> {
    let lock = lock.ttl(args.ttl).label(label(args));
    let lock = lock.min_hold(args.min_hold.unwrap_or_default());
    let lock = if args.fair { lock.fair() } else { lock };
    // A first try fails at once if Redis is down, where a wait would ride that out.
    let mut guard = lock.try_lock().await;
    if args.every.is_some() && guard.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
        // This call has taken the period, so no other machine would run the command in its place.
        guard = lock.try_lock_for(OUTAGE_WAIT).await;
    }
    let mut guard = guard?;
    let wait = args.wait.unwrap_or(if args.every.is_some() { Duration::ZERO } else { Duration::MAX });
    if guard.is_none() && !args.no_wait && !wait.is_zero() {
        let explained = async {
            explain_wait(client, &args.name).await;
            std::future::pending().await
        };
        guard = tokio::select! {
            guard = lock.try_lock_for(wait) => guard?,
            never = explained => never,
        };
    }
    if let Some(guard) = &guard {
        // A lock that was handed over starts on a short lease.
        guard.extend_to(args.ttl / 2).await?;
        // If this process is killed, only the lease keeps the lock until the least hold is over. Redis is asked for
        // 1% and a few milliseconds more than the span, and that must stay within a Redlock's max_ttl.
        let least = args.min_hold.unwrap_or_default().mul_f64(0.99).saturating_sub(Duration::from_millis(4));
        guard.extend_to(least).await?;
    }
    Ok(guard)
}

async fn explain_wait(client: &Client, name: &str) {
    tokio::time::sleep(NOTICEABLE_WAIT).await;
    let Ok(status) = client.inspect(name).await else {
        return;
    };
    let endless = matches!(&status.foreign, Some(key) if key.time_left.is_none());
    if let Some(holders) = holders_in_brief(&status)
        && (endless || io::stderr().is_terminal())
    {
        complain(format!("waiting for {name:?}, held by {holders}"));
    }
}

/// The program without its arguments, which may be secret.
fn label(args: &Run) -> String {
    args.label.clone().unwrap_or_else(|| {
        let program = args.command[0].to_string_lossy();
        let fitting = program.char_indices();
        let fitting = fitting.take_while(|&(at, c)| at + c.len_utf8() <= LABEL_BYTES);
        fitting.map(|(_, c)| c).collect()
    })
}

//! Collects the masters' answers to one request until a rule can decide.

use std::fmt::Write;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::FutureExt;
use tokio::time::{Instant, timeout_at};

use super::Quorum;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::planted::is_planted;
use crate::store::{Acquired, Found, Grant, Instance, Master, Pending, Reply, Response, Tries};

pub(super) const HELD: Reply = Reply::Found(Found::Held);
pub(super) const GONE: Reply = Reply::Found(Found::Gone);

const STRAGGLER_WAIT: Duration = Duration::from_millis(50);

/// What a rule makes of the votes so far.
pub(super) enum Verdict<R> {
    Certain(Result<R>),
    /// It is safe, but the masters that have yet to answer might improve it. They get a moment.
    Likely(Result<R>),
    Open,
}

pub(super) struct Vote {
    pub(super) reply: Reply,
    /// An earlier copy of the request may have run on this master.
    pub(super) repeated: bool,
    /// The master has been up for so long that any lock which it forgot has expired.
    pub(super) trusted: bool,
    pub(super) instance: Instance,
}

impl Vote {
    pub(super) fn grant(&self) -> Option<Grant> {
        if let Reply::Acquired(Acquired::Granted(grant)) = self.reply { Some(grant) } else { None }
    }

    fn in_words(&self) -> &'static str {
        match self.reply {
            Reply::Found(Found::Held) => "had the lock",
            Reply::Found(Found::Gone) => "did not have the lock",
            Reply::Acquired(Acquired::Granted(_)) => "granted",
            Reply::Acquired(_) => "was busy",
            _ => "answered",
        }
    }
}

enum Answer {
    Pending(Pending<Response>),
    Voted(Vote),
    Failed(Error),
}

pub(super) struct Votes {
    pub(super) store: Quorum,
    /// One for each master.
    answers: Vec<Answer>,
    pub(super) asked: Instant,
    pub(super) earlier: Tries,
    pub(super) straggler_wait: Duration,
}

impl Votes {
    pub(super) fn new(store: &Quorum, ask: impl Fn(&dyn Master) -> Pending<Response>) -> Self {
        Self {
            asked: Instant::now(),
            answers: store.0.masters.iter().map(|master| Answer::Pending(ask(&**master))).collect(),
            store: store.clone(),
            earlier: Tries::default(),
            straggler_wait: STRAGGLER_WAIT,
        }
    }

    pub(super) async fn decide<R>(mut self, rule: impl Fn(&Self) -> Verdict<R>) -> Result<R> {
        self.count_until(rule).await
    }

    /// `rule` must not be `Open` once nothing is pending.
    pub(super) async fn count_until<R>(&mut self, rule: impl Fn(&Self) -> Verdict<R>) -> Result<R> {
        let mut stragglers_until = None;
        loop {
            match rule(self) {
                Verdict::Certain(outcome) => return outcome,
                Verdict::Likely(outcome) if self.pending() == 0 => return outcome,
                Verdict::Likely(outcome) => {
                    let wait = self.straggler_wait.max(self.asked.elapsed());
                    let until = *stragglers_until.get_or_insert_with(|| Instant::now() + wait);
                    if timeout_at(until, self.more_answers()).await.is_err() {
                        return outcome;
                    }
                }
                Verdict::Open => self.more_answers().await,
            }
        }
    }

    pub(super) async fn more_answers(&mut self) {
        poll_fn(|cx| {
            let mut progress = Poll::Pending;
            for master in 0..self.answers.len() {
                if let Answer::Pending(response) = &mut self.answers[master]
                    && let Poll::Ready(response) = response.poll_unpin(cx)
                {
                    let vote = response.and_then(|response| self.vote(master, response));
                    self.answers[master] = vote.map_or_else(Answer::Failed, Answer::Voted);
                    progress = Poll::Ready(());
                }
            }
            progress
        })
        .await;
    }

    fn vote(&self, master: usize, response: Response) -> Result<Vote> {
        let repeated = self.earlier.may_be_a_repeat(master, self.asked, &response);
        let Response { reply, instance, .. } = response;
        if let Some((twin, _)) =
            self.numbered().find(|(_, vote)| instance.id.is_some() && vote.instance.id == instance.id)
        {
            let [twin, this] = [twin, master].map(|master| self.store.0.masters[master].address());
            let message = format!("Redlock masters must be independent, but {twin} and {this} are the same server");
            return Err(Error::invalid(message).after_sending(true));
        }
        let trusted = instance
            .uptime
            .is_some_and(|uptime| uptime >= self.store.0.max_ttl || is_planted("restarted-master-trusted"));
        Ok(Vote { reply, repeated, trusted, instance })
    }

    /// Each vote with the index of its master.
    pub(super) fn numbered(&self) -> impl Iterator<Item = (usize, &Vote)> {
        let answers = self.answers.iter().enumerate();
        answers
            .filter_map(|(master, answer)| if let Answer::Voted(vote) = answer { Some((master, vote)) } else { None })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Vote> {
        self.numbered().map(|(_, vote)| vote)
    }

    pub(super) fn errors(&self) -> impl Iterator<Item = &Error> {
        self.answers.iter().filter_map(|answer| if let Answer::Failed(error) = answer { Some(error) } else { None })
    }

    /// A bit for each master that may have run the request. `changed` says whether a vote shows that one did.
    pub(super) fn may_have_run_on(&self, changed: impl Fn(&Vote) -> bool) -> u16 {
        let may_have_run = |answer: &Answer| match answer {
            Answer::Pending(_) => true,
            Answer::Voted(vote) => changed(vote),
            Answer::Failed(error) => error.may_have_run(),
        };
        self.answers.iter().enumerate().map(|(master, answer)| u16::from(may_have_run(answer)) << master).sum()
    }

    pub(super) fn count(&self, which: impl Fn(&Vote) -> bool) -> usize {
        self.iter().filter(|vote| which(vote)).count()
    }

    /// Whether such votes come from a majority that has forgotten nothing, or from every master.
    pub(super) fn carries(&self, which: impl Fn(&Vote) -> bool) -> bool {
        self.count(|vote| vote.trusted && which(vote)) >= self.quorum() || self.count(which) == self.masters()
    }

    pub(super) fn masters(&self) -> usize {
        self.answers.len()
    }

    pub(super) fn quorum(&self) -> usize {
        self.masters() / 2 + 1 - usize::from(is_planted("quorum-one-short"))
    }

    pub(super) fn answered(&self) -> usize {
        self.iter().count()
    }

    pub(super) fn pending(&self) -> usize {
        self.answers.iter().filter(|answer| matches!(answer, Answer::Pending(_))).count()
    }

    /// Whether so many masters leave too few for a majority.
    pub(super) fn blocks_quorum(&self, masters: usize) -> bool {
        self.masters() - masters < self.quorum()
    }

    /// The rule for a step that needs the masters to have a hold. `enough` says whether enough of them do.
    pub(super) fn confirmation(&self, enough: bool) -> Verdict<Found> {
        if enough {
            Verdict::Certain(Ok(Found::Held))
        } else if self.blocks_quorum(self.count(|vote| vote.reply == GONE)) {
            Verdict::Certain(Ok(Found::Gone))
        } else if self.pending() == 0 {
            Verdict::Certain(Err(self.no_quorum("the lock was not confirmed by a majority")))
        } else {
            Verdict::Open
        }
    }

    /// The rule for a request that needs a majority of answers, whatever they are.
    pub(super) fn once_most_answer<R>(&self, outcome: impl FnOnce() -> R) -> Verdict<R> {
        if self.answered() >= self.quorum() {
            Verdict::Likely(Ok(outcome()))
        } else if self.blocks_quorum(self.errors().count()) {
            Verdict::Certain(Err(self.no_quorum("no quorum is reachable")))
        } else {
            Verdict::Open
        }
    }

    /// An error that says what each master answered.
    pub(super) fn no_quorum(&self, what: &str) -> Error {
        let mut message = format!("{what} ({} of {} Redlock masters are needed)", self.quorum(), self.masters());
        for (number, answer) in (1..).zip(&self.answers) {
            let _ = match answer {
                Answer::Pending(_) => write!(message, "; master {number}: no answer yet"),
                Answer::Failed(error) => write!(message, "; master {number}: {error}"),
                Answer::Voted(vote) => {
                    let young = if vote.trusted { "" } else { " (not known to have been up for max_ttl)" };
                    write!(
                        message,
                        "; master {number}: {} {}{young}",
                        self.store.0.masters[number - 1].address(),
                        vote.in_words()
                    )
                }
            };
        }
        let permanent: Vec<_> = self.errors().filter(|error| !error.is_transient()).collect();
        // A master that was slow to connect shows a mistake in the set-up only now.
        let mistaken = permanent.iter().any(|error| error.kind() == ErrorKind::InvalidInput);
        let kind = if mistaken {
            ErrorKind::InvalidInput
        } else if self.blocks_quorum(permanent.len()) {
            permanent[0].kind()
        } else {
            ErrorKind::Unavailable
        };
        let error = Error::new(kind, message).after_sending_to(self.may_have_run_on(|_| true));
        match permanent.first().copied().or(self.errors().next()) {
            Some(cause) => error.caused_by(cause.clone()),
            None => error,
        }
    }
}

//! Whether a store can grant locks now.

use std::fmt;
use std::time::Duration;

use crate::base::error::Error;

/// How well a server, or a whole deployment, serves locks. The better is the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum State {
    /// All is well.
    Ready,
    /// Locks are granted, but not all of them, or more slowly, or with nothing to spare for a failure.
    Degraded,
    /// No lock can be granted.
    Down,
}

/// The state of a client's deployment at one moment. See [`Client::health`](crate::Client::health).
///
/// Its `Display` is one line for the whole, and one for each server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The state of the whole.
    pub state: State,
    /// Why it is not ready. It is for people, and its wording may change.
    pub why: Option<String>,
    /// Each master, in a fixed order. Replicas and sentinels are not listed.
    pub servers: Vec<ServerHealth>,
}

/// The state of one master.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerHealth {
    /// Its host and port, or its socket.
    pub address: String,
    /// It is `Down` if it does not answer, or refuses writes.
    pub state: State,
    /// Why it is not ready. It is for people, and its wording may change.
    pub why: Option<String>,
    /// How long its answer took, unless it is down.
    pub round_trip: Option<Duration>,
}

/// What a master found of one of its servers.
pub(crate) struct Checked {
    pub(super) server: ServerHealth,
    /// Only a Redlock master tells.
    pub(super) uptime: Option<Duration>,
}

impl Checked {
    pub(super) fn new(address: String, round_trip: Result<Duration, Error>) -> Self {
        let state = if round_trip.is_ok() { State::Ready } else { State::Down };
        let why = round_trip.as_ref().err().map(Error::to_string);
        Self { server: ServerHealth { address, state, why, round_trip: round_trip.ok() }, uptime: None }
    }

    /// The first reason stands.
    pub(super) fn degrade(&mut self, why: &str) {
        if self.server.state == State::Ready {
            (self.server.state, self.server.why) = (State::Degraded, Some(format!("{} {why}", self.server.address)));
        }
    }

    pub(super) fn is_up(&self) -> bool {
        self.server.state != State::Down
    }
}

impl Health {
    /// `grants` says whether these servers together can grant any lock.
    pub(super) fn of(checked: Vec<Checked>, grants: bool) -> Self {
        let servers: Vec<_> = checked.into_iter().map(|checked| checked.server).collect();
        let worst = servers.iter().rev().max_by_key(|server| server.state);
        let state = worst.filter(|_| grants).map_or(State::Down, |worst| worst.state.min(State::Degraded));
        Self { state, why: worst.and_then(|worst| worst.why.clone()), servers }
    }

    pub(crate) fn closed() -> Self {
        Self { state: State::Down, why: Some(Error::closed().to_string()), servers: Vec::new() }
    }

    /// Whether it is `Ready` or `Degraded`. As a rule this is what a readiness probe should ask, since every replica of a
    /// service sees the same degraded deployment, and taking them all out would only make it worse.
    #[must_use]
    pub fn is_up(&self) -> bool {
        self.state != State::Down
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ready => "ready",
            Self::Degraded => "degraded",
            Self::Down => "down",
        })
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = |why: &Option<String>| why.as_ref().map_or(String::new(), |why| format!(": {why}"));
        write!(f, "{}{}", self.state, reason(&self.why))?;
        self.servers.iter().try_for_each(|it| write!(f, "\n{} is {}{}", it.address, it.state, reason(&it.why)))
    }
}

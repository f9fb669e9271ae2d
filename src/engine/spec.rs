//! What a handle asks for, checked and with its defaults filled in.

use std::sync::Arc;
use std::time::Duration;

use super::core::Core;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits;
use crate::store::{Capabilities, Key, LockKind, Role, Support};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Options {
    /// `None` is the client's.
    pub(crate) ttl: Option<Duration>,
    pub(crate) renew: bool,
    pub(crate) max_hold: Option<Duration>,
    pub(crate) min_hold: Option<Duration>,
    pub(crate) fair: bool,
    pub(crate) priority: i32,
    /// It joins the queue at the front, so that the newest waiter is served first.
    pub(crate) newest_first: bool,
    /// How long a hold outlasts its client's connection.
    pub(crate) disconnect_grace: Option<Duration>,
    /// For how long the client keeps the lock after a release.
    pub(crate) retain: Option<Duration>,
    /// It is meant to be waited for and held without end, so neither is worth a warning.
    pub(crate) is_long_lived: bool,
    /// It guards a cache's load. To lose it does no harm, and it is never reclaimed, since an invalidation that found no
    /// hold to mark would then be missed.
    pub(crate) is_expendable: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            ttl: None,
            renew: true,
            max_hold: None,
            min_hold: None,
            fair: false,
            priority: 0,
            newest_first: false,
            disconnect_grace: None,
            retain: None,
            is_long_lived: false,
            is_expendable: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Spec {
    pub(crate) key: Key,
    pub(crate) role: Role,
    /// No longer than `max_hold`.
    pub(crate) ttl: Duration,
    pub(crate) options: Options,
}

impl Spec {
    pub(crate) fn new(core: &Core, key: Key, role: Role, mut options: Options) -> Result<Arc<Self>> {
        let (ttl, store) = (options.ttl.take().unwrap_or(core.settings.ttl), &core.capabilities);
        limits::check_lease("ttl", ttl, store.max_ttl)?;
        check_role(&role)?;
        check_options(&options, store.max_ttl)?;
        check_retention(&role, &options)?;
        check_supported(&role, &options, store).map_err(Error::unsupported)?;
        Ok(Arc::new(Self { key, role, ttl: options.max_hold.map_or(ttl, |max| ttl.min(max)), options }))
    }

    pub(crate) fn name(&self) -> &str {
        self.key.name()
    }

    pub(crate) fn kind(&self) -> &'static str {
        self.role.kind.as_str()
    }

    /// For how long a waiter's entry in the store's queue lasts unless it is refreshed.
    pub(super) fn waiter_lease(&self, core: &Core) -> Duration {
        core.settings.waiter_lease.min(self.ttl)
    }

    /// Whether it is renewed for as long as it is held, and freed when released.
    pub(super) fn is_open_ended(&self) -> bool {
        self.options.renew && self.options.max_hold.is_none() && self.options.min_hold.is_none()
    }

    /// Whether the tasks of one client may pass such a hold among themselves.
    pub(super) fn passes_locally(&self) -> bool {
        let is_of_a_passing_kind = match self.role.kind {
            LockKind::Mutex => true,
            LockKind::Write | LockKind::Read | LockKind::Semaphore => {
                self.options.priority == 0 && !self.role.is_owned_read()
            }
            _ => false,
        };
        is_of_a_passing_kind && !self.options.fair && self.is_open_ended()
    }

    /// For two specs of one key: whether a hold of one will do for the other. Only the label and the retention may differ.
    pub(super) fn is_interchangeable(&self, other: &Self) -> bool {
        let terms = |Self { role, ttl, options, .. }: &Self| {
            (role.kind, role.weight, role.limit, *ttl, Options { retain: None, ..*options })
        };
        terms(self) == terms(other) && self.role.party == other.role.party
    }
}

/// How many of a client's tasks may wait for one name. The default is any number.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MaxWaiters(pub(crate) Option<usize>);

impl MaxWaiters {
    pub(crate) fn validate(self) -> Result<()> {
        if self.0 == Some(0) { Err(Error::invalid("max_waiters must be at least 1")) } else { Ok(()) }
    }

    /// Fails if one more may not join `waiters`.
    pub(crate) fn check(self, waiters: usize, name: &str) -> Result<()> {
        match self.0.filter(|&max| waiters >= max) {
            Some(max) => Err(Error::new(
                ErrorKind::Overloaded,
                format!("max_waiters is {max}, and so many tasks of this client already wait for {name:?}"),
            )),
            None => Ok(()),
        }
    }
}

fn check_options(options: &Options, max_ttl: Option<Duration>) -> Result<()> {
    limits::check_number("priority", options.priority, limits::PRIORITY)?;
    if let Some(max) = options.max_hold {
        limits::check_span("max_hold", max, limits::MAX_HOLD)?;
    }
    if let Some(min) = options.min_hold {
        limits::check_span("min_hold", min, limits::UP_TO_TTL)?;
        limits::check_max_ttl("min_hold", min, max_ttl)?;
        if let Some(max) = options.max_hold.filter(|&max| min > max) {
            return Err(Error::invalid(format!("min_hold must be within max_hold, {}", limits::in_words(max))));
        }
    }
    if let Some(grace) = options.disconnect_grace {
        limits::check_span("the grace of release_on_disconnect", grace, limits::GRACE)?;
        if !options.renew {
            return Err(Error::invalid("release_on_disconnect needs renewal, so it cannot go with renew(false)"));
        }
    }
    Ok(())
}

fn check_retention(role: &Role, options: &Options) -> Result<()> {
    let Some(retain) = options.retain else {
        return Ok(());
    };
    limits::check_span("retain_for", retain, limits::UP_TO_TTL)?;
    if !matches!(role.kind, LockKind::Mutex | LockKind::Read | LockKind::Write) || role.is_owned_read() {
        return Err(Error::invalid("retain_for is only for a mutex or a read-write lock, and one that has no owner"));
    }
    let obstacles = [
        (options.fair, "fair"),
        (options.priority != 0, "priority"),
        (options.max_hold.is_some(), "max_hold"),
        (options.min_hold.is_some(), "min_hold"),
        (!options.renew, "renew(false)"),
    ];
    obstacles.iter().find(|(is_set, _)| *is_set).map_or(Ok(()), |(_, option)| {
        Err(Error::invalid(format!("retain_for uses one grant again and again, so it cannot go with {option}")))
    })
}

fn check_role(role: &Role) -> Result<()> {
    limits::check_bytes("label", role.label.as_deref().unwrap_or_default(), limits::LABEL_BYTES)?;
    match role.kind {
        LockKind::Group => limits::check_bytes("group", role.party.as_deref().unwrap_or_default(), limits::PARTY_BYTES),
        LockKind::Semaphore => {
            limits::check_number("limit", role.limit, 1..=u32::MAX)?;
            limits::check_number("permits", role.weight, 1..=role.limit)
        }
        _ => Ok(()),
    }
}

fn check_supported(role: &Role, options: &Options, store: &Capabilities) -> Support {
    let is_ordered = options.fair || options.priority != 0;
    match role.kind {
        LockKind::Semaphore => store.semaphores?,
        LockKind::Redisson if is_ordered => {
            store.redisson.and(Err("fair and priority need a queue, which would starve Redisson's waiters"))?
        }
        LockKind::Redisson => store.redisson?,
        _ => {}
    }
    if is_ordered { store.queue_order } else { Ok(()) }
}

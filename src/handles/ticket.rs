//! A ticket's text is `rlt1.<body>.<check>`. The body is URL-safe base64 of one
//! line for each name, and the check is the first 8 hex digits of its SHA-1.
//! A line has these words, with `%` for an empty one:
//!
//! `prefix name token fence kind party weight limit label ttl renew max_hold min_hold grace`

use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine as _};

use super::kind::{Exclusive, Kind};
use super::members::Members;
use crate::base::encoding::{escape, millis_up, unescape};
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::owner::Owner;
use crate::engine::{Detached, Options, Spec};
use crate::store::{Key, LockKind, Role, Token};

const VERSION: &str = "rlt1";
const EMPTY: &str = "%";
/// The first release would store these two holds wrongly, so they have kinds that it refuses.
const OWNED_READ: &str = "owned-read";
const RESIZABLE_SEMAPHORE: &str = "resizable-semaphore";

/// A lock on its way from one process to another: see [`Guard::detach`](crate::Guard::detach).
///
/// Its text is safe in a URL, a header or JSON. Whoever has it can take the
/// lock, and read its name and label. It parses only as the [kind](crate::kind)
/// of guard that it came from, such as `Ticket<Shared>` for a reader's.
#[derive(Clone)]
#[must_use = "the lock stays taken until the ticket is resumed or expires"]
pub struct Ticket<K: Kind = Exclusive> {
    pub(crate) holds: Members<Detached>,
    kind: PhantomData<K>,
}

fn mangled() -> Error {
    Error::invalid("the ticket is mangled or incomplete")
}

impl<K: Kind> Ticket<K> {
    pub(crate) fn new(holds: Vec<Detached>) -> Result<Self> {
        limits::check_number("the number of names in a ticket", holds.len(), limits::NAMES_IN_ALL)?;
        let holds = Members::collect(holds).ok_or_else(mangled)?;
        if !holds.iter().all(|hold| K::covers(hold.spec.role.kind)) || !(holds.is_one() || K::MANY_NAMES) {
            let what = if holds.is_one() { holds.first.spec.kind() } else { "several-name" };
            return Err(Error::invalid(format!("the ticket is for a {what} lock, so it is not a Ticket<{}>", K::NAME)));
        }
        Ok(Self { holds, kind: PhantomData })
    }
}

fn check(body: &str) -> String {
    sha1_smol::Sha1::from(body).digest().to_string().chars().take(8).collect()
}

fn write_line(Detached { spec: Spec { key, role, ttl, options }, token, fence }: &Detached) -> String {
    let millis = |span: Option<Duration>| span.map(|span| millis_up(span).to_string()).unwrap_or_default();
    let text = |text: &Option<Arc<str>>| escape(text.as_deref().unwrap_or_default());
    let words = [
        escape(key.prefix()),
        escape(key.name()),
        token.to_string(),
        fence.to_string(),
        match role {
            _ if role.is_resizable() => RESIZABLE_SEMAPHORE,
            _ if role.is_owned_read() => OWNED_READ,
            _ => role.kind.as_str(),
        }
        .into(),
        text(&role.party),
        role.weight.to_string(),
        role.limit.to_string(),
        text(&role.label),
        millis(Some(*ttl)),
        options.renew.to_string(),
        millis(options.max_hold),
        millis(options.min_hold),
        millis(options.grace),
    ];
    words.each_ref().map(|word| if word.is_empty() { EMPTY } else { word }).join(" ")
}

fn read_line(line: &str) -> Option<Detached> {
    let words: Vec<_> = line.split(' ').map(|word| if word == EMPTY { "" } else { word }).collect();
    let [prefix, name, token, fence, kind, party, weight, limit, label, ttl, renew, max_hold, min_hold, grace] =
        words[..]
    else {
        return None;
    };
    let millis = |word: &str| {
        if word.is_empty() { Some(None) } else { word.parse().ok().map(Duration::from_millis).map(Some) }
    };
    let text = |word: &str| (!word.is_empty()).then(|| Arc::from(unescape(word)));
    let role = Role {
        kind: match kind {
            RESIZABLE_SEMAPHORE => LockKind::Semaphore,
            OWNED_READ => LockKind::Read,
            _ => LockKind::parse(kind)?,
        },
        party: text(party),
        weight: weight.parse().ok()?,
        limit: limit.parse().ok()?,
        label: text(label),
    };
    if role.kind.has_owner() || role.is_owned_read() {
        role.party.as_deref().filter(|&party| party.parse::<Owner>().is_ok_and(|owner| owner.as_str() == party))?;
    }
    let options = Options {
        renew: renew.parse().ok()?,
        max_hold: millis(max_hold)?,
        min_hold: millis(min_hold)?,
        grace: millis(grace)?,
        ..Options::default()
    };
    let spec = Spec { key: Key::new(&unescape(prefix), &unescape(name)), role, ttl: millis(ttl)??, options };
    Some(Detached { spec, token: Token::parse(token)?, fence: fence.parse().ok()? })
}

impl<K: Kind> fmt::Display for Ticket<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let body = BASE64.encode(self.holds.iter().map(write_line).collect::<Vec<_>>().join("\n"));
        write!(f, "{VERSION}.{body}.{}", check(&body))
    }
}

impl<K: Kind> FromStr for Ticket<K> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (version, rest) = text.trim().split_once('.').ok_or_else(mangled)?;
        if version != VERSION {
            return Err(Error::invalid(format!(
                "the ticket is mangled, or from a later version: it must start with {VERSION}"
            )));
        }
        let (body, _) = rest.split_once('.').filter(|&(body, sum)| check(body) == sum).ok_or_else(mangled)?;
        let lines = BASE64.decode(body).ok().and_then(|lines| String::from_utf8(lines).ok()).ok_or_else(mangled)?;
        Self::new(lines.split('\n').map(read_line).collect::<Option<_>>().ok_or_else(mangled)?)
    }
}

/// Tickets are equal when their texts are.
impl<K: Kind> PartialEq for Ticket<K> {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl<K: Kind> Eq for Ticket<K> {}

impl<K: Kind> Hash for Ticket<K> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.to_string().hash(state);
    }
}

/// Leaves out what would let a reader of logs take the lock.
impl<K: Kind> fmt::Debug for Ticket<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.holds.iter().map(|hold| hold.spec.key.name()).collect();
        f.debug_struct("Ticket").field("names", &names).finish_non_exhaustive()
    }
}

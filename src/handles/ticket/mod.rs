//! A ticket's text is `rlt1.<body>.<check>`. The body is URL-safe base64 of one
//! line for each name, and the check is the first 8 hex digits of its SHA-1.

mod line;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine as _};

use super::kind::{Exclusive, Kind};
use super::members::Members;
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::engine::Detached;

const VERSION: &str = "rlt1";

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

impl<K: Kind> fmt::Display for Ticket<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let body = BASE64.encode(self.holds.iter().map(line::write).collect::<Vec<_>>().join("\n"));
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
        Self::new(lines.split('\n').map(line::read).collect::<Option<_>>().ok_or_else(mangled)?)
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

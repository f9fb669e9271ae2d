//! One hold in a ticket. Its line has these words, with `%` for an empty one:
//!
//! `prefix name token fence kind party weight limit label ttl renew max_hold min_hold grace`

use std::sync::Arc;
use std::time::Duration;

use crate::base::encoding::{escape, millis_up, unescape};
use crate::base::owner::Owner;
use crate::engine::{Detached, Options, Spec};
use crate::store::{Key, LockKind, Role, Token};

const EMPTY: &str = "%";
/// In a ticket, these two holds have kinds of their own.
const OWNED_READ: &str = "owned-read";
const RESIZABLE_SEMAPHORE: &str = "resizable-semaphore";

pub(super) fn write(Detached { spec: Spec { key, role, ttl, options }, token, fence }: &Detached) -> String {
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
        millis(options.disconnect_grace),
    ];
    words.each_ref().map(|word| if word.is_empty() { EMPTY } else { word }).join(" ")
}

pub(super) fn read(line: &str) -> Option<Detached> {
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
        disconnect_grace: millis(grace)?,
        ..Options::default()
    };
    let spec = Spec { key: Key::new(&unescape(prefix), &unescape(name)), role, ttl: millis(ttl)??, options };
    Some(Detached { spec, token: Token::parse(token)?, fence: fence.parse().ok()? })
}

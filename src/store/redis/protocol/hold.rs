//! How a hold is written in Redis: `<token> <kind> <party> <weight> <limit> <watch> <process> <host> <label>`.

use std::sync::LazyLock;

use crate::base::encoding::{escape, unescape};
use crate::store::{HOST, Hold, HoldInfo, LockKind, Role, Token};

/// ` <process> <host> `
static ORIGIN: LazyLock<String> = LazyLock::new(|| format!(" {} {} ", std::process::id(), escape(&HOST)));

/// `sharded` says which kind of channel the client listens on.
pub(crate) fn write(out: &mut Vec<u8>, hold: &Hold, sharded: bool) {
    let Role { kind, party, weight, limit, label } = &hold.role;
    hold.token.write(out);
    let mut word = |text: &str| {
        out.push(b' ');
        out.extend_from_slice(text.as_bytes());
    };
    word(kind.as_str());
    match party {
        // An owner is one word already, and names a hash field as it is.
        Some(owner) if kind.has_owner() => word(owner),
        Some(owner) if *kind == LockKind::Read => word(&["@", owner].concat()),
        Some(group) => word(&escape(group)),
        None => word("-"),
    }
    word(itoa::Buffer::new().format(*weight));
    word(itoa::Buffer::new().format(*limit));
    match hold.disconnect_grace {
        Some(grace) => word(&format!("{}:{}", if sharded { "shard" } else { "plain" }, grace.as_millis())),
        None => word("-"),
    }
    out.extend_from_slice(ORIGIN.as_bytes());
    out.extend_from_slice(label.as_deref().unwrap_or_default().as_bytes());
}

pub(crate) fn parse(text: &str) -> Option<HoldInfo> {
    let words: Vec<&str> = text.splitn(9, ' ').collect();
    let [token, kind, party, weight, limit, _watch, process, host, label] = words[..] else {
        return None;
    };
    let kind = LockKind::parse(kind).unwrap_or(LockKind::Unknown);
    let party = match kind {
        LockKind::Group => Some(unescape(party).into()),
        LockKind::Semaphore => (party == Role::RESIZABLE).then(|| party.into()),
        _ => kind.has_owner().then(|| party.into()),
    };
    let label = (!label.is_empty()).then(|| label.into());
    Some(HoldInfo {
        token: Token::parse(token).unwrap_or(Token::UNREADABLE),
        role: Role { kind, party, weight: weight.parse().ok()?, limit: limit.parse().ok()?, label },
        process: process.parse().ok()?,
        host: unescape(host),
    })
}

/// For a listing, which shows a hold that it cannot read beside the others.
pub(super) fn parse_or_unknown(text: &str) -> HoldInfo {
    let role = Role::new(LockKind::Unknown);
    parse(text).unwrap_or(HoldInfo { token: Token::UNREADABLE, role, process: 0, host: String::new() })
}

//! What people and programs pass around as text.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine as _};

use super::text;
use crate::base::duration::{parse, show};
use crate::kind::{Exclusive, Kind, Multi, Permits, Shared, Write};
use crate::{ErrorKind, Fence, Owner, Ticket};

/// The input is tried as a whole ticket, and as the body of one whose check is right.
pub(super) fn ticket(input: &[u8]) -> bool {
    let body = BASE64.encode(input);
    let sealed = format!("rlt1.{body}.{:.8}", sha1_smol::Sha1::from(&body).digest().to_string());
    let kinds =
        [ticket_of::<Exclusive>, ticket_of::<Write>, ticket_of::<Shared>, ticket_of::<Permits>, ticket_of::<Multi>];
    let accepted = [text(input), sealed].map(|text| kinds.map(|check| check(&text)));
    accepted.as_flattened().contains(&true)
}

fn ticket_of<K: Kind>(text: &str) -> bool {
    let ticket = match text.parse::<Ticket<K>>() {
        Ok(ticket) => ticket,
        Err(error) => return refused(&error),
    };
    let written = ticket.to_string();
    assert!(written.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)), "{written}");
    assert!(written.parse::<Ticket<K>>().unwrap().holds.iter().eq(ticket.holds.iter()), "{written}");
    true
}

pub(super) fn owner(input: &[u8]) -> bool {
    let owner = match text(input).parse::<Owner>() {
        Ok(owner) => owner,
        Err(error) => return refused(&error),
    };
    // The script reads it as one word, and names a field of its own hash by it.
    assert!((1..=256).contains(&owner.as_str().len()) && !owner.as_str().starts_with("__redlatch"));
    assert!(owner.as_str().bytes().all(|byte| byte > b' '));
    assert_eq!(owner.to_string().parse::<Owner>().unwrap(), owner);
    true
}

pub(super) fn fence(input: &[u8]) -> bool {
    let fence = match text(input).parse::<Fence>() {
        Ok(fence) => fence,
        Err(error) => return refused(&error),
    };
    assert_eq!(fence.to_string().parse::<Fence>().unwrap(), fence);
    assert_eq!(Fence::try_from(i64::from(fence)).unwrap(), fence);
    assert_eq!(fence.get() as f64 as u64, fence.get(), "exact as a double");
    true
}

pub(super) fn duration(input: &[u8]) -> bool {
    parse(&text(input)).inspect(|&span| assert_shown_well(span)).is_ok()
}

/// It is rounded down to its last figure, and then stays as it is.
pub(in crate::tests) fn assert_shown_well(span: Duration) {
    let shown = show(span);
    // Beyond this a double cannot count whole seconds.
    if span.as_secs() >= 1 << 53 {
        return;
    }
    let last_figure = match span.as_secs() {
        0 => Duration::from_millis(1),
        1..60 => Duration::from_millis(100),
        60..3600 => Duration::from_secs(1),
        3600..86_400 => Duration::from_secs(60),
        _ => Duration::from_secs(3600),
    };
    let read = parse(&shown).unwrap();
    assert!(read <= span && span - read < last_figure, "{span:?} is shown as {shown}, and read as {read:?}");
    assert_eq!(show(read), shown);
}

fn refused(error: &crate::Error) -> bool {
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    false
}

//! The lines of a cart, in the form that Redis keeps and that events carry: `cap=2&shirt=1`.

use std::borrow::{Borrow, Cow};
use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use smallvec::SmallVec;

use crate::base::encoding::unescape;
use crate::base::error::{Error, Result};
use crate::base::limits;

/// The most units that a sale can have, since Lua counts exactly only so far.
pub(super) const MAX_UNITS: u64 = (1 << 53) - 1;
pub(super) const MAX_LINES: usize = 1000;
/// The name of a stock's one item, which no item of a sale can have.
pub(super) const STOCK_ITEM: &str = "";

/// What separates the parts of lines, of a stored record or of a reply, and the `+` that a URL's parser takes for a space.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'&').add(b'=').add(b'+').add(b'@');

/// The name of an item or of a consumer, as Redis keeps it.
pub(super) fn escape(name: &str) -> Cow<'_, str> {
    utf8_percent_encode(name, ESCAPED).into()
}

pub(super) fn check_text(what: &str, text: &str) -> Result<()> {
    limits::check_bytes(what, text, limits::NAME_BYTES)
}

fn check_units(units: u64) -> Result<()> {
    limits::check_number("units", units, 1..=MAX_UNITS)
}

/// One or more items, each once and with some units. They are sorted, so equal lines are equal text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Lines(String);

impl Lines {
    pub(super) fn new(lines: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<u64>)>) -> Result<Self> {
        let mut lines: SmallVec<[_; 4]> = lines.into_iter().take(MAX_LINES + 1).collect();
        if !(1..=MAX_LINES).contains(&lines.len()) {
            let given = if lines.is_empty() { "none" } else { "more" };
            return Err(Error::invalid(format!("a cart must have 1 to {MAX_LINES} lines, and this has {given}")));
        }
        for (item, units) in &lines {
            check_text("an item", item.as_ref()).and(check_units(*units.borrow()))?;
        }
        lines.sort_unstable_by(|one, other| one.0.as_ref().cmp(other.0.as_ref()));
        if let Some(pair) = lines.windows(2).find(|pair| pair[0].0.as_ref() == pair[1].0.as_ref()) {
            return Err(Error::invalid(format!("the item {:?} is on two lines; add its units up", pair[0].0.as_ref())));
        }
        Ok(Self::of_sorted(lines.iter().map(|(item, units)| (item.as_ref(), *units.borrow()))))
    }

    pub(super) fn of_stock(units: u64) -> Result<Self> {
        check_units(units).map(|()| Self([STOCK_ITEM, "=", itoa::Buffer::new().format(units)].concat()))
    }

    /// Lines that have been in a sale, and so need no check.
    pub(super) fn of_map(lines: &BTreeMap<String, u64>) -> Self {
        Self::of_sorted(lines.iter().map(|(item, &units)| (item.as_str(), units)))
    }

    fn of_sorted<'a>(lines: impl IntoIterator<Item = (&'a str, u64)>) -> Self {
        let mut text = String::with_capacity(48);
        for (item, units) in lines {
            let separator = if text.is_empty() { "" } else { "&" };
            text.extend([separator, &escape(item), "=", itoa::Buffer::new().format(units)]);
        }
        Self(text)
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn count(&self) -> usize {
        1 + self.0.bytes().filter(|&byte| byte == b'&').count()
    }

    pub(super) fn to_map(&self) -> BTreeMap<String, u64> {
        parse(&self.0).expect("these lines were written here")
    }
}

/// Empty text is no lines.
pub(super) fn parse<Units: std::str::FromStr>(text: &str) -> Option<BTreeMap<String, Units>> {
    let parse_line = |line: &str| {
        let (item, units) = line.split_once('=')?;
        Some((unescape(item), units.parse().ok()?))
    };
    text.split_terminator('&').map(parse_line).collect()
}

//! A cached value and a tag's stamp as a store keeps them. `lua/cache/record.lua` and `lua/cache/stamp.lua` give the layouts.

use std::io::Write;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::time::Instant;

use super::names::Tag;
use crate::store::Token;

/// A larger body is kept apart from the rest of its value, so that a plain read is never large.
pub(super) const MAX_INLINE_BODY: usize = 128 << 10;

/// Tells one stamp of a tag from every other: when it was made, in 16 digits of µs, and 16 random characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StampId([u8; 32]);

impl StampId {
    /// No store has this stamp. It only notes that a local copy belongs to a tag.
    pub(super) const LOCAL: Self = Self([b'0'; 32]);

    pub(super) fn new(made_us: u128, random: u64) -> Self {
        let mut id = [0; 32];
        let _ = write!(&mut id[..], "{made_us:016}{random:016x}");
        Self(id)
    }
}

/// The stamp that a tag has in the store.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub(super) id: StampId,
    /// When it expires, in ms, and the clock of its server when it was read, in µs.
    pub(super) expiry_ms: u64,
    pub(super) now_us: u64,
    /// It was read no sooner than this.
    pub(super) asked: Instant,
}

impl Stamp {
    /// `now_us` is the clock of its server.
    pub(super) fn parse(text: &[u8], now_us: u64, asked: Instant) -> Option<Self> {
        let (id, expiry) = text.strip_prefix(b"rl2 ")?.split_first_chunk()?;
        Some(Self { id: StampId(*id), expiry_ms: number(expiry.strip_prefix(b" ")?)?, now_us, asked })
    }

    pub(super) fn lasts_for(&self, span: Duration) -> bool {
        let left = Duration::from_millis(self.expiry_ms.saturating_sub(self.now_us / 1000));
        left.saturating_sub(self.asked.elapsed()) >= span
    }

    /// How old it was when it was read.
    pub(super) fn age(&self) -> Duration {
        Duration::from_micros(number(&self.id.0[..16]).map_or(0, |made_us| self.now_us.saturating_sub(made_us)))
    }
}

/// Each hit reads several numbers, and to go through text for them takes much longer.
fn number(digits: &[u8]) -> Option<u64> {
    let add = |sum: u64, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0'));
    (1..20).contains(&digits.len()).then(|| digits.iter().try_fold(0, add))?
}

/// The tags of a value, each with the stamp that it had when the value was made. Each is written as the stamp, the length of the
/// tag's name in four digits, and that name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stamps(Bytes);

impl Stamps {
    fn parse(bytes: Bytes) -> Option<Self> {
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            rest = split_first_stamp(rest)?.1;
        }
        Some(Self(bytes))
    }

    /// The name of each tag, as bytes, with its stamp.
    pub(super) fn raw(&self) -> impl Iterator<Item = RawStamp<'_>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (first, after) = split_first_stamp(rest)?;
            rest = after;
            Some(first)
        })
    }

    /// A name that is not UTF-8 is given as empty, which no tag's name is.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, StampId)> {
        self.raw().map(|(name, id)| (std::str::from_utf8(name).unwrap_or_default(), id))
    }

    pub(super) fn has(&self, tag_name: &str) -> bool {
        self.raw().any(|(name, _)| name == tag_name.as_bytes())
    }

    /// A value mostly has its handle's tags first, and in their order.
    pub(super) fn has_all(&self, tags: &[Tag]) -> bool {
        let in_order = self.raw().zip(tags).take_while(|((name, _), tag)| *name == tag.name().as_bytes()).count();
        tags[in_order..].iter().all(|tag| self.has(tag.name()))
    }

    pub(super) fn size(&self) -> usize {
        self.0.len()
    }

    /// A copy that does not keep a larger buffer alive.
    pub(super) fn detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }
}

type RawStamp<'a> = (&'a [u8], StampId);

fn split_first_stamp(bytes: &[u8]) -> Option<(RawStamp<'_>, &[u8])> {
    let (id, rest) = bytes.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk::<4>()?;
    let (name, rest) = rest.split_at_checked(number(length)? as usize)?;
    Some(((name, StampId(*id)), rest))
}

impl<'a> FromIterator<(&'a str, StampId)> for Stamps {
    fn from_iter<Each: IntoIterator<Item = (&'a str, StampId)>>(each: Each) -> Self {
        let mut bytes = Vec::new();
        for (name, id) in each {
            bytes.extend_from_slice(&id.0);
            let _ = write!(bytes, "{:04}{name}", name.len());
        }
        Self(bytes.into())
    }
}

/// One version of a cached key.
#[derive(Clone, Debug)]
pub(crate) struct StoredValue {
    /// It differs from that of any other value that the version has had.
    pub(super) id: u64,
    /// On the store's clock, in ms since 1970.
    pub(super) fresh_until_ms: u64,
    /// For how long it was made fresh. A value of format 1 does not say.
    pub(super) fresh_for_ms: Option<u64>,
    pub(super) stamps: Stamps,
    /// `None` is "not found".
    pub(super) body: Option<Bytes>,
}

/// What the field of a version has.
pub(crate) enum Field {
    Whole(StoredValue),
    /// The value still lacks its body, which has this many bytes.
    BodyApart(StoredValue, usize),
}

impl Field {
    pub(super) fn parse(mut bytes: Bytes) -> Option<Self> {
        let end_of_line = bytes.iter().position(|&byte| byte == b'\n')?;
        let mut words = bytes[..end_of_line].strip_prefix(b"rl2 ")?.split(|&byte| byte == b' ');
        let (fresh_until_ms, _kept_until) = (number(words.next()?)?, words.next()?);
        let id = number(words.next()?)?;
        let (is_found, is_apart) = match words.next()? {
            b"value" => (true, false),
            b"apart" => (true, true),
            b"missing" => (false, false),
            _ => return None,
        };
        let stamps_size = number(words.next()?)?.try_into().ok()?;
        let body_size: usize = number(words.next()?)?.try_into().ok()?;
        let fresh_for_ms = words.next().and_then(number);
        bytes.advance(end_of_line + 1);
        if bytes.len().checked_sub(stamps_size)? != if is_apart { 0 } else { body_size } {
            return None;
        }
        let stamps = Stamps::parse(bytes.split_to(stamps_size))?;
        let value = StoredValue { id, fresh_until_ms, fresh_for_ms, stamps, body: is_found.then_some(bytes) };
        Some(if is_apart { Self::BodyApart(value, body_size) } else { Self::Whole(value) })
    }

    /// Writes the field from its kind on. The store puts the times and the id before that.
    pub(super) fn write(out: &mut Vec<u8>, stamps: &Stamps, body: Option<&Bytes>, fresh_for_ms: u64) {
        let (kind, inline) = match body {
            None => ("missing", &[][..]),
            Some(body) if body.len() > MAX_INLINE_BODY => ("apart", &[][..]),
            Some(body) => ("value", &body[..]),
        };
        out.reserve(48 + stamps.size() + inline.len());
        let _ = writeln!(out, "{kind} {} {} {fresh_for_ms}", stamps.size(), body.map_or(0, Bytes::len));
        out.extend_from_slice(&stamps.0);
        out.extend_from_slice(inline);
    }
}

/// The loads of one version that have failed since it last had a value stored. The store forgets them after a while.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Failures {
    pub(super) count: u64,
    /// It tells the latest from every other.
    pub(super) id: u64,
    /// Under `fail_for` nobody is to load until then, on the store's clock.
    pub(super) held_off_until_ms: u64,
}

impl Failures {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.strip_prefix("rl2 ")?.split(' ').map(|word| word.parse().ok());
        Some(Self { held_off_until_ms: numbers.next()??, count: numbers.next()??, id: numbers.next()?? })
    }

    /// How many loads are known to have failed since the store showed `earlier`.
    pub(super) fn since(self, earlier: Self) -> u64 {
        match self.count.checked_sub(earlier.count) {
            _ if self.id == earlier.id => 0,
            Some(more @ 1..) => more,
            _ => self.count,
        }
    }
}

/// What a caller knows of a version. A claim goes ahead only if the store still has just that.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    /// `<id of the value>/<id of the failure>`, where either may be empty.
    pub(super) state: String,
    pub(super) value: Option<StoredValue>,
}

impl Seen {
    pub(super) fn new(value: Option<StoredValue>, failures: Failures) -> Self {
        let digits = |id: u64| if id == 0 { String::new() } else { format!("{id:016}") };
        Self { state: format!("{}/{}", digits(value.as_ref().map_or(0, |value| value.id)), digits(failures.id)), value }
    }

    pub(super) fn nothing() -> Self {
        Self::new(None, Failures::default())
    }
}

/// A version, and who loads its key, at one moment.
pub(crate) struct Snapshot {
    /// The store's clock, in ms since 1970.
    pub(super) now_ms: u64,
    pub(super) seen: Seen,
    /// The store has left the value out of `seen`, since it is the one that the caller has.
    pub(super) has_same_value: bool,
    /// A load that was overtaken does not count.
    pub(super) loader: Option<Token>,
    pub(super) failures: Failures,
}

pub(crate) enum Fetched {
    Whole(Snapshot),
    /// The value has this many bytes, which is more than was asked for.
    TooLarge(usize),
}

/// For the property tests and the fuzzer. It says whether the input is a field, and panics unless that reads back the same.
#[cfg(any(test, fuzzing))]
pub(crate) fn check_cached_field(input: Bytes) -> bool {
    let _ = (Stamp::parse(&input, 0, Instant::now()), Failures::parse(&String::from_utf8_lossy(&input)));
    let value = match Field::parse(input) {
        Some(Field::Whole(value) | Field::BodyApart(value, _)) => value,
        None => return false,
    };
    let body = value.body.map(|body| body.slice(..body.len().min(MAX_INLINE_BODY)));
    let mut written = format!("rl2 {} 0 {} ", value.fresh_until_ms, value.id).into_bytes();
    Field::write(&mut written, &value.stamps.iter().collect(), body.as_ref(), value.fresh_for_ms.unwrap_or(0));
    let Some(Field::Whole(again)) = Field::parse(written.into()) else { panic!("the field does not read back") };
    assert_eq!((again.id, again.fresh_until_ms, again.body), (value.id, value.fresh_until_ms, body));
    assert!(again.stamps.iter().eq(value.stamps.iter()));
    true
}

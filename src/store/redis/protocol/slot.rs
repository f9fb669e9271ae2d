//! Redis Cluster's hash slots.

use std::sync::LazyLock;

use crc16::{CrcType, State, XMODEM};

pub(crate) const SLOTS: usize = 16384;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Slot(u16);

/// The smallest decimal number that hashes to each slot.
static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut tags = vec![u32::MAX; SLOTS];
    let mut missing = SLOTS;
    // Each checksum goes on from that of the number without its last digit, since the first lock waits for this.
    let mut sums: Vec<u16> = Vec::new();
    while missing > 0 {
        let number = sums.len();
        let start = if number < 10 { XMODEM::init() } else { sums[number / 10] };
        let sum = XMODEM::update(start, &[b'0' + (number % 10) as u8]);
        sums.push(sum);
        let tag = &mut tags[usize::from(XMODEM::get(sum)) % SLOTS];
        if *tag == u32::MAX {
            *tag = number as u32;
            missing -= 1;
        }
    }
    tags
});

impl Slot {
    pub(crate) fn of(key: &str) -> Self {
        let hashed = match key.split_once('{').and_then(|(_, rest)| rest.split_once('}')) {
            Some((tag, _)) if !tag.is_empty() => tag,
            _ => key,
        };
        Self(State::<XMODEM>::calculate(hashed.as_bytes()) % SLOTS as u16)
    }

    /// The slot at this place, counting on from the last to the first.
    /// The slots of keys that all begin with these parts. Their share of the checksum is worked out once.
    pub(crate) fn of_keys_after<const PARTS: usize>(start: [&str; PARTS]) -> impl Fn(&str) -> Self {
        let has_brace = start.iter().any(|part| part.contains('{'));
        let sum = start.iter().fold(XMODEM::init(), |sum, part| XMODEM::update(sum, part.as_bytes()));
        move |rest| match has_brace || rest.as_bytes().contains(&b'{') {
            true => Self::of(&(start.concat() + rest)),
            false => Self(XMODEM::get(XMODEM::update(sum, rest.as_bytes())) % SLOTS as u16),
        }
    }

    pub(crate) fn at(index: usize) -> Self {
        Self((index % SLOTS) as u16)
    }

    pub(crate) fn index(self) -> usize {
        usize::from(self.0)
    }

    /// A hash tag for this slot. Copying a name's own braces would not do:
    /// they may be empty, unclosed or missing.
    pub(crate) fn tag(self) -> u32 {
        TAGS[self.index()]
    }
}

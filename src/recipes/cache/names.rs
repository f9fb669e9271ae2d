//! The names of what the cache keeps: its values, and the stamps of its tags.
//!
//! A family is a tag that its handles add by themselves.

use std::borrow::Borrow;
use std::fmt::{self, Write};

use smallvec::SmallVec;

use crate::base::error::Result;
use crate::base::limits::{self, NAME_BYTES};

const VALUE: &str = "cache:";
const TAG: &str = "tag:";
const FAMILY: &str = "family:";
const MARK: &str = "cleared:";

pub(super) const MAX_TAGS: usize = 64;
/// Families share so many marks, which bounds the keys that never expire.
const MARKS: u16 = 1024;

fn joined(start: &str, rest: &str) -> String {
    String::with_capacity(start.len() + rest.len()) + start + rest
}

/// Checks a user's key, and gives the name of its record.
pub(super) fn record_name(key: &str) -> Result<String> {
    limits::check_bytes("the cache key", key, NAME_BYTES)?;
    Ok(joined(VALUE, key))
}

/// The name of the record for `id` in the family that has the record name `family`.
pub(super) fn member_name(family: &str, id: &dyn fmt::Display) -> Result<String> {
    let mut name = String::with_capacity(family.len() + 40);
    name.push_str(family);
    name.push(':');
    let _ = write!(name, "{id}");
    limits::check_bytes("the cache key", user_key(&name), NAME_BYTES).map(|()| name)
}

pub(super) fn user_key(record_name: &str) -> &str {
    &record_name[VALUE.len()..]
}

/// What a record name stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Named {
    Value,
    Tag,
    Family,
    Mark,
}

impl Named {
    pub(super) fn by(record_name: &str) -> Self {
        let starts = [(VALUE, Self::Value), (FAMILY, Self::Family), (MARK, Self::Mark)];
        starts.into_iter().find(|(start, _)| record_name.starts_with(start)).map_or(Self::Tag, |(_, named)| named)
    }
}

/// A tag, as the name of the record that has its stamp.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Tag(String);

impl Tag {
    pub(super) fn new(text: &str) -> Result<Self> {
        limits::check_bytes("a tag", text, 0..=*NAME_BYTES.end())?;
        Ok(Self(joined(TAG, text)))
    }

    /// `family` is a record name.
    pub(super) fn of_family(family: &str) -> Self {
        Self(joined(FAMILY, user_key(family)))
    }

    pub(super) fn from_record_name(name: &str) -> Self {
        Self(name.into())
    }

    /// For a family: the mark which says that it, or another that shares the mark, has been cleared at some time.
    ///
    /// A value that was stored under its whole key has no stamp of the family. The family's handles take it only while this
    /// mark is absent.
    pub(super) fn mark(&self) -> Option<Self> {
        let number = || crc16::State::<crc16::XMODEM>::calculate(self.0.as_bytes()) % MARKS;
        (Named::by(&self.0) == Named::Family).then(|| Self(format!("{MARK}{}", number())))
    }

    pub(super) fn name(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Tag {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// The tags of a handle or of a value, each once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Tags(SmallVec<[Tag; 4]>);

impl Tags {
    /// Fails, and changes nothing, if that would be too many. Families do not count.
    pub(super) fn add(&mut self, tag: Tag) -> Result<()> {
        if self.0.contains(&tag) {
            return Ok(());
        }
        if self.0.len() >= MAX_TAGS {
            let count = self.0.iter().chain([&tag]).filter(|tag| Named::by(tag.name()) == Named::Tag).count();
            limits::check_number("the number of tags on a key", count, 0..=MAX_TAGS)?;
        }
        self.0.push(tag);
        Ok(())
    }
}

/// Adds tags by their texts. The first that is refused takes the place of all.
pub(super) fn add_tags(tags: &mut Result<Tags>, texts: impl IntoIterator<Item = impl AsRef<str>>) {
    if let Ok(own) = tags
        && let Err(error) = texts.into_iter().try_for_each(|text| own.add(Tag::new(text.as_ref())?))
    {
        *tags = Err(error);
    }
}

impl std::ops::Deref for Tags {
    type Target = [Tag];

    fn deref(&self) -> &[Tag] {
        &self.0
    }
}

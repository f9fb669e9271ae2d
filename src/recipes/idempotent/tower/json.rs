//! JSON in one canonical spelling, in time that is linear in its size.
//!
//! serde_json checks the text, but it cannot keep a number as it is written. So the tokens are found here.

use std::borrow::Cow;
use std::cmp::Reverse;

use serde_json::value::RawValue;

/// Deeper levels are compared as they are written.
const CANONICAL_DEPTH: usize = 32;

/// Just past the closing quote of the string that opens at `start`, or the end of the text if there is none.
fn end_of_string(text: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    while let Some(&byte) = text.get(at) {
        at += if byte == b'\\' { 2 } else { 1 };
        if byte == b'"' {
            return at;
        }
    }
    text.len()
}

/// The place of each bracket that is outside every string, and whether it opens.
fn brackets(text: &[u8]) -> impl Iterator<Item = (usize, bool)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        loop {
            let (at, byte) = (next, *text.get(next)?);
            next = if byte == b'"' { end_of_string(text, at) } else { at + 1 };
            if matches!(byte, b'{' | b'[' | b'}' | b']') {
                return Some((at, matches!(byte, b'{' | b'[')));
            }
        }
    })
}

/// The text need not be valid.
pub(super) fn is_deeper_than(most: usize, text: &[u8]) -> bool {
    let mut depth = 0_usize;
    brackets(text).any(|(_, opens)| {
        depth = if opens { depth + 1 } else { depth.saturating_sub(1) };
        depth > most
    })
}

/// The text with no spacing, with the members of each object sorted, and with each string escaped in one way. Every value is
/// followed by a comma. It is `None` unless the text is JSON.
pub(super) fn canonical(text: &[u8]) -> Option<String> {
    let text = serde_json::from_slice::<&RawValue>(text).ok()?.get();
    let mut writer = Writer { text, spans: spans_to_skip(text.as_bytes()), out: String::with_capacity(text.len() + 1) };
    writer.value(0, CANONICAL_DEPTH)?;
    Some(writer.out)
}

/// The start and the end of each object or array that the writer must pass without reading it, in the order of their starts.
/// Those are the values of members, and those that are too deep.
fn spans_to_skip(text: &[u8]) -> Vec<(usize, usize)> {
    let (mut spans, mut open) = (Vec::new(), Vec::new());
    for (at, opens) in brackets(text) {
        if opens {
            let is_a_member = text[..at].trim_ascii_end().ends_with(b":");
            let is_skipped = open.len() == CANONICAL_DEPTH || is_a_member && open.len() < CANONICAL_DEPTH;
            open.push(is_skipped.then_some(spans.len()));
            spans.extend(is_skipped.then_some((at, at)));
        } else if let Some(Some(span)) = open.pop() {
            spans[span].1 = at + 1;
        }
    }
    spans
}

/// Its text is valid JSON.
struct Writer<'a> {
    text: &'a str,
    spans: Vec<(usize, usize)>,
    out: String,
}

impl<'a> Writer<'a> {
    fn byte(&self, at: usize) -> u8 {
        self.text.as_bytes()[at]
    }

    /// The start of the next value, name or closing bracket.
    fn next_token(&self, from: usize) -> usize {
        let is_between = |byte: &&u8| byte.is_ascii_whitespace() || matches!(byte, b',' | b':');
        from + self.text.as_bytes()[from..].iter().take_while(is_between).count()
    }

    /// Just past a value that is not to be read now.
    fn end_of(&self, start: usize) -> Option<usize> {
        let is_in_a_word = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'+' | b'-');
        Some(match self.byte(start) {
            b'{' | b'[' => self.spans[self.spans.binary_search_by_key(&start, |span| span.0).ok()?].1,
            b'"' => end_of_string(self.text.as_bytes(), start),
            _ => start + self.text.as_bytes()[start..].iter().take_while(is_in_a_word).count(),
        })
    }

    /// What the string at `start` stands for, and its end.
    fn read_string(&self, start: usize) -> Option<(Cow<'a, str>, usize)> {
        let end = self.end_of(start)?;
        let quoted = &self.text[start..end];
        let text = match quoted.contains('\\') {
            true => serde_json::from_str::<String>(quoted).ok()?.into(),
            false => quoted[1..quoted.len() - 1].into(),
        };
        Some((text, end))
    }

    fn write_string(&mut self, text: Cow<'_, str>) -> Option<()> {
        match text {
            Cow::Borrowed(unescaped) => self.out.extend(["\"", unescaped, "\""]),
            Cow::Owned(text) => self.out.push_str(&serde_json::to_string(&text).ok()?),
        }
        Some(())
    }

    /// Writes the value at `start`, and gives its end.
    fn value(&mut self, start: usize, depth_left: usize) -> Option<usize> {
        let end = match Some(self.byte(start)).filter(|_| depth_left > 0) {
            Some(b'{') => self.object(start, depth_left)?,
            Some(b'[') => self.array(start, depth_left)?,
            Some(b'"') => {
                let (text, end) = self.read_string(start)?;
                self.write_string(text)?;
                end
            }
            _ => {
                let end = self.end_of(start)?;
                self.out.push_str(&self.text[start..end]);
                end
            }
        };
        self.out.push(',');
        Some(end)
    }

    fn array(&mut self, start: usize, depth_left: usize) -> Option<usize> {
        self.out.push('[');
        let mut at = self.next_token(start + 1);
        while self.byte(at) != b']' {
            let end = self.value(at, depth_left - 1)?;
            at = self.next_token(end);
        }
        self.out.push(']');
        Some(at + 1)
    }

    /// Of members that have the same name, the last counts.
    fn object(&mut self, start: usize, depth_left: usize) -> Option<usize> {
        let (mut members, mut at) = (Vec::new(), self.next_token(start + 1));
        while self.byte(at) != b'}' {
            let (name, end) = self.read_string(at)?;
            let value = self.next_token(end);
            members.push((name, Reverse(value)));
            at = self.next_token(self.end_of(value)?);
        }
        members.sort_unstable();
        members.dedup_by(|later, earlier| later.0 == earlier.0);
        self.out.push('{');
        for (name, Reverse(value)) in members {
            self.write_string(name)?;
            self.out.push(':');
            self.value(value, depth_left - 1)?;
        }
        self.out.push('}');
        Some(at + 1)
    }
}

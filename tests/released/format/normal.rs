//! Puts a name in place of each part that differs from run to run.
//!
//! | Name | Stands for |
//! |---|---|
//! | `<ada>`, `<bob>` | a client's id |
//! | `<ada>:<1>` | the first of that client's tokens that the scene has shown |
//! | `<fence1>` | the first fence that the scene has shown |
//! | `<in-2h>` | a time in ms, two hours after some moment of the scene |
//! | `<counter>`, `<since>` | a time in µs, during the scene |
//! | `<process>`, `<host>`, `<run>`, `<attempt>`, `<stamp>`, `<serial>` | any such thing |
//!
//! A number gets a name only if it has the right size for it, so a change of unit shows.

use std::collections::{BTreeMap, BTreeSet};

use super::dump::Key;
use super::monitor::Message;

const HOUR_MS: u64 = 60 * 60 * 1000;
/// Clocks are read at slightly different moments, and fences may lead them.
const SLACK_MS: u64 = 1000;

pub struct Normaliser {
    started_ms: u64,
    now_ms: u64,
    /// Texts, and their names.
    known: Vec<(String, String)>,
    /// The numbers of each series, in the order in which they were named.
    series: BTreeMap<String, Vec<u64>>,
}

/// Splits a text into its runs of digits and what lies between them.
fn pieces(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.scan(0, move |start, run| {
        let (before, rest) = text.split_at(*start);
        *start += run.len();
        Some((before, &rest[..run.len()]))
    })
}

fn with_stamp(text: &str, index: usize) -> String {
    let mut words: Vec<_> = text.split(' ').collect();
    if let Some(word) = words.get_mut(index).filter(|word| word.parse::<u64>().is_ok()) {
        *word = "<stamp>";
    }
    words.join(" ")
}

impl Normaliser {
    pub fn new(started_ms: u64, mut known: Vec<(String, String)>) -> Self {
        let origin = format!(" {} {} ", std::process::id(), gethostname::gethostname().display());
        known.push((origin, " <process> <host> ".into()));
        Self { started_ms, now_ms: started_ms, known, series: BTreeMap::new() }
    }

    /// The lines for what was published and stored by `now_ms`.
    pub fn describe(&mut self, now_ms: u64, messages: &[Message], keys: &[Key]) -> Vec<String> {
        self.now_ms = now_ms;
        let message = |Message { command, channel, text }: &Message| {
            format!(
                "{command} {channel} {:?}",
                if text.starts_with("grant ") { with_stamp(text, 4) } else { text.clone() }
            )
        };
        let messages: Vec<_> = messages.iter().map(message).collect();
        let keys: Vec<_> = keys.iter().map(|key| self.lines_of(key)).collect();
        self.learn(messages.iter().chain(keys.iter().flatten()));

        let mut keys: Vec<Vec<_>> =
            keys.iter().map(|lines| lines.iter().map(|line| self.rename(line)).collect()).collect();
        keys.iter_mut().for_each(|lines| lines[1..].sort());
        keys.sort();
        messages.iter().map(|line| self.rename(line)).chain(keys.concat()).collect()
    }

    fn lines_of(&self, key: &Key) -> Vec<String> {
        let expiry = match key.left_ms {
            None => "no expiry".into(),
            Some(..=1000) => "expires within 1s".into(),
            Some(left_ms) => format!("expires in {}", self.span(left_ms)),
        };
        let entry = |(name, value): &(String, String)| match &*key.kind {
            // Attempts that fail may move it too.
            "string" if key.name.ends_with(":fence") && value.parse().is_ok_and(|last| self.is_recent_us(last)) => {
                "    <counter>".into()
            }
            "string" => format!("    {value:?}"),
            "hash" if name.starts_with("by:") => {
                let serial =
                    |(_, piece): (_, &str)| if piece.len() == 16 { "<serial>".into() } else { piece.to_owned() };
                format!("    {name:?} = {:?}", pieces(value).map(serial).collect::<String>())
            }
            "hash" => format!("    {name:?} = {value:?}"),
            _ if name.starts_with("monitor:") => format!("    {name:?} scores {} then {}", &value[..4], &value[4..]),
            _ if key.name.contains(":queue:") => {
                let place = value.trim_start_matches('-');
                let since = place.parse().is_ok_and(|place| self.is_recent_us(place));
                let score = if since { value.replace(place, "<since>") } else { value.clone() };
                format!("    {:?} scores {score}", with_stamp(name, 2))
            }
            _ => format!("    {name:?} scores {value}"),
        };
        [format!("{} ({}, {expiry})", key.name, key.kind)].into_iter().chain(key.entries.iter().map(entry)).collect()
    }

    /// The whole hours that, begun at some moment of the scene, leave this much. Otherwise the bare number.
    pub fn span(&self, left_ms: u64) -> String {
        let hours = left_ms.saturating_sub(SLACK_MS).div_ceil(HOUR_MS);
        let fits = hours > 0 && hours * HOUR_MS <= left_ms + (self.now_ms - self.started_ms) + SLACK_MS;
        if fits { format!("{hours}h") } else { format!("{left_ms}ms") }
    }

    fn is_recent_us(&self, number: u64) -> bool {
        (self.started_ms..=self.now_ms + SLACK_MS).contains(&(number / 1000))
    }

    fn without_known(&self, text: &str) -> String {
        self.known.iter().fold(text.into(), |text, (known, name)| text.replace(known, name))
    }

    /// The fences are one series, and the serials of each client another.
    fn series_of(&self, before: &str, number: u64) -> Option<String> {
        match before.strip_suffix(">:").and_then(|before| before.rsplit_once('<')) {
            Some((_, client)) => Some(client.into()),
            None => self.is_recent_us(number).then(|| "fence".into()),
        }
    }

    /// Numbers are named in rising order, which does not depend on the order of keys or fields.
    fn learn<'a>(&mut self, lines: impl Iterator<Item = &'a String>) {
        let mut seen = BTreeSet::new();
        for line in lines.map(|line| self.without_known(line)) {
            let numbers = pieces(&line).filter_map(|(before, piece)| Some((before, piece.parse().ok()?)));
            seen.extend(numbers.filter_map(|(before, number)| Some((self.series_of(before, number)?, number))));
        }
        for (series, number) in seen {
            let numbers = self.series.entry(series).or_default();
            if !numbers.contains(&number) {
                numbers.push(number);
            }
        }
    }

    /// A fence or a token keeps its number unless [`describe`](Self::describe) has seen it.
    pub fn rename(&self, line: &str) -> String {
        let mut renamed = String::new();
        for (before, piece) in pieces(&self.without_known(line)) {
            let name = piece.parse().ok().and_then(|number| match self.series_of(before, number) {
                Some(series) => {
                    let rank = self.series.get(&series)?.iter().position(|&known| known == number)? + 1;
                    Some(if series == "fence" { format!("<fence{rank}>") } else { format!("<{rank}>") })
                }
                None if renamed.ends_with(">.") => Some("<attempt>".into()),
                None => (piece.len() == 13 && number > self.now_ms)
                    .then(|| format!("<in-{}>", self.span(number - self.now_ms))),
            });
            renamed += name.as_deref().unwrap_or(piece);
        }
        renamed
    }
}

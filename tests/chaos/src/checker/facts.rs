//! The records, gathered by call.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Write;
use std::time::Duration;

use crate::history::{Answer, CallId, Event, Fault, Process, RETENTION, Record, Request, Setup, Style, Time};

/// One call for a guard, and the life of the guard if it got one.
pub struct Call<'a> {
    pub id: CallId,
    pub request: &'a Request,
    pub asked: Time,
    /// No grant to it is older. It is before `asked` if the call joined others in its worker's line.
    pub origin: Time,
    pub answer: Option<&'a Answer>,
    /// The end of the history, if it has no answer.
    pub answered: Time,
    /// From when it held: the grant, or the end of the hold that it continues.
    pub since: Time,
    /// The last time that it was certainly held.
    pub seen: Option<Time>,
    /// The furthest that the guard said its lease would last.
    pub promised: Time,
    pub let_go: Option<Time>,
    /// The longest that one request may have made it last.
    pub lease: Duration,
}

pub struct Facts<'a> {
    pub records: &'a [Record],
    pub setup: &'a Setup,
    pub began: Time,
    pub calm: Time,
    pub calls: BTreeMap<CallId, Call<'a>>,
    /// Each with its end.
    pub faults: Vec<(&'a Fault, Time)>,
    pub stalls: Vec<(Process, Time, Time)>,
}

/// The calls of one worker that are waiting for one name, or hold it, and may pass it among themselves.
#[derive(Default)]
struct Line {
    members: BTreeMap<CallId, Style>,
    /// Since when there have been any, or the worker may have retained the lock.
    since: Time,
    retained_until: Time,
}

type Lines<'a> = HashMap<(Process, &'a str), Line>;

impl<'a> Call<'a> {
    fn new(id: CallId, request: &'a Request, asked: Time, end: Time) -> Self {
        Self {
            id,
            request,
            asked,
            origin: asked,
            answer: None,
            answered: end,
            since: end,
            seen: None,
            promised: Time::ZERO,
            let_go: None,
            lease: request.ttl,
        }
    }

    pub fn fence_of(&self, name: &str) -> Option<u64> {
        let Some(Answer::Granted(fences)) = self.answer else { return None };
        fences.get(self.request.names.iter().position(|own| own == name)?).copied()
    }

    pub fn is_granted(&self) -> bool {
        matches!(self.answer, Some(Answer::Granted(_)))
    }

    /// Until when nobody else may be granted. A promise binds until the guard is given up.
    pub fn protected_until(&self) -> Time {
        self.promised.min(self.let_go.unwrap_or(Time::MAX))
    }

    fn join(&mut self, lines: &mut Lines<'a>) {
        for name in &self.request.names {
            let (line, style) = (lines.entry((self.id.0, name)).or_default(), self.request.style);
            let is_retained =
                self.asked < line.retained_until || line.members.values().any(|&it| it == Style::Retained);
            if line.members.is_empty() && !is_retained {
                line.since = self.asked;
            }
            if style.passes_locally() || is_retained && matches!(style, Style::Read | Style::Write) {
                line.members.insert(self.id, style);
                self.origin = self.origin.min(line.since);
            }
        }
    }

    fn leave(&self, at: Time, lines: &mut Lines<'a>) {
        for name in &self.request.names {
            let line = lines.entry((self.id.0, name)).or_default();
            if line.members.remove(&self.id) == Some(Style::Retained) {
                line.retained_until = at + RETENTION;
            }
        }
    }

    fn update(&mut self, record: &'a Record, lines: &mut Lines<'a>) {
        match &record.event {
            Event::Answered(_, answer) => {
                (self.answer, self.answered, self.since) = (Some(answer), record.at, record.at);
                if !self.is_granted() {
                    self.leave(record.at, lines);
                }
            }
            Event::Held(_, valid_for) => {
                // A break in its connection shortens a watched lease, though never by so much.
                let certain = self.request.grace.map_or(*valid_for, |grace| (grace / 2).min(*valid_for));
                (self.seen, self.promised) = (Some(record.at), self.promised.max(record.at + certain));
            }
            Event::Extending(_, span) => self.lease = self.lease.max(*span + *span / 50),
            Event::LettingGo(_) => self.let_go = Some(record.at),
            _ => self.leave(record.at, lines),
        }
    }
}

impl<'a> Facts<'a> {
    pub fn gather(records: &'a [Record]) -> Result<Self, String> {
        let Some(Record { at: began, event: Event::Began(setup), .. }) = records.first() else {
            return Err("the history has no beginning".into());
        };
        let calm =
            records.iter().find(|record| matches!(record.event, Event::Calm)).ok_or("the round was cut short")?;
        let (calls, faults, stalls) = Default::default();
        let mut facts = Self { records, setup, began: *began, calm: calm.at, calls, faults, stalls };
        let (mut lines, end) = (Lines::new(), records[records.len() - 1].at);
        for record in records {
            match &record.event {
                Event::Asked(id, request) => {
                    let mut call = Call::new(*id, request, record.at, end);
                    // A downgrade keeps what the writer's lease was extended to.
                    if let Some(writer) = facts.parent(&call).filter(|_| request.style == Style::Downgraded) {
                        call.lease = writer.lease;
                    }
                    facts.calls.entry(*id).or_insert(call).join(&mut lines);
                }
                Event::Answered(id, _)
                | Event::Held(id, _)
                | Event::Extending(id, _)
                | Event::LettingGo(id)
                | Event::Over(id) => {
                    facts.calls.get_mut(id).ok_or_else(|| format!("{id} was never asked"))?.update(record, &mut lines);
                }
                Event::Fault(fault) => facts.faults.push((fault, record.at)),
                Event::Stalled(since) => facts.stalls.push((record.by, *since, record.at)),
                _ => {}
            }
        }
        // A downgrade or a ticket leaves no gap, so its guard answers for the time in between.
        let gaps = facts.holds().filter_map(|hold| Some((hold.id, facts.parent(hold)?.let_go?)));
        for (id, since) in gaps.collect::<Vec<_>>() {
            facts.calls.entry(id).and_modify(|hold| hold.since = since);
        }
        Ok(facts)
    }

    /// The calls whose guards were seen to hold.
    pub fn holds(&self) -> impl Iterator<Item = &Call<'a>> {
        self.calls.values().filter(|call| call.seen.is_some())
    }

    pub fn holds_by_name(&self, order: impl Fn(&Call) -> Time) -> BTreeMap<&'a str, Vec<&Call<'a>>> {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for hold in self.holds() {
            hold.request.names.iter().for_each(|name| by_name.entry(name.as_str()).or_default().push(hold));
        }
        by_name.values_mut().for_each(|holds| holds.sort_by_key(|hold| order(hold)));
        by_name
    }

    /// The workers that were alive after the faults. The others were killed, and their calls never ended.
    pub fn survivors(&self) -> BTreeSet<Process> {
        self.records.iter().filter(|record| record.at > self.calm).map(|record| record.by).collect()
    }

    pub fn parent(&self, call: &Call) -> Option<&Call<'a>> {
        self.calls.get(&call.request.continues?)
    }

    /// In seconds since the round began.
    pub fn clock(&self, time: Time) -> String {
        format!("{:.6}", time.saturating_sub(self.began).as_secs_f64())
    }

    /// The calls, and the faults around the last of them, each on a line of its own.
    pub fn show(&self, calls: &[&Call]) -> String {
        let mut text = String::new();
        for call in calls {
            let Request { style, mode, names, .. } = call.request;
            let _ =
                write!(text, "\n    call {} {style:?} {mode:?} {names:?}: asked {}", call.id, self.clock(call.asked));
            if let Some(answer) = call.answer {
                let _ = write!(text, ", {answer:?} {}", self.clock(call.answered));
            }
            let promised = call.seen.map(|_| call.promised);
            for (what, time) in [("last seen held", call.seen), ("valid until", promised), ("let go", call.let_go)] {
                text.extend(time.map(|time| format!(", {what} {}", self.clock(time))));
            }
        }
        text + &self.show_faults(calls.last().map_or(self.began, |call| call.answered))
    }

    /// The faults of the second before `at`, each on a line of its own.
    pub fn show_faults(&self, at: Time) -> String {
        let mut text = String::new();
        for (Fault { name, since, effect }, end) in self.faults_between(at.saturating_sub(Duration::from_secs(1)), at) {
            let _ = write!(text, "\n    fault {name} {effect:?}: {} to {}", self.clock(*since), self.clock(end));
        }
        text
    }

    pub fn faults_between(&self, from: Time, to: Time) -> impl Iterator<Item = (&'a Fault, Time)> {
        self.faults.iter().copied().filter(move |&(fault, end)| fault.since <= to && from <= end)
    }
}

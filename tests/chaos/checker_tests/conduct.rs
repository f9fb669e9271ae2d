use std::fs;

use chaos::checker::Promise::{Cancellation, Errors, NoLeaks, Resending, Warning};
use chaos::checker::check;
use chaos::history::{self, Answer, CallId, Effect, Event, Failure, Mode, Request, Step, Style, Wait};

use crate::story::{Story, erased, failure, ms, mutex, request};

/// The guard was let go at 1100, and was then valid until 1200.
fn after_a_hold(at: u64, event: impl FnOnce(CallId) -> Event) -> Story {
    Story::new().with(|story| {
        let id = story.hold(1, mutex(), 1000..1100);
        story.note(at, 1, event(id));
    })
}

fn one_call(request: Request, millis: u64, answer: Answer) -> Story {
    Story::new().with(|story| _ = story.call(1, request, 1000..1000 + millis, answer))
}

fn noting(event: Event) -> Story {
    Story::new().with(|story| story.note(1000, 1, event))
}

#[test]
fn a_lease_ends_for_good_and_says_so() {
    after_a_hold(1101, |id| Event::Held(id, ms(1))).breaks(Warning, "after its end");
    after_a_hold(1101, Event::Overslept).breaks(Warning, "did not wake");
}

#[test]
fn nothing_is_released_under_a_guard() {
    let story = after_a_hold(1090, Event::Refused);
    story.breaks(Cancellation, "no longer had");
    story.with(|story| story.fault(erased(0), 900..901)).breaks(Cancellation, "no longer had");
    story.with(|story| story.fault(erased(0), 1050..1051)).passes();
}

#[test]
fn nothing_is_renewed_without_a_guard() {
    noting(Event::Leftover("lock:a".into())).breaks(Cancellation, "kept alive");
}

#[test]
fn a_release_within_the_lease_is_not_a_loss() {
    let lost = |id| Event::StepFailed(id, Step::Release, failure("Lost"));
    after_a_hold(1201, lost).passes();
    after_a_hold(1199, lost).breaks(Resending, "Release failed as Lost");
}

#[test]
fn only_a_disturbed_hold_with_a_grace_may_run_out_early() {
    let lost = |grace, message: &str| {
        Story::new().with(|story| {
            let id = story.hold(1, Request { grace, ..mutex() }, 1000..1100);
            story.note(
                1101,
                1,
                Event::StepFailed(id, Step::Release, Failure { message: message.into(), ..failure("Lost") }),
            );
        })
    };
    let disturbed = |story: Story| story.with(|story| story.fault(Effect::Hindrance, 900..1050));
    let (grace, ran_out) = (Some(ms(200)), "its lease ran out");
    disturbed(lost(grace, ran_out)).passes();
    for story in
        [lost(grace, ran_out), disturbed(lost(None, ran_out)), disturbed(lost(grace, "Redis does not have it"))]
    {
        story.breaks(Resending, "Release failed as Lost");
    }
}

#[test]
fn a_release_reports_a_loss_unless_it_could_not_know() {
    let released = |style| {
        Story::new().with(|story| {
            let id = story.hold(1, request(style, Mode::Alone), 1000..1100);
            story.note(1150, 1, Event::Released(id));
        })
    };
    let after_erasure = |style| released(style).with(|story| story.fault(erased(0), 1050..1051));
    released(Style::Write).passes();
    after_erasure(Style::Write).breaks(Warning, "hid that");
    after_erasure(Style::Write).with(|story| story.fault(Effect::Outage, 1050..1140)).breaks(Warning, "hid that");
    after_erasure(Style::Write).with(|story| story.fault(Effect::Hindrance, 1090..1140)).passes();
    after_erasure(Style::Mutex).passes();
    released(Style::Write).with(|story| story.fault(erased(0), 1110..1111)).passes();
}

#[test]
fn an_error_has_a_fitting_kind_and_a_cause() {
    let failed = |failure| one_call(mutex(), 10, Answer::Failed(failure));
    failed(failure("Unavailable")).passes();
    failed(failure("Protocol")).breaks(Errors, "no fault explains");
    failed(failure("Lost")).breaks(Errors, "no fault explains");
    failed(Failure { message: String::new(), ..failure("Unavailable") }).breaks(Errors, "its cause");
    after_a_hold(1050, |id| Event::StepFailed(id, Step::Extend, failure("Closed"))).breaks(Errors, "as Closed");
    noting(Event::Crashed("a panic".into())).breaks(Errors, "a panic");
}

#[test]
fn busy_is_not_an_error() {
    let mut story = Story::new();
    for _ in 0..20 {
        story.call(1, mutex(), 1000..1010, Answer::Failed(failure("Unavailable")));
    }
    story.breaks(Errors, "with nothing wrong");
    story.with(|story| story.fault(Effect::Hindrance, 900..950)).passes();
    story.with(|story| story.note(1005, 1, Event::Stalled(ms(900)))).passes();
}

#[test]
fn busy_is_the_truth() {
    let patient = Request { wait: Wait::For(ms(100)), ..mutex() };
    one_call(patient.clone(), 100, Answer::Busy).passes();
    one_call(patient, 99, Answer::Busy).breaks(Errors, "before its time");
    let unique = Request { wait: Wait::No, ..request(Style::Unique, Mode::Alone) };
    one_call(unique, 1, Answer::Busy).breaks(Errors, "nobody else uses");
}

#[test]
fn nothing_leaks() {
    let key = |name: &str, expires| noting(Event::Key { name: name.into(), expires });
    key("lock:a", true).passes();
    key("lock:a", false).breaks(NoLeaks, "no expiry");
    key("a", true).breaks(NoLeaks, "outside the prefix");
    noting(Event::Idle { bytes: Some(10 << 20) }).breaks(NoLeaks, "no lock in use");
}

#[test]
fn a_run_must_have_every_kind_and_enough_holds_amid_faults() {
    let lacks = |story: Story, words: &str| story.verdict().tally.gaps().iter().any(|gap| gap.contains(words));
    let without = |unwanted: fn(&Event) -> bool| Story::new().with(|it| it.records.retain(|it| !unwanted(&it.event)));
    assert!(lacks(without(|event| matches!(event, Event::Held(..))), "only 0 holds"));
    assert!(lacks(without(|event| matches!(event, Event::Fault(_))), "only 0 holds"));
    assert!(!lacks(Story::new(), "amid faults"));
    assert!(lacks(Story::new(), "Semaphore") && !lacks(Story::new(), "Mutex"));
    assert!(check(&[]).is_err());
}

#[test]
fn a_history_is_merged_by_time_and_may_end_in_a_torn_line() {
    let (dir, records) = (tempfile::tempdir().unwrap(), Story::new().records);
    let line = |index: usize| serde_json::to_string(&records[index]).unwrap();
    fs::write(dir.path().join("1.jsonl"), format!("{}\n{}\n{}", line(0), line(3), &line(4)[..20])).unwrap();
    fs::write(dir.path().join("2.jsonl"), format!("{}\n", line(1))).unwrap();
    let times: Vec<_> = history::load(dir.path()).unwrap().iter().map(|record| record.at).collect();
    assert_eq!(times, [records[0].at, records[1].at, records[3].at]);
}

use chaos::checker::Promise::{Progress, Resending};
use chaos::history::{Answer, Effect, Event, Mode, Style};

use crate::story::{CALM, Story, failure, ms, mutex, request};

fn served_after(millis: u64) -> Story {
    Story::new().with(|story| _ = story.grant(1, mutex(), CALM - 10..CALM + millis, CALM + millis))
}

#[test]
fn a_name_is_free_soon_after_the_faults_stop() {
    served_after(6000).passes();
    served_after(8000).breaks(Resending, "stayed blocked");
    served_after(8000).with(|story| story.note(CALM + 3000, 1, Event::Stalled(ms(CALM)))).passes();
}

#[test]
fn every_waiter_is_served_once_the_faults_stop() {
    let story = Story::new().with(|story| _ = story.hold(2, mutex(), CALM + 10..CALM + 20));
    let waiting = |millis| story.with(|story| _ = story.grant(1, mutex(), CALM..CALM + millis, CALM + millis));
    waiting(6000).passes();
    waiting(12_000).breaks(Progress, "nobody was served");
    waiting(12_000).with(|story| _ = story.hold(2, mutex(), CALM + 6000..CALM + 6010)).passes();
    let failed = Answer::Failed(failure("Unavailable"));
    story.with(|story| _ = story.call(1, mutex(), CALM + 1..CALM + 2, failed)).breaks(Progress, "turned away");
}

#[test]
fn only_a_killed_worker_may_leave_a_call_unanswered() {
    let mut story = Story::new();
    story.ask(1, mutex(), 1000);
    story.passes();
    story.note(CALM + 1, 1, Event::Stalled(ms(CALM)));
    story.breaks(Progress, "never served");
}

#[test]
fn some_worker_must_finish() {
    let mut story = Story::new();
    story.records.retain(|record| !matches!(record.event, Event::Idle { .. }));
    story.breaks(Progress, "no worker finished");
}

#[test]
fn a_waiter_is_not_starved_while_all_is_well() {
    let mut story = Story::new();
    for start in (1010..1500).step_by(10) {
        story.hold(2, request(Style::Read, Mode::Read), start..start + 15);
    }
    story.grant(1, request(Style::Write, Mode::Alone), 1000..1600, 1);
    story.breaks(Progress, "49 later callers");
    story.with(|story| story.fault(Effect::Paused(1), 1005..1500)).passes();
    story.with(|story| story.setup.redlock_masters = Some(3)).passes();
}

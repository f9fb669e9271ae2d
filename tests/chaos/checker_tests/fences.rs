use chaos::checker::Promise::{Fences, Resending};
use chaos::history::{Mode, Request, Style};

use crate::story::{Story, erased, mutex, request, resumed};

fn in_turn(first: Request, second: Request, fence: u64) -> Story {
    Story::new().with(|story| {
        story.hold_with(1, first, 1000..1100, 7);
        story.hold_with(2, second, 1200..1300, fence);
    })
}

#[test]
fn a_fence_must_rise() {
    in_turn(mutex(), mutex(), 8).passes();
    in_turn(mutex(), mutex(), 7).breaks(Fences, "did not rise");
    in_turn(mutex(), mutex(), 6).breaks(Fences, "did not rise");
}

#[test]
fn a_fence_must_rise_through_a_loss_of_data() {
    in_turn(mutex(), mutex(), 6).with(|story| story.fault(erased(0), 1050..1051)).breaks(Fences, "did not rise");
}

#[test]
fn a_grant_that_was_erased_may_arrive_after_a_newer_one() {
    let mut story = Story::new();
    story.grant(1, mutex(), 1000..1200, 7);
    story.hold_with(2, mutex(), 1100..1150, 8);
    story.breaks(Fences, "did not rise");
    story.fault(erased(0), 1050..1051);
    story.passes();
}

#[test]
fn only_the_same_owner_may_have_the_same_fence() {
    let owner = |owner| request(Style::Reentrant, Mode::Owner(owner));
    in_turn(owner(0), owner(0), 7).passes();
    in_turn(owner(0), owner(0), 6).breaks(Fences, "did not rise");
    in_turn(owner(0), owner(1), 7).breaks(Fences, "did not rise");
}

#[test]
fn a_ticket_keeps_its_fence_and_works_once() {
    let mut story = Story::new();
    let ticket = story.hold_with(1, mutex(), 1000..1100, 7);
    story.with(|story| _ = story.hold_with(2, resumed(ticket), 1200..1300, 8)).breaks(Fences, "changed its fence");
    story.hold_with(2, resumed(ticket), 1200..1300, 7);
    story.passes();
    story.hold_with(3, resumed(ticket), 1400..1500, 7);
    story.breaks(Resending, "worked twice");
}

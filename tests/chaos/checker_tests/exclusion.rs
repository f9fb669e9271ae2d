use std::ops::Range;

use chaos::checker::Promise::{Exclusion, Warning};
use chaos::history::{Effect, Event, Mode, Request, Style};

use crate::story::{Story, erased, ms, mutex, request, resumed};

fn two_holds(first: Range<u64>, second: Range<u64>) -> Story {
    Story::new().with(|story| {
        story.hold(1, mutex(), first);
        story.hold(2, mutex(), second);
    })
}

fn overlap() -> Story {
    two_holds(1000..1300, 1200..1250)
}

#[test]
fn an_overlap_shows_both_holds() {
    two_holds(1000..1200, 1200..1250).passes();
    overlap().breaks(Exclusion, "Granted([1000]) 1.000000, last seen held 1.300000");
    overlap().breaks(Exclusion, "Granted([1200]) 1.200000, last seen held 1.250000");
}

#[test]
fn only_like_modes_share() {
    use Mode::*;
    let modes = [Alone, Owner(0), Owner(1), Read, Group(0), Group(1), Permits(1)];
    for (first, second) in modes.into_iter().flat_map(|first| modes.map(|second| (first, second))) {
        let mut story = Story::new();
        story.hold(1, request(Style::Fair, first), 1000..1300);
        story.hold(2, request(Style::Fair, second), 1200..1250);
        if first == second && first != Alone { story.passes() } else { story.breaks(Exclusion, "conflict") }
    }
}

#[test]
fn a_guard_of_several_names_conflicts_on_each() {
    let mut story = Story::new();
    story.hold(1, Request { names: vec!["b".into(), "a".into()], ..request(Style::All, Mode::Alone) }, 1000..1300);
    story.hold(2, mutex(), 1200..1250);
    story.breaks(Exclusion, "\"a\" is held");
}

#[test]
fn permits_add_up() {
    let permits = |count| request(Style::Semaphore, Mode::Permits(count));
    let mut story = Story::new();
    story.hold(1, permits(2), 1000..1300);
    story.hold(2, permits(1), 1100..1300);
    story.passes();
    story.hold(3, permits(1), 1200..1300);
    story.breaks(Exclusion, "conflict");
    story.fault(erased(0), 1050..1051);
    story.passes();
    story.hold(4, permits(2), 1250..1300);
    story.breaks(Exclusion, "conflict");
}

#[test]
fn a_killed_holder_keeps_what_it_was_promised() {
    let mut story = Story::new();
    let killed = story.grant(1, mutex(), 999..1000, 1);
    story.note(1010, 1, Event::Held(killed, ms(380)));
    story.with(|story| _ = story.hold(2, mutex(), 1390..1400)).passes();
    story.with(|story| _ = story.hold(2, mutex(), 1389..1400)).breaks(Warning, "still valid");
}

#[test]
fn nobody_gets_in_during_a_downgrade_or_a_ticket() {
    let mut story = Story::new();
    let first = story.hold(1, request(Style::Write, Mode::Alone), 1000..1100);
    story.hold(2, mutex(), 1150..1160);
    story.passes();
    let downgraded = Request { continues: Some(first), ..request(Style::Downgraded, Mode::Read) };
    for next in [downgraded, resumed(first)] {
        story.with(|story| _ = story.hold_with(1, next, 1200..1300, 1000)).breaks(Exclusion, "conflict");
    }
}

#[test]
fn a_loss_of_data_excuses_only_the_holds_that_it_erased() {
    let excused = overlap().with(|story| story.fault(erased(0), 1100..1101));
    excused.passes();
    assert_eq!(excused.verdict().tally.excused_overlaps(), 1);

    let elsewhere = Effect::Erased { server: 0, spared: vec!["a".into()] };
    let harmless = [(erased(0), 990), (erased(0), 1201), (elsewhere, 1100), (Effect::Hindrance, 1100)];
    for (effect, at) in harmless {
        overlap().with(|story| story.fault(effect, at..at + 1)).breaks(Exclusion, "conflict");
    }
}

#[test]
fn an_erased_hold_is_excused_for_one_lease() {
    let mut story = Story::new();
    story.fault(erased(0), 1100..1101);
    let erased = story.hold(1, mutex(), 1000..1600);
    story.hold(2, mutex(), 1200..1600);
    story.breaks(Exclusion, "conflict");
    story.note(1050, 1, Event::Extending(erased, ms(600)));
    story.passes();
}

#[test]
fn a_lock_that_is_passed_on_dates_from_the_start_of_its_line() {
    let line = |style| {
        Story::new().with(|story| {
            story.hold(1, request(style, Mode::Alone), 1000..1105);
            story.fault(erased(0), 1100..1101);
            let next = story.grant(1, request(style, Mode::Alone), 1103..1106, 1001);
            story.let_go(next, 1300);
            story.hold(2, mutex(), 1200..1250);
        })
    };
    line(Style::Mutex).passes();
    line(Style::Fair).breaks(Exclusion, "conflict");
}

#[test]
fn a_failover_is_an_excuse_only_beside_workers_of_the_released_version() {
    let mut story = overlap();
    story.fault(Effect::Promoted { spared: Vec::new() }, 900..1400);
    story.breaks(Exclusion, "conflict");
    story.setup.has_released_workers = true;
    story.passes();
}

#[test]
fn with_a_grace_a_restart_excuses_only_a_holder_that_could_not_reclaim() {
    let restarted = |rival: u64| {
        two_holds(1000..1390, rival..1380).with(|story| {
            story.setup.restart_grace = ms(200);
            story.fault(erased(0), 1050..1051);
            story.fault(Effect::Outage, 1050..1100);
        })
    };
    restarted(1301).breaks(Exclusion, "conflict");
    for absence in [Effect::Paused(1), Effect::Hindered(1), Effect::Disconnected(1)] {
        restarted(1301).with(|story| story.fault(absence.clone(), 1090..1300)).passes();
        restarted(1299).with(|story| story.fault(absence.clone(), 1090..1300)).breaks(Exclusion, "conflict");
        restarted(1301).with(|story| story.fault(absence, 1210..1300)).breaks(Exclusion, "conflict");
    }
    restarted(1301).with(|story| story.fault(Effect::Paused(2), 1090..1300)).breaks(Exclusion, "conflict");
}

#[test]
fn on_redlock_only_a_majority_of_restarts_within_max_ttl_is_an_excuse() {
    let mut story = two_holds(5000..5300, 5200..5250);
    story.setup.redlock_masters = Some(3);
    story.fault(erased(0), 5100..5101);
    story.breaks(Exclusion, "conflict");
    story.with(|story| story.fault(erased(0), 4000..4001)).breaks(Exclusion, "conflict");
    story.with(|story| story.fault(erased(1), 3000..3001)).breaks(Exclusion, "conflict");
    story.with(|story| story.fault(erased(1), 4000..4001)).passes();
}

#[test]
fn a_watched_holder_is_excused_only_if_it_could_not_see_its_connection_break() {
    let watched = Request { grace: Some(ms(200)), ..request(Style::Watched, Mode::Alone) };
    let story = |first: &Request, second, effects: &[Effect]| {
        Story::new().with(|story| {
            story.hold(1, first.clone(), 1000..1350);
            story.hold(2, mutex(), second..1340);
            effects.iter().for_each(|effect| story.fault(effect.clone(), 1100..1345));
        })
    };
    let both = [Effect::Disconnected(1), Effect::Paused(1)];
    story(&watched, 1301, &both).passes();
    story(&watched, 1301, &both[..1]).with(|story| story.note(1300, 1, Event::Stalled(ms(1090)))).passes();
    story(&watched, 1299, &both).breaks(Exclusion, "conflict");
    story(&watched, 1301, &both[..1]).breaks(Exclusion, "conflict");
    story(&watched, 1301, &both[1..]).breaks(Exclusion, "conflict");
    story(&mutex(), 1301, &both).breaks(Exclusion, "conflict");
}

#[test]
fn a_loss_excuses_a_downgraded_hold_for_as_long_as_its_writer_had_extended_the_lease() {
    let downgraded = |extension| {
        Story::new().with(|story| {
            let writer = story.hold(1, request(Style::Write, Mode::Alone), 1000..1100);
            story.note(1050, 1, Event::Extending(writer, ms(extension)));
            story.hold(1, Request { continues: Some(writer), ..request(Style::Downgraded, Mode::Read) }, 1102..2000);
            story.fault(erased(0), 1200..1201);
            story.hold(2, mutex(), 1900..2100);
        })
    };
    downgraded(1000).passes();
    downgraded(500).breaks(Exclusion, "conflict");
}

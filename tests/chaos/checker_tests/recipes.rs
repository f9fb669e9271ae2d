use std::ops::Range;

use chaos::checker::Promise::{self, Batcher, Cache, Election, Errors, Idempotency, Jobs, Progress, Stock};
use chaos::history::recipes::{
    Answer, CacheKey, Change, Event, Order, Origin, Request, SaleEvent, SaleStep, StockStep,
};
use chaos::history::{self, CallId, Effect, Mode, Style};

use crate::story::{CALM, Story, erased, failure, ms, request};

const SUBMIT: Request = Request::Submit { key: 1, fingerprint: 0 };

fn story() -> Story {
    Story::new().with(|story| story.setup.has_recipes = true)
}

fn promoted() -> Effect {
    Effect::Promoted { spared: Vec::new() }
}

impl Story {
    fn ask_recipe(&mut self, worker: u32, request: Request, at: u64) -> CallId {
        let id = CallId(worker, self.records.len() as u32);
        self.note(at, worker, history::Event::Recipe(Event::Asked(id, request)));
        id
    }

    fn recipe(&mut self, worker: u32, request: Request, during: Range<u64>, answer: Answer) -> CallId {
        let id = self.ask_recipe(worker, request, during.start);
        self.note(during.end, worker, history::Event::Recipe(Event::Answered(id, answer)));
        id
    }

    /// Work for this call that takes 10 ms, and whose lease has 100 ms left at its end.
    fn work(&mut self, call: CallId, at: u64) {
        let hold = self.hold(call.0, request(Style::Batch, Mode::Alone), at..at + 10);
        self.note(at, call.0, history::Event::Recipe(Event::Started { hold, calls: vec![call] }));
        self.note(at + 10, call.0, history::Event::Recipe(Event::Finished(hold)));
    }

    fn ran(&mut self, worker: u32, request: Request, at: u64) -> CallId {
        let id = self.recipe(worker, request, at - 5..at + 15, Answer::Done);
        self.work(id, at);
        id
    }

    /// It breaks the promise, unless there is this fault.
    #[track_caller]
    fn needs(&self, effect: Effect, during: Range<u64>, promise: Promise, words: &str) {
        self.breaks(promise, words);
        self.with(|story| story.fault(effect, during)).passes();
    }
}

fn read_after_a_change(key: CacheKey, worker: u32, at: u64, loaded: u64) -> Story {
    story().with(|story| {
        story.recipe(1, Request::Invalidate(key), 1000..1010, Answer::Done);
        story.recipe(worker, Request::Read(vec![key]), at..at + 5, Answer::Values(vec![Origin::Loaded(ms(loaded))]));
    })
}

#[test]
fn a_read_after_a_change_gets_nothing_older() {
    read_after_a_change(CacheKey::Plain, 2, 1011, 1001).passes();
    read_after_a_change(CacheKey::Plain, 2, 1009, 999).passes();
    let stale = read_after_a_change(CacheKey::Plain, 2, 1100, 999);
    stale.needs(erased(0), 1005..1050, Cache, "before a change");
    stale.with(|story| story.fault(promoted(), 1005..1050)).needs(promoted(), 1090..1101, Cache, "before a change");
}

#[test]
fn a_local_copy_is_stale_only_in_another_process_and_within_its_bound() {
    read_after_a_change(CacheKey::Local, 2, 1210, 999).passes();
    read_after_a_change(CacheKey::Local, 2, 1211, 999).breaks(Cache, "before a change");
    read_after_a_change(CacheKey::Local, 1, 1011, 999).breaks(Cache, "before a change");
}

#[test]
fn a_value_that_was_set_is_older_than_a_change_that_began_after_it_returned() {
    let read_of_first = |first_ends, key| {
        story().with(|story| {
            let first = story.recipe(1, Request::Set(key), 900..first_ends, Answer::Done);
            story.recipe(2, Request::Set(CacheKey::Plain), 1000..1010, Answer::Done);
            story.recipe(3, Request::Read(vec![CacheKey::Plain]), 1100..1105, Answer::Values(vec![Origin::Set(first)]));
        })
    };
    read_of_first(1001, CacheKey::Plain).passes();
    read_of_first(999, CacheKey::Plain).breaks(Cache, "before a change");
    read_of_first(1001, CacheKey::Second).breaks(Cache, "another key's");
}

/// Work for [`SUBMIT`] starts on this worker at 1000 ms, and is cut off.
fn interrupted_on(worker: u32) -> Story {
    story().with(|story| {
        story.ran(worker, SUBMIT, 1000);
        story.records.retain(|record| !matches!(record.event, history::Event::Recipe(Event::Finished(_))));
    })
}

#[test]
fn work_runs_again_only_after_the_loss_of_its_claim() {
    for mut story in [story().with(|story| _ = story.ran(1, SUBMIT, 1000)), interrupted_on(1)] {
        story.with(|story| _ = story.ran(2, Request::Submit { key: 2, fingerprint: 0 }, 1050)).passes();
        story.ran(2, SUBMIT, 2000);
        story.fault(Effect::Hindrance, 1000..1200);
        story.needs(erased(0), 1020..1021, Idempotency, "again");
    }
}

#[test]
fn in_a_rolling_upgrade_only_an_old_workers_interruption_lets_work_run_again() {
    let run_again_after = |worker| {
        interrupted_on(worker).with(|story| {
            story.setup.has_released_workers = true;
            story.ran(2, SUBMIT, 2000);
        })
    };
    run_again_after(1).passes();
    run_again_after(3).breaks(Idempotency, "again");
}

#[test]
fn a_key_is_interrupted_only_if_its_work_was_or_a_fault_came_between() {
    let is_refused = |story: &mut Story| _ = story.recipe(2, SUBMIT, 2000..2005, Answer::Interrupted);
    interrupted_on(1).with(is_refused).passes();
    story().with(is_refused).breaks(Idempotency, "counts as interrupted");
    let finished = story().with(|story| _ = story.ran(1, SUBMIT, 1000)).with(is_refused);
    finished.needs(Effect::Hindrance, 1000..1200, Idempotency, "counts as interrupted");
}

#[test]
fn a_replay_has_the_key_and_the_fingerprint_of_its_work() {
    let replay = |request| {
        story().with(|story| {
            let first = story.ran(1, SUBMIT, 1000);
            story.recipe(2, request, 1100..1105, Answer::ResultOf(first));
        })
    };
    replay(SUBMIT).passes();
    replay(Request::Submit { key: 1, fingerprint: 1 }).breaks(Idempotency, "not the result");
    replay(Request::Submit { key: 2, fingerprint: 0 }).breaks(Idempotency, "not the result");
}

#[test]
fn a_tick_runs_once() {
    let mut story = story();
    story.ran(1, Request::Tick(1), 1000);
    story.ran(2, Request::Tick(2), 1100);
    story.passes();
    story.ran(2, Request::Tick(1), 1200);
    story.needs(erased(0), 1050..1060, Jobs, "twice");
    story.with(|story| story.fault(promoted(), 1050..1060)).breaks(Jobs, "twice");
}

#[test]
fn an_item_is_worked_on_once_and_its_caller_is_told_the_truth() {
    let item = |answer: fn(CallId) -> Answer, runs: &[u64]| {
        story().with(|story| {
            let id = CallId(1, story.records.len() as u32);
            story.recipe(1, Request::Item, 900..1500, answer(id));
            runs.iter().for_each(|&at| story.work(id, at));
        })
    };
    item(Answer::ResultOf, &[1000]).passes();
    item(Answer::ResultOf, &[1000, 1100]).breaks(Batcher, "twice");
    item(Answer::ResultOf, &[]).breaks(Batcher, "no work gave");
    item(|_| Answer::ResultOf(CallId(7, 7)), &[1000]).breaks(Batcher, "another item's");
    item(|_| Answer::Failed(failure("OutcomeUnknown")), &[1000]).passes();
    item(|_| Answer::Failed(failure("Unavailable")), &[]).passes();
    item(|_| Answer::Failed(failure("Unavailable")), &[1000]).breaks(Batcher, "but it has");
}

#[test]
fn a_follower_sees_rising_terms_and_their_winners() {
    let seen = |leaders: [(u32, u64); 2]| {
        story().with(|story| {
            story.hold_with(1, request(Style::Elected, Mode::Alone), 1000..1100, 7);
            story.hold_with(2, request(Style::Elected, Mode::Alone), 1200..1300, 8);
            for (at, (process, term)) in (1400..).zip(leaders) {
                story.note(at, 3, history::Event::Recipe(Event::SawLeader { process, term }));
            }
        })
    };
    seen([(1, 7), (2, 8)]).passes();
    seen([(2, 8), (1, 7)]).breaks(Election, "older term");
    seen([(1, 7), (1, 8)]).breaks(Election, "wrong leader");
}

/// A stock of 30 and these steps on it, 10 ms apart from 1,000 on.
fn sale(steps: impl IntoIterator<Item = (StockStep, Answer)>) -> Story {
    story().with(|story| {
        for (at, (step, answer)) in
            (1000..).step_by(10).zip([(StockStep::Create, Answer::Done)].into_iter().chain(steps))
        {
            story.recipe(1, Request::Stock(1, step), at..at + 5, answer);
        }
    })
}

fn order(number: u8, buyer: u8) -> Order {
    Order { id: CallId(1, number.into()), buyer, units: 2 }
}

fn bought(order: Order) -> [(StockStep, Answer); 2] {
    [(StockStep::Reserve(order), Answer::Reserved), (StockStep::Confirm(order), Answer::Confirmed)]
}

fn counts(available: u64, reserved: u64, sold: u64) -> (StockStep, Answer) {
    (StockStep::Count, Answer::Counts { available, reserved, sold })
}

#[test]
fn a_stock_adds_up_whatever_is_lost() {
    sale([counts(30, 0, 0), (StockStep::Restock, Answer::Done), counts(40, 0, 0)]).passes();
    sale([counts(40, 0, 0)]).breaks(Stock, "do not add up");
    sale([counts(29, 0, 0)]).with(|story| story.fault(erased(0), 1006..1007)).breaks(Stock, "do not add up");
}

#[test]
fn no_more_is_sold_than_the_stock_or_the_limit() {
    let crowd = |buyers| sale((0..buyers).flat_map(|buyer| bought(order(buyer, buyer))));
    crowd(15).passes();
    crowd(16).needs(erased(0), 1100..1101, Stock, "than were put in");
    sale((0..2).flat_map(|number| bought(order(number, 0)))).passes();
    sale((0..3).flat_map(|number| bought(order(number, 0)))).breaks(Stock, "the limit");
}

#[test]
fn a_stock_agrees_with_what_its_buyers_were_told() {
    let (first, ended) = (order(0, 0), |step| (step, Answer::Ended));
    let then = |steps: &[(StockStep, Answer)]| sale(bought(first).into_iter().chain(steps.iter().cloned()));
    then(&[counts(28, 0, 2), ended(StockStep::Cancel(first)), counts(30, 0, 0)]).passes();
    for (steps, words) in [
        (&[counts(30, 0, 0)][..], "not counted as sold"),
        (&[counts(26, 0, 4)], "sold that nobody has"),
        (&[counts(26, 2, 2)], "reserved that nobody has"),
        (&[(StockStep::Restock, Answer::Done), counts(28, 0, 2)], "restocking is gone"),
        (&[ended(StockStep::Confirm(first))], "has ended"),
        (&[ended(StockStep::Cancel(first)), (StockStep::Reserve(first), Answer::Reserved)], "came back"),
        (&[ended(StockStep::Cancel(first)), (StockStep::Confirm(first), Answer::Confirmed)], "came back"),
        (&[(StockStep::Confirm(first), Answer::NotFound)], "gone or changed"),
        (&[(StockStep::Create, Answer::Done)], "twice"),
        (&[(StockStep::Count, Answer::Failed(failure("NotFound")))], "a stock is gone"),
        (&[(StockStep::Count, Answer::Failed(failure("Stopped")))], "has stopped"),
    ] {
        then(steps).needs(erased(0), 1026..1027, Stock, words);
        then(steps).with(|story| story.fault(promoted(), 1026..1027)).breaks(Stock, words);
    }
}

/// A sale in which one pair is bought, the consumer is given these events, and then this step is taken.
fn checkout(events: &[(u64, Change, [u64; 2])], last: (SaleStep, Answer)) -> Story {
    let pair = Order { units: 1, ..order(0, 0) };
    let bought = [(SaleStep::Reserve(pair), Answer::Reserved), (SaleStep::Confirm(pair), Answer::Confirmed)];
    story().with(|story| {
        for (at, (step, answer)) in
            (1000..).step_by(10).zip([(SaleStep::Create, Answer::Done)].into_iter().chain(bought))
        {
            story.recipe(1, Request::Sale(1, step), at..at + 5, answer);
        }
        let events =
            events.iter().map(|&(number, change, units)| SaleEvent { number, change, id: pair.id.to_string(), units });
        story.note(1030, 1, chaos::history::Event::Recipe(Event::Consumed { sale: 1, events: events.collect() }));
        story.recipe(1, Request::Sale(1, last.0), 1040..1045, last.1);
    })
}

#[test]
fn a_sale_sells_whole_carts_and_its_consumer_hears_of_each_change() {
    let books = |left, right| (SaleStep::Count, Answer::Books { items: vec![left, right], behind: 0 });
    let sound = || books([30, 0, 1], [30, 0, 1]);
    let (reserved, confirmed) = ((1, Change::Reserved, [1, 1]), (2, Change::Confirmed, [1, 1]));
    checkout(&[reserved, reserved, confirmed], sound()).passes();
    for (last, words) in [
        (books([30, 0, 1], [30, 0, 0]), "half a cart"),
        (books([29, 0, 1], [30, 0, 1]), "do not add up"),
        (books([18, 0, 19], [30, 0, 19]), "than there are"),
    ] {
        checkout(&[reserved, confirmed], last).with(|story| story.fault(erased(0), 1026..1027)).breaks(Stock, words);
    }
    for (events, last, words) in [
        (&[reserved][..], sound(), "no consumer heard"),
        (&[reserved, (3, Change::Confirmed, [1, 1])], sound(), "skipped"),
        (&[reserved, confirmed, (2, Change::Ended, [1, 1])], sound(), "one number"),
        (&[reserved, confirmed, (3, Change::Confirmed, [1, 1])], sound(), "two events"),
        (&[reserved, (2, Change::Confirmed, [1, 0])], sound(), "half a cart"),
        (&[reserved, (2, Change::Confirmed, [31, 31])], sound(), "than there are"),
        (&[reserved, confirmed], (SaleStep::Cancel(order(0, 0)), Answer::Ended), "a sold cart has ended"),
        (&[reserved, confirmed], (SaleStep::Count, Answer::Failed(failure("Stopped"))), "has stopped"),
    ] {
        checkout(events, last.clone()).needs(erased(0), 1026..1027, Stock, words);
        checkout(events, last).with(|story| story.fault(promoted(), 1026..1027)).breaks(Stock, words);
    }
}

#[test]
fn a_recipe_answers_and_fails_only_as_a_fault_explains() {
    story().with(|story| _ = story.ask_recipe(1, SUBMIT, 1000)).passes();
    story().with(|story| _ = story.ask_recipe(1, SUBMIT, CALM + 1)).breaks(Progress, "never answered");
    let failing = |kind, count| {
        story().with(|story| {
            (0..count).for_each(|_| _ = story.recipe(1, SUBMIT, 1000..1005, Answer::Failed(failure(kind))))
        })
    };
    failing("Protocol", 1).breaks(Errors, "no fault explains");
    failing("Unavailable", 12).passes();
    failing("Unavailable", 13).needs(Effect::Hindrance, 990..1010, Errors, "nothing wrong");
}

#[test]
fn a_run_in_which_a_recipe_had_nothing_to_judge_proves_too_little() {
    assert!(story().verdict().tally.gaps().contains(&"there were no reads after a change".into()));
}

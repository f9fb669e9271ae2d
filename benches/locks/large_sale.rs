//! A sale at scale: how soon its events arrive, a page after very many expiries, a million carts, and a rebuild.

use std::cell::RefCell;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::stream::{self, StreamExt};
use redlatch::recipes::{Event, EventKind, Reservation, Sale, Terms};
use tokio::time::{sleep, sleep_until};

use crate::contender::redlatch;
use crate::race::{Runner, id_of};
use crate::report::{row, table, whole};
use crate::sale::{BUYERS, THREE_ITEMS};
use crate::server::Bench;

const HOLD: Duration = Duration::from_secs(900);

fn three_items() -> Terms {
    Terms::new().items(THREE_ITEMS.map(|(item, _)| (item, 1 << 40))).limit_per_buyer(3)
}

async fn reserve<const LINES: usize>(sale: &Sale, number: u64, lines: [(&str, u64); LINES]) {
    assert_eq!(sale.reserve(&id_of(number), &number.to_string(), lines).await.unwrap(), Reservation::Reserved);
}

fn at_the_99th_percentile(mut delays: Vec<Duration>) -> String {
    delays.sort_unstable();
    format!("{:.0?}", delays[delays.len() * 99 / 100])
}

/// The consumer is a client of its own. One buyer in ten leaves the cart to expire.
pub async fn events(bench: &Bench) {
    table(
        "From a change to its consumer, at the 99th percentile",
        &["Buyers", "Carts a second", "A `confirm`", "An expiry", "Events behind when the buyers stop"],
    );
    for (buyers, pause) in [(BUYERS, Duration::ZERO), (4, Duration::from_millis(100))] {
        bench.flush().await;
        let (sale, hold_for) = (redlatch(&bench.urls).await.sale("noon"), Duration::from_secs(1));
        sale.create(three_items().hold_for(hold_for).events_for("orders")).await.unwrap();
        let buy = Runner::new(Arc::new(sale.clone()), move |sale, _, number| async move {
            reserve(&sale, number, THREE_ITEMS).await;
            if number % 10 > 0 {
                assert_eq!(sale.confirm(&id_of(number), THREE_ITEMS).await.unwrap(), Reservation::Confirmed);
            }
            if !pause.is_zero() {
                sleep(pause).await;
            }
        });

        let (deadlines, confirms, expiries) =
            <(RefCell<std::collections::HashMap<_, _>>, RefCell<Vec<_>>, RefCell<Vec<_>>)>::default();
        let since = |time: SystemTime| time.elapsed().unwrap_or_default();
        let note = async |events: Vec<Event>, _| {
            for Event { kind, id, at, .. } in events {
                match (kind, deadlines.borrow_mut()) {
                    (EventKind::Reserved, mut deadlines) => drop(deadlines.insert(id, at + hold_for)),
                    (EventKind::Expired, mut deadlines) => {
                        expiries.borrow_mut().extend(deadlines.remove(&id).map(since))
                    }
                    (_, mut deadlines) => confirms.borrow_mut().extend(deadlines.remove(&id).map(|_| since(at))),
                }
            }
        };
        let load = async {
            let rate = buy.rate(buyers, Duration::from_secs(6)).await;
            let behind = sale.status().await.unwrap().behind["orders"];
            while !deadlines.borrow().is_empty() {
                sleep(Duration::from_millis(10)).await;
            }
            (rate, behind)
        };
        let consumer = redlatch(&bench.urls).await.sale("noon").events("orders");
        let (rate, behind) = tokio::select! {
            ended = consumer.consume(note) => panic!("{ended:?}"),
            measured = load => measured,
        };
        let [confirm, expiry] = [confirms.take(), expiries.take()].map(at_the_99th_percentile);
        row(&[buyers.to_string(), whole(rate), confirm, expiry, whole(behind as f64)]);
    }
}

pub async fn a_page_after_expiries(bench: &Bench) {
    table("200 of 10,000 items, just after 100,000 carts have expired", &["Call", "Script calls", "Time"]);
    bench.flush().await;
    let (sale, hold_for) = (redlatch(&bench.urls).await.sale("noon"), Duration::from_secs(4));
    sale.create(Terms::new().items((0..10_000).map(|item| (item.to_string(), 10))).hold_for(hold_for)).await.unwrap();
    let page = || (0..200).map(|item| item.to_string());
    sale.available(page()).await.unwrap();
    let one = async |number: u64| reserve(&sale, number, [(&(number % 10_000).to_string(), 1)]).await;
    stream::iter(0..100_000).for_each_concurrent(BUYERS, one).await;
    sleep_until((Instant::now() + hold_for).into()).await;

    // A client that has been idle first asks about the server, which is no part of the call.
    sale.get("none").await.unwrap();
    bench.take_tally().await;
    let asked = Instant::now();
    sale.available(page()).await.unwrap();
    let took = asked.elapsed();
    row(&["`available`".into(), whole(bench.take_tally().await.script_calls), format!("{took:.1?}")]);
    let asked = Instant::now();
    assert_eq!(sale.counts("0").await.unwrap().available, 10);
    let took = asked.elapsed();
    row(&[
        "`counts`, which sweeps them all".into(),
        whole(bench.take_tally().await.script_calls),
        format!("{took:.1?}"),
    ]);
}

pub async fn a_million(bench: &Bench) {
    table("Carts of three items", &["Work", "Carts", "Time", "Bytes of Redis for each", "Longest script"]);
    for count in [100_000, 1_000_000] {
        bench.flush().await;
        let (sale, empty) = (redlatch(&bench.urls).await.sale("noon"), bench.used_memory().await);
        let report = async |work: &str, began: Instant| {
            let took = began.elapsed();
            // The old ledger of a rebuild is freed in the background.
            sleep(Duration::from_secs(1)).await;
            let bytes = (bench.used_memory().await - empty) / count as f64;
            let longest = bench.slow_scripts().await.into_iter().max().unwrap_or_default();
            row(&[work.into(), whole(count as f64), format!("{took:.2?}"), whole(bytes), format!("{longest:.1?}")]);
        };
        sale.create(three_items().hold_for(HOLD)).await.unwrap();
        bench.watch_for_slow_commands(Duration::from_micros(300)).await;
        let began = Instant::now();
        stream::iter(0..count).for_each_concurrent(BUYERS, |number| reserve(&sale, number, THREE_ITEMS)).await;
        report("`reserve`", began).await;

        bench.watch_for_slow_commands(Duration::from_micros(300)).await;
        let (orders, began) =
            ((0..count).map(|number| (id_of(number), number.to_string(), THREE_ITEMS)), Instant::now());
        sale.rebuild(three_items(), async || Ok::<_, Infallible>(orders)).await.unwrap();
        report("`rebuild`", began).await;
        assert_eq!(sale.counts("cap").await.unwrap().sold, count);
    }
}

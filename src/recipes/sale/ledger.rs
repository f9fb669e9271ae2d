//! The one implementation under [`Sale`](super::Sale) and [`Stock`](super::Stock): it checks a call, and runs its steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::time::Instant;
use tracing::Instrument;

use super::answers::{Cart, Reservation, SalePhase, SaleStatus, StockCounts};
use super::knowledge::Knowledge;
use super::lines::{MAX_LINES, MAX_UNITS, check_text};
use super::refusal::Refusal;
use super::steps::{
    Adjust, CartCall, CartQuery, CartStep, Counts, Cursor, ItemPage, Remove, Resume, SaleStep, Sent, Summarize,
    Summary, Trip,
};
use super::terms::Rules;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits;
use crate::base::telemetry::{self, TimedCall};
use crate::handles::client::Client;
use crate::recipes::handle::{KEEP, RecordHandle, outcome_unknown};
use crate::store::{RecordStore, Tries};

/// The first word of the record's name. A sale and a stock of one name are apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Recipe {
    Sale,
    Stock,
}

impl Recipe {
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Sale => "sale",
            Self::Stock => "stock",
        }
    }
}

#[derive(Clone)]
pub(super) struct Ledger {
    pub(super) client: Client,
    pub(super) recipe: Recipe,
    pub(super) name: Arc<str>,
    /// A bad name or setting is kept here, and reported by each call.
    opened: Result<(RecordHandle, Arc<Knowledge>)>,
}

impl Ledger {
    pub(super) fn new(client: &Client, recipe: Recipe, name: &str) -> Self {
        let handle = RecordHandle::new(client.engine(), recipe.noun(), name);
        let handle = handle.and_then(|handle| handle.needing_records("keep a sale or a stock on"));
        let with_knowledge = |handle: RecordHandle| {
            let knowledge = Knowledge::of(client, &handle.key.name);
            (handle, knowledge)
        };
        Self { client: client.clone(), recipe, name: name.into(), opened: handle.map(with_knowledge) }
    }

    pub(super) fn handle(&self) -> Result<&RecordHandle> {
        self.opened.as_ref().map(|(handle, _)| handle).map_err(Error::clone)
    }

    pub(super) fn looks_sold_out(&self) -> bool {
        self.opened.as_ref().is_ok_and(|(_, knowledge)| knowledge.looks_sold_out())
    }

    pub(super) async fn timed<T>(
        &self,
        call: &'static str,
        work: impl Future<Output = Result<T>>,
        outcome: fn(&T) -> &'static str,
    ) -> Result<T> {
        let timed = self.start_timing(call);
        let result = work.instrument(timed.span.clone()).await;
        timed.end(result.as_ref().map_or("error", outcome));
        result
    }

    fn start_timing(&self, call: &'static str) -> TimedCall {
        match self.recipe {
            Recipe::Sale => TimedCall::sale(&self.name, call),
            Recipe::Stock => TimedCall::stock(&self.name, call),
        }
    }

    /// Sends a step once, apart from resending it through an outage.
    async fn send<Step: SaleStep>(&self, step: &Step) -> Result<Result<Step::Output, Refusal>> {
        let (handle, knowledge) = self.opened.as_ref().map_err(Error::clone)?;
        let _work = handle.engine.begin()?;
        let (asked, mut tries) = (Instant::now(), Tries::default());
        let send = |records: RecordStore<'_>| records.run(&handle.key, &Trip { step, seen: knowledge.latest() });
        match handle.retry_counting(&mut tries, 0, send).await {
            Ok(Sent { outcome, seen, stamp, is_sold_out }) => {
                knowledge.note(seen, stamp, is_sold_out.then_some(asked));
                Ok(outcome)
            }
            Err(error) if Step::IS_A_CHANGE && tries.may_have_run() => {
                Err(outcome_unknown(&format!("the change to the {}", self.recipe.noun()), error))
            }
            Err(error) => Err(error),
        }
    }

    /// Sends a step for as long as expired carts are in its way. Each request sweeps some of them.
    pub(super) async fn run<Step: SaleStep>(&self, step: &Step) -> Result<Step::Output> {
        loop {
            match self.send(step).await? {
                Err(Refusal::Again) => {}
                outcome => return outcome.map_err(|refusal| self.error_for(refusal)),
            }
        }
    }

    fn error_for(&self, refusal: Refusal) -> Error {
        let error = refusal.into_error(self.recipe.noun(), &self.name);
        if error.kind() == ErrorKind::Stopped {
            telemetry::sale_stopped();
        }
        error
    }

    /// `rules` are the handle's own. A `call` that is an error is reported as that call's.
    ///
    /// A crowd makes this call, so its future is kept small: it holds the step once, and does not go through [`Self::timed`].
    pub(super) fn on_cart<'a>(
        &'a self,
        name: &'static str,
        id: &'a str,
        call: Result<CartCall<'a>>,
        rules: &'a Rules,
    ) -> impl Future<Output = Result<Reservation>> {
        let step = call.map(|call| CartStep { id, call, rules });
        async move {
            let timed = self.start_timing(name);
            let result = match step.as_ref().map_err(Error::clone).and_then(|step| check(step).map(|()| step)) {
                Ok(step) if timed.span.is_disabled() && !step.call.finishes_a_purchase() => self.run(step).await,
                Ok(step) => Box::pin(self.run_on_cart(step).instrument(timed.span.clone())).await,
                Err(error) => Err(error),
            };
            timed.end(result.as_ref().map_or("error", Reservation::outcome));
            result
        }
    }

    async fn run_on_cart(&self, step: &CartStep<'_>) -> Result<Reservation> {
        if !step.call.finishes_a_purchase() {
            return self.run(step).await;
        }
        let engine = &self.handle()?.engine;
        let _work = engine.begin_finishing()?;
        engine.gate.admit(self.run(step)).await
    }

    /// Gives false if another call with this id has made the adjustment.
    pub(super) async fn adjust(&self, id: &str, item: &str, units: i64) -> Result<bool> {
        check_text("id", id)?;
        limits::check_number("units", units.unsigned_abs(), 1..=MAX_UNITS)?;
        let token = self.handle()?.engine.new_token();
        let made = self.run(&Summarize).await?.made;
        self.run(&Adjust { made: &made, token, id, item, units }).await
    }

    pub(super) async fn counts(&self, item: &str) -> Result<StockCounts> {
        Ok(self.run(&Counts { items: &[item], is_exact: true }).await?.pop().unwrap_or_default())
    }

    pub(super) async fn available(&self, items: &[&str]) -> Result<Vec<u64>> {
        let mut available = Vec::with_capacity(items.len());
        for items in items.chunks(MAX_LINES) {
            available.extend(self.run(&Counts { items, is_exact: false }).await?.iter().map(|counts| counts.available));
        }
        Ok(available)
    }

    pub(super) async fn get(&self, id: &str) -> Result<Option<Cart>> {
        check_text("id", id)?;
        Ok(self.run(&CartQuery::One(id)).await?.carts.pop())
    }

    pub(super) async fn of_buyer(&self, buyer: &str) -> Result<Vec<Cart>> {
        check_text("buyer", buyer)?;
        let (mut carts, mut next) = (Vec::new(), Some(Cursor::default()));
        while let Some(cursor) = next {
            let page = self.run(&CartQuery::OfBuyer(buyer, &cursor)).await?;
            if !page.is_indexed {
                return self.list().try_filter(|cart| std::future::ready(cart.buyer == buyer)).try_collect().await;
            }
            carts.extend(page.carts);
            next = page.next;
        }
        Ok(carts)
    }

    pub(super) fn list(&self) -> BoxStream<'static, Result<Cart>> {
        let next_page = async |(ledger, cursor): (Self, Option<Cursor>)| {
            let Some(cursor) = cursor else {
                return Ok(None);
            };
            let page = ledger.run(&CartQuery::All(&cursor)).await?;
            if cursor.server.is_some() && cursor.server != page.server {
                let noun = ledger.recipe.noun();
                return Err(Error::unavailable(format!(
                    "the {noun} moved to another server while it was being listed"
                )));
            }
            Ok(Some((stream::iter(page.carts).map(Ok), (ledger, page.next))))
        };
        stream::try_unfold((self.clone(), Some(Cursor::default())), next_page).try_flatten().boxed()
    }

    pub(super) async fn status(&self) -> Result<SaleStatus> {
        let mut items = BTreeMap::new();
        loop {
            let page = self.run(&ItemPage { skipped: items.len() }).await?;
            let known = items.len();
            items.extend(page);
            if items.len() == known {
                break;
            }
        }
        let Summary { phase, rules, behind, .. } = self.run(&Summarize).await?;
        let Rules { limit_per_buyer, max_hold, opens_at, closes_at, .. } = rules;
        Ok(SaleStatus {
            phase,
            items,
            limit_per_buyer,
            hold_for: rules.first_hold(),
            max_hold,
            opens_at,
            closes_at,
            behind,
        })
    }

    /// Gives false if the sale was running.
    pub(super) async fn resume(&self) -> Result<bool> {
        loop {
            let Summary { phase, epoch, .. } = self.run(&Summarize).await?;
            match self.send(&Resume { epoch }).await? {
                Err(Refusal::Again) => {}
                outcome => return outcome.map(|()| phase != SalePhase::Running).map_err(|it| self.error_for(it)),
            }
        }
    }

    /// Gives false if there was no sale.
    pub(super) async fn remove(&self) -> Result<bool> {
        let made = match self.send(&Summarize).await? {
            Err(Refusal::Missing) => None,
            summary => Some(summary.map_err(|refusal| self.error_for(refusal))?.made),
        };
        self.run(&Remove { made: made.as_deref().unwrap_or_default() }).await?;
        self.opened.iter().for_each(|(_, knowledge)| knowledge.forget());
        Ok(made.is_some())
    }
}

fn check(step: &CartStep<'_>) -> Result<()> {
    check_text("id", step.id)?;
    match step.call {
        CartCall::Reserve { buyer, .. } => check_text("buyer", buyer),
        CartCall::Refund { refund_id, .. } => check_text("the id of a refund", refund_id),
        CartCall::Extend(span) => limits::check_span("the extension", span, KEEP),
        _ => Ok(()),
    }
}

/// The outcome, for spans and metrics, of a call that says whether it was the one to act.
pub(super) fn done_or_repeated(&was_this_call: &bool) -> &'static str {
    if was_this_call { "done" } else { "repeated" }
}

pub(super) fn done<T>(_: &T) -> &'static str {
    "done"
}

//! The tasks that use the recipes. Each does one thing over and over, and a few more times once the faults have stopped.

mod cache;
mod election;
mod sale;
mod stock;
mod work;

use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use redlatch::Result;
use tokio::time::sleep;

use super::calls::failure;
use super::task::Task;
use super::{Host, Worker};
use crate::history::recipes::{Answer, Event, Request};
use crate::history::{self, CallId, Style};

const TURNS_IN_THE_CALM: usize = 3;

pub(super) fn tasks(worker: &Worker, mut new_task: impl FnMut() -> Task) -> Vec<BoxFuture<'static, ()>> {
    let styles = Style::of_recipes(&worker.setup);
    let mut tasks = Vec::new();
    let mut repeat = |count, max_pause_millis, turn: fn(&mut Task) -> BoxFuture<'_, ()>| {
        tasks.extend((0..count).map(|_| new_task().repeat(max_pause_millis, turn).boxed()));
    };
    if styles.contains(&Style::Elected) {
        repeat(1, 200, |task| task.lead().boxed());
    }
    if styles.contains(&Style::Submission) {
        repeat(1, 150, |task| task.use_lock(Style::Redisson).boxed());
        repeat(3, 60, |task| task.read_cache().boxed());
        repeat(1, 90, |task| task.change_cache().boxed());
        repeat(2, 120, |task| task.submit().boxed());
        repeat(1, 60, |task| task.offer_tick().boxed());
        repeat(1, 120, |task| task.buy().boxed());
        repeat(1, 120, |task| task.check_out().boxed());
        tasks.push(new_task().consume_events().boxed());
    }
    if styles.contains(&Style::Batch) {
        tasks.extend([new_task().submit_items().boxed(), new_task().follow_the_leader().boxed()]);
    }
    tasks
}

fn note(host: &dyn Host, event: Event) {
    host.note(history::Event::Recipe(event));
}

impl Task {
    async fn repeat(mut self, max_pause_millis: u64, mut turn: impl FnMut(&mut Self) -> BoxFuture<'_, ()>) {
        while !self.worker.is_calm() {
            turn(&mut self).await;
            sleep(self.span(max_pause_millis)).await;
        }
        for _ in 0..TURNS_IN_THE_CALM {
            turn(&mut self).await;
        }
    }

    /// Makes a call that may be cancelled, and notes it. The call is given its id.
    async fn ask<Call>(&mut self, request: Request, call: impl FnOnce(CallId) -> Call) -> Answer
    where
        Call: Future<Output = Result<Answer>>,
    {
        let id = self.worker.new_call();
        note(&*self.worker.host, Event::Asked(id, request));
        let outcome = self.cancellably(call(id)).await.unwrap_or(Ok(Answer::Cancelled));
        let answer = outcome.unwrap_or_else(|error| Answer::Failed(failure(&error)));
        note(&*self.worker.host, Event::Answered(id, answer.clone()));
        answer
    }

    /// How long a piece of work takes. It is mostly brief, and sometimes longer than a lease.
    fn work_time(&mut self) -> Duration {
        let max_millis = if self.one_in(30) && !self.worker.is_calm() { 700 } else { 20 };
        self.span(max_millis)
    }

    /// The number of the present period, which is the same in every worker.
    fn period(&self, length: Duration) -> u64 {
        (self.worker.host.now().as_millis() / length.as_millis()) as u64
    }
}

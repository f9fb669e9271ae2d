//! One pipeline of scripts: first any surveys, then the batches, and last any WAIT.

use std::collections::BTreeMap;
use std::sync::Arc;

use redis::{Pipeline, Value};

use super::Link;
use crate::base::error::{Error, ErrorKind, Result};
use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::server::ServerTerms;
use crate::store::redis::transport::batch::{self, Batch};
use crate::store::redis::transport::failure;
use crate::store::redis::transport::knowledge::Rules;
use crate::store::redis::transport::knowledge::survey::{self, Survey};
use crate::store::redis::transport::profile::Profile;
use crate::store::redis::transport::request::QueuedRequest;

/// What a pipeline has beside its batches.
#[derive(Clone, Copy, Default)]
pub(super) struct Extras {
    pub(super) surveys: usize,
    pub(super) waits: bool,
    /// The size of the scripts that its batches carry in full.
    pub(super) script_bytes: usize,
}

/// `script_sent` says whether the lock script has been sent in full on this connection. `has_unconfirmed` says whether
/// earlier writes there still need a WAIT.
pub(super) fn build(
    link: &Link,
    server: &Profile,
    rules: Rules,
    batches: &[Batch],
    script_sent: &mut bool,
    has_unconfirmed: bool,
) -> (Pipeline, Extras) {
    let (settings, mut pipeline) = (&link.transport.settings, Pipeline::with_capacity(batches.len() + 1));
    let requests = || batches.iter().flatten();
    // A server may have restarted behind a proxy, and its grace must begin before it grants. It has then lost its scripts,
    // so it is enough that a survey goes ahead of every script that is sent in full.
    let sends_source = |queued: &QueuedRequest| {
        queued.script_misses > 0 || !*script_sent && queued.call().is_some_and(Call::is_on_a_lock)
    };
    if rules.needs_survey || server.is_replica || requests().any(sends_source) {
        for command in survey::commands(server, settings, Some(&server.run)) {
            pipeline.add_command(command);
        }
    }
    let surveys = pipeline.len();
    let terms = ServerTerms {
        grace_flags: &server.grace_flags,
        grace_end: rules.grace_end,
        memory: rules.memory,
        shares_index: server.takes_any_keys(),
        is_moving: false,
        prefix: &settings.prefix,
        restart_grace: settings.restart_grace,
        surveyed_runs: server.run.names(),
    };
    let (mut sources, mut script_bytes) = (BTreeMap::new(), 0);
    for batch in batches {
        if batch[0].asking {
            pipeline.cmd("ASKING");
        }
        let first_step = batch[0].call().is_some_and(Call::is_on_a_lock) && !std::mem::replace(script_sent, true);
        let misses = batch.iter().map(|queued| queued.script_misses).max().unwrap_or(0);
        let mut source = None;
        if let Some(script) = batch[0].call().map(|call| call.script)
            && (first_step || needs_source(misses, server.cluster && sources.contains_key(script.sha())))
        {
            let text: &String = sources.entry(script.sha()).or_insert_with(|| script.source());
            script_bytes += text.len();
            source = Some(text.as_str());
        }
        let terms = ServerTerms { is_moving: batch[0].asking, ..terms };
        pipeline.add_command(batch::command(batch, server, terms, source));
    }
    let mut waits = has_unconfirmed || requests().any(|queued| queued.request.needs_replicas.is_some());
    if waits {
        let needed = server.run.replicas_needed(settings);
        waits = has_unconfirmed || needed > 0 || server.writes_as_a_replica;
        if waits {
            pipeline.cmd("WAIT").arg(needed).arg(link.replica_wait().as_millis().max(1).to_string());
        }
    }
    (pipeline, Extras { surveys, waits, script_bytes })
}

/// Whether a call must carry its script in full. `misses` is how often a server has lacked the script for it.
///
/// On a cluster each slot has a call of its own, and a connection keeps a buffer as large as its largest pipeline. So a call
/// there relies on a copy that is ahead of it in the pipeline, unless that has failed before.
fn needs_source(misses: u8, may_rely_on_a_copy: bool) -> bool {
    match misses {
        0 => false,
        1 => !may_rely_on_a_copy,
        _ => true,
    }
}

/// Why a connection must be dialled again after a survey.
pub(super) struct Change {
    pub(super) why: Error,
    /// The writes in the same pipeline went by what was known of another run, so they do not count.
    pub(super) voids_writes: bool,
}

/// Takes in the answers to a pipeline's surveys.
pub(super) fn note_surveys(link: &Link, server: &Arc<Profile>, answers: &[Value]) -> Result<(), Change> {
    let void = |why| Change { why, voids_writes: true };
    let surveys = answers.iter().filter_map(|answer| Survey::read(&server.address, answer).transpose());
    let surveys: Vec<_> = surveys.collect::<Result<_>>().map_err(void)?;
    if !server.run.includes(&surveys) {
        let why = Error::unavailable(format!("Redis at {} has restarted or been promoted", server.address));
        // The votes of a Redlock master say for themselves which run gave them.
        return Err(Change { why, voids_writes: !link.transport.settings.quorum_member });
    }
    if (server.single || server.cluster && !server.is_replica) && !surveys.iter().all(Survey::is_of_a_master) {
        return Err(void(failure::replica(&server.address, ErrorKind::Unavailable)));
    }
    if link.transport.observe(&link.endpoint, &server.run, &surveys) {
        link.transport.activity.reclaim_holds();
    }
    match answers.iter().any(failure::is_redirect) {
        true => Err(Change { why: Error::unavailable("the slot of the run's marker has moved"), voids_writes: false }),
        false => Ok(()),
    }
}

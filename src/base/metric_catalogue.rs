//! Describes every metric, and makes every series of a counter exist at 0.
//!
//! Prometheus sees no increase in a series that is born at 1, so an alert would miss the first event of each kind.

use metrics::{Label, Unit};

/// A label's name, and every value that it takes.
type Dimension = (&'static str, &'static [&'static str]);

const KIND: Dimension = ("kind", &["mutex", "reentrant", "redisson", "read", "write", "semaphore", "group"]);

const COUNTERS: &[(&str, &str, &[Dimension])] = &[
    ("redlatch_contended_total", "Calls that found their lock busy.", &[KIND]),
    ("redlatch_renewals_total", "Renewals and extensions of leases.", &[KIND, ("outcome", &["renewed", "failed"])]),
    (
        "redlatch_losses_total",
        "Locks that were lost while a guard was alive.",
        &[KIND, ("reason", &["expired", "refused", "closed", "shutdown"])],
    ),
    ("redlatch_reconnects_total", "Connections that broke or fell silent.", &[]),
    ("redlatch_sale_stopped_total", "Calls that found their sale or stock stopped, or being rebuilt.", &[]),
    (
        "redlatch_cache_reads_total",
        "Keys that were read from the cache.",
        &[("outcome", &["local_hit", "hit", "miss", "stale"])],
    ),
    (
        "redlatch_cache_loads_total",
        "Loads of cached values.",
        &[("outcome", &["loaded", "failed", "timed_out", "lost"])],
    ),
    (
        "redlatch_submissions_total",
        "Idempotent submissions, including those of the tower layer.",
        &[("outcome", &["ran", "replayed", "in_progress", "mismatch", "interrupted", "failed", "error"])],
    ),
];

const HISTOGRAMS: &[(&str, Unit, &str)] = &[
    ("redlatch_wait_seconds", Unit::Seconds, "How long each call took to get a lock, or to give up."),
    ("redlatch_hold_seconds", Unit::Seconds, "How long each guard held its lock."),
    ("redlatch_submit_seconds", Unit::Seconds, "How long each item of a batcher waited for its result."),
    ("redlatch_batch_seconds", Unit::Seconds, "How long the work on each batch took."),
    ("redlatch_batch_items", Unit::Count, "The number of items in each batch."),
    ("redlatch_stock_seconds", Unit::Seconds, "How long each call on a stock took."),
    ("redlatch_sale_seconds", Unit::Seconds, "How long each call on a sale took."),
    ("redlatch_sale_consume_seconds", Unit::Seconds, "How long a consumer took over each batch of events."),
    ("redlatch_sale_events", Unit::Count, "The number of events in each batch that a consumer was given."),
    ("redlatch_sale_lag_seconds", Unit::Seconds, "How old the oldest event of each batch was."),
];

/// Tells the recorder that is installed now. A counter that already exists keeps its value.
pub(crate) fn register() {
    for &(name, description, dimensions) in COUNTERS {
        metrics::describe_counter!(name, description);
        register_series(name, Vec::new(), dimensions);
    }
    for &(name, unit, description) in HISTOGRAMS {
        metrics::describe_histogram!(name, unit, description);
    }
}

/// Registers a series for each way to extend `labels` by one value of every remaining dimension.
fn register_series(name: &'static str, labels: Vec<Label>, remaining: &[Dimension]) {
    let Some((&(key, values), remaining)) = remaining.split_first() else {
        return metrics::counter!(name, labels).increment(0);
    };
    for value in values {
        register_series(name, [&labels[..], &[Label::from_static_parts(key, value)]].concat(), remaining);
    }
}

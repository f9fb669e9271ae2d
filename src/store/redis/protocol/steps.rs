//! Turns each step into a call of the lock script. The files under `lua/lock/steps` say what each does.

use super::call::Call;
use super::hold;
use super::keys::Keys;
use super::reply::Cursors;
use crate::base::encoding::millis_up;
use crate::store::{
    Acquire, Hold, IfBusy, Key, LockKind, Monitor, Order, Places, Release, Renew, Report, Restore, Role, Step, Token,
    Transfer, TransferPurpose,
};

/// The names under which a kind's commonest steps are sent. Most are those of shortcuts.
struct Names {
    acquire: &'static str,
    release: &'static str,
    renew: &'static str,
}

impl Names {
    fn of(kind: LockKind) -> Self {
        let (acquire, release, renew) = match kind {
            LockKind::Mutex => ("lock", "unlock", "keep"),
            LockKind::Reentrant => ("lock_hash", "unlock_hash", "keep_hash"),
            LockKind::Read | LockKind::Write | LockKind::Semaphore | LockKind::Group => {
                ("lock_zset", "unlock_zset", "keep_zset")
            }
            // Java's waiters need a field and messages that the shortcuts leave out.
            LockKind::Redisson | LockKind::Unknown => ("acquire", "release", "keep_hash"),
        };
        Self { acquire, release, renew }
    }
}

/// `sharded` says which kind of channel the client listens on.
pub(crate) fn call(key: &Key, step: &Step, sharded: bool) -> Call {
    let keys = Keys::of(key);
    let call = |name| with_three_keys(name, keys, &["fence"]);
    let with_token = |name, token: &Token| call(name).arg_with(|out| token.write(out));
    let with_hold = |call: Call, held| call.arg_with(|out| hold::write(out, held, sharded));
    match step {
        Step::Acquire(request @ Acquire { hold, ttl, fence_count, .. }) => {
            let is_plain = hold.disconnect_grace.is_none() && *fence_count == 1 && !hold.role.is_owned_read();
            let call = call(if is_plain { Names::of(hold.role.kind).acquire } else { "acquire" });
            with_hold(call, hold).millis(*ttl).arg_with(|out| write_terms(out, request))
        }
        Step::Renew(Renew { kind, token, ttl }) => {
            Call::step(Names::of(*kind).renew, keys).arg_with(|out| token.write(out)).millis(*ttl)
        }
        Step::Transfer(request) | Step::Release(Release::Linger(request)) => {
            let (Transfer { from, max_fence, to, .. }, ttl) = (request, millis_up(request.ttl));
            let terms = max_fence.map_or_else(|| ttl.to_string(), |fence| format!("{ttl} {fence}"));
            let purpose = match request.purpose {
                TransferPurpose::Conversion => "",
                TransferPurpose::Resumption => " ticket",
                TransferPurpose::Release => " release",
            };
            with_hold(with_token("transfer", from), to).arg(terms + purpose)
        }
        Step::Release(Release::Token(kind, token)) => with_token(Names::of(*kind).release, token),
        Step::Release(Release::AllBut(token, permits)) => with_token("reduce", token).number(*permits),
        Step::Release(Release::Undo(token)) => with_token("undo", token),
        Step::Release(Release::Force(token)) => with_token("force_release", token),
        Step::Release(Release::ForceRedisson(owner)) => call("force_release_redisson").arg(owner),
        Step::StoreFence(token, grant) => {
            with_token("store_fence", token).number(grant.fence.get()).number(grant.last().get())
        }
        Step::Restore(Restore { hold, ttl, grant }, run_id) => {
            with_hold(call("restore"), hold).millis(*ttl).arg(format!("{} {} {run_id}", grant.fence, grant.last()))
        }
        Step::Reclaim(Restore { hold, ttl, grant }) => {
            with_hold(call("reclaim"), hold).millis(*ttl).arg(format!("{} {}", grant.fence, grant.last()))
        }
        Step::LookAhead => call("look_ahead").arg(""),
        Step::Inspect(max) => inspect_page(key, *max, &Cursors::first()),
        Step::Report(Report { client, waiting, longest_wait, lease, reserve }) => {
            let Places { priority, count } = reserve.unwrap_or_default();
            with_three_keys("report", keys, &["waiting:", keys.name()])
                .arg(client.to_string())
                .arg(format!("{waiting} {} {}", millis_up(*lease), longest_wait.as_millis()))
                .arg(format!("{priority} {count}"))
        }
        Step::Monitor(Monitor { token, lease, retains }) => {
            with_token("monitor", token).millis(*lease).number(u8::from(*retains))
        }
        Step::Relabel(token, label) => {
            Call::step("relabel", keys).arg_with(|out| token.write(out)).arg(label.as_deref().unwrap_or_default())
        }
    }
}

/// Lists about `size` holders, and as many waiters.
pub(crate) fn inspect_page(key: &Key, size: usize, Cursors { holders, waiters }: &Cursors) -> Call {
    let keys = Keys::of(key);
    with_three_keys("inspect", keys, &["waiting:", keys.name()]).number(size).arg(holders).arg(waiters)
}

/// Takes and frees the lock at `key`, which nobody else may know. It has a fence counter of its own.
pub(crate) fn probe(key: &Key) -> Call {
    let hold = Hold { token: Token::UNREADABLE, role: Role::new(LockKind::Mutex), disconnect_grace: None };
    with_three_keys("probe", Keys::of(key), &["probe:", key.name()]).arg_with(|out| hold::write(out, &hold, false))
}

/// The lock, its queue and one more helper key.
fn with_three_keys(name: &'static str, keys: Keys<'_>, third: &[&str]) -> Call {
    Call::step(name, keys)
        .key_with(|out| keys.write_helper(out, &["queue:", keys.name()]))
        .key_with(|out| keys.write_helper(out, third))
}

fn write_terms(out: &mut Vec<u8>, request: &Acquire) {
    let (service, lease, stamp, order) = match request.if_busy {
        IfBusy::GiveUp => ("none", 0, 0, Order::Priority(0)),
        IfBusy::Poll => ("poll", 0, 0, Order::Priority(0)),
        IfBusy::Queue(entry) => {
            let service = if matches!(entry.order, Order::Since(_)) { "wake" } else { "grant" };
            (service, millis_up(entry.lease), entry.stamp, entry.order)
        }
    };
    let mut number = itoa::Buffer::new();
    let mut word = |text: &str| {
        out.extend_from_slice(text.as_bytes());
        out.push(b' ');
    };
    word(number.format(request.fence_count));
    word(number.format(request.proposed_fence));
    word(service);
    word(number.format(lease));
    word(number.format(stamp));
    let order = match order {
        Order::Priority(priority) => number.format(priority),
        Order::Since(place) | Order::Reserved(place) => {
            out.push(b'@');
            number.format(place)
        }
        Order::First => "first",
    };
    out.extend_from_slice(order.as_bytes());
}

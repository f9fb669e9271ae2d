//! Several steps as one call of a script, and its reply as theirs.
//! `lua/lock/header.lua` gives the layout.

use redis::{Cmd, RedisWrite, Value};

use super::call::Call;

/// How messages travel on the server that runs a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    Plain,
    Shard,
    /// Sharded, and the slot is on its way to this server.
    Moving,
}

impl Delivery {
    fn as_str(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Shard => "shard",
            Self::Moving => "moving",
        }
    }
}

/// How many of `steps` a new one should overtake. It goes behind the last of its name, since the
/// script does a run of those at once, but never ahead of a step that may be on the same lock.
pub(crate) fn overtaken_by<'a>(step: &Call, steps: impl DoubleEndedIterator<Item = &'a Call>) -> usize {
    let same_name = |other: &Call| other.step == step.step;
    match steps.rev().enumerate().find(|(_, other)| same_name(other) || other.slot == step.slot) {
        Some((from_end, other)) if same_name(other) => from_end,
        _ => 0,
    }
}

/// Adds the keys and the arguments of the steps to an EVAL. The keys end with `grace_flags`.
pub(crate) fn write(command: &mut Cmd, steps: &[&Call], delivery: Delivery, grace_flags: &[String]) {
    let with_keys = if steps[0].shares_keys() { &steps[..1] } else { steps };
    command.arg(with_keys.iter().map(|step| step.key_count()).sum::<usize>() + grace_flags.len());
    for run in with_keys.chunk_by(|one, next| one.step == next.step) {
        write_columns(command, run.iter().map(|step| step.keys()));
    }
    command.arg(grace_flags).arg(delivery.as_str());
    for run in steps.chunk_by(|one, next| one.step == next.step) {
        command.arg(run[0].step).arg(run.len());
        write_columns(command, run.iter().map(|step| step.args()));
    }
}

/// Writes the first word of each row, then the second of each, and so on. The rows are equally long.
fn write_columns<'a>(command: &mut Cmd, rows: impl Iterator<Item = impl Iterator<Item = &'a [u8]>>) {
    let mut rows: Vec<_> = rows.collect();
    while rows.iter_mut().filter_map(Iterator::next).map(|word| command.write_arg(word)).count() > 0 {}
}

/// Ends a batch with the step `identify`, whose reply follows the others.
pub(crate) fn write_identify(command: &mut Cmd) {
    command.arg("identify").arg(1);
}

/// A reply for each of `count` steps. The error is a reply of any other shape.
pub(crate) fn split(reply: Value, count: usize) -> Result<Vec<Value>, Value> {
    match reply {
        Value::Array(replies) if replies.len() == count => Ok(replies),
        Value::BulkString(_) if count == 1 => Ok(vec![reply]),
        Value::BulkString(lines) => {
            let replies: Vec<_> =
                lines.split(|&byte| byte == b'\n').map(|line| Value::BulkString(line.into())).collect();
            if replies.len() == count { Ok(replies) } else { Err(Value::BulkString(lines)) }
        }
        other => Err(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::redis::protocol::keys::Keys;

    /// Each step is its name and then its lock, as one letter each.
    fn arranged(steps: &'static str) -> String {
        let mut batch: Vec<(Call, &str)> = Vec::new();
        for step in steps.split(' ') {
            let call = Call::step(&step[..1], Keys::of(&crate::store::Key::new("", &step[1..])));
            let place = batch.len() - overtaken_by(&call, batch.iter().map(|(call, _)| call));
            batch.insert(place, (call, step));
        }
        batch.iter().map(|&(_, step)| step).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn steps_of_one_name_come_together_but_keep_their_order_on_a_lock() {
        assert_eq!(arranged("La Ub Lc Ud"), "La Lc Ub Ud");
        assert_eq!(arranged("La Ub Lb"), "La Ub Lb");
        assert_eq!(arranged("Ua La Ub Lb Ua"), "Ua Ub La Lb Ua");
    }
}

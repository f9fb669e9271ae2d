//! Removes a cached key, and keeps a load that is under way from storing.

use super::memory::OVERTAKEN;
use crate::base::error::Result;
use crate::store::memory::Server;
use crate::store::memory::records::{Entry, entry, holder};
use crate::store::redis::protocol::script::{Script, lazy, lock_reader, lua, on_a_lock, with_copies};
use crate::store::redis::records::{call, found};
use crate::store::redis::{Redis, Request};
use crate::store::{Pending, RecordKey, RecordStep, Token};

static SCRIPT: Script = Script::knowing_server(concat!(
    on_a_lock!(),
    lua!("lock/lib/hold", "recipes/lib/announce", "cache/record", "cache/invalidate"),
));

pub(crate) enum Invalidate {
    /// Every version, all local copies, and any load.
    Key,
    /// Only the load that has this token.
    Load(Token),
}

impl RecordStep for Invalidate {
    type Reply = ();

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<()> {
        let call = redis.announcing(call(&SCRIPT, key), key).number(key.lock.prefix().len());
        let request = match self {
            Self::Key => Request::confirmed(call),
            Self::Load(token) => Request::script(call.arg_with(|out| token.write(out))),
        };
        redis.send_write(request, 0, |reply| found(reply).map(drop))
    }

    fn in_memory(&self, server: &mut Server, key: &RecordKey) -> Result<()> {
        if let Self::Key = self {
            *entry(server, key) = Entry::default();
            server.recall_copies(key);
        }
        if let Some(loader) = holder(server, key)
            && !matches!(self, Self::Load(token) if *token != loader.hold.token)
        {
            loader.hold.role.label = Some(OVERTAKEN.into());
            server.announce(key);
        }
        Ok(())
    }
}

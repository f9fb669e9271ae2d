//! Looking at locks, and taking one from its holders.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::parts::Engine;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits::{self, RESERVED};
use crate::store::{Found, Key, ListedHolder, Listing, Release, Token, Tries};

const HOLDERS_LISTED: usize = 64;
const HELD_BY_JAVA: &str =
    "a hash that Redisson holds, which only force_release_redisson or the command's --redisson frees";

/// The key of a name that may be inspected or forced: any that can be locked, or that of a recipe's lock.
pub(crate) fn visible_key(engine: &Engine, name: &str) -> Result<Key> {
    // A recipe's lock is `__redlatch:<recipe>:<key>`. A helper key has a brace in the place of the recipe.
    let parts = name.strip_prefix(RESERVED).and_then(|rest| rest.strip_prefix(':')?.split_once(':'));
    let is_of_a_recipe = parts.is_some_and(|(recipe, key)| {
        recipe.bytes().all(|byte| byte.is_ascii_lowercase()) && limits::NAME_BYTES.contains(&key.len())
    });
    if is_of_a_recipe { Ok(Key::new(&engine.settings.prefix, name)) } else { engine.key(name) }
}

/// Up to `max` holders, and as many waiters.
pub(crate) async fn listing(engine: &Arc<Engine>, key: &Key, max: usize) -> Result<Listing> {
    let _work = engine.begin()?;
    engine.retry(key, || engine.store.inspect(key, max)).await
}

/// The names, in order, of the keys under the prefix that match `pattern`.
pub(crate) async fn names(engine: &Arc<Engine>, pattern: &str) -> Result<BTreeSet<String>> {
    let (_work, prefix) = (engine.begin()?, &*engine.settings.prefix);
    let keys = engine.store.scan(prefix, pattern).await?;
    Ok(keys.iter().filter_map(|key| key.strip_prefix(prefix)).map(String::from).collect())
}

/// Returns false if the lock was free. With `redisson`, a lock that Java holds is freed too.
pub(crate) async fn force_release(engine: &Arc<Engine>, key: &Key, redisson: bool) -> Result<bool> {
    let _work = engine.begin()?;
    // Holds can be left after a success: if it was only presumed from a lost reply, or if some masters lacked the hold
    // that was named. Those are ended too, but never one that is newer than the holds which were seen before.
    let mut freed: Option<Vec<ListedHolder>> = None;
    loop {
        let Listing { foreign, holders, .. } = listing(engine, key, HOLDERS_LISTED).await?;
        let is_old = |holder: &&ListedHolder| {
            let is_no_newer = |seen: &ListedHolder| holder.fence <= seen.fence || holder.hold.token == seen.hold.token;
            freed.as_ref().is_none_or(|seen| seen.iter().any(is_no_newer))
        };
        let request = match (foreign.filter(|_| freed.is_none()), holders.iter().find(is_old)) {
            (Some(foreign), _) => match foreign.redisson.first() {
                Some((owner, _)) if redisson => Release::ForceRedisson(owner.clone()),
                Some(_) => return Err(left_alone(key, HELD_BY_JAVA)),
                None => return Err(left_alone(key, &format!("a {} that is not a redlatch lock", foreign.key_type))),
            },
            (None, Some(holder)) if holder.hold.token == Token::UNREADABLE => {
                return Err(left_alone(key, "a lock that this version cannot read"));
            }
            (None, Some(holder)) => Release::Force(holder.hold.token),
            (None, None) => return Ok(freed.is_some()),
        };
        // `Gone` means that this holder left by itself, and there may be another. A holder that retains the lock is told of
        // the request by the first Redlock master, and may have left the others before the request reaches them.
        let is_retained = holders.iter().any(|holder| holder.retains);
        if end_holds(engine, key, request).await? == Found::Held || is_retained {
            freed.get_or_insert(holders);
        }
    }
}

/// Sends a request that ends the holds of others.
pub(crate) async fn end_holds(engine: &Engine, key: &Key, request: Release) -> Result<Found> {
    let send = |tries: &Tries| engine.store.release(key, request.clone(), engine.settings.ttl, tries.clone());
    engine.retry_while(key, &mut Tries::default(), Duration::ZERO, || false, send).await
}

fn left_alone(key: &Key, what: &str) -> Error {
    Error::new(ErrorKind::Conflict, format!("the key {:?} is {what}; it was left alone", key.as_str()))
}

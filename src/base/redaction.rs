//! Keeps the keys of recipes out of logs. A key such as `session:<token>` may be a secret.

use std::borrow::Cow;
use std::fmt::Display;

use sha2::{Digest, Sha256};

use super::limits::RESERVED;

/// The recipes whose keys mostly come from requests. The others have names that a program's author chose.
const RECIPES_WITH_KEYS: [&str; 6] = ["cache", "tag", "family", "idempotent", "http", "fenced"];

/// The recipe and the key in the name of a recipe's lock.
fn recipe_and_key(lock_name: &str) -> Option<(&str, &str)> {
    let (recipe, key) = lock_name.strip_prefix(RESERVED)?.strip_prefix(':')?.split_once(':')?;
    RECIPES_WITH_KEYS.contains(&recipe).then_some((recipe, key))
}

/// The key up to its first colon, and the start of the SHA-256 of all of it.
fn redacted(key: &str) -> String {
    let start = key.find(':').map_or("", |colon| &key[..=colon]);
    format!("{start}#{}", hex::encode(&Sha256::digest(key)[..4]))
}

/// The name of a lock as a log may show it.
pub(crate) fn name(lock_name: &str) -> Cow<'_, str> {
    match recipe_and_key(lock_name) {
        Some((recipe, key)) => format!("{RESERVED}:{recipe}:{}", redacted(key)).into(),
        None => lock_name.into(),
    }
}

/// An error about that lock as a log may show it. A message has the key in quotes, or at the end of a name in Redis.
pub(crate) fn error(lock_name: &str, error: &dyn Display) -> String {
    let message = error.to_string();
    let Some((recipe, key)) = recipe_and_key(lock_name) else {
        return message;
    };
    let (quoted, shown) = (format!("{key:?}"), redacted(key));
    let escaped = &quoted[1..quoted.len() - 1];
    let message = message.replace(&quoted, &format!("{shown:?}"));
    let in_a_name = |key: &str| format!(":{recipe}:{key}");
    let message = message.replace(&in_a_name(escaped), &in_a_name(&shown));
    if escaped == key { message } else { message.replace(&in_a_name(key), &in_a_name(&shown)) }
}

//! Where a request's key comes from, and what is made of it.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Method};

use super::form;
use super::refusal::RefusalKind;
use crate::recipes::idempotent::http_key::http_key;

const HEADER: &str = "idempotency-key";
const MAX_BYTES: usize = 255;

/// The request's key together with its scope, as 64 hexadecimal digits. The
/// handler finds it in the request's extensions.
///
/// Put it in a unique column of the row that the handler makes, and the handler is safe to
/// [run again](super::IdempotencyLayer::rerun_if_interrupted) after a crash.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ScopedKey(String);

impl ScopedKey {
    pub(super) fn new(scope: &str, method: &Method, path: &str, caller: &[u8], key: &[u8]) -> Self {
        Self(http_key(scope, method.as_str(), path, caller, key))
    }

    /// The key as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for ScopedKey {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ScopedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

type KeyOf = dyn Fn(&Parts, &Bytes) -> Option<Vec<u8>> + Send + Sync;

#[derive(Clone)]
pub(super) enum KeySource {
    Header,
    /// The header, or else this field of a form.
    Field(Arc<str>),
    /// This closure, or else the header.
    Closure(Arc<KeyOf>),
}

impl KeySource {
    /// Whether the request has a key, or may have one in its body.
    pub(super) fn may_find_one(&self, head: &Parts) -> bool {
        head.headers.contains_key(HEADER)
            || match self {
                Self::Header => false,
                Self::Field(_) => form::is_form(head),
                Self::Closure(_) => true,
            }
    }

    pub(super) fn find(&self, head: &Parts, body: &Bytes) -> Result<Option<Vec<u8>>, RefusalKind> {
        match self {
            Self::Field(name) if !head.headers.contains_key(HEADER) => from_values(&form::values_of(name, head, body)),
            Self::Closure(key_of) => match from_values(key_of(head, body).as_slice())? {
                None => read(&head.headers),
                key => Ok(key),
            },
            _ => read(&head.headers),
        }
    }
}

/// The draft asks for a quoted string. Many clients send it bare, which means the same.
pub(crate) fn read(headers: &HeaderMap) -> Result<Option<Vec<u8>>, RefusalKind> {
    let mut values = headers.get_all(HEADER).iter();
    let Some(value) = values.next() else {
        return Ok(None);
    };
    let key = match value.as_bytes().trim_ascii() {
        [b'"', quoted @ ..] => unquote(quoted),
        bare => Some(bare.to_vec()),
    };
    key.filter(|key| is_well_formed(key) && values.next().is_none()).map(Some).ok_or(RefusalKind::MalformedKey)
}

/// Takes the key from the values of a form's field, or from a closure. A value that is left empty is no key.
fn from_values(values: &[Vec<u8>]) -> Result<Option<Vec<u8>>, RefusalKind> {
    match values {
        [] => Ok(None),
        [value] if value.trim_ascii().is_empty() => Ok(None),
        [value] if is_well_formed(value.trim_ascii()) => Ok(Some(value.trim_ascii().into())),
        _ => Err(RefusalKind::MalformedKey),
    }
}

fn is_well_formed(key: &[u8]) -> bool {
    (1..=MAX_BYTES).contains(&key.len()) && key.iter().all(|byte| (b' '..=b'~').contains(byte))
}

/// Reads a structured-field string, from after its opening quote. Parameters are ignored.
fn unquote(quoted: &[u8]) -> Option<Vec<u8>> {
    let (mut key, mut bytes) = (Vec::new(), quoted.iter().copied());
    loop {
        match bytes.next()? {
            b'"' => return matches!(bytes.next(), None | Some(b';')).then_some(key),
            b'\\' => key.push(bytes.next().filter(|byte| matches!(byte, b'"' | b'\\'))?),
            byte => key.push(byte),
        }
    }
}

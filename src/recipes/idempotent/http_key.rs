//! The key under which the tower layer records a request. The command needs it too, so it is not behind that feature.

use sha2::{Digest, Sha256};

/// Each part goes behind its length, so that no two lists have the same bytes.
pub(in crate::recipes) fn digest_of(parts: &[&[u8]]) -> String {
    let mut digest = Sha256::new();
    for part in parts {
        digest.update((part.len() as u64).to_be_bytes());
        digest.update(part);
    }
    format!("{:x}", digest.finalize())
}

#[doc(hidden)]
pub fn http_key(scope: &str, method: &str, path: &str, identity: &[u8], key: &[u8]) -> String {
    digest_of(&[scope.as_bytes(), method.as_bytes(), path.as_bytes(), identity, key])
}

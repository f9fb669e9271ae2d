//! Reads the key and the body of a request, within the layer's limits.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::extract::OriginalUri;
use bytes::Bytes;
use http::request::Parts;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::key::KeySource;
use super::refusal::{Refusal, RefusalKind};
use super::{IdempotencyLayer, ScopedKey, form, json};
use crate::base::limits;

pub(super) const DEFAULT_BODY_BYTES: usize = 2 << 20;
/// A body up to this size is always read, so that stalled uploads cannot keep out ordinary requests.
const ALWAYS_READ_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct BodyLimits {
    pub(super) bytes: usize,
    pub(super) json_depth: usize,
    pub(super) form_parts: usize,
    pub(super) time: Duration,
    /// For all the bodies that are still arriving, together.
    pub(super) buffered_bytes: usize,
}

impl Default for BodyLimits {
    fn default() -> Self {
        let time = Duration::from_secs(30);
        Self { bytes: DEFAULT_BODY_BYTES, json_depth: 128, form_parts: 1000, time, buffered_bytes: 128 << 20 }
    }
}

/// The memory that the larger bodies which are still arriving have taken.
#[derive(Default)]
pub(super) struct BufferedBytes(AtomicUsize);

/// One body's part of that. It is given back when this is dropped.
struct Share<'a> {
    total: &'a BufferedBytes,
    bytes: usize,
}

impl Share<'_> {
    /// Gives false if the other bodies leave too little of `most`.
    fn grow_to(&mut self, bytes: usize, most: usize) -> bool {
        let others = self.total.0.fetch_add(bytes - self.bytes, Relaxed) - self.bytes;
        self.bytes = bytes;
        others == 0 || others.saturating_add(bytes) <= most
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.total.0.fetch_sub(self.bytes, Relaxed);
    }
}

pub(super) enum Read<In> {
    Keyed(ScopedKey, Bytes),
    /// The request is to pass straight through.
    Unkeyed(In),
}

impl IdempotencyLayer {
    pub(super) async fn read<In>(&self, head: &Parts, mut body: In) -> Result<Read<In>, Refusal>
    where
        In: Body<Data = Bytes> + From<Bytes>,
    {
        if self.key_source.may_find_one(head) {
            let limit = self.body_limits.time;
            let too_slow = |_| Refusal::past_limit(RefusalKind::BodyTimedOut, limits::in_words(limit));
            let bytes = timeout(limit, self.buffer(body)).await.map_err(too_slow)??;
            self.check_shape(head, &bytes)?;
            match self.key_source.find(head, &bytes)? {
                Some(key) => return Ok(Read::Keyed(self.scope_key(head, &key)?, bytes)),
                None => body = bytes.into(),
            }
        }
        match (self.required, &self.key_source) {
            (false, _) => Ok(Read::Unkeyed(body)),
            (true, KeySource::Header) => Err(RefusalKind::MissingKey.into()),
            (true, _) => Err(Refusal::missing_field()),
        }
    }

    async fn buffer(&self, body: impl Body<Data = Bytes>) -> Result<Bytes, Refusal> {
        let BodyLimits { bytes: most, buffered_bytes, .. } = self.body_limits;
        let too_large = || Refusal::past_limit(RefusalKind::BodyTooLarge, format_args!("{most} bytes"));
        if body.size_hint().lower() > most as u64 {
            return Err(too_large());
        }
        let expected = body.size_hint().upper().map_or(most, |upper| upper.min(most as u64) as usize);
        let (mut body, mut data, mut share) = (pin!(body), Vec::new(), Share { total: &self.buffered, bytes: 0 });
        while let Some(frame) = body.frame().await {
            let Ok(chunk) = frame.map_err(|_| RefusalKind::UnreadableBody)?.into_data() else { continue };
            let needed = data.len() + chunk.len();
            if needed > most {
                return Err(too_large());
            }
            if needed > data.capacity() {
                // Memory follows the bytes that have come, and not the length that the caller has announced.
                let capacity = needed.max(expected.min(2 * data.capacity()));
                if needed > ALWAYS_READ_BYTES && !share.grow_to(capacity, buffered_bytes) {
                    let limit = format_args!("{buffered_bytes} bytes of bodies that are still arriving");
                    return Err(Refusal::past_limit(RefusalKind::Overloaded, limit));
                }
                data.reserve_exact(capacity - data.len());
            }
            data.extend_from_slice(&chunk);
        }
        Ok(data.into())
    }

    fn check_shape(&self, head: &Parts, body: &Bytes) -> Result<(), Refusal> {
        let BodyLimits { json_depth, form_parts, .. } = self.body_limits;
        if form::is_json(head) && json::is_deeper_than(json_depth, body) {
            Err(Refusal::past_limit(RefusalKind::BodyTooLarge, format_args!("a depth of {json_depth} levels of JSON")))
        } else if form::has_more_parts_than(form_parts, head, body) {
            Err(Refusal::past_limit(RefusalKind::BodyTooLarge, format_args!("{form_parts} parts in a form")))
        } else {
            Ok(())
        }
    }

    fn scope_key(&self, head: &Parts, key: &[u8]) -> Result<ScopedKey, Refusal> {
        let caller = (self.identify)(head).ok_or(RefusalKind::NoIdentity)?;
        // A nested router strips its prefix, which may be all that tells one shop or tenant from another.
        let path = head.extensions.get::<OriginalUri>().map_or(&head.uri, |original| &original.0).path();
        Ok(self.scoped_key(&head.method, path, caller, key))
    }
}

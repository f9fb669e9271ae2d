//! What the script published during one call.

use std::collections::VecDeque;

use crate::store::redis::protocol::keys::Keys;
use crate::store::redis::protocol::reply;
use crate::store::{Key, Message};

#[derive(Debug, PartialEq)]
pub(super) enum Published {
    Client(Message),
    /// For the waiters of Redisson's plain lock of this name, and for those of its read-write lock.
    Redisson(usize),
    RedissonReadWrite(usize),
}

pub(super) type Messages = VecDeque<Published>;

impl Published {
    /// Checks that the message came on its right channel, which one of `keys` names.
    pub(super) fn parse(keys: &[Key], channel: &str, payload: &[u8]) -> Self {
        let mut keys = keys.iter().map(Keys::of);
        if let Some(message) = reply::message(payload) {
            assert!(keys.any(|keys| keys.client_channel(message.token().client, false) == channel), "{channel}");
            return Self::Client(message);
        }
        let plain = channel.replacen("redisson_rwlock", "redisson_lock__channel", 1);
        let name = keys.position(|keys| keys.redisson_channel() == plain).expect(channel);
        assert_eq!(payload, if plain == channel { b"0" } else { b"1" });
        if plain == channel { Self::Redisson(name) } else { Self::RedissonReadWrite(name) }
    }

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Client(Message::Grant { .. }) => "grant message",
            Self::Client(Message::Wake { .. }) => "wake message",
            Self::Client(Message::Wanted { .. }) => "wanted message",
            Self::Client(Message::Recall { .. }) => "recall message",
            Self::Redisson(_) | Self::RedissonReadWrite(_) => "Redisson message",
        }
    }
}

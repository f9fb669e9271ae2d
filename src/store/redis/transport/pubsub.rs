//! A connection for messages. Plain channels use RESP2, which every server
//! speaks. RESP3 is needed for sharded ones in redis-rs, and to log in again while subscribed.

use std::task::Poll;

use futures_util::stream::{self, BoxStream, StreamExt};
use redis::aio::{MultiplexedConnection, PubSubSink};
use redis::{ConnectionInfo, ProtocolVersion, PushInfo, PushKind, RedisResult, Value};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::dial::{dial_pubsub, untimed};
use super::request::Lane;
use super::{Settings, login};
use crate::base::error::Result;

pub(super) enum Event {
    Message {
        channel: Vec<u8>,
        payload: Vec<u8>,
    },
    /// The server ended a subscription, because its slot has moved.
    Unsubscribed {
        channel: Vec<u8>,
    },
}

#[derive(Clone)]
pub(super) enum PubSubConnection {
    Resp2(PubSubSink),
    Resp3 { connection: MultiplexedConnection, sharded: bool },
}

impl PubSubConnection {
    /// The events end when the connection does.
    pub(super) async fn open(
        info: ConnectionInfo,
        settings: &Settings,
        sharded: bool,
    ) -> Result<(Self, BoxStream<'static, Event>)> {
        if sharded || settings.credentials.is_some() {
            let resp3 = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
            let (sender, mut pushes) = mpsc::unbounded_channel::<PushInfo>();
            let connection =
                login::dial(&info.set_redis_settings(resp3), settings, untimed().set_push_sender(sender), Lane::Locks)
                    .await?;
            // The driver runs for as long as the events are kept.
            let mut driver = JoinSet::from_iter(connection.driver.0);
            let events = stream::poll_fn(move |cx| match pushes.poll_recv(cx) {
                Poll::Pending => driver.poll_join_next(cx).map(|_| None),
                push => push,
            })
            .take_while(|push| std::future::ready(push.kind != PushKind::Disconnection))
            .filter_map(|push| std::future::ready(resp3_event(push)));
            return Ok((Self::Resp3 { connection: connection.requests, sharded }, events.boxed()));
        }
        let (sink, messages) = dial_pubsub(&info, &settings.certificates).await?.split();
        let events = messages.map(|message| Event::Message {
            channel: message.get_channel_name().into(),
            payload: message.get_payload_bytes().into(),
        });
        Ok((Self::Resp2(sink), events.boxed()))
    }

    pub(super) async fn subscribe(mut self, channel: &str, is_broadcast: bool) -> RedisResult<()> {
        match &mut self {
            Self::Resp2(sink) => sink.subscribe(channel).await,
            Self::Resp3 { connection, sharded } if is_broadcast || !*sharded => connection.subscribe(channel).await,
            Self::Resp3 { connection, .. } => {
                connection.send_packed_command(redis::cmd("SSUBSCRIBE").arg(channel)).await?.extract_error().map(drop)
            }
        }
    }

    /// After an error the connection must not be used again. A broadcast channel is kept for as long as its client.
    pub(super) async fn unsubscribe(mut self, channel: &str) -> RedisResult<()> {
        match &mut self {
            Self::Resp2(sink) => sink.unsubscribe(channel).await,
            Self::Resp3 { connection, sharded: false } => connection.unsubscribe(channel).await,
            Self::Resp3 { connection, .. } => {
                // redis-rs never takes SUNSUBSCRIBE's confirmation for a reply,
                // so a PING supplies the one that it waits for.
                let mut both = redis::pipe();
                both.cmd("SUNSUBSCRIBE").arg(channel).cmd("PING");
                Value::Array(connection.send_packed_commands(&both, 0, 1).await?).extract_error().map(drop)
            }
        }
    }

    /// Any answer will do, a refusal too.
    pub(super) async fn ping(mut self) -> RedisResult<()> {
        let answer = match &mut self {
            Self::Resp2(sink) => sink.ping::<Value>().await,
            Self::Resp3 { connection, .. } => connection.send_packed_command(&redis::cmd("PING")).await,
        };
        answer.map(drop).or_else(|error| if error.code().is_some() { Ok(()) } else { Err(error) })
    }
}

fn resp3_event(push: PushInfo) -> Option<Event> {
    let mut words = push.data.into_iter().map(|word| redis::from_redis_value::<Vec<u8>>(word).ok());
    let channel = words.next()??;
    match push.kind {
        PushKind::SMessage | PushKind::Message => Some(Event::Message { channel, payload: words.next()?? }),
        PushKind::SUnsubscribe => Some(Event::Unsubscribed { channel }),
        _ => None,
    }
}

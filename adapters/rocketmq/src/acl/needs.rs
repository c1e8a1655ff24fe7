//! What each request takes of an account.
//!
//! RocketMQ 4.9 checks only a few kinds of request. Here every other way to the same messages, or to a group's
//! position, takes the same permissions.

use crossdock_core::topics::MessageNumber;

use super::rules::{Account, Perm};
use crate::codec::frame::Frame;
use crate::codec::properties::{self, RETRY_TOPIC};
use crate::consume::locks::Locks;
use crate::dispatch::{HEARTBEAT, LITE_PULL, POP, PULL, SEND, SEND_BATCH, SHORT_SEND, UNREGISTER};
use crate::fault::Result;
use crate::heartbeat::Heartbeat;
use crate::names::group_of_retries;
use crate::outbound::number_in_id;
use crate::produce::message::SendHeader;
use crate::session::Session;

pub(super) fn check(account: &Account, request: &Frame<'_>, session: &Session) -> Result<()> {
    let group = |field| account.require_group(request.text(field)?);
    let topic = |perm| account.require(perm, request.text("topic")?);
    // Its handler refuses a number of no topic.
    let numbered = |perm, number| session.topics().topic_of(number).map_or(Ok(()), |it| account.require(perm, &it));
    let number = |field| request.number(field).map(MessageNumber);
    match request.code {
        SEND | SHORT_SEND | SEND_BATCH => {
            let header = SendHeader::of(request)?;
            if group_of_retries(header.topic).is_none() {
                return account.require(Perm::Pub, header.topic);
            }
            let original = properties::find_text(header.properties, RETRY_TOPIC);
            [header.topic].into_iter().chain(original).try_for_each(|it| account.require(Perm::Sub, it))
        }
        37 => numbered(Perm::Pub, number("commitLogOffset")?),
        370 => topic(Perm::Pub),

        PULL | LITE_PULL | POP | 14 | 15 | 200_051 | 200_053 => group("consumerGroup").and(topic(Perm::Sub)),
        222 => group("group").and(topic(Perm::Sub)),
        36 => group("group").and(numbered(Perm::Sub, number("offset")?)),
        38 | 307 => group("consumerGroup"),
        309 => group("consumerGroup").and(numbered(Perm::Sub, number_in_id(request.text("msgId")?)?)),
        12 => topic(Perm::Sub),
        33 => numbered(Perm::Sub, number("offset")?),
        UNREGISTER => request.optional("consumerGroup").map_or(Ok(()), |name| account.require_group(name)),
        HEARTBEAT => request.json::<Heartbeat>()?.consumer_data_set.iter().flatten().try_for_each(|data| {
            account.require_group(&data.group_name)?;
            data.subscriptions().iter().try_for_each(|it| account.require(Perm::Sub, &it.topic))
        }),
        41 | 42 => {
            let locks: Locks = request.json()?;
            account.require_group(&locks.consumer_group)?;
            locks.by_topic().keys().try_for_each(|topic| account.require(Perm::Sub, topic))
        }

        17 | 25 | 200 | 207 | 215 | 216 | 401 => account.require_admin(),
        // Routes, offsets, figures and replies. A request that reads or changes more must be named above.
        _ => Ok(()),
    }
}

//! Messages that a consumer has failed at, or could not read.

use crossdock_core::ErrorKind;
use crossdock_core::topics::{MessageNumber, Query, SendBack, dead_letter_topic};

use crate::admin::groups;
use crate::codec::properties::{self, RETRY_TOPIC, UNIQUE_KEY};
use crate::codec::reply::Reply;
use crate::dispatch::Request;
use crate::fault::Result;
use crate::outbound::{self, Outbound};
use crate::produce::message::SendHeader;
use crate::session::{Session, member_of};

/// A level of zero leaves the delay to the broker.
fn retry(session: &Session, level: i32, max_retries: Option<u32>) -> SendBack {
    let levels = &session.broker().options().topics.delay_levels;
    match level {
        ..0 => SendBack::DeadLetter,
        _ => SendBack::Retry { delay: levels.at_most(level as u32), max_retries },
    }
}

pub(crate) async fn send_back(session: &Session, request: &Request) -> Result<Reply> {
    let max_retries = request.optional_number::<i32>("maxReconsumeTimes")?.and_then(|most| most.try_into().ok());
    let how = retry(session, request.optional_number("delayLevel")?.unwrap_or(0), max_retries);
    let (number, group) = (MessageNumber(request.number("offset")?), request.text("group")?);
    groups::require_declared(session, group, &session.topics().topic_of(number).unwrap_or_default()).await?;
    session.topics().send_back(number, member_of(group), how).await?;
    Ok(Reply::success())
}

/// Handles a send to a retry topic. An orderly consumer gives a message up in this way, and others do it when sending it
/// back has failed. Returns `None` if the topic has no original with the copy's id.
pub(crate) async fn by_copy(session: &Session, group: &str, copy: &SendHeader<'_, '_>) -> Result<Option<Reply>> {
    let text = |name| properties::find_text(copy.properties, name);
    let Some((topic, id)) = text(RETRY_TOPIC).zip(text(UNIQUE_KEY)) else { return Ok(None) };
    let original = match session.topics().find(topic, Query::Id { id: id.into(), before: None }, 2).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        found => found?,
    };
    // Of several messages with one id, the wrong one might be retried and the right one lost.
    let [original] = &original[..] else { return Ok(None) };
    groups::require_declared(session, group, topic).await?;
    let how = match copy.retries()? {
        (so_far, Some(most)) if so_far >= most => SendBack::DeadLetter,
        (_, most) => retry(session, text("DELAY").and_then(|level| level.parse().ok()).unwrap_or(0), most),
    };
    session.topics().send_back(original.number(), member_of(group), how).await?;
    let reply = Reply::success().text("msgId", outbound::id_of(session.id_host, original.number()));
    Ok(Some(reply.number("queueId", 0u8).number("queueOffset", 0u8)))
}

/// Takes out the messages that the client could not read, and logs each. A group's become its dead letters.
pub(super) async fn set_unreadable_aside(
    session: &Session,
    topic: &str,
    group: Option<&str>,
    messages: Vec<Outbound>,
) -> Result<Vec<Outbound>> {
    let mut readable = Vec::new();
    for message in messages {
        let Err(refusal) = message.check(session) else {
            readable.push(message);
            continue;
        };
        // A group that reads its own dead letters would meet the message for ever.
        let group = group.filter(|group| dead_letter_topic(group) != topic);
        if let Some(group) = group {
            session.topics().send_back(message.number, member_of(group), SendBack::DeadLetter).await?;
        }
        let what = if group.is_some() { "dead-lettering a message" } else { "leaving a message out of a pull" };
        let id = outbound::id_of(session.id_host, message.number);
        session.client.log_error(what, format_args!("{id} of topic '{topic}': {}", refusal.remark));
    }
    Ok(readable)
}

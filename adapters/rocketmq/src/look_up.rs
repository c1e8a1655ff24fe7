//! Finding stored messages without consuming them.

use std::sync::Arc;

use crossdock_core::topics::{MessageNumber, Query, Start, Stored};

use crate::codec::reply::{Body, Reply};
use crate::dispatch::Request;
use crate::fault::{Code, Refusal, Result};
use crate::outbound::{self, Outbound};
use crate::session::Session;

/// With one message of the largest size on top, an answer would not fit its frame, so that one is left out.
const MAX_BYTES: usize = 8 << 20;

pub(crate) async fn by_key(session: &Session, request: &Request) -> Result<Reply> {
    let (topic, key, topics) = (request.text("topic")?, request.text("key")?, session.topics());
    outbound::check_topic(topic)?;
    let most = request.optional_number("maxNum")?.unwrap_or(32);
    let portion = session.broker().memory_budget().reserve_answer().await?;
    // A client works out the time of a unique key from the key, which another protocol may have made.
    let is_unique = request.is_set("_UNIQUE_KEY_QUERY");
    let time = |name| {
        Ok::<_, Refusal>(request.optional_number::<i64>(name)?.filter(|_| !is_unique).map(|it| it.max(0) as u64))
    };
    let before = match time("endTimestamp")? {
        Some(end) => topics.find_up_to(topic, Query::From(Start::Time(end + 1)), 1, 1).await?.pop().map(|it| it.offset),
        None => None,
    };
    let mut found = Vec::new();
    if !is_unique {
        found = topics.find_up_to(topic, Query::Key { key: key.into(), before }, most, MAX_BYTES).await?;
    }
    if found.is_empty() {
        found = topics.find_up_to(topic, Query::Id { id: key.into(), before }, most, MAX_BYTES).await?;
    }
    let begin = time("beginTimestamp")?.unwrap_or(0);
    found.retain(|stored| stored.arrived_at >= begin);
    let mut body = Vec::new();
    for message in placed(session, topic, found).await? {
        let fits = body.is_empty() || body.len() + message.len(topic, session) <= outbound::MAX_BODY_LEN;
        match message.check(session) {
            Ok(()) if fits => message.encode(&mut body, topic, session),
            Err(refusal) if body.is_empty() => return Err(refusal),
            _ => break,
        }
    }
    let reply = match body.is_empty() {
        true => Refusal::new(Code::NotFound, "no message has this key in that time").into(),
        false => Reply::success().with_body(Body::Bytes(portion.hold(body))),
    };
    Ok(Reply::number(reply, "indexLastUpdateTimestamp", session.broker().date())
        .number("indexLastUpdatePhyoffset", 0u8))
}

pub(crate) async fn by_number(session: &Session, request: &Request) -> Result<Reply> {
    let (topic, message) = find(session, MessageNumber(request.number("offset")?)).await?;
    Ok(Reply::success().with_body(Body::Messages(topic.to_string(), vec![message])))
}

/// The message with this number, and its topic.
pub(crate) async fn find(session: &Session, number: MessageNumber) -> Result<(Arc<str>, Outbound)> {
    let found = session.topics().find_number(number).await;
    let (topic, stored) = found.map_err(|error| Refusal::recode(error, Code::NoTopic, Code::NotFound))?;
    outbound::check_topic(&topic)?;
    // A delayed or a half message has no place in a queue yet.
    let places = session
        .topics()
        .places_of(&topic, Vec::from_iter((stored.number() == number).then_some(stored.offset)))
        .await?;
    let mut message = Outbound::new(stored, places.first().copied().flatten().unwrap_or_default(), 0, session);
    message.number = number;
    message.check(session).map(|()| (topic, message))
}

/// Finds the queue and the offset of each message. One that retention has just removed is put at the start.
pub(crate) async fn placed(session: &Session, topic: &str, messages: Vec<Stored>) -> Result<Vec<Outbound>> {
    let places = session.topics().places_of(topic, messages.iter().map(|stored| stored.offset).collect()).await?;
    Ok(messages
        .into_iter()
        .zip(places)
        .map(|(stored, place)| Outbound::new(stored, place.unwrap_or_default(), 0, session))
        .collect())
}

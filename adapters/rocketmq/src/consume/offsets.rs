//! A queue's offsets, and a group's commits.

use crossdock_core::topics::{GroupMember, Pull, Start};

use super::retry_queue;
use crate::admin::groups;
use crate::codec::reply::Reply;
use crate::dispatch::Request;
use crate::fault::{Code, Refusal, Result};
use crate::names::group_of_retries;
use crate::session::{Mode, Session, member_of};

fn offset(offset: u64) -> Reply {
    Reply::success().number("offset", offset)
}

fn never_committed() -> Refusal {
    Refusal::new(Code::NotFound, "the group has not committed an offset here yet")
}

pub(crate) async fn committed(session: &Session, request: &Request) -> Result<Reply> {
    let (topic, group) = (request.text("topic")?, request.text("consumerGroup")?);
    if group_of_retries(topic).is_some() {
        return Ok(offset(retry_queue::of(session, group)?.start(session).await));
    }
    // Asking must not create the group. Its consumer keeps the answer until the group is declared.
    if !groups::is_declared(session, group, topic).await? {
        let is_young = offset_from(session, request, Start::First).await? == 0;
        return is_young.then(|| offset(0)).ok_or_else(never_committed);
    }
    session.set_mode(group, topic, Mode::Pull);
    let start = session.topics().start_of(topic, member_of(group), request.number("queueId")?).await;
    // Java 4.5 takes any refusal for "not found", and would skip to the end. After a timeout it asks again.
    if start.as_ref().is_err_and(|error| error.kind() == crossdock_core::ErrorKind::Unavailable) {
        const BEYOND_CLIENTS_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(6);
        tokio::time::sleep(BEYOND_CLIENTS_TIMEOUT).await;
    }
    start?.map(offset).ok_or_else(never_committed)
}

pub(crate) async fn commit(session: &Session, request: &Request) -> Result<Reply> {
    let (topic, group) = (request.text("topic")?, request.text("consumerGroup")?);
    groups::require_declared(session, group, topic).await?;
    // A client that knows no offset yet says -1.
    let Ok(offset) = u64::try_from(request.number::<i64>("commitOffset")?) else { return Ok(Reply::success()) };
    if group_of_retries(topic).is_some() {
        retry_queue::of(session, group)?.commit(offset, session).await?;
    } else {
        session.set_mode(group, topic, Mode::Pull);
        let (name, to) = (session.client_id(), (request.number("queueId")?, offset));
        session.topics().commit(topic, GroupMember { group, name: &name }, to, request.asker().is_some()).await?;
    }
    Ok(Reply::success())
}

async fn offset_from(session: &Session, request: &Request, start: Start) -> Result<u64> {
    let topic = request.text("topic")?;
    match (group_of_retries(topic), start) {
        (Some(_), Start::First) => Ok(0),
        (Some(group), _) => Ok(retry_queue::of(session, group)?.end()),
        (None, _) => Ok(session.topics().offset_in(topic, request.number("queueId")?, start).await?),
    }
}

pub(crate) async fn first(session: &Session, request: &Request) -> Result<Reply> {
    offset_from(session, request, Start::First).await.map(offset)
}

pub(crate) async fn end(session: &Session, request: &Request) -> Result<Reply> {
    offset_from(session, request, Start::Next).await.map(offset)
}

/// The first message from a time on, or with the upper boundary the last one up to that time.
pub(crate) async fn at_time(session: &Session, request: &Request) -> Result<Reply> {
    let time = request.number::<i64>("timestamp")?.max(0) as u64;
    if !request.optional("boundaryType").is_some_and(|boundary| boundary.eq_ignore_ascii_case("upper")) {
        return offset_from(session, request, Start::Time(time)).await.map(offset);
    }
    let after = offset_from(session, request, Start::Time(time + 1)).await?;
    Ok(offset(after.saturating_sub(1).max(offset_from(session, request, Start::First).await?)))
}

pub(crate) async fn first_arrival(session: &Session, request: &Request) -> Result<Reply> {
    let pull = Pull::new(request.number("queueId")?, offset_from(session, request, Start::First).await?, 1);
    let first = session.topics().pull(request.text("topic")?, &pull).await?.messages.pop();
    Ok(Reply::success().text("timestamp", first.map_or("-1".into(), |first| first.message.arrived_at.to_string())))
}

//! Pop consumers, which share a topic message by message. A pop is the core's long poll.

use std::collections::BTreeMap;
use std::time::Duration;

use crossdock_core::topics::{Poll, Receipt, Resolution, Start, Subscription};

use super::{filters, send_back};
use crate::admin::groups;
use crate::admin::topics::{self, READ};
use crate::codec::reply::{Body, Reply};
use crate::dispatch::Request;
use crate::fault::{Code, Refusal, Result};
use crate::look_up;
use crate::outbound::{self, Outbound};
use crate::session::{Mode, Session};

const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A client hands this property back with an acknowledgement. It reads eight words of it, and the ninth is the receipt.
const CHECKPOINT: &str = "POP_CK";
const RECEIPT_AT: usize = 8;

pub(crate) async fn pop(session: &Session, request: &Request) -> Result<Reply> {
    let (topic, group) = (request.text("topic")?, request.text("consumerGroup")?);
    if request.is_set("order") || request.optional_number::<i32>("queueId")?.is_some_and(|queue| queue >= 0) {
        return Err(Refusal::new(Code::BadParameter, "a pop takes from all queues, and cannot be orderly"));
    }
    outbound::check_topic(topic)?;
    groups::require_declared(session, group, topic).await?;
    filters::require_allowed(session, filters::is_sql(request.optional("expType")))?;
    groups::require_enabled(session, group)?;
    topics::require(session, topic, READ)?;
    let mut wanted = Subscription::default();
    wanted.group = Some(group.into());
    wanted.filter = filters::selector(request.optional("expType"), request.optional("exp"));
    if session.set_mode(group, topic, Mode::Pop) != Some(Mode::Pop) {
        session.topics().stop_pulling(topic, group);
        // As with a pull, a new group starts at the end only if it asks to and the topic is not young.
        let report = session.topics().report(topic, Some(group)).await?;
        let is_young = report.first_offset == 0 && report.bytes <= session.broker().memory_budget().limit() as u64;
        wanted.start = (!is_young && request.optional("initMode") != Some("0")).then_some(Start::Next);
    }
    let invisible = request.number("invisibleTime")?;
    let wait = Duration::from_millis(request.optional_number("pollTime")?.unwrap_or(0)).min(LONGEST_WAIT);
    let poll = Poll { max: request.number("maxMsgNums")?, invisible: Duration::from_millis(invisible), wait };
    let received = session.topics().receive(topic, &wanted, poll).await?;

    let (now, broker) = (session.broker().date(), session.broker_name());
    let (deliveries, stored): (Vec<_>, _) =
        received.into_iter().map(|it| ((it.receipt, it.attempt), it.message)).unzip();
    let mut messages = look_up::placed(session, topic, stored).await?;
    for (message, (receipt, attempt)) in messages.iter_mut().zip(deliveries) {
        let (queue, offset) = message.place;
        message.retries = attempt - 1;
        message.add(CHECKPOINT, &format!("{offset} {now} {invisible} 0 0 {broker} {queue} {offset} {receipt}"));
    }
    let messages = send_back::set_unreadable_aside(session, topic, Some(group), messages).await?;
    session.listener.figures.count_pulled(messages.len());
    let reply = Reply::new(if messages.is_empty() { Code::NothingToPop } else { Code::Success });
    let reply = with_offsets(times(reply, now, invisible), &messages).number("restNum", 0u8);
    Ok(reply.with_body(Body::Messages(topic.into(), messages)))
}

fn times(reply: Reply, now: u64, invisible: u64) -> Reply {
    reply.number("popTime", now).number("invisibleTime", invisible).number("reviveQid", 0u8)
}

/// Without these fields a client would replace each message's checkpoint by one of its own.
fn with_offsets(reply: Reply, messages: &[Outbound]) -> Reply {
    let mut queues = BTreeMap::<_, Vec<_>>::new();
    messages.iter().for_each(|message| queues.entry(message.place.0).or_default().push(message.place.1.to_string()));
    let list = |show: fn(&[String]) -> String| {
        queues.iter().map(|(queue, offsets)| format!("0 {queue} {}", show(offsets))).collect::<Vec<_>>().join(";")
    };
    reply
        .text("startOffsetInfo", list(|offsets| offsets[0].clone()))
        .text("msgOffsetInfo", list(|offsets| offsets.join(",")))
}

async fn resolve(session: &Session, request: &Request, how: Resolution) -> Result<()> {
    let receipt: Receipt = request.text("extraInfo")?.split(' ').nth(RECEIPT_AT).unwrap_or_default().parse()?;
    let valid =
        session.topics().resolve(request.text("topic")?, request.text("consumerGroup")?, vec![(receipt, how)]).await?;
    let outdated =
        || Refusal::new(Code::NotFound, "the message has been delivered again since, or its group has been reset");
    (valid == [true]).then_some(()).ok_or_else(outdated)
}

pub(crate) async fn acknowledge(session: &Session, request: &Request) -> Result<Reply> {
    resolve(session, request, Resolution::Ack).await.map(|()| Reply::success())
}

pub(crate) async fn hide(session: &Session, request: &Request) -> Result<Reply> {
    let invisible = request.number("invisibleTime")?;
    resolve(session, request, Resolution::Hide(Duration::from_millis(invisible))).await?;
    Ok(times(Reply::success(), session.broker().date(), invisible))
}

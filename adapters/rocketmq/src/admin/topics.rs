//! Declaring, deleting and describing topics.

use crossdock_core::topics::TopicSpec;
use crossdock_core::{DeleteIf, ErrorKind, Value};
use serde_json::json;

use super::{data_version, table_by_queue};
use crate::codec::reply::Reply;
use crate::dispatch::Request;
use crate::fault::{Code, Refusal, Result};
use crate::names::{check_new_topic, group_of_retries};
use crate::route::{Queues, queue_name, queues_of};
use crate::session::Session;

pub(crate) const INHERIT: u8 = 1;
pub(crate) const WRITE: u8 = 2;
pub(crate) const READ: u8 = 4;

/// The argument that keeps a topic's `perm`, unless that allows both. Only this protocol heeds it.
const PERM: &str = "x-rocketmq-perm";

#[inline]
pub(crate) fn perm(session: &Session, topic: &str) -> u8 {
    let stored = session.topics().argument(topic, PERM).and_then(|perm| perm.as_int());
    stored.map_or(READ | WRITE, |perm| perm as u8)
}

#[inline]
pub(crate) fn require(session: &Session, topic: &str, wanted: u8) -> Result<()> {
    let what = if wanted == READ { "reading" } else { "writing" };
    let refusal = || Refusal::new(Code::NoPermission, format!("the perm of topic '{topic}' forbids {what}"));
    (perm(session, topic) & wanted != 0).then_some(()).ok_or_else(refusal)
}

pub(crate) async fn declare(session: &Session, request: &Request) -> Result<Reply> {
    let topic = request.text("topic")?;
    let (readable, writable): (u16, u16) = (request.number("readQueueNums")?, request.number("writeQueueNums")?);
    let perm = request.optional_number::<u8>("perm")?.map_or(READ | WRITE, |perm| perm & (READ | WRITE));
    if session.topics().spec(topic).is_err() || group_of_retries(topic).is_some() {
        check_new_topic(topic)?;
    }
    if readable < writable {
        return Err(Refusal::new(
            Code::BadParameter,
            "with fewer queues to read than to write, messages would never be read",
        ));
    }
    // Every topic takes every type of message.
    let mut attributes = request.optional("attributes").into_iter().flat_map(|all| all.split(','));
    if let Some(other) = attributes.find(|attribute| !attribute.starts_with("+message.type=")) {
        return Err(Refusal::new(Code::BadParameter, format!("the attribute '{other}' is not supported")));
    }
    let mut client = session.client.child()?;
    let mut wanted = TopicSpec::default();
    wanted.partitions = Some(writable);
    client.declare_topic(topic, wanted).await?;
    if perm != self::perm(session, topic) {
        let mut arguments = client.topics().spec(topic)?.arguments.clone();
        arguments.remove(PERM);
        arguments.extend((perm != READ | WRITE).then(|| (PERM.to_owned(), Value::Int(perm.into()))));
        client.update_queue(topic, arguments).await?;
    }
    Ok(Reply::success())
}

pub(crate) async fn delete(session: &Session, request: &Request) -> Result<Reply> {
    delete_if_topic(session, request.text("topic")?).await.map(|()| Reply::success())
}

/// Fails if the name is a queue's.
pub(super) async fn delete_if_topic(session: &Session, name: &str) -> Result<()> {
    match session.topics().spec(name) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        found => found?,
    };
    Ok(session.client.child()?.delete_queue(name, DeleteIf::default()).await.map(drop)?)
}

pub(crate) fn names(session: &Session) -> Reply {
    Reply::json(json!({"topicList": session.topics().names()}))
}

async fn describe(session: &Session, topic: &str) -> Result<serde_json::Value> {
    let Queues { readable, writable, perm } = queues_of(session, topic).await?;
    Ok(json!({"topicName": topic, "readQueueNums": readable, "writeQueueNums": writable, "perm": perm}))
}

pub(crate) async fn settings(session: &Session, request: &Request) -> Result<Reply> {
    describe(session, request.text("topic")?).await.map(Reply::json)
}

pub(crate) async fn all_settings(session: &Session) -> Result<Reply> {
    let mut table = serde_json::Map::new();
    for topic in session.topics().names() {
        match describe(session, &topic).await {
            Err(Refusal { code: Code::NoTopic, .. }) => {}
            described => drop(table.insert(topic.to_string(), described?)),
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(Reply::json(json!({"topicConfigTable": table, "dataVersion": data_version(session)})))
}

pub(crate) async fn offsets(session: &Session, request: &Request) -> Result<Reply> {
    let topic = request.text("topic")?;
    let partitions = match group_of_retries(topic) {
        Some(_) => vec![Default::default()],
        None => session.topics().partitions(topic, None).await?,
    };
    let rows = (0..).zip(partitions).map(|(queue, report)| {
        let (offsets, at) = (report.offsets, report.last_arrival.unwrap_or(0));
        (
            queue_name(session, topic, queue),
            json!({"minOffset": offsets.start, "maxOffset": offsets.end, "lastUpdateTimestamp": at}),
        )
    });
    Ok(Reply::bytes(format!(r#"{{"offsetTable":{}}}"#, table_by_queue(rows))))
}

pub(crate) async fn rates(session: &Session, request: &Request) -> Result<Reply> {
    let (name, key) = (request.text("statsName")?, request.text("statsKey")?);
    let recent = match (name, key.split_once('@')) {
        ("TOPIC_PUT_NUMS", _) => session.topics().recent(key, None).await?,
        ("GROUP_GET_NUMS", Some((topic, group))) => session.topics().recent(topic, Some(group)).await?,
        // The exporter asks for more, and goes on without them.
        _ => return Ok(Refusal::new(Code::SystemError, format!("The stats <{name}> <{key}> not exist")).into()),
    };
    let rate = |sum: u64, seconds: f64| json!({"sum": sum, "tps": sum as f64 / seconds, "avgpt": 0.0});
    let (minute, hour, day) = (rate(recent.minute, 60.0), rate(recent.hour, 3600.0), rate(recent.day, 86_400.0));
    Ok(Reply::json(json!({"statsMinute": minute, "statsHour": hour, "statsDay": day})))
}

//! Consumer groups as tools see them: one name across all topics.
//!
//! The core keeps a group in each of its topics. The settings that are for all of them are the arguments of an empty topic
//! with the name of the group's retry topic, which exists only once a tool has set any.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crossdock_core::topics::{RetryPolicy, Role, Start, TopicReport, TopicSpec};
use crossdock_core::{ErrorKind, Table, Value};
use crossdock_rocketmq_format::names::{
    GROUP_DISABLED as DISABLED, GROUP_MAX_RETRIES as MAX_RETRIES, is_built_in_group,
};
use serde::Deserialize;
use serde_json::json;

use super::{data_version, table_by_queue, topics};
use crate::codec::reply::Reply;
use crate::dispatch::Request;
use crate::fault::{Code, Refusal, Result};
use crate::names::{group_of_retries, retry_topic};
use crate::route::queue_name;
use crate::session::Session;

/// Set for a group that was deleted but keeps its offsets, while groups must be declared.
const DELETED: &str = "x-rocketmq-deleted";

/// The list of the topics that the group pops.
const POPPED: &str = "x-rocketmq-pop";

fn setting(session: &Session, group: &str, name: &str) -> Option<Value> {
    session.topics().argument(&retry_topic(group), name)
}

fn popped(session: &Session, group: &str) -> Vec<Value> {
    if let Some(Value::List(topics)) = setting(session, group, POPPED) { topics } else { Vec::new() }
}

pub(crate) fn is_popped(session: &Session, group: &str, topic: &str) -> bool {
    popped(session, group).iter().any(|popped| popped.as_str() == Some(topic))
}

pub(crate) fn require_enabled(session: &Session, group: &str) -> Result<()> {
    let refusal = |_| Err(Refusal::new(Code::NoPermission, format!("consuming is switched off for group '{group}'")));
    setting(session, group, DISABLED).map_or(Ok(()), refusal)
}

/// Whether the group may use the topic: a tool has declared the group, or the topic has it already.
pub(crate) async fn is_declared(session: &Session, group: &str, topic: &str) -> Result<bool> {
    if session.listener.settings.auto_create_groups || is_built_in_group(group) {
        return Ok(true);
    }
    if session.topics().spec(&retry_topic(group)).is_ok() {
        return Ok(setting(session, group, DELETED).is_none());
    }
    let topics = match group_of_retries(topic) {
        Some(_) => {
            session.state.lock().groups.get(group).iter().flat_map(|it| it.subscriptions.keys().cloned()).collect()
        }
        None => vec![topic.to_owned()],
    };
    for topic in topics {
        match session.topics().report(&topic, Some(group)).await {
            Ok(report) if !report.groups.is_empty() => return Ok(true),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    Ok(false)
}

fn undeclared(group: &str) -> Refusal {
    Refusal::new(Code::NoGroup, format!("the group '{group}' does not exist, and this broker creates none on use"))
}

pub(crate) async fn require_declared(session: &Session, group: &str, topic: &str) -> Result<()> {
    is_declared(session, group, topic).await?.then_some(()).ok_or_else(|| undeclared(group))
}

async fn change_settings(session: &Session, group: &str, change: impl FnOnce(&mut Table)) -> Result<()> {
    let (mut client, name) = (session.client.child()?, retry_topic(group));
    if client.topics().spec(&name).is_err() {
        client.declare_topic(&name, TopicSpec::default()).await?;
    }
    let mut arguments = client.topics().spec(&name)?.arguments.clone();
    change(&mut arguments);
    client.update_queue(&name, arguments).await?;
    // A consumer that pulls sends its own limit with each failure.
    let defaults = &session.broker().options().topics.retries;
    let Some(retries) = setting(session, group, MAX_RETRIES).and_then(|it| u32::try_from(it.as_int()?).ok()) else {
        return Ok(());
    };
    for topic in popped(session, group).iter().filter_map(Value::as_str) {
        let current = session.topics().retry_policy(topic, group).await.unwrap_or_else(|_| defaults.clone());
        let policy = RetryPolicy::new(retries.saturating_add(1), current.delays_ms().to_vec())?;
        if policy != current {
            session.topics().configure_group(topic, group, None, Some(policy)).await?;
        }
    }
    Ok(())
}

pub(crate) async fn configure(session: &Session, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Settings {
        group_name: String,
        consume_enable: Option<bool>,
        retry_max_times: Option<u32>,
    }
    let Settings { group_name, consume_enable, retry_max_times } = request.json()?;
    let change = |arguments: &mut Table| {
        arguments.retain(|name, _| ![DISABLED, MAX_RETRIES, DELETED].contains(&&**name));
        arguments.extend((consume_enable == Some(false)).then(|| (DISABLED.to_owned(), true.into())));
        arguments.extend(retry_max_times.map(|most| (MAX_RETRIES.to_owned(), Value::Int(most.into()))));
    };
    change_settings(session, &group_name, change).await.map(|()| Reply::success())
}

pub(crate) async fn set_mode(session: &Session, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Mode {
        topic: String,
        consumer_group: String,
        mode: String,
    }
    let Mode { topic, consumer_group: group, mode } = request.json()?;
    if group_of_retries(&topic).is_some() || !matches!(&*mode, "POP" | "PULL") {
        return Err(Refusal::new(
            Code::BadParameter,
            "the mode must be POP or PULL, and a retry topic is always pulled",
        ));
    }
    session.topics().report(&topic, Some(&group)).await?;
    let mut topics = popped(session, &group);
    topics.retain(|other| other.as_str() != Some(&topic));
    topics.extend((mode == "POP").then(|| topic.into()));
    change_settings(session, &group, |arguments| drop(arguments.insert(POPPED.into(), Value::List(topics)))).await?;
    Ok(Reply::success())
}

fn describe(session: &Session, group: &str) -> serde_json::Value {
    let by_default = session.broker().options().topics.retries.max_attempts() - 1;
    json!({
        "groupName": group,
        "consumeEnable": setting(session, group, DISABLED).is_none(),
        "retryMaxTimes": setting(session, group, MAX_RETRIES).and_then(|it| it.as_int()).unwrap_or(by_default.into()),
    })
}

pub(crate) async fn settings(session: &Session, request: &Request) -> Result<Reply> {
    let group = request.text("group")?;
    if !is_declared(session, group, &retry_topic(group)).await?
        && (setting(session, group, DELETED).is_some() || topics_of(session, group).await?.is_empty())
    {
        return Err(undeclared(group));
    }
    Ok(Reply::json(describe(session, group)))
}

/// Reports on the topics that the user may read, with one of their groups or all.
async fn reports(session: &Session, group: Option<&str>) -> Result<Vec<TopicReport>> {
    let mut reports = Vec::new();
    for topic in session.topics().names() {
        match session.topics().report(&topic, group).await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid) => {}
            report => reports.push(report?),
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(reports)
}

async fn topics_of(session: &Session, group: &str) -> Result<Vec<Arc<str>>> {
    let reports = reports(session, Some(group)).await?;
    Ok(reports.into_iter().filter(|topic| !topic.groups.is_empty()).map(|topic| topic.name).collect())
}

pub(crate) async fn topics(session: &Session, request: &Request) -> Result<Reply> {
    Ok(Reply::json(json!({"topicList": topics_of(session, request.text("group")?).await?})))
}

pub(crate) async fn all_settings(session: &Session) -> Result<Reply> {
    let online = session.topics().members(Role::Consumer, None).await?;
    let mut names: BTreeSet<_> = online.iter().map(|member| member.group.to_string()).collect();
    for topic in reports(session, None).await? {
        names.extend(group_of_retries(&topic.name).map(str::to_owned));
        names.extend(topic.groups.into_iter().map(|group| group.name));
    }
    names.retain(|name| setting(session, name, DELETED).is_none());
    let table: serde_json::Map<_, _> = names.into_iter().map(|name| (name.clone(), describe(session, &name))).collect();
    Ok(Reply::json(json!({"subscriptionGroupTable": table, "dataVersion": data_version(session)})))
}

pub(crate) async fn of_topic(session: &Session, request: &Request) -> Result<Reply> {
    let topic = request.text("topic")?;
    let mut names: BTreeSet<_> = match group_of_retries(topic) {
        Some(group) => [group.to_owned()].into(),
        None => session.topics().report(topic, None).await?.groups.into_iter().map(|group| group.name).collect(),
    };
    let online = session.topics().members(Role::Consumer, None).await?;
    names
        .extend(online.iter().filter(|it| it.topics.iter().any(|other| other == topic)).map(|it| it.group.to_string()));
    Ok(Reply::json(json!({"groupList": names})))
}

/// The group's offsets and retries go only with `cleanOffset`, as its offsets do in RocketMQ.
pub(crate) async fn delete(session: &Session, request: &Request) -> Result<Reply> {
    let group = request.text("groupName")?;
    if request.is_set("cleanOffset") || request.is_set("removeOffset") {
        for topic in topics_of(session, group).await? {
            session.topics().delete_group(&topic, group).await?;
        }
    } else if !session.listener.settings.auto_create_groups && !topics_of(session, group).await?.is_empty() {
        let mark = |arguments: &mut Table| drop(arguments.insert(DELETED.into(), true.into()));
        return change_settings(session, group, mark).await.map(|()| Reply::success());
    }
    topics::delete_if_topic(session, &retry_topic(group)).await.map(|()| Reply::success())
}

pub(crate) async fn progress(session: &Session, request: &Request) -> Result<Reply> {
    let group = request.text("consumerGroup")?;
    let topics = match (request.optional("topicList"), request.optional("topic")) {
        (None, None) => topics_of(session, group).await?,
        (list, one) => {
            list.or(one).into_iter().flat_map(|all| all.split(';')).filter(|it| !it.is_empty()).map(Arc::from).collect()
        }
    };
    let (mut rows, mut pulled) = (Vec::new(), 0);
    for topic in topics.iter().filter(|topic| group_of_retries(topic).is_none()) {
        pulled += session.topics().recent(topic, Some(group)).await?.minute;
        for (queue, report) in (0..).zip(session.topics().partitions(topic, Some(group)).await?) {
            let (committed, at) = (report.committed.unwrap_or(0), report.committed_arrival.unwrap_or(0));
            let row = json!({
                "brokerOffset": report.offsets.end, "consumerOffset": committed, "pullOffset": committed, "lastTimestamp": at,
            });
            rows.push((queue_name(session, topic, queue), row));
        }
    }
    Ok(Reply::bytes(format!(
        r#"{{"consumeTps":{},"offsetTable":{}}}"#,
        json!(pulled as f64 / 60.0),
        table_by_queue(rows)
    )))
}

pub(crate) async fn all_offsets(session: &Session) -> Result<Reply> {
    let mut table = serde_json::Map::new();
    for topic in reports(session, None).await?.into_iter().filter(|topic| topic.is_partitioned) {
        for group in topic.groups {
            let queues = session.topics().partitions(&topic.name, Some(&group.name)).await?.into_iter().enumerate();
            let offsets = queues.map(|(queue, report)| (queue.to_string(), report.committed.unwrap_or(0)));
            table.insert(format!("{}@{}", topic.name, group.name), offsets.collect());
        }
    }
    Ok(Reply::json(json!({"offsetTable": table})))
}

/// How many messages wait outside the queues, by the topic that they will come through.
pub(crate) async fn waiting(session: &Session) -> Result<Reply> {
    let mut counts = BTreeMap::<_, u64>::new();
    for topic in reports(session, None).await? {
        counts.insert(topic.name.to_string(), topic.delayed);
        for group in topic.groups.iter().filter(|_| topic.is_partitioned) {
            let queues = session.topics().partitions(&topic.name, Some(&group.name)).await?;
            let ahead: u64 = queues.iter().map(|it| it.offsets.end.saturating_sub(it.committed.unwrap_or(0))).sum();
            *counts.entry(retry_topic(&group.name)).or_default() += group.lag.saturating_sub(ahead);
        }
    }
    let now = session.broker().date();
    let rows = counts.into_iter().filter(|&(_, count)| count > 0);
    let table: serde_json::Value =
        rows.map(|(topic, count)| (topic, json!({"count": count, "timeStamp": now}))).collect();
    Ok(Reply::json(json!({"timingCount": table, "dataVersion": data_version(session)})))
}

pub(crate) async fn reset(session: &Session, request: &Request) -> Result<Reply> {
    let (topic, group, topics) = (request.text("topic")?, request.text("group")?, session.topics());
    let start = request
        .optional_number::<i64>("timestamp")?
        .and_then(|time| time.try_into().ok())
        .map_or(Start::Next, Start::Time);
    let only = request.optional_number::<i32>("queueId")?.and_then(|queue| u16::try_from(queue).ok());
    if topics.spec(&retry_topic(group)).is_ok() {
        topics.configure_group(topic, group, None, None).await?;
    }
    topics.spec(topic)?;
    let reset = match (only, request.optional_number::<i64>("offset")?.and_then(|offset| offset.try_into().ok())) {
        (None, _) => topics.reset_group(topic, group, start).await.map(drop),
        (Some(queue), Some(offset)) => topics.reset_partition(topic, group, (queue, offset)).await,
        (Some(queue), None) => {
            topics.reset_partition(topic, group, (queue, topics.offset_in(topic, queue, start).await?)).await
        }
    };
    reset.map_err(|error| Refusal::recode(error, Code::NoTopic, Code::NoGroup))?;
    let reports = (0..)
        .zip(topics.partitions(topic, Some(group)).await?)
        .filter(|(queue, _)| only.is_none_or(|only| only == *queue));
    let rows = reports.map(|(queue, report)| (queue_name(session, topic, queue), json!(report.committed.unwrap_or(0))));
    Ok(Reply::bytes(format!(r#"{{"offsetTable":{}}}"#, table_by_queue(rows))))
}

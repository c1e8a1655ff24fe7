//! The name server's answers. There is one broker, and every node of a cluster gives its own address for it.

use serde_json::{Value, json};

use crate::admin::topics::{self, INHERIT, READ, WRITE};
use crate::codec::reply::Reply;
use crate::dispatch::Request;
use crate::fault::{Code, Refusal, Result};
use crate::names::{TEMPLATE_TOPIC, group_of_retries};
use crate::session::Session;

#[derive(Clone, Copy)]
pub(crate) struct Queues {
    pub readable: u16,
    pub writable: u16,
    pub perm: u8,
}

pub(crate) fn reply_topic(session: &Session) -> String {
    format!("{}_REPLY_TOPIC", session.listener.settings.cluster_name)
}

pub(crate) async fn queues_of(session: &Session, topic: &str) -> Result<Queues> {
    let one = Queues { readable: 1, writable: 1, perm: READ | WRITE };
    if topic == TEMPLATE_TOPIC && session.broker().options().topics.auto_create {
        let most = session.listener.settings.max_auto_partitions;
        return Ok(Queues { readable: most, writable: most, perm: READ | WRITE | INHERIT });
    }
    if group_of_retries(topic).is_some() || topic == reply_topic(session) {
        return Ok(one);
    }
    match session.topics().partition_counts(topic).await {
        Ok(counts) => {
            Ok(Queues { readable: counts.readable, writable: counts.writable, perm: topics::perm(session, topic) })
        }
        // Tools find a cluster's brokers by the route of its name.
        Err(_) if topic == session.listener.settings.cluster_name => Ok(one),
        Err(error) => Err(Refusal::recode(error, Code::BadParameter, Code::NoTopic)),
    }
}

fn broker_data(session: &Session) -> Value {
    let cluster = &session.listener.settings.cluster_name;
    json!({"cluster": cluster, "brokerName": session.broker_name(), "brokerAddrs": {"0": session.address}})
}

pub(crate) async fn route(session: &Session, request: &Request) -> Result<Reply> {
    let Queues { readable, writable, perm } = queues_of(session, request.text("topic")?).await?;
    let queues = json!({
        "brokerName": session.broker_name(),
        "perm": perm,
        "readQueueNums": readable,
        "writeQueueNums": writable,
        "topicSysFlag": 0,
    });
    Ok(Reply::json(json!({"brokerDatas": [broker_data(session)], "queueDatas": [queues], "filterServerTable": {}})))
}

pub(crate) fn cluster(session: &Session) -> Reply {
    let (name, cluster) = (session.broker_name(), &session.listener.settings.cluster_name);
    Reply::json(json!({"brokerAddrTable": {name: broker_data(session)}, "clusterAddrTable": {cluster: [name]}}))
}

/// A queue as requests and answers name it.
pub(crate) fn queue_name(session: &Session, topic: &str, queue: impl Into<i32>) -> Value {
    json!({"brokerName": session.broker_name(), "queueId": queue.into(), "topic": topic})
}

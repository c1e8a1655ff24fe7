//! The locks that an orderly consumer takes on its queues.

use std::collections::BTreeMap;

use crossdock_core::topics::GroupMember;
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::json;

use crate::admin::groups;
use crate::codec::reply::Reply;
use crate::dispatch::Request;
use crate::fault::Result;
use crate::names::group_of_retries;
use crate::route::queue_name;
use crate::session::Session;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Locks {
    pub consumer_group: String,
    client_id: String,
    mq_set: Vec<Queue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Queue {
    topic: String,
    queue_id: u16,
}

impl Locks {
    fn member(&self) -> GroupMember<'_> {
        GroupMember { group: &self.consumer_group, name: &self.client_id }
    }

    pub(crate) fn by_topic(&self) -> BTreeMap<&str, Vec<u16>> {
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        self.mq_set.iter().for_each(|queue| by_topic.entry(&*queue.topic).or_default().push(queue.queue_id));
        by_topic
    }
}

/// A topic whose locks cannot be taken is left out of the answer, so that the others are renewed all the same.
pub(crate) async fn lock(session: &Session, request: &Request) -> Result<Reply> {
    let locks: Locks = request.json()?;
    let member = locks.member();
    let lock = |(topic, queues): (_, Vec<u16>)| async move {
        // Each retry has a lease of its own.
        let held = match group_of_retries(topic) {
            Some(_) => queues,
            None if !groups::is_declared(session, member.group, topic).await.unwrap_or(false) => Vec::new(),
            None => session.topics().lock(topic, member, queues).await.unwrap_or_else(|error| {
                session.client.log_error("refusing a RocketMQ lock", error);
                Vec::new()
            }),
        };
        held.into_iter().map(move |queue| queue_name(session, topic, queue))
    };
    let locking: Vec<_> = locks.by_topic().into_iter().map(lock).collect();
    let held: Vec<_> = join_all(locking).await.into_iter().flatten().collect();
    Ok(Reply::json(json!({"lockOKMQSet": held})))
}

pub(crate) async fn unlock(session: &Session, request: &Request) -> Result<Reply> {
    let locks: Locks = request.json()?;
    for (topic, queues) in locks.by_topic() {
        if group_of_retries(topic).is_none() {
            session.topics().unlock(topic, locks.member(), queues).await?;
        }
    }
    Ok(Reply::success())
}

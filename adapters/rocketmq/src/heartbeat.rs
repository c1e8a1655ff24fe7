//! Heartbeats, by which a client joins its groups, and leaving a group.

use std::sync::Arc;

use crossdock_core::topics::{Member, Role};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::codec::frame::Frame;
use crate::codec::reply::Reply;
use crate::connection::Connection;
use crate::consume::filters;
use crate::fault::Result;
use crate::names::group_of_retries;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Heartbeat {
    #[serde(rename = "clientID")]
    client_id: Arc<str>,
    producer_data_set: Option<Vec<GroupData>>,
    pub consumer_data_set: Option<Vec<GroupData>>,
}

/// What a client says about its part in one group. The core keeps it as JSON, for the other connections.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GroupData {
    pub group_name: String,
    // These three are names, or from the C++ client numbers.
    pub consume_type: Value,
    pub message_model: Value,
    pub consume_from_where: Value,
    pub subscription_data_set: Option<Vec<Subscription>>,
    /// From the header.
    pub language: String,
    pub version: i32,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Subscription {
    pub topic: String,
    pub sub_string: Option<String>,
    pub expression_type: Option<String>,
    /// Only tools look at it.
    pub tags_set: Option<Vec<String>>,
}

impl GroupData {
    pub(crate) fn of(member: &Member) -> Self {
        serde_json::from_slice(&member.details).unwrap_or_default()
    }

    pub(crate) fn subscriptions(&self) -> &[Subscription] {
        self.subscription_data_set.as_deref().unwrap_or_default()
    }
}

impl Connection {
    pub(crate) fn heartbeat(&mut self, frame: &Frame<'_>) -> Result<Reply> {
        let Heartbeat { client_id, producer_data_set, consumer_data_set } = frame.json()?;
        for data in producer_data_set.unwrap_or_default() {
            self.join(Role::Producer, &client_id, data, frame)?;
        }
        for data in consumer_data_set.unwrap_or_default() {
            let selectors = data.subscriptions().iter().filter(|it| group_of_retries(&it.topic).is_none());
            let selectors = selectors.map(|it| (it.topic.clone(), filters::selector_of(it))).collect();
            let (name, is_broadcast) =
                (data.group_name.clone(), data.message_model == "BROADCASTING" || data.message_model == 0);
            self.join(Role::Consumer, &client_id, data, frame)?;
            self.session
                .with_group(&name, |group| (group.is_broadcast, group.subscriptions) = (is_broadcast, selectors));
        }
        self.session.state.lock().client_id = client_id;
        self.session.has_heartbeat.notify_waiters();
        Ok(Reply::success())
    }

    pub(crate) fn join(&mut self, role: Role, client_id: &str, mut data: GroupData, frame: &Frame<'_>) -> Result<()> {
        (data.language, data.version) =
            (frame.language[..frame.language.floor_char_boundary(64)].into(), frame.version);
        let topics = data.subscriptions().iter().map(|it| it.topic.clone()).filter(|it| group_of_retries(it).is_none());
        let details = serde_json::to_vec(&data).unwrap_or_default();
        Ok(self.roster.join(role, &data.group_name, client_id, topics.collect(), details.into())?)
    }

    pub(crate) fn unregister(&mut self, frame: &Frame<'_>) {
        frame.optional("producerGroup").inspect(|group| self.roster.leave(Role::Producer, group));
        let group = frame.optional("consumerGroup").unwrap_or_default().to_owned();
        self.roster.leave(Role::Consumer, &group);
        let session = self.session.clone();
        self.call(frame.asker(), async move {
            session.leave_group(&group).await;
            Ok(Reply::success())
        });
    }
}

//! Route and assignment queries. A topic has one queue, at this broker. Every member of a consumer group is assigned
//! that queue, since members share it message by message.

use super::Result;
use super::call::Call;
use super::fault::refusal;
use crate::rocketmq_v2::{Broker, Code, Endpoints, MessageQueue, MessageType, Permission, Resource, Status};

const TYPES: [MessageType; 4] = [MessageType::Normal, MessageType::Fifo, MessageType::Delay, MessageType::Transaction];

/// The client goes on at the address that it used, which behind a proxy or a forwarded port only it knows.
pub(super) async fn queue(call: &Call, topic: Option<Resource>, endpoints: Option<Endpoints>) -> Result<MessageQueue> {
    let (mut client, name) = call.open_for_topic(topic.as_ref())?;
    if endpoints.as_ref().is_none_or(|endpoints| endpoints.addresses.is_empty()) {
        return Err(Status::new(Code::IllegalAccessPoint, "the request must name the address that the client used"));
    }
    client.open_topic(name).await.map_err(refusal)?;
    Ok(MessageQueue {
        topic,
        id: 0,
        permission: Permission::ReadWrite.into(),
        broker: Some(Broker { name: "crossdock".into(), id: 0, endpoints }),
        accept_message_types: TYPES.map(i32::from).into(),
    })
}

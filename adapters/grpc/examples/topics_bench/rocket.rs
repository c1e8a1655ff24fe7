//! Numbered messages over RocketMQ's protocol.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use crossdock_grpc::rocketmq_v2::messaging_service_client::MessagingServiceClient;
use crossdock_grpc::rocketmq_v2::receive_message_response::Content;
use crossdock_grpc::rocketmq_v2::*;
use tokio::task::JoinSet;
use tonic::transport::{Channel, Endpoint};

use crate::Result;

pub(crate) const BATCH: u64 = 256;
pub(crate) const BODY_LEN: usize = 100;

/// Calls that are under way at once, in each direction.
pub(crate) const CALLS: u64 = 8;

pub(crate) fn body(number: u64) -> Vec<u8> {
    format!("{number:020}").repeat(BODY_LEN / 20).into()
}

pub(crate) fn id(number: u64) -> String {
    format!("{number:034X}")
}

pub(crate) fn key(number: u64) -> String {
    format!("order-{number}")
}

fn resource(name: &str) -> Option<Resource> {
    Some(Resource { name: name.into(), ..Resource::default() })
}

fn check(status: Option<Status>) -> Result<()> {
    match status.unwrap_or_default() {
        status if status.code() == Code::Ok => Ok(()),
        status => Err(format!("refused with {:?}: {}", status.code(), status.message).into()),
    }
}

#[derive(Clone)]
pub(crate) struct Rocket {
    stub: MessagingServiceClient<Channel>,
    topic: &'static str,
}

impl Rocket {
    pub(crate) async fn connect(address: &str, topic: &'static str) -> Result<Self> {
        let channel = Endpoint::from_shared(format!("http://{address}"))?.connect().await?;
        Ok(Self { stub: MessagingServiceClient::new(channel), topic })
    }

    /// Returns once all are confirmed.
    pub(crate) async fn send_all(&self, numbers: Range<u64>) -> Result<()> {
        let mut senders = JoinSet::new();
        for first in (0..CALLS).map(|call| numbers.start + call * BATCH) {
            let mut rocket = self.clone();
            let end = numbers.end;
            senders.spawn(async move {
                for start in (first..end).step_by((CALLS * BATCH) as usize) {
                    rocket.send(start..end.min(start + BATCH)).await?;
                }
                Ok(())
            });
        }
        senders.join_all().await.into_iter().collect()
    }

    async fn send(&mut self, numbers: Range<u64>) -> Result<()> {
        let born_timestamp = Some(SystemTime::now().into());
        let message = |number| Message {
            topic: resource(self.topic),
            body: body(number).into(),
            system_properties: Some(SystemProperties {
                message_id: id(number),
                tag: Some("paid".into()),
                keys: vec![key(number)],
                born_timestamp,
                ..SystemProperties::default()
            }),
            ..Message::default()
        };
        let messages: Vec<_> = numbers.map(message).collect();
        let count = messages.len();
        let reply = self.stub.send_message(SendMessageRequest { messages }).await?.into_inner();
        check(reply.status)?;
        if reply.entries.len() == count { Ok(()) } else { Err("a message got no result".into()) }
    }

    /// Receives and acknowledges the numbers below `count`, each exactly once.
    pub(crate) async fn receive_all(&self, count: u64) -> Result<()> {
        let seen: Arc<[AtomicBool]> = (0..count).map(|_| AtomicBool::new(false)).collect();
        let acknowledged = Arc::new(AtomicU64::new(0));
        let mut receivers = JoinSet::<Result<()>>::new();
        for _ in 0..CALLS {
            let mut rocket = self.clone();
            let seen = seen.clone();
            let acknowledged = acknowledged.clone();
            receivers.spawn(async move {
                while acknowledged.load(Relaxed) < count {
                    acknowledged.fetch_add(rocket.receive(&seen).await?, Relaxed);
                }
                Ok(())
            });
        }
        // The first to end has seen the last acknowledgement, or a fault.
        receivers.join_next().await.ok_or("no receiver")??
    }

    async fn receive(&mut self, seen: &[AtomicBool]) -> Result<u64> {
        let topic = resource(self.topic);
        let group = resource("bench");
        let asked = ReceiveMessageRequest {
            group: group.clone(),
            message_queue: Some(MessageQueue { topic: topic.clone(), ..MessageQueue::default() }),
            batch_size: BATCH as i32,
            invisible_duration: Duration::from_secs(60).try_into().ok(),
            ..ReceiveMessageRequest::default()
        };
        let mut replies = self.stub.receive_message(asked).await?.into_inner();
        let mut entries = Vec::new();
        while let Some(reply) = replies.message().await? {
            match reply.content {
                Some(Content::Status(status)) => check(Some(status))?,
                Some(Content::Message(message)) => entries.push(verify(message, seen)?),
                _ => {}
            }
        }
        let count = entries.len() as u64;
        check(self.stub.ack_message(AckMessageRequest { topic, group, entries }).await?.into_inner().status)?;
        Ok(count)
    }
}

fn verify(message: Message, seen: &[AtomicBool]) -> Result<AckMessageEntry> {
    let system = message.system_properties.unwrap_or_default();
    let number = u64::from_str_radix(&system.message_id, 16)?;
    let is_new = seen.get(number as usize).is_some_and(|seen| !seen.swap(true, Relaxed));
    if !is_new || message.body != body(number) || system.keys != [key(number)] {
        return Err(format!("message {number} is unknown, repeated or changed").into());
    }
    Ok(AckMessageEntry { message_id: system.message_id, receipt_handle: system.receipt_handle.unwrap_or_default() })
}

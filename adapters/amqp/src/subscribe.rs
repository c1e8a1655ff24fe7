//! `basic.consume`, `basic.cancel` and `basic.get`.

use std::hash::{BuildHasher, RandomState};

use amq_protocol::protocol::basic::{self, AMQPMethod as Method};
use crossdock_core::{ConsumeOptions, ConsumerId};

use crate::codec::table;
use crate::connection::Connection;
use crate::dispatch::not_for_servers;
use crate::fault::{Code, Fault};

pub(crate) const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// A consumer, as its deliveries need it.
pub(crate) struct Subscription {
    pub channel: u16,
    pub tag: String,
    pub auto_ack: bool,
    /// The prefetch limit that the consumer started with.
    pub prefetch: u16,
}

impl Connection {
    pub(crate) async fn handle_basic_method(&mut self, number: u16, method: Method) -> Result<Option<Method>, Fault> {
        match method {
            Method::Qos(qos) => self.set_prefetch(number, &qos).map(|()| Some(Method::QosOk(basic::QosOk {}))),
            Method::Consume(consume) => self.consume(number, consume).await,
            Method::Cancel(basic::Cancel { consumer_tag, nowait }) => {
                if let Some(&consumer) = self.channels.get(number)?.consumers.get(consumer_tag.as_str()) {
                    self.client.unsubscribe(consumer);
                    // Deliveries that are already on their way go out before `cancel-ok`.
                    self.client.catch_up().await;
                    self.drain_events()?;
                    self.remove_consumer(consumer);
                }
                Ok((!nowait).then_some(Method::CancelOk(basic::CancelOk { consumer_tag })))
            }
            Method::Get(get) => {
                let queue = self.channels.get(number)?.queue_name(get.queue.as_str())?;
                match self.client.fetch(&queue, get.no_ack).await? {
                    Some(fetched) => self.send_fetched(number, &fetched, get.no_ack).map(|()| None),
                    None => {
                        self.channels.get(number)?.counters.fetched_empty += 1;
                        Ok(Some(Method::GetEmpty(basic::GetEmpty {})))
                    }
                }
            }
            Method::Recover(recover) => {
                self.recover(number, recover.requeue).map(|()| Some(Method::RecoverOk(basic::RecoverOk {})))
            }
            Method::RecoverAsync(recover) => self.recover(number, recover.requeue).map(|()| None),
            // Some clients answer the broker's `basic.cancel`.
            Method::CancelOk(_) => Ok(None),
            _ => Err(not_for_servers()),
        }
    }

    async fn consume(&mut self, number: u16, consume: basic::Consume) -> Result<Option<Method>, Fault> {
        let channel = self.channels.get(number)?;
        let tag = match consume.consumer_tag.as_str() {
            "" => format!("amq.ctag-{:016x}", RandomState::new().hash_one(number)),
            tag if channel.consumers.contains_key(tag) => {
                return Err(Code::NotAllowed.because(format!("attempt to reuse consumer tag '{tag}'")));
            }
            tag => tag.to_owned(),
        };
        let takes_replies = consume.queue.as_str() == DIRECT_REPLY_TO;
        let queue = match takes_replies {
            false => channel.queue_name(consume.queue.as_str())?,
            true if !consume.no_ack => {
                return Err(Code::PreconditionFailed.because("reply consumer cannot acknowledge: set no_ack"));
            }
            true if channel.replies.is_some() => {
                return Err(Code::PreconditionFailed.because("reply consumer already set"));
            }
            true => self.client.declare_reply_queue().await?,
        };
        let mut options = ConsumeOptions::default();
        options.name = tag.clone();
        options.auto_ack = consume.no_ack;
        options.exclusive = consume.exclusive;
        options.prefetch = channel.prefetch.into();
        options.shared_credit = channel.shared_credit.clone();
        let arguments = table::from_method(&consume.arguments);
        options.read_arguments(&arguments)?;
        let consumer = self.client.subscribe(&queue, options).await?;
        channel.update_listing(|state| drop(state.consumers.insert(consumer, arguments)));
        if takes_replies {
            channel.replies = Some((consumer, queue));
        }
        channel.consumers.insert(tag.clone(), consumer);
        channel.prefetch_scope.note_consume();
        let answer = basic::ConsumeOk { consumer_tag: tag.as_str().into() };
        let subscription = Subscription { channel: number, tag, auto_ack: consume.no_ack, prefetch: channel.prefetch };
        self.subscriptions.insert(consumer, subscription);
        Ok((!consume.nowait).then_some(Method::ConsumeOk(answer)))
    }

    /// Removes a consumer that has ended, and for which nothing more will come.
    pub(crate) fn remove_consumer(&mut self, consumer: ConsumerId) -> Option<Subscription> {
        let subscription = self.subscriptions.remove(&consumer)?;
        let channel = self.channels.find(subscription.channel)?;
        channel.consumers.remove(&subscription.tag);
        channel.update_listing(|state| drop(state.consumers.remove(&consumer)));
        channel.replies.take_if(|(replies, _)| *replies == consumer);
        Some(subscription)
    }
}

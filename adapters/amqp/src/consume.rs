//! Consumers, `basic.get`, and settling what they were given.

use std::hash::{BuildHasher, RandomState};

use amq_protocol::protocol::basic::{self, AMQPMethod as Method};
use crossdock_core::{ConsumeOptions, ConsumerId, Outcome};

use crate::channel::Mode;
use crate::deliver::Subscription;
use crate::fault::{Code, Fault};
use crate::frame::{ACK, Frame, REJECT};
use crate::session::{Session, not_for_servers};
use crate::table;

pub(crate) const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

impl Session {
    /// `basic.ack`, `basic.nack` and `basic.reject`: a tag and some bits.
    #[inline]
    pub(crate) fn handle_settlement(&mut self, frame: Frame<'_>) -> Result<(), Fault> {
        let Ok([_, _, _, _, tag @ .., bits]) = <[u8; 13]>::try_from(frame.payload) else {
            return Err(Code::FrameError.because("the fields of an acknowledgement are malformed"));
        };
        let negative = |requeue| if requeue { Outcome::Requeue } else { Outcome::Reject };
        let (multiple, outcome) = match frame.method_id() {
            ACK => (bits & 1 != 0, Outcome::Ack),
            REJECT => (false, negative(bits & 1 != 0)),
            _ => (bits & 1 != 0, negative(bits & 2 != 0)),
        };
        self.settle(frame.channel, u64::from_be_bytes(tag), multiple, outcome)
    }

    #[inline]
    fn settle(&mut self, number: u16, tag: u64, multiple: bool, outcome: Outcome) -> Result<(), Fault> {
        let channel = self.channels.get(number)?;
        let mut settle = |tag, lease| {
            channel.counters.acked += u64::from(outcome == Outcome::Ack);
            match &mut channel.mode {
                Mode::Transacting(open) => open.settles.push((tag, lease, outcome)),
                _ => self.client.settle(lease, outcome),
            }
        };
        let unknown = || Code::PreconditionFailed.because(format!("unknown delivery tag {tag}"));
        if !multiple {
            settle(tag, channel.unacked.remove(tag).ok_or_else(unknown)?);
            return Ok(());
        }
        if tag != 0 && !channel.unacked.contains(tag) {
            return Err(unknown());
        }
        while let Some((tag, lease)) = channel.unacked.pop_through(if tag == 0 { u64::MAX } else { tag }) {
            settle(tag, lease);
        }
        Ok(())
    }

    pub(crate) async fn handle_basic_method(&mut self, number: u16, method: Method) -> Result<Option<Method>, Fault> {
        match method {
            Method::Qos(qos) => self.set_prefetch(number, &qos).map(|()| Some(Method::QosOk(basic::QosOk {}))),
            Method::Consume(consume) => self.consume(number, consume).await,
            Method::Cancel(basic::Cancel { consumer_tag, nowait }) => {
                if let Some(&consumer) = self.channels.get(number)?.consumers.get(consumer_tag.as_str()) {
                    self.client.unsubscribe(consumer);
                    // What it was already given goes out before the answer.
                    self.client.catch_up().await;
                    self.drain_events()?;
                    self.forget(consumer);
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
            // Some clients answer a cancel that came from us.
            Method::CancelOk(_) => Ok(None),
            _ => Err(not_for_servers()),
        }
    }

    fn recover(&mut self, number: u16, requeue: bool) -> Result<(), Fault> {
        if !requeue {
            return Err(Code::NotImplemented.because("requeue=false"));
        }
        let channel = self.channels.get(number)?;
        while let Some((_, lease)) = channel.unacked.pop_through(u64::MAX) {
            self.client.settle(lease, Outcome::Requeue);
        }
        Ok(())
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
        let mut terms = ConsumeOptions::default();
        terms.name = tag.clone();
        (terms.auto_ack, terms.exclusive) = (consume.no_ack, consume.exclusive);
        (terms.prefetch, terms.shared_credit) = (channel.prefetch.into(), channel.shared_credit.clone());
        let arguments = table::from_method(&consume.arguments);
        terms.read_arguments(&arguments)?;
        let consumer = self.client.subscribe(&queue, terms).await?;
        channel.list(|state| drop(state.consumers.insert(consumer, arguments)));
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

    /// The consumer has ended, and nothing more will come for it.
    pub(crate) fn forget(&mut self, consumer: ConsumerId) -> Option<Subscription> {
        let subscription = self.subscriptions.remove(&consumer)?;
        let channel = self.channels.find(subscription.channel)?;
        channel.consumers.remove(&subscription.tag);
        channel.list(|state| drop(state.consumers.remove(&consumer)));
        channel.replies.take_if(|(replies, _)| *replies == consumer);
        Some(subscription)
    }
}

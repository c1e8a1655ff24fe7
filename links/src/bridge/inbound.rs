//! What comes from the remote broker. A message is acknowledged there only once it is safe here.

use anyhow::Result;
use crossdock_mqtt::client::{self, Ack, Message, Qos, check_topic, describe_code, is_system_topic, write_unsubscribe};
use tokio::time::Instant;

use super::echoes::Echoes;
use super::exchanges::{Id, Stage};
use super::session::{Reply, Session};
use super::{Topic, topics};

/// The SUBSCRIBE or UNSUBSCRIBE of the bridge's topic with index N has this identifier minus N.
const FIRST_TOPIC_ID: u16 = u16::MAX;

/// So that those identifiers stay clear of the messages'.
pub(super) const MAX_TOPICS: usize = 1000;

impl Session<'_> {
    /// Each topic gets a packet of its own, since some brokers take only a few in one.
    pub(super) fn subscribe(&mut self) {
        // Without a subscription, what was sent so far does not come back.
        if let Some(echoes) = self.echoes.as_mut().filter(|_| !self.connack.session_present) {
            *echoes = Echoes::default();
        }
        let (bridge, out) = (self.bridge, &mut self.output);
        let incoming = || bridge.topics.iter().filter(|topic| topic.comes_in());
        for (topic, id) in bridge.topics.iter().zip((1..=FIRST_TOPIC_ID).rev()) {
            let filter = &topic.remote.filter;
            // The last subscription to a filter replaces the others.
            match incoming().filter(|other| other.remote.filter == *filter).map(|other| other.qos).max() {
                Some(qos) if topic.comes_in() => {
                    client::write_subscribe(id, filter.as_str(), qos, bridge.version, out);
                    self.awaited_subacks += 1;
                }
                None if bridge.unsubscribe && self.connack.session_present => {
                    write_unsubscribe(id, filter.as_str(), bridge.version, out);
                }
                _ => {}
            }
        }
    }

    pub(super) fn handle_suback(&mut self, id: u16, code: u8) {
        self.awaited_subacks = self.awaited_subacks.saturating_sub(1);
        if let Some(Topic { remote, .. }) =
            self.bridge.topics.get(usize::from(FIRST_TOPIC_ID - id)).filter(|_| code >= 0x80)
        {
            let filter = remote.filter.as_str();
            self.report_refusal(format!(
                "the remote broker refuses the subscription '{filter}': {}",
                describe_code(code)
            ));
        }
    }

    pub(super) fn handle_publish(&mut self, mut message: Message<'_>, id: u16) -> Result<()> {
        self.active_at = Instant::now();
        let qos = message.qos;
        if qos == Qos::Two && self.exchanges.stage(Id::In(id)).is_some() {
            self.reply_when_stored(Reply::Ack(Ack::PubRec, id));
            return Ok(());
        }
        // A retained message that a subscription brings is never an echo.
        let is_echo = !message.retain && self.echoes.as_mut().is_some_and(|echoes| echoes.take(&message));
        // The remote broker may still have subscriptions from earlier settings.
        let Some((topic, _)) = topics::inward(&self.bridge.topics, &message.topic).filter(|_| !is_echo) else {
            self.pass_over(qos, id, None);
            return Ok(());
        };
        if check_topic(&topic).is_err() || is_reserved(&topic) {
            self.pass_over(qos, id, Some(format!("this broker takes no message for '{topic:.200}'")));
            return Ok(());
        }
        message.topic = topic.into_owned().into();
        if let Err(error) = self.client.check_size(message.payload.len() as u64) {
            self.pass_over(qos, id, Some(error.to_string()));
            return Ok(());
        }
        self.link.status.count_received();
        self.publish(&message, id)
    }

    fn publish(&mut self, message: &Message<'_>, id: u16) -> Result<()> {
        let Self { client, replies, queue, .. } = self;
        let ack = ack_for(message.qos);
        // The message's own confirm does not cover rows, so a barrier in front of its reply waits for them.
        let has_rows = ack.is_some() && (message.retain || message.qos == Qos::Two);
        let token = ack.map(|_| replies.next_token() + u64::from(has_rows));
        message.with_draft(self.bridge.author(), |draft| {
            if message.qos == Qos::Two {
                client.stored_state().tie_next_publish(queue)?;
            }
            if message.retain { client.retained().publish(draft, token) } else { client.publish(draft, token) }
        })?;
        let barrier = has_rows.then(|| replies.push_unconfirmed(Reply::Barrier));
        if let Some(ack) = ack {
            replies.push_unconfirmed(Reply::Ack(ack, id));
        }
        if message.qos == Qos::Two {
            self.exchanges.set(client, Id::In(id), Some(Stage::Received))?;
        }
        if let Some(token) = barrier {
            client.confirm_when_synced(token);
        }
        Ok(())
    }

    /// Acknowledges a message that is not published here. Otherwise it would come again for ever.
    pub(super) fn pass_over(&mut self, qos: Qos, id: u16, reason: Option<String>) {
        if let Some(ack) = ack_for(qos) {
            self.replies.push_ready(Reply::Ack(ack, id));
        }
        if let Some(reason) = reason {
            self.report_refusal(reason);
        }
    }

    /// PUBREL. The remote broker may use the identifier again after the answer, so a crash must not bring it back.
    pub(super) fn handle_release(&mut self, id: u16) -> Result<()> {
        self.exchanges.set(&mut self.client, Id::In(id), None)?;
        self.reply_when_stored(Reply::Ack(Ack::PubComp, id));
        Ok(())
    }

    /// A full queue has turned a message away. It stays unacknowledged, and the next connection brings it again.
    pub(super) fn handle_refusal(&mut self, token: u64) -> Result<()> {
        if let Some(&Reply::Ack(Ack::PubRec, id)) = self.replies.refuse(token) {
            self.exchanges.set(&mut self.client, Id::In(id), None)?;
        }
        Ok(())
    }
}

fn ack_for(qos: Qos) -> Option<Ack> {
    match qos {
        Qos::Zero => None,
        Qos::One => Some(Ack::PubAck),
        Qos::Two => Some(Ack::PubRec),
    }
}

/// Under `$SYS`, another broker may speak only of its bridges.
fn is_reserved(topic: &str) -> bool {
    is_system_topic(topic) && !(topic.starts_with("$SYS/broker/connection/") && topic.ends_with("/state"))
}

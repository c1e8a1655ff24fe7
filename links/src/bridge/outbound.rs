//! What goes to the remote broker. A message leaves the queue only once it is acknowledged there.
//!
//! The bridge also has messages of its own to send: its state, this node's `$SYS` topics, and with each connection the
//! retained messages that its topics match.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use crossdock_core::{Delivery, Lease, Outcome, Retained};
use crossdock_mqtt::Figures;
use crossdock_mqtt::client::{Ack, ConnAck, EXCHANGE, Message, Qos, Version, check_topic, describe_code};
use foldhash::{HashMap, HashSet};
use tokio::sync::watch;
use tokio::time::Instant;
use twox_hash::XxHash3_64;

use super::exchanges::{Id, Stage};
use super::session::{Reply, Session};
use super::{Bridge, Notifications, Start, topics};

/// A queued message's packet identifier follows from its sequence number, so it is the same on every connection.
const QUEUE_IDS: u64 = 32_767;

/// The identifiers of the bridge's own messages.
const OWN_IDS: Range<u16> = 32_768..64_000;

const MAX_SENT_RETAINED: usize = 100_000;

/// The reason codes of refusals that may pass: packet identifier in use, and quota exceeded.
const PASSING_REFUSALS: [u8; 2] = [0x91, 0x97];

pub(super) struct Outbound {
    /// Deliveries that wait for room. No more are asked for until they are sent.
    pub waiting: VecDeque<Delivery>,
    /// The messages that the remote broker has not finished with. One from the queue has its lease until it is safe there.
    in_flight: HashMap<u16, Option<Lease>>,
    window: usize,
    /// When `in_flight` last lost a message, or got its first.
    progressed_at: Instant,
    next_own_id: u16,
    /// The queue's messages below this sequence number are from before the connection.
    backlog_end: u64,
    /// Retained messages follow the backlog, so that none is overwritten by an older one.
    is_past_backlog: bool,
    /// Until then, only the backlog is sent.
    is_announced: bool,
    has_sent_since_tick: bool,
    /// The routing keys among which retained messages are still to be looked for, sorted and apart.
    retained_keys: VecDeque<Range<Vec<u8>>>,
    retained: VecDeque<Retained>,
    /// The hashes of the keys for which the queue has brought a retained message, which need not be sent again.
    sent_retained: HashSet<u64>,
    /// This node's `$SYS` topics, and those that were last sent.
    statistics: Option<(watch::Receiver<Arc<Figures>>, Arc<Figures>)>,
}

impl Outbound {
    pub(super) fn new(bridge: &Bridge, connack: &ConnAck, backlog_end: u64, is_queue_empty: bool) -> Self {
        let filters = || bridge.topics.iter().filter(|topic| topic.goes_out()).map(|topic| &topic.local.filter);
        let has_statistics = filters().any(|filter| filter.as_str().starts_with("$SYS/"));
        Self {
            waiting: VecDeque::new(),
            in_flight: HashMap::default(),
            window: bridge.max_in_flight.min(connack.receive_maximum).into(),
            progressed_at: Instant::now(),
            next_own_id: OWN_IDS.start,
            backlog_end,
            is_past_backlog: is_queue_empty,
            is_announced: false,
            has_sent_since_tick: false,
            retained_keys: merge(filters().map(|filter| filter.keys()).collect()),
            retained: VecDeque::new(),
            sent_retained: HashSet::default(),
            statistics: bridge.statistics.as_ref().filter(|_| has_statistics).map(|it| (it.watch(), Arc::default())),
        }
    }

    pub(super) fn is_settled(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(super) fn has_sent_backlog(&self) -> bool {
        self.is_past_backlog && self.is_settled()
    }

    pub(super) fn is_stalled_for(&self, time: Duration) -> bool {
        !self.is_settled() && self.progressed_at.elapsed() > time
    }

    /// The backlog's last message never comes if it has expired.
    pub(super) fn handle_tick(&mut self) {
        self.is_past_backlog |= !std::mem::take(&mut self.has_sent_since_tick) && self.waiting.is_empty();
    }

    fn owes_retained(&self) -> bool {
        self.is_announced && self.is_past_backlog && !(self.retained_keys.is_empty() && self.retained.is_empty())
    }

    /// Ends when there are retained messages or new `$SYS` topics to send.
    pub(super) async fn has_own_messages(&mut self) {
        if self.owes_retained() {
            return tokio::task::yield_now().await;
        }
        if let Some((latest, _)) = &mut self.statistics
            && latest.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }

    fn add_in_flight(&mut self, id: u16, lease: Option<Lease>) {
        if self.is_settled() {
            self.progressed_at = Instant::now();
        }
        self.in_flight.insert(id, lease);
    }

    /// The window is smaller than the range, so one is free.
    fn own_id(&mut self) -> u16 {
        loop {
            let id = self.next_own_id;
            self.next_own_id = if id + 1 == OWN_IDS.end { OWN_IDS.start } else { id + 1 };
            if !self.in_flight.contains_key(&id) {
                return id;
            }
        }
    }
}

/// Joins the ranges that overlap, so that no key is in two.
fn merge(mut ranges: Vec<Range<Vec<u8>>>) -> VecDeque<Range<Vec<u8>>> {
    ranges.sort_by(|a, b| a.start.cmp(&b.start));
    let mut merged: VecDeque<Range<Vec<u8>>> = VecDeque::new();
    for range in ranges {
        match merged.back_mut().filter(|last| last.end >= range.start) {
            Some(last) => last.end = range.end.max(std::mem::take(&mut last.end)),
            None => merged.push_back(range),
        }
    }
    merged
}

impl Session<'_> {
    /// Goes on with what an earlier connection has left unfinished.
    pub(super) fn resume_outbound(&mut self) {
        for id in self.exchanges.released() {
            self.outbound.add_in_flight(id, None);
            self.reply_when_stored(Reply::Ack(Ack::PubRel, id));
        }
    }

    /// Tells the remote broker that the bridge is up.
    pub(super) fn announce(&mut self) {
        self.outbound.is_announced = true;
        if self.bridge.notifications == Notifications::Both {
            let message = Message::retained(&self.bridge.notification_topic, "1", Qos::One);
            self.send_own(self.within_limits(message));
        }
    }

    pub(super) fn may_send(&self) -> bool {
        !self.is_output_full() && self.outbound.in_flight.len() < self.outbound.window
    }

    pub(super) async fn send_waiting(&mut self) -> Result<()> {
        self.send_statistics();
        while self.may_send() && (self.outbound.is_announced || !self.outbound.is_past_backlog) {
            if self.outbound.owes_retained() {
                self.send_retained().await?;
                if self.outbound.owes_retained() {
                    break;
                }
                continue;
            }
            let Some(delivery) = self.outbound.waiting.pop_front() else { break };
            if !self.send_delivery(&delivery)? {
                self.outbound.waiting.push_front(delivery);
                break;
            }
            self.active_at = Instant::now();
            self.outbound.has_sent_since_tick = true;
            self.outbound.is_past_backlog |= delivery.sequence + 1 >= self.outbound.backlog_end;
        }
        Ok(())
    }

    /// A local message as the remote broker is to get it. `None` if it does not cross.
    fn outgoing<'m>(&self, mut message: Message<'m>) -> Option<Message<'m>> {
        let (topic, qos) = topics::outward(&self.bridge.topics, &message.topic)?;
        (message.topic, message.qos) = (topic.into_owned().into(), message.qos.min(qos));
        Some(self.within_limits(message))
    }

    fn within_limits<'m>(&self, mut message: Message<'m>) -> Message<'m> {
        message.qos = message.qos.min(self.connack.max_qos);
        message.retain &= self.bridge.retain && self.connack.takes_retained;
        message
    }

    fn read_stored<'m>(&self, stored: &'m crossdock_core::Message, expires_at: Option<u64>) -> Option<Message<'m>> {
        Message::from_stored(stored, expires_at, (self.bridge.author(), self.bridge.version), self.client.broker())
    }

    /// Before MQTT 5, a broker does not say how many QoS 2 messages it takes at once, and Mosquitto acknowledges and
    /// drops those beyond its limit.
    fn may_start_exchange(&self) -> bool {
        self.bridge.version == Version::V5
            || self.outbound.in_flight.keys().all(|&id| self.exchanges.stage(Id::Out(id)).is_none())
    }

    /// Returns false if the delivery has to wait for an acknowledgement.
    fn send_delivery(&mut self, delivery: &Delivery) -> Result<bool> {
        let local = self.read_stored(&delivery.message, delivery.expires_at());
        let is_retained = local.as_ref().is_some_and(|message| message.retain);
        let keeps_qos0 = self.bridge.queue_qos0 || matches!(self.bridge.start, Start::Lazy(..));
        let is_stale = |message: &Message<'_>| {
            message.qos == Qos::Zero && !is_retained && !keeps_qos0 && delivery.sequence < self.outbound.backlog_end
        };
        let Some(message) = local.filter(|message| !is_stale(message)).and_then(|message| self.outgoing(message))
        else {
            self.client.settle(delivery.lease, Outcome::Ack);
            return Ok(true);
        };
        if message.qos == Qos::Two && !self.may_start_exchange() {
            return Ok(false);
        }
        let id = (delivery.sequence % QUEUE_IDS) as u16 + 1;
        if message.qos != Qos::Zero && !self.claim(id, delivery.sequence)? {
            return Ok(false);
        }
        if message.expiry == Some(0) || !self.write(&message, id, delivery.redelivered) {
            self.client.settle(delivery.lease, Outcome::Reject);
            return Ok(true);
        }
        let outbound = &mut self.outbound;
        if is_retained && !outbound.retained_keys.is_empty() && outbound.sent_retained.len() < MAX_SENT_RETAINED {
            outbound.sent_retained.insert(XxHash3_64::oneshot(delivery.message.parts().routing_key));
        }
        if message.qos == Qos::Zero {
            self.finish(Some(delivery.lease), 0);
        } else {
            outbound.add_in_flight(id, Some(delivery.lease));
        }
        if message.qos == Qos::Two {
            self.exchanges.set(&mut self.client, Id::Out(id), Some(Stage::Sent(delivery.sequence)))?;
        }
        Ok(true)
    }

    /// Whether the message with this sequence number may have the identifier now.
    fn claim(&mut self, id: u16, sequence: u64) -> Result<bool> {
        if self.outbound.in_flight.contains_key(&id) {
            return Ok(false);
        }
        if self.exchanges.stage(Id::Out(id)).is_none_or(|stage| stage == Stage::Sent(sequence)) {
            return Ok(true);
        }
        // The message that had it has expired or was purged. The remote broker would take this one for its repeat.
        self.release(id).map(|()| false)
    }

    /// Returns false if the message cannot be sent.
    fn write(&mut self, message: &Message<'_>, id: u16, duplicate: bool) -> bool {
        let limit = self.bridge.max_packet_size.min(self.connack.max_packet);
        if check_topic(&message.topic).is_err()
            || !message.write((id, duplicate), self.bridge.version, limit, &mut self.output)
        {
            self.report_refusal(format!(
                "a message for '{:.200}' is too large, or its topic is not valid",
                message.topic
            ));
            return false;
        }
        if let Some(echoes) = &mut self.echoes
            && topics::inward(&self.bridge.topics, &message.topic).is_some()
        {
            echoes.expect(message);
        }
        true
    }

    /// The next connection sends it again anyway, so it needs no more than QoS 1.
    fn send_own(&mut self, mut message: Message<'_>) {
        message.qos = message.qos.min(Qos::One);
        let id = self.outbound.own_id();
        if self.write(&message, id, false) && message.qos == Qos::One {
            self.outbound.add_in_flight(id, None);
        }
    }

    /// Sends what it can of one page.
    async fn send_retained(&mut self) -> Result<()> {
        let outbound = &mut self.outbound;
        if let Some(keys) = outbound.retained_keys.front_mut().filter(|_| outbound.retained.is_empty()) {
            outbound.retained = self.client.retained().next(EXCHANGE, keys).await?.into();
            outbound.retained_keys.pop_front_if(|keys| keys.is_empty());
        }
        while self.may_send()
            && let Some(Retained { message, expires_at, .. }) = self.outbound.retained.pop_front()
        {
            let is_sent = self.outbound.sent_retained.contains(&XxHash3_64::oneshot(message.parts().routing_key));
            let local = self.read_stored(&message, expires_at).filter(|local| !is_sent && local.expiry != Some(0));
            if let Some(message) = local.and_then(|local| self.outgoing(local)) {
                self.send_own(message);
            }
        }
        if !self.outbound.owes_retained() {
            self.outbound.sent_retained = HashSet::default();
        }
        Ok(())
    }

    fn send_statistics(&mut self) {
        let has_room = !self.is_output_full();
        let Some((latest, sent)) = self.outbound.statistics.as_mut().filter(|_| has_room) else { return };
        let figures = latest.borrow_and_update().clone();
        let earlier = std::mem::replace(sent, figures.clone());
        if Arc::ptr_eq(&earlier, &figures) {
            return;
        }
        for figure in figures.changed_since(&earlier) {
            if let Some(message) = self.outgoing(Message::retained(&figure.topic, &figure.text, Qos::Zero)) {
                self.send_own(message);
            }
        }
    }

    /// PUBACK, PUBREC or PUBCOMP.
    pub(super) fn handle_ack(&mut self, kind: Ack, id: u16, code: u8) -> Result<()> {
        if kind != Ack::PubComp && PASSING_REFUSALS.contains(&code) {
            bail!("the remote broker takes no messages now: {}", describe_code(code));
        }
        let Some(lease) = self.outbound.in_flight.remove(&id) else { return Ok(()) };
        self.outbound.progressed_at = Instant::now();
        if kind != Ack::PubComp {
            self.finish(lease, code);
        }
        if kind == Ack::PubRec && code < 0x80 {
            return self.release(id);
        }
        self.exchanges.set(&mut self.client, Id::Out(id), None)
    }

    /// Settles a message by the reason code that the remote broker has given it.
    fn finish(&mut self, lease: Option<Lease>, code: u8) {
        let Some(lease) = lease else { return };
        if code < 0x80 {
            self.client.settle(lease, Outcome::Ack);
            self.link.status.count_forwarded(1);
        } else {
            self.client.settle(lease, Outcome::Reject);
            self.report_refusal(format!("the remote broker has refused a message: {}", describe_code(code)));
        }
    }

    /// After PUBREL the remote broker takes the same identifier for a new message, so a crash must not bring back the old.
    fn release(&mut self, id: u16) -> Result<()> {
        self.outbound.add_in_flight(id, None);
        self.exchanges.set(&mut self.client, Id::Out(id), Some(Stage::Released))?;
        self.reply_when_stored(Reply::Ack(Ack::PubRel, id));
        Ok(())
    }
}

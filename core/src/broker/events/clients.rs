//! The events that belong to one node: its logins, connections, channels, consumers and alarms.

use std::net::SocketAddr;

use super::{Actor, Notice};
use crate::broker::BrokerState;
use crate::broker::sessions::ClientSession;
use crate::shard::ConsumerConfig;
use crate::types::hash::HashMap;
use crate::types::ids::ConsumerId;
use crate::types::message::Value;

/// Something whose beginning has been reported. Dropping it reports its end, so that comes exactly once.
pub(crate) struct Announced {
    actor: Actor,
    end: Option<Notice>,
}

impl Announced {
    fn new(actor: &Actor, beginning: Notice, end: &'static str) -> Self {
        actor.report(beginning.clone());
        Self { actor: actor.clone(), end: Some(beginning.renamed(end)) }
    }
}

impl Drop for Announced {
    fn drop(&mut self) {
        if let Some(end) = self.end.take() {
            self.actor.report(end);
        }
    }
}

/// What a client has announced. The fields are dropped in the order in which their ends are reported.
pub(crate) struct ClientEvents {
    consumers: HashMap<ConsumerId, Announced>,
    _connection: Option<Announced>,
    pub actor: Actor,
}

impl ClientEvents {
    /// Reports a new connection. `None` while events are off.
    pub(crate) fn begin(shared: &BrokerState, session: &ClientSession) -> Option<Box<Self>> {
        let actor = shared.actor(Some(&session.identity))?;
        let connection = session.is_listed().then(|| {
            if !session.identity.is_broker() {
                let login = with_peer(Notice::new("user.authentication.success"), session);
                actor.sink().send(login.text("name", session.identity.user()).text("connection_name", &session.name()));
            }
            Announced::new(&actor, of_connection(session, &actor), "connection.closed")
        });
        Some(Box::new(Self { consumers: HashMap::default(), _connection: connection, actor }))
    }

    pub(crate) fn channel_opened(&self, session: &ClientSession, number: u16) -> Announced {
        let notice = Notice::new("channel.created")
            .text("name", &format!("{} ({number})", session.name()))
            .text("pid", &pid(session, &self.actor, number))
            .text("connection", &pid(session, &self.actor, 0))
            .number("number", number)
            .text("user", session.identity.user())
            .text("vhost", &session.vhost.name);
        Announced::new(&self.actor, notice, "channel.closed")
    }

    /// Describes a consumer that is about to start.
    pub(crate) fn describe_consumer(&self, session: &ClientSession, queue: &str, config: &ConsumerConfig) -> Notice {
        Notice::new("consumer.created")
            .text("vhost", &session.vhost.name)
            .text("queue", queue)
            .text("consumer_tag", &config.name)
            .text("connection", &pid(session, &self.actor, 0))
            .flag("ack_required", !config.auto_ack)
            .flag("exclusive", config.exclusive)
            .number("prefetch_count", config.prefetch)
    }

    pub(crate) fn consumer_started(&mut self, consumer: ConsumerId, description: Notice) {
        self.consumers.insert(consumer, Announced::new(&self.actor, description, "consumer.deleted"));
    }

    pub(crate) fn consumer_ended(&mut self, consumer: ConsumerId) {
        self.consumers.remove(&consumer);
    }

    pub(crate) fn all_consumers_ended(&mut self) {
        self.consumers.clear();
    }
}

/// Stands for the process by which RabbitMQ's events refer to a connection, or to its channel with this number.
fn pid(session: &ClientSession, actor: &Actor, channel: u16) -> String {
    let id = session.info.parent_id.unwrap_or(session.id);
    format!("<{}.{id}.{channel}>", actor.sink().options.node_name)
}

fn with_address(notice: Notice, peer: SocketAddr) -> Notice {
    notice.text("peer_host", &peer.ip().to_canonical().to_string()).number("peer_port", peer.port())
}

fn with_peer(notice: Notice, session: &ClientSession) -> Notice {
    let peer = &session.info.peer;
    with_address(notice, peer.address)
        .text("host", &peer.local_address.ip().to_canonical().to_string())
        .number("port", peer.local_address.port())
        .flag("ssl", peer.secure)
        .text("protocol", session.info.protocol)
        .text("auth_mechanism", session.info.mechanism.unwrap_or_default())
}

fn of_connection(session: &ClientSession, actor: &Actor) -> Notice {
    let info = &session.info;
    let mut notice = with_peer(Notice::new("connection.created"), session)
        .text("name", &session.name())
        .text("pid", &pid(session, actor, 0))
        .text("node", &actor.sink().options.node_name)
        .text("type", if session.identity.is_broker() { "direct" } else { "network" })
        .text("user", session.identity.user())
        .text("vhost", &session.vhost.name)
        .number("connected_at", session.connected_at)
        .number("timeout", info.heartbeat)
        .number("frame_max", info.frame_max.unwrap_or(0))
        .number("channel_max", info.channel_max.unwrap_or(0))
        .with("client_properties", Value::Table(info.properties.clone()));
    if let Some(name) = info.properties.get("connection_name").and_then(Value::as_str) {
        notice = notice.text("user_provided_name", name);
    }
    info.client_id.iter().fold(notice, |notice, id| notice.text("client_id", id))
}

impl BrokerState {
    pub(crate) fn report_refused_login(&self, user: &str, peer: SocketAddr) {
        if let Some(sink) = &self.events {
            let name = &user[..user.floor_char_boundary(255)];
            sink.send(with_address(Notice::new("user.authentication.failure").text("name", name), peer));
        }
    }

    /// `source` is `disk` or `memory`.
    pub(crate) fn report_alarm(&self, source: &str, is_raised: bool) {
        if let Some(sink) = &self.events {
            let notice = Notice::new(if is_raised { "alarm.set" } else { "alarm.cleared" });
            sink.send(notice.text("source", source).text("node", &sink.options.node_name));
        }
    }
}

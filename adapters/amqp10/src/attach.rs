//! Attaching a link, or refusing to.

use std::collections::VecDeque;

use crossdock_amqp10_format::Item;
use crossdock_core::{Credit, ErrorKind, QueueSpec, Table, Value};
use fe2o3_amqp_types::definitions::{Fields, ReceiverSettleMode, Role, SenderSettleMode};
use fe2o3_amqp_types::messaging::Source;
use fe2o3_amqp_types::performatives::Attach;
use fe2o3_amqp_types::primitives::{Array, Symbol};

use crate::codec::frame::{self, AMQP};
use crate::connection::Connection;
use crate::fault::{Fault, HANDLE_IN_USE, LIMIT_EXCEEDED};
use crate::handshake::symbols;
use crate::link::{IncomingLink, Link, LinkId, OutgoingLink};
use crate::publish::max_message_size;
use crate::session::HANDLE_MAX;
use crate::target::Target;

/// The longest name of a link. Its consumer is listed under it.
const MAX_NAME_LEN: usize = 1024;

/// A map of the library's in the core's form.
pub(crate) fn table_of(fields: Option<&Fields>) -> Table {
    match Item::split(&mut &frame::encode(&fields)[..]).map(|map| map.to_value()) {
        Some(Value::Table(table)) => table,
        _ => Table::new(),
    }
}

/// A JMS client says with a capability what its destination is.
pub(crate) fn is_jms(source: &Source) -> bool {
    ["queue", "topic", "temporary-queue"].iter().any(|kind| has_capability(source.capabilities.as_ref(), kind))
}

pub(crate) fn has_capability(all: Option<&Array<Symbol>>, name: &str) -> bool {
    all.is_some_and(|all| all.0.iter().any(|symbol| symbol.as_str() == name))
}

impl Connection {
    pub(crate) async fn attach(&mut self, channel: u16, mut attach: Attach) {
        let id = LinkId { channel, handle: attach.handle.0 };
        let Some(session) = self.sessions.get(&channel).filter(|session| session.listing.is_some()) else { return };
        if id.handle > HANDLE_MAX {
            let reason = format!("a session has at most {} links", HANDLE_MAX + 1);
            return self.end_session(channel, Some(&LIMIT_EXCEEDED.because(reason)));
        }
        if session.links.contains_key(&id.handle) {
            return self.end_session(channel, Some(&HANDLE_IN_USE.because(format!("handle {} is in use", id.handle))));
        }
        let client_sends = attach.role == Role::Sender;
        let attached = match client_sends {
            _ if attach.name.len() > MAX_NAME_LEN => {
                Err(LIMIT_EXCEEDED.because(format!("a link's name may have {MAX_NAME_LEN} bytes")))
            }
            true => self.attach_incoming(&mut attach).await,
            false => self.attach_outgoing(id, &mut attach).await,
        };
        // The client's attach becomes the answer. A refusal is one without the broker's terminus, and then a detach.
        attach.role = if client_sends { Role::Receiver } else { Role::Sender };
        (attach.unsettled, attach.incomplete_unsettled, attach.desired_capabilities) = (None, false, None);
        attach.initial_delivery_count = (!client_sends).then_some(0);
        attach.max_message_size = client_sends.then(|| max_message_size(&self.client) as u64);
        attach.properties =
            attach.properties.take().filter(|all| all.len() == 1 && all.keys().all(|key| key.as_str() == "paired"));
        if attached.is_err() {
            (attach.source, attach.target, attach.offered_capabilities) = (None, None, None);
        }
        frame::write_encoded(self.output.buffer(), AMQP, channel, &attach);
        let Some(session) = self.sessions.get_mut(&channel) else { return };
        match attached {
            Ok(mut link) => {
                if let Link::Incoming(link) = &mut link {
                    link.renew_credit(id.handle, &mut session.window, self.output.buffer());
                }
                session.links.insert(id.handle, link);
            }
            Err(fault) => {
                session.links.insert(id.handle, Link::Detached);
                self.write_refusal(id, &fault);
            }
        }
    }

    async fn attach_incoming(&mut self, attach: &mut Attach) -> Result<Link, Fault> {
        let target = self.open_target(attach.target.as_deref_mut()).await?;
        attach.rcv_settle_mode = ReceiverSettleMode::First;
        // Only a stream holds a message until its delivery time. Without this, JMS refuses to send one with a delay.
        let holds_messages = matches!(&target, Target::Queue { name, .. } if self.client.is_stream(name));
        attach.offered_capabilities = holds_messages.then(|| symbols(&["DELAYED_DELIVERY"]));
        let delivery_count = attach.initial_delivery_count.unwrap_or(0);
        Ok(Link::Incoming(Box::new(IncomingLink {
            name: attach.name.clone(),
            target,
            delivery_count,
            credit: 0,
            partial: None,
        })))
    }

    async fn attach_outgoing(&mut self, id: LinkId, attach: &mut Attach) -> Result<Link, Fault> {
        let mut arguments = table_of(attach.properties.as_ref());
        if let Some(priority) = arguments.remove("rabbitmq:priority") {
            arguments.insert("x-priority".into(), priority);
        }
        let consumer = self.open_source(attach.source.as_deref_mut(), &attach.name, &arguments).await?;
        if let (Some(consumer), Some(session)) = (consumer, self.sessions.get(&id.channel)) {
            self.consumers.insert(consumer, id);
            session
                .listing
                .iter()
                .for_each(|listing| listing.report(|state| drop(state.consumers.insert(consumer, arguments.clone()))));
        }
        let is_settled = attach.snd_settle_mode == SenderSettleMode::Settled || consumer.is_none();
        attach.snd_settle_mode = if is_settled { SenderSettleMode::Settled } else { SenderSettleMode::Unsettled };
        attach.offered_capabilities = None;
        Ok(Link::Outgoing(Box::new(OutgoingLink {
            name: attach.name.clone(),
            consumer,
            is_settled,
            is_jms: attach.source.as_deref().is_some_and(is_jms),
            max_message_size: attach.max_message_size.filter(|&size| size > 0).unwrap_or(u64::MAX),
            delivery_count: 0,
            credit: 0,
            drains: false,
            owes_flow: false,
            held: VecDeque::new(),
            is_stalled: false,
            received: 0,
            granted: Credit::up_to(0),
        })))
    }

    /// For version 1 addresses. The queue is durable whatever the terminus says, so that what is accepted is kept.
    pub(crate) async fn declare_if_missing(&mut self, name: &str) -> Result<(), Fault> {
        let is_missing = self.client.queue_spec(name).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        if is_missing && !self.client.is_stream(name) {
            let mut spec = QueueSpec::new(name);
            spec.durable = true;
            self.client.declare_queue(spec).await?;
        }
        Ok(())
    }

    /// A queue with a generated name that goes with this connection, and with `auto_delete` with its consumer.
    pub(crate) async fn declare_temporary(&mut self, auto_delete: bool) -> Result<String, Fault> {
        let mut spec = QueueSpec::new("");
        (spec.exclusive, spec.auto_delete) = (true, auto_delete);
        Ok(self.client.declare_queue(spec).await?.name)
    }
}

//! The exchange and queue classes.

use amq_protocol::protocol::{exchange, queue};
use amq_protocol::types::{FieldTable, ShortString};
use crossdock_core::{Binding, DeleteIf, Destination, ExchangeSpec, QueueSpec};

use crate::codec::table;
use crate::connection::Connection;
use crate::dispatch::not_for_servers;
use crate::fault::Fault;
use crate::subscribe::DIRECT_REPLY_TO;

impl Connection {
    pub(crate) async fn handle_exchange_method(
        &mut self,
        method: exchange::AMQPMethod,
    ) -> Result<Option<exchange::AMQPMethod>, Fault> {
        use exchange::AMQPMethod as Method;
        let (nowait, answer) = match method {
            Method::Declare(declare) => {
                let name = self.client.exchange_name(declare.exchange.as_str());
                if declare.passive {
                    self.client.find_exchange(&name).await?;
                } else {
                    let mut spec = ExchangeSpec::new(name, declare.kind);
                    spec.durable = declare.durable;
                    spec.auto_delete = declare.auto_delete;
                    spec.internal = declare.internal;
                    spec.arguments = table::from_method(&declare.arguments);
                    self.client.declare_exchange(spec).await?;
                }
                (declare.nowait, Method::DeclareOk(exchange::DeclareOk {}))
            }
            Method::Delete(delete) => {
                self.client
                    .delete_exchange(&self.client.exchange_name(delete.exchange.as_str()), delete.if_unused)
                    .await?;
                (delete.nowait, Method::DeleteOk(exchange::DeleteOk {}))
            }
            Method::Bind(exchange::Bind { destination, source, routing_key, nowait, arguments }) => {
                let binding = binding(source, Destination::Exchange(destination.into()), routing_key, &arguments);
                self.client.bind(self.client.with_names(binding)).await?;
                (nowait, Method::BindOk(exchange::BindOk {}))
            }
            Method::Unbind(exchange::Unbind { destination, source, routing_key, nowait, arguments }) => {
                let binding = binding(source, Destination::Exchange(destination.into()), routing_key, &arguments);
                self.client.unbind(self.client.with_names(binding)).await?;
                (nowait, Method::UnbindOk(exchange::UnbindOk {}))
            }
            _ => return Err(not_for_servers()),
        };
        Ok((!nowait).then_some(answer))
    }

    pub(crate) async fn handle_queue_method(
        &mut self,
        number: u16,
        method: queue::AMQPMethod,
    ) -> Result<Option<queue::AMQPMethod>, Fault> {
        use queue::AMQPMethod as Method;
        let channel = self.channels.get(number)?;
        let queue_binding = |queue: ShortString, exchange, key: ShortString, arguments: &FieldTable| {
            let name = channel.queue_name(queue.as_str())?;
            // Where both are left out, the key too stands for the last queue.
            let key = if queue.is_empty() && key.is_empty() { ShortString::truncated(&name) } else { key };
            Ok::<_, Fault>(binding(exchange, Destination::Queue(name), key, arguments))
        };
        let (nowait, answer) = match method {
            Method::Declare(declare) => (declare.nowait, Method::DeclareOk(self.declare_queue(number, declare).await?)),
            Method::Bind(queue::Bind { queue, exchange, routing_key, nowait, arguments }) => {
                self.client
                    .bind(self.client.with_names(queue_binding(queue, exchange, routing_key, &arguments)?))
                    .await?;
                (nowait, Method::BindOk(queue::BindOk {}))
            }
            Method::Unbind(queue::Unbind { queue, exchange, routing_key, arguments }) => {
                self.client
                    .unbind(self.client.with_names(queue_binding(queue, exchange, routing_key, &arguments)?))
                    .await?;
                (false, Method::UnbindOk(queue::UnbindOk {}))
            }
            Method::Purge(purge) => {
                let purged = self.client.purge(&channel.queue_name(purge.queue.as_str())?).await?;
                (purge.nowait, Method::PurgeOk(queue::PurgeOk { message_count: count(purged) }))
            }
            Method::Delete(delete) => {
                let only_if = DeleteIf { unused: delete.if_unused, empty: delete.if_empty };
                let name = self.client.queue_name(&channel.queue_name(delete.queue.as_str())?);
                let dropped = self.client.delete_queue(&name, only_if).await?;
                (delete.nowait, Method::DeleteOk(queue::DeleteOk { message_count: count(dropped) }))
            }
            _ => return Err(not_for_servers()),
        };
        Ok((!nowait).then_some(answer))
    }

    async fn declare_queue(&mut self, number: u16, declare: queue::Declare) -> Result<queue::DeclareOk, Fault> {
        let channel = self.channels.get(number)?;
        let name = &*self.client.queue_name(declare.queue.as_str());
        let status = if name == DIRECT_REPLY_TO {
            return Ok(queue::DeclareOk { queue: declare.queue, message_count: 0, consumer_count: 1 });
        } else if declare.passive || name.starts_with(DIRECT_REPLY_TO) {
            self.client.find_queue(&channel.queue_name(name)?).await?
        } else {
            let mut spec = QueueSpec::new(name);
            spec.durable = declare.durable;
            spec.exclusive = declare.exclusive;
            spec.auto_delete = declare.auto_delete;
            spec.arguments = table::from_method(&declare.arguments);
            self.client.declare_queue(spec).await?
        };
        let queue = ShortString::truncated(channel.last_queue.insert(status.name).as_str());
        Ok(queue::DeclareOk {
            queue,
            message_count: count(status.ready),
            consumer_count: count(status.consumers as u64),
        })
    }
}

fn binding(source: ShortString, destination: Destination, key: ShortString, arguments: &FieldTable) -> Binding {
    Binding { source: source.into(), destination, key: key.into(), arguments: table::from_method(arguments) }
}

fn count(number: u64) -> u32 {
    u32::try_from(number).unwrap_or(u32::MAX)
}

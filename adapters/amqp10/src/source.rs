//! Where the messages of a link come from.

use crossdock_amqp10_format::address;
use crossdock_core::{Binding, ConsumeOptions, ConsumerId, Credit, Destination, Table};
use fe2o3_amqp_types::messaging::{DistributionMode, Source, TerminusDurability};

use crate::address::Address;
use crate::attach::{has_capability, is_jms};
use crate::connection::Connection;
use crate::fault::{Fault, INVALID_FIELD, NOT_IMPLEMENTED};
use crate::filters;

impl Connection {
    /// Starts a consumer without credit, and makes `source` what the broker answers. The management node has none.
    pub(crate) async fn open_source(
        &mut self,
        source: Option<&mut Source>,
        link_name: &str,
        arguments: &Table,
    ) -> Result<Option<ConsumerId>, Fault> {
        // JMS attaches without one to end a durable subscription.
        let source = source.ok_or_else(|| crate::fault::NOT_FOUND.because("a receiver needs a source"))?;
        let mut options = ConsumeOptions::default();
        (options.name, options.credit) = (link_name.to_owned(), Credit::up_to(0));
        options.read_arguments(arguments)?;
        let Some((queue, is_temporary)) = self.find_queue_of(source).await? else { return Ok(None) };
        let subscribed = self.subscribe_to(&queue, source, options).await;
        if is_temporary && subscribed.is_err() {
            self.ended_queues.push(queue);
        }
        subscribed.map(Some)
    }

    async fn subscribe_to(
        &mut self,
        queue: &str,
        source: &mut Source,
        mut options: ConsumeOptions,
    ) -> Result<ConsumerId, Fault> {
        let is_stream = self.client.is_stream(queue);
        if source.distribution_mode == Some(DistributionMode::Copy) && !is_stream {
            return Err(
                NOT_IMPLEMENTED.because("a queue cannot be browsed over AMQP 1.0: use the console or the HTTP API")
            );
        }
        filters::apply(&mut source.filter, is_stream.then_some(&mut options.stream))?;
        // A JMS session that is rolled back or recovered must get its messages again.
        options.stream.redelivers = is_jms(source);
        source.distribution_mode = Some(if is_stream { DistributionMode::Copy } else { DistributionMode::Move });
        Ok(self.client.subscribe(queue, options).await?)
    }

    /// The queue to consume from, and whether it was made for this link.
    async fn find_queue_of(&mut self, source: &mut Source) -> Result<Option<(String, bool)>, Fault> {
        let is = |capability| has_capability(source.capabilities.as_ref(), capability);
        if source.dynamic {
            let name = match is("rabbitmq:volatile-queue") {
                true => self.client.declare_reply_queue().await?,
                false => self.declare_temporary(true).await?,
            };
            source.address = Some(address::of_queue(&name));
            return Ok(Some((name, true)));
        }
        match Address::parse(source.address.as_deref().unwrap_or_default(), is("topic"))? {
            Address::Management => Ok(None),
            Address::Queue { name, is_declared } => {
                if is_declared {
                    self.declare_if_missing(&name).await?;
                }
                Ok(Some((name.into(), false)))
            }
            Address::Exchange { is_version_1: true, .. }
                if source.durable != TerminusDurability::None || is("shared") =>
            {
                Err(NOT_IMPLEMENTED
                    .because("a subscription that is durable or shared needs a queue: declare one and bind it"))
            }
            Address::Exchange { name, key: Some(key), is_version_1: true } => {
                let queue = self.declare_temporary(true).await?;
                let destination = Destination::Queue(queue.clone());
                let bound = self
                    .client
                    .bind(Binding { source: name.into(), destination, key: key.into(), arguments: Table::new() })
                    .await;
                bound.inspect_err(|_| self.ended_queues.push(queue.clone()))?;
                // Each subscriber of a topic has a copy, which is what its own queue gives it.
                source.distribution_mode = None;
                Ok(Some((queue, true)))
            }
            Address::Exchange { .. } => Err(INVALID_FIELD.because("a receiver's address must be /queues/QUEUE")),
        }
    }
}

//! Creating, reading and deleting super streams.

use super::{Partition, Streams};
use crate::broker::auth::Right;
use crate::broker::topology::super_streams::PARTITION_ORDER;
use crate::types::error::{Error, Resource, Result};
use crate::types::hash::HashSet;
use crate::types::message::{Table, Value};
use crate::types::spec::{Binding, Destination, ExchangeSpec};
use crate::types::topic::MAX_PARTITIONS;

impl Streams<'_> {
    /// The partitions of a super stream, in order.
    pub fn partitions(&self, name: &str) -> Result<Vec<Partition>> {
        self.client.vhost_state().read().partitions_of(name)
    }

    /// Creates a direct exchange, and binds a new stream to it for each pair of a name and a routing key. Fails with
    /// [`Error::Exists`] if any of them exists. After a failure, none of them is left.
    pub async fn create_super_stream(
        mut self,
        name: &str,
        partitions: &[(&str, &str)],
        arguments: &Table,
    ) -> Result<()> {
        let names: HashSet<_> = partitions.iter().map(|&(stream, _)| stream).collect();
        if name.is_empty() || names.len() != partitions.len() || !(1..=MAX_PARTITIONS.into()).contains(&names.len()) {
            let problem = format!("it needs a name, and from 1 to {MAX_PARTITIONS} streams with different names");
            return Err(Error::invalid("super stream", problem));
        }
        self.client.authorize(|it| it.require_exchange(Right::Configure, name)).await?;
        let exists = |kind, name: &str| Error::Exists(Resource::in_vhost(kind, name, self.client.vhost()));
        for stream in names {
            self.client.authorize(|it| it.require_queue(Right::Configure, stream)).await?;
            if self.client.vhost_state().read().find_queue(stream).is_some() {
                return Err(exists("stream", stream));
            }
        }
        let exists = exists("super stream", name);
        let marked = Table::from([("x-super-stream".into(), true.into())]);
        let spec = ExchangeSpec { durable: true, arguments: marked, ..ExchangeSpec::new(name, "direct") };
        if self.client.find_exchange(name).await.is_ok() || !self.client.declare_exchange(spec).await? {
            return Err(exists);
        }
        let mut created = Vec::new();
        let outcome = self.add_partitions(name, partitions, arguments, &mut created).await;
        if outcome.is_err() {
            let _ = self.delete_all(name, &created).await;
        }
        outcome
    }

    async fn add_partitions(
        &mut self,
        name: &str,
        partitions: &[(&str, &str)],
        arguments: &Table,
        created: &mut Vec<String>,
    ) -> Result<()> {
        for (&(stream, key), order) in partitions.iter().zip(0..) {
            if self.client.streams().create(stream, arguments.clone()).await? {
                created.push(stream.to_owned());
            }
            let arguments = [(PARTITION_ORDER.to_owned(), Value::Int(order))].into();
            let destination = Destination::Queue(stream.to_owned());
            self.client.bind(Binding { source: name.to_owned(), destination, key: key.to_owned(), arguments }).await?;
        }
        Ok(())
    }

    /// Deletes the exchange and its partitions. A stream that is merely bound to it stays.
    pub async fn delete_super_stream(mut self, name: &str) -> Result<()> {
        self.client.authorize(|it| it.require_exchange(Right::Configure, name)).await?;
        let partitions = self.partitions(name)?.into_iter().filter(|partition| partition.order.is_some());
        let streams: Vec<_> = partitions.map(|partition| partition.stream).collect();
        for stream in &streams {
            self.client.authorize(|it| it.require_queue(Right::Configure, stream)).await?;
        }
        self.delete_all(name, &streams).await
    }

    /// The exchange goes last, so that a call that is cut short can be repeated.
    async fn delete_all(&mut self, exchange: &str, streams: &[String]) -> Result<()> {
        for stream in streams {
            self.client.delete_queue(stream, Default::default()).await?;
        }
        self.client.delete_exchange(exchange, false).await
    }
}

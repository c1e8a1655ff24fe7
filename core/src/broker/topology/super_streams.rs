//! Super streams: exchanges whose bindings to streams say in which order those are its partitions.

use super::Topology;
use crate::types::error::Result;
use crate::types::queue_config::QueueKind;
use crate::types::spec::Destination;

/// The argument of a binding that makes its stream a partition.
pub(crate) const PARTITION_ORDER: &str = "x-stream-partition-order";

impl Topology {
    /// The streams that are bound to an exchange, each with its key. Those with a place in the order come first.
    pub(crate) fn partitions_of(&self, exchange: &str) -> Result<Vec<Partition>> {
        let mut partitions = Vec::new();
        for binding in &self.exchange(exchange)?.outgoing {
            if let Destination::Queue(name) = &binding.destination
                && self.find_queue(name).is_some_and(|queue| queue.config.kind == QueueKind::Stream)
            {
                let order = binding.arguments.get(PARTITION_ORDER).and_then(|order| order.to_text()?.parse().ok());
                partitions.push(Partition { order, stream: name.clone(), key: binding.key.clone() });
            }
        }
        partitions
            .sort_by(|a, b| (a.order.is_none(), a.order, &a.stream).cmp(&(b.order.is_none(), b.order, &b.stream)));
        Ok(partitions)
    }
}

/// One binding of a super stream.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Partition {
    pub stream: String,
    /// The routing key that leads to it.
    pub key: String,
    pub(crate) order: Option<i64>,
}

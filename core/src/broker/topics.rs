//! A topic as a stream with certain arguments: declaring and finding one.

use std::sync::Arc;
use std::time::Duration;

use super::definitions::Definition;
use super::rpc::topic::describe::OpenTopic;
use super::topology::{QueueAddr, Vhost, queue_type_name};
use super::{Broker, BrokerState};
use crate::types::error::{Error, Resource, Result};
use crate::types::message::{Table, Value};
use crate::types::names;
use crate::types::names::{DEAD_LETTERS_OF, MAX_NAME_LEN};
use crate::types::queue_config::{QueueConfig, QueueKind};
use crate::types::spec::QueueSpec;
use crate::types::topic::MAX_PARTITIONS;
use crate::types::topic::{Flush, TopicOptions};

/// How a topic keeps its messages. What is left out stays as it is, or in a new topic is the broker's default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TopicSpec {
    /// In whole seconds. [`Duration::MAX`] keeps messages for ever.
    pub retention: Option<Duration>,
    /// The limit on the total size of bodies. The oldest messages are deleted to make room. [`u64::MAX`] is no limit.
    pub max_bytes: Option<u64>,
    pub flush: Option<Flush>,
    /// How many partitions take new messages.
    pub partitions: Option<u16>,
}

impl TopicSpec {
    pub(crate) fn write(&self, arguments: &mut Table) -> Result<()> {
        if self.retention == Some(Duration::MAX) {
            arguments.retain(|name, _| name != names::MAX_AGE && name != names::RETENTION);
        } else if let Some(retention) = self.retention {
            if retention.is_zero() || retention.subsec_nanos() != 0 {
                return Err(Error::invalid("retention", "it must be whole seconds, and at least one"));
            }
            let name = if arguments.contains_key(names::MAX_AGE) { names::MAX_AGE } else { names::RETENTION };
            arguments.insert(name.into(), format!("{}s", retention.as_secs()).into());
        }
        match self.max_bytes {
            Some(0) => return Err(Error::invalid("max_bytes", "a limit of 0 would delete every message")),
            Some(u64::MAX) => drop(arguments.remove(names::MAX_LENGTH_BYTES)),
            Some(bytes) => {
                arguments.insert(names::MAX_LENGTH_BYTES.into(), Value::Int(bytes.try_into().unwrap_or(i64::MAX)));
            }
            None => {}
        }
        if let Some(count) = self.partitions {
            if !(1..=MAX_PARTITIONS).contains(&count) {
                return Err(Error::invalid("partitions", format!("it must be from 1 to {MAX_PARTITIONS}")));
            }
            arguments.insert(names::PARTITIONS.into(), Value::Int(count.into()));
        }
        match self.flush {
            Some(Flush::Sync) => drop(arguments.remove(names::FLUSH)),
            Some(flush) => drop(arguments.insert(names::FLUSH.into(), flush.name().into())),
            None => {}
        }
        Ok(())
    }
}

impl TopicOptions {
    /// The stream that stands for a new topic.
    pub(crate) fn stream(&self, name: &str) -> Result<QueueSpec> {
        let mut spec = QueueSpec { durable: true, ..QueueSpec::new(name) };
        spec.arguments.insert(names::QUEUE_TYPE.into(), "stream".into());
        TopicSpec { retention: Some(self.retention), flush: Some(self.flush), ..TopicSpec::default() }
            .write(&mut spec.arguments)?;
        Ok(spec)
    }
}

/// A snapshot of a topic's address and configuration.
pub(crate) struct LocatedTopic {
    pub addr: QueueAddr,
    pub spec: Arc<QueueSpec>,
    pub config: Arc<QueueConfig>,
}

impl Vhost {
    pub(crate) fn topic(&self, name: &str) -> Result<LocatedTopic> {
        let topology = self.read();
        let queue = topology.queue(name).map_err(|_| Error::NotFound(Resource::in_vhost("topic", name, &self.name)))?;
        match queue.config.kind {
            QueueKind::Stream => {
                Ok(LocatedTopic { addr: queue.addr, spec: queue.spec.clone(), config: queue.config.clone() })
            }
            kind => Err(Error::invalid("topic", format!("'{name}' is a {} queue, not a topic", queue_type_name(kind)))),
        }
    }
}

impl BrokerState {
    /// Creates a topic with the broker's defaults, as when a group dead-letters its first message.
    pub(crate) async fn create_topic(self: &Arc<Self>, vhost: &str, name: &str) -> Result<()> {
        let spec = Arc::new(self.options.topics.stream(name)?);
        Broker(self.clone()).admin().define(Definition::Queue(vhost.into(), spec)).await?;
        self.call(self.vhost(vhost)?.topic(name)?.addr, OpenTopic).await
    }
}

/// Leaves room for the prefix in the name of the group's dead-letter topic.
const MAX_GROUP_LEN: usize = MAX_NAME_LEN - DEAD_LETTERS_OF.len();

pub(crate) fn check_group(name: &str) -> Result<String> {
    match name.len() {
        1..=MAX_GROUP_LEN => Ok(name.to_owned()),
        _ => Err(Error::invalid("group", format!("it needs a name of 1 to {MAX_GROUP_LEN} bytes"))),
    }
}

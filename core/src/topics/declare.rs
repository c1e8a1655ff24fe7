//! Finding and creating topics.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Flush, TopicOptions};
use crate::access::Right;
use crate::admin::Definition;
use crate::broker::{Broker, BrokerState};
use crate::call::{RpcContext, ShardRpc};
use crate::client::Client;
use crate::error::{Error, ErrorKind, Resource, Result};
use crate::message::{Table, Value};
use crate::shard::{QueueConfig, QueueKind};
use crate::topology::{QueueAddr, QueueSpec, Vhost, queue_type_name};

/// How a topic keeps its messages. What is left out stays as it is, or in a new topic is the broker's default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TopicSpec {
    /// In whole seconds.
    pub retention: Option<Duration>,
    /// Of bodies. The oldest messages go to make room.
    pub max_bytes: Option<u64>,
    pub flush: Option<Flush>,
}

impl TopicSpec {
    fn write(&self, arguments: &mut Table) -> Result<()> {
        if let Some(retention) = self.retention {
            if retention.is_zero() || retention.subsec_nanos() != 0 {
                return Err(Error::invalid("retention", "it must be whole seconds, and at least one"));
            }
            let name = if arguments.contains_key("x-max-age") { "x-max-age" } else { "x-retention" };
            arguments.insert(name.into(), format!("{}s", retention.as_secs()).into());
        }
        let max_bytes = self.max_bytes.map(|bytes| Value::Int(bytes.try_into().unwrap_or(i64::MAX)));
        arguments.extend(max_bytes.map(|bytes| ("x-max-length-bytes".into(), bytes)));
        match self.flush {
            Some(Flush::Sync) => drop(arguments.remove("x-flush")),
            Some(flush) => drop(arguments.insert("x-flush".into(), flush.name().into())),
            None => {}
        }
        Ok(())
    }
}

impl TopicOptions {
    /// The stream that stands for a new topic.
    pub(crate) fn stream(&self, name: &str) -> Result<QueueSpec> {
        let mut spec = QueueSpec { durable: true, ..QueueSpec::new(name) };
        spec.arguments.insert("x-queue-type".into(), "stream".into());
        TopicSpec { retention: Some(self.retention), max_bytes: None, flush: Some(self.flush) }
            .write(&mut spec.arguments)?;
        Ok(spec)
    }
}

/// A topic as the topology has it at one moment.
pub(super) struct Located {
    pub place: QueueAddr,
    pub spec: Arc<QueueSpec>,
    pub settings: Arc<QueueConfig>,
}

impl Vhost {
    pub(super) fn topic(&self, name: &str) -> Result<Located> {
        let topology = self.read();
        let queue = topology.queue(name).map_err(|_| Error::NotFound(Resource::in_vhost("topic", name, &self.name)))?;
        match queue.settings.kind {
            QueueKind::Stream => {
                Ok(Located { place: queue.place, spec: queue.spec.clone(), settings: queue.settings.clone() })
            }
            kind => Err(Error::invalid("topic", format!("'{name}' is a {} queue, not a topic", queue_type_name(kind)))),
        }
    }
}

impl BrokerState {
    /// For a group's first dead letter.
    pub(crate) async fn create_topic(self: &Arc<Self>, vhost: &str, name: &str) -> Result<()> {
        let spec = Arc::new(self.options.topics.stream(name)?);
        Broker(self.clone()).admin().define(Definition::Queue(vhost.into(), spec)).await?;
        self.call(self.vhost(vhost)?.topic(name)?.place, OpenTopic).await
    }
}

impl Client {
    pub(super) fn topic(&self, right: Right, name: &str) -> Result<Located> {
        self.require_queue(right, name)?;
        self.addr_of().topic(name)
    }

    /// Creates the topic unless it exists. Only creating it takes a permission.
    pub async fn open_topic(&mut self, name: &str) -> Result<()> {
        match self.addr_of().topic(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.declare_topic(name, TopicSpec::default()).await.map(drop)
            }
            found => found.map(drop),
        }
    }

    /// Creates a topic, or changes the one that exists. Returns whether it is new.
    pub async fn declare_topic(&mut self, name: &str, wanted: TopicSpec) -> Result<bool> {
        if name.is_empty() {
            return Err(Error::invalid("topic", "it needs a name"));
        }
        let is_new = match self.topic(Right::Configure, name) {
            Ok(topic) => {
                let mut arguments = topic.spec.arguments.clone();
                wanted.write(&mut arguments)?;
                self.update_queue(name, arguments).await?;
                false
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let mut spec = self.broker().options().topics.stream(name)?;
                wanted.write(&mut spec.arguments)?;
                self.declare_queue(spec).await?.created
            }
            Err(error) => return Err(error),
        };
        self.broker().0.call(self.addr_of().topic(name)?.place, OpenTopic).await?;
        Ok(is_new)
    }
}

/// From here on, the stream's ids and keys are indexed.
#[derive(Serialize, Deserialize)]
pub(crate) struct OpenTopic;

impl ShardRpc for OpenTopic {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        at.engine.with(|shard| shard.open_topic(at.queue)).then_some(()).ok_or_else(Error::topic_gone)
    }
}

//! Finding and creating topics.

use crate::api::client::Client;
use crate::broker::auth::Right;
use crate::broker::rpc::partition::commits::CheckCount;
use crate::broker::rpc::topic::describe::OpenTopic;
use crate::broker::topics::{LocatedTopic, TopicSpec};
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::names::DEAD_LETTERS_OF;

impl Client {
    pub(in crate::api) fn locate_topic(&self, right: Right, name: &str) -> Result<LocatedTopic> {
        self.access().require_queue(right, name)?;
        self.vhost_state().topic(name)
    }

    /// A group's dead letters need their topic, whatever the options say.
    fn creates_on_use(&self, topic: &str) -> bool {
        self.broker().options().topics.auto_create || topic.starts_with(DEAD_LETTERS_OF)
    }

    /// Creates the topic unless it exists, or the broker creates none on use. Only creating it takes a permission.
    pub async fn open_topic(&mut self, name: &str) -> Result<()> {
        match self.vhost_state().topic(name) {
            Err(error) if error.kind() == ErrorKind::NotFound && self.creates_on_use(name) => {
                self.declare_topic(name, TopicSpec::default()).await.map(drop)
            }
            found => found.map(drop),
        }
    }

    /// Like [`Self::open_topic`], but a new topic has this many partitions.
    pub async fn open_partitioned_topic(&mut self, name: &str, partitions: u16) -> Result<()> {
        match self.vhost_state().topic(name) {
            Err(error) if error.kind() == ErrorKind::NotFound && self.creates_on_use(name) => {
                let mut spec = self.broker().options().topics.stream(name)?;
                TopicSpec { partitions: Some(partitions), ..TopicSpec::default() }.write(&mut spec.arguments)?;
                self.declare_queue(spec).await.map(drop)
            }
            found => found.map(drop),
        }
    }

    /// Creates a topic, or changes the one that exists. Returns whether it is new.
    pub async fn declare_topic(&mut self, name: &str, wanted: TopicSpec) -> Result<bool> {
        if name.is_empty() {
            return Err(Error::invalid("topic", "it needs a name"));
        }
        let is_new = match self.authorize(|_| self.locate_topic(Right::Configure, name)).await {
            Ok(topic) => {
                let mut arguments = topic.spec.arguments.clone();
                wanted.write(&mut arguments)?;
                if let Some(count) = wanted.partitions.filter(|&count| count != topic.config.partition_count()) {
                    self.broker().0.call(topic.addr, CheckCount(count)).await?;
                }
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
        self.broker().0.call(self.vhost_state().topic(name)?.addr, OpenTopic).await?;
        Ok(is_new)
    }
}

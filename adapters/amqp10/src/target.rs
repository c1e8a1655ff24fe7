//! Where the messages of a link go.

use crossdock_amqp10_format::address;
use crossdock_core::{Destination, Draft, ErrorKind};
use fe2o3_amqp_types::messaging::TargetArchetype;
use fe2o3_amqp_types::primitives::Array;
use fe2o3_amqp_types::transaction::TxnCapability;

use crate::address::Address;
use crate::attach::has_capability;
use crate::connection::Connection;
use crate::fault::{Fault, INVALID_FIELD, NOT_IMPLEMENTED};

#[derive(Clone)]
pub(crate) enum Target {
    /// A temporary queue is deleted with the link.
    Queue {
        name: String,
        is_temporary: bool,
    },
    /// Without a key, each message's subject is its key.
    Exchange {
        name: String,
        key: Option<String>,
        /// A message to a JMS topic is accepted even if nobody has subscribed.
        is_topic: bool,
    },
    /// Each message has its own address.
    Relay,
    Management,
    Coordinator,
}

impl Connection {
    async fn check_route(&mut self, exchange: &str, key: &str) -> Result<(), Fault> {
        let draft = Draft::new(exchange.as_bytes(), key.as_bytes(), b"");
        self.client.ask_to_publish(&draft).await;
        Ok(self.client.route(&draft).map(drop)?)
    }

    /// Checks that the user can publish there, and makes `terminus` what the broker answers.
    pub(crate) async fn open_target(&mut self, terminus: Option<&mut TargetArchetype>) -> Result<Target, Fault> {
        let terminus = match terminus {
            None => return Err(INVALID_FIELD.because("a sender needs a target")),
            Some(TargetArchetype::Target(terminus)) => terminus,
            Some(TargetArchetype::Coordinator(coordinator)) => {
                let offered =
                    [TxnCapability::LocalTransactions, TxnCapability::MultiTxnsPerSsn, TxnCapability::MultiSsnsPerTxn];
                coordinator.capabilities = Some(Array(offered.into()));
                return Ok(Target::Coordinator);
            }
        };
        if terminus.dynamic {
            if has_capability(terminus.capabilities.as_ref(), "temporary-topic") {
                return Err(NOT_IMPLEMENTED.because("there are no temporary topics: use a temporary queue"));
            }
            let name = self.declare_temporary(false).await?;
            terminus.address = Some(address::of_queue(&name));
            return Ok(Target::Queue { name, is_temporary: true });
        }
        let Some(address) = &terminus.address else { return Ok(Target::Relay) };
        let is_topic = has_capability(terminus.capabilities.as_ref(), "topic");
        match Address::parse(address, is_topic)? {
            Address::Management => Ok(Target::Management),
            Address::Queue { name, is_declared } => {
                self.check_route("", &name).await?;
                if is_declared {
                    self.declare_if_missing(&name).await?;
                }
                // Anyone may send to another connection's exclusive queue.
                match self.client.queue_spec(&name) {
                    Err(error) if error.kind() != ErrorKind::Locked => Err(error.into()),
                    _ => Ok(Target::Queue { name: name.into(), is_temporary: false }),
                }
            }
            Address::Exchange { name, key, .. } => {
                let may_write = self.client.rights(&Destination::Exchange(name.to_string())).write;
                // A topic permission can only be checked once the key is known.
                if key.is_some() || !may_write {
                    self.check_route(&name, key.as_deref().unwrap_or_default()).await?;
                }
                self.client.find_exchange(&name).await?;
                Ok(Target::Exchange { name: name.into(), key: key.map(String::from), is_topic })
            }
        }
    }
}

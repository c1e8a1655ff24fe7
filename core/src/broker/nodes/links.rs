//! The shovels, bridges and federation links of one node. The core does not run them, but passes on their state.

use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::broker::BrokerState;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::types::error::Result;

/// What runs this node's links. Its methods must not block.
pub trait LinkRunner: Send + Sync {
    fn reports(&self) -> Vec<LinkReport>;

    /// Makes the link with this [`LinkReport::id`] reconnect at once.
    fn restart(&self, id: &str);
}

/// A running link. Nothing in it holds a password.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkReport {
    pub id: String,
    pub vhost: String,
    pub kind: LinkKind,
    /// The name of the shovel or the bridge, or of the federation's upstream.
    pub name: String,
    pub source: LinkEndpoint,
    pub destination: LinkEndpoint,
    pub state: LinkState,
    /// Whether it connects again after a failure.
    pub retries: bool,
    /// When the state last changed.
    pub since: SystemTime,
    /// Messages that the destination has confirmed.
    pub forwarded: u64,
    /// For a bridge, the messages that have come the other way.
    pub received: u64,
    /// Messages that the destination has not confirmed yet.
    pub pending: u64,
    /// Pending messages that the destination refuses, or cannot route.
    pub refused: u64,
    /// Why the destination refused the last of them.
    pub refusal: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LinkKind {
    Shovel,
    ExchangeFederation,
    QueueFederation,
    Bridge,
}

impl LinkKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Shovel => "shovel",
            Self::ExchangeFederation => "exchange_federation",
            Self::QueueFederation => "queue_federation",
            Self::Bridge => "bridge",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkState {
    Starting,
    Running,
    /// The link is connected, but its destination takes no messages, for this reason.
    Blocked(String),
    /// The link has failed for this reason. It keeps this state while it reconnects.
    Failed(String),
    /// The link connects only when it has enough to send.
    Idle,
}

/// The source or the destination of a link.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LinkEndpoint {
    /// The URI in use, or the last one that was tried.
    pub uri: String,
    pub queue: Option<String>,
    pub exchange: Option<String>,
    pub key: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListLinks;

impl ShardRpc for ListLinks {
    type Response = Vec<LinkReport>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        Ok(at.shared.link_runner().map(|runner| runner.reports()).unwrap_or_default())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RestartLink(pub String);

impl ShardRpc for RestartLink {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        if let Some(runner) = at.shared.link_runner() {
            runner.restart(&self.0);
        }
        Ok(())
    }
}

impl BrokerState {
    fn link_runner(&self) -> Option<Arc<dyn LinkRunner>> {
        self.admin.nodes.link_runner.lock().as_ref()?.upgrade()
    }
}

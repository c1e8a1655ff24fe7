//! Asking a shard something outside the flow of messages.
//!
//! A call is plain data, so that in a cluster it can travel to the node that leads the shard. If that node fails
//! before it answers, the call runs again on the next leader, so running twice must do no harm.

pub(crate) mod browse;
pub(crate) mod queue;
pub(crate) mod remove;
pub(crate) mod selection;
pub(crate) mod topic;

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll as Readiness;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::BrokerState;
use super::shards::ShardRef;
use super::topology::QueueAddr;
use crate::engine::Engine;
use crate::types::codec;
use crate::types::error::{Error, Result};
use crate::types::ids::QueueKey;
use crate::types::mailbox::Mailbox;

pub(crate) trait ShardRpc: Serialize + DeserializeOwned + Send + 'static {
    type Response: Serialize + DeserializeOwned + Send + 'static;

    fn run(self, at: RpcContext) -> impl Future<Output = Result<Self::Response>> + Send;
}

/// Where a call runs.
pub(crate) struct RpcContext {
    pub shared: Arc<BrokerState>,
    pub engine: Arc<Engine>,
    pub queue: QueueKey,
}

impl RpcContext {
    /// Runs work that reads files, off the workers.
    pub(crate) async fn run_blocking<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Engine, QueueKey) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (engine, queue) = (self.engine.clone(), self.queue);
        let outcome = tokio::task::spawn_blocking(move || read(&engine, queue)).await;
        outcome.unwrap_or_else(|error| Err(error.into())).map_err(|error| Error::Storage(error.to_string()))
    }

    /// Waits until all changes to the shard so far are as safe as it can make them.
    pub(crate) async fn fsync(&self) -> Result<()> {
        if self.engine.is_durable() {
            self.engine.synced(self.engine.with(|shard| shard.dispatch_and_request_fsync(None))).await?;
        }
        Ok(())
    }
}

impl BrokerState {
    pub(crate) async fn call<C: ShardRpc + Into<AnyRpc>>(
        self: &Arc<Self>,
        place: QueueAddr,
        call: C,
    ) -> Result<C::Response> {
        match self.shards.get(place.shard) {
            ShardRef::Local(engine) => {
                call.run(RpcContext { shared: self.clone(), engine: engine.clone(), queue: place.key }).await
            }
            ShardRef::Relayed(relay) => relay.call(place.key, call.into()).await,
        }
    }

    /// For a call that does all its work without waiting. It runs after what has been flushed, and before what will be.
    pub(crate) fn cast<C: ShardRpc + Into<AnyRpc>>(self: &Arc<Self>, place: QueueAddr, call: C) {
        self.call(place, call).now_or_never();
    }
}

macro_rules! calls {
    ($($name:ident: $call:ty,)*) => {
        /// A call on its way to another node. Sent by position: add variants at the end.
        #[derive(Serialize, Deserialize)]
        pub(crate) enum AnyRpc {
            $($name($call),)*
        }

        impl AnyRpc {
            /// With the answer encoded.
            pub(crate) fn run(self, at: RpcContext) -> BoxFuture<'static, Result<Bytes>> {
                match self {
                    $(Self::$name(call) => Box::pin(async { Ok(codec::encode(&call.run(at).await?).into()) }),)*
                }
            }
        }

        $(impl From<$call> for AnyRpc {
            fn from(call: $call) -> Self {
                Self::$name(call)
            }
        })*
    };
}

calls! {
    Visit: queue::TouchQueue,
    Purge: queue::Purge,
    ReadRows: queue::ReadRows,
    OffsetAt: queue::OffsetAt,
    Takeover: super::mqtt::takeover::Takeover,
    CollectStats: super::cluster::CollectStats,
    ScheduleWill: super::mqtt::wills::ScheduleWill,
    ResolveWill: super::mqtt::wills::ResolveWill,
    NextRetained: super::mqtt::retained::NextRetained,
    DropVhostRows: super::mqtt::DropVhostRows,
    Search: browse::Search,
    Delete: remove::Delete,
    Transfer: remove::Transfer,
    Follow: super::traces::ReadTrace,
    StopTrace: super::traces::StopTrace,
    GetConsumerDemand: queue::GetConsumerDemand,
    Find: topic::find::Find,
    Withdraw: topic::pending::Withdraw,
    Commit: topic::pending::Commit,
    PollChecks: topic::pending::PollChecks,
    Receive: topic::receive::Receive,
    Resolve: topic::receive::Resolve,
    OpenGroup: topic::groups::OpenGroup,
    ResetGroup: topic::groups::ResetGroup,
    DeleteGroup: topic::groups::DeleteGroup,
Resend: topic::groups::Resend,
    DescribeTopic: topic::describe::DescribeTopic,
    OpenTopic: topic::describe::OpenTopic,
    Send: topic::send::Send,
    DescribeProcess: super::process::DescribeProcess,
}

impl RpcContext {
    /// Waits while the disk is behind, as a publisher does.
    async fn await_room(&self) {
        let mailbox = Arc::new(Mailbox::default());
        poll_fn(|cx| {
            mailbox.register_waker(cx.waker());
            if self.engine.with(|shard| shard.throttle(&mailbox)) { Readiness::Pending } else { Readiness::Ready(()) }
        })
        .await;
    }
}

//! Requests to a shard outside the flow of messages, such as a purge or a look-up.
//!
//! An RPC is plain data, so that in a cluster it can travel to the shard's leader. If that fails before it responds,
//! the RPC runs again on the next leader, so each must be idempotent.

pub(crate) mod browse;
pub(crate) mod partition;
pub(crate) mod queue;
pub(crate) mod remove;
pub(crate) mod selection;
pub(crate) mod stream;
pub(crate) mod topic;

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::BrokerState;
use super::cluster::Payload;
use super::shards::shard_ref::ShardRef;
use super::topology::QueueAddr;
use crate::engine::Engine;
use crate::types::error::{Error, Result};
use crate::types::host;
use crate::types::ids::QueueKey;

pub(crate) trait ShardRpc: Clone + Serialize + DeserializeOwned + Send + 'static {
    type Response: Serialize + DeserializeOwned + Send + Sync + 'static;

    fn run(self, at: RpcContext) -> impl Future<Output = Result<Self::Response>> + Send;
}

/// Where an RPC runs.
#[derive(Clone)]
pub(crate) struct RpcContext {
    pub shared: Arc<BrokerState>,
    pub engine: Arc<Engine>,
    pub queue: QueueKey,
}

impl RpcContext {
    /// Runs work that reads files, off the threads that serve clients.
    pub(crate) async fn run_blocking<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Engine, QueueKey) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let engine = self.engine.clone();
        let queue = self.queue;
        host::blocking(move || read(&engine, queue)).await.map_err(|error| Error::Storage(error.to_string()))
    }

    /// Waits until all changes to the shard so far are as safe as it can make them.
    pub(crate) async fn fsync(&self) -> Result<()> {
        if self.engine.is_durable() {
            self.engine.synced(self.engine.with(|shard| shard.log().dispatch_and_request_fsync(None))).await?;
        }
        Ok(())
    }

    /// Waits while the disk is behind, as a publisher does.
    async fn wait_while_throttled(&self) {
        ShardRef::Local(self.engine.clone()).wait_while_throttled(&Arc::default()).await;
    }
}

impl BrokerState {
    pub(crate) fn call<C: ShardRpc + Into<AnyRpc>>(
        self: &Arc<Self>,
        addr: QueueAddr,
        call: C,
    ) -> impl Future<Output = Result<C::Response>> + use<C> {
        self.shards.get(addr.shard).call(self, addr.key, call)
    }

    /// Starts an RPC and ignores its response. The RPC must finish without awaiting. It runs after earlier flushes and
    /// before later ones.
    pub(crate) fn cast<C: ShardRpc + Into<AnyRpc>>(self: &Arc<Self>, addr: QueueAddr, call: C) {
        self.call(addr, call).now_or_never();
    }
}

impl AnyRpc {
    /// Whether it removes messages, and so must never run once its caller has given up.
    pub(crate) fn is_destructive(&self) -> bool {
        use AnyRpc::{Delete, DeleteGroup, Purge, RemoveRetained, ResetGroup, ResetPartition, Transfer, Withdraw};
        matches!(
            self,
            Purge(_)
                | Delete(_)
                | Transfer(_)
                | ResetGroup(_)
                | ResetPartition(_)
                | DeleteGroup(_)
                | Withdraw(_)
                | RemoveRetained(_)
        )
    }
}

macro_rules! rpcs {
    ($($name:ident: $call:ty,)*) => {
        /// An RPC on its way to a shard's leader. Sent by position: add variants at the end.
        #[derive(Clone, Serialize, Deserialize)]
        pub(crate) enum AnyRpc {
            $($name($call),)*
        }

        impl AnyRpc {
            pub(crate) fn run(self, at: RpcContext) -> BoxFuture<'static, Result<Payload>> {
                match self {
                    $(Self::$name(call) => Box::pin(async { Ok(Payload::new(call.run(at).await?)) }),)*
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

rpcs! {
    AwaitIntents: super::cluster::AwaitIntents,
    ConfirmPolled: topic::receive::ConfirmPolled,
    PublishOrphans: super::mqtt::wills::PublishOrphans,
    TouchQueue: queue::TouchQueue,
    HasRoom: queue::HasRoom,
    Purge: queue::Purge,
    ReadRows: queue::ReadRows,
    OffsetAt: queue::OffsetAt,
    GetBounds: stream::GetBounds,
    GetHighestId: stream::GetHighestId,
    ReadRow: stream::ReadRow,
    ListEndpoints: super::nodes::endpoints::ListEndpoints,
    Takeover: super::mqtt::takeover::Takeover,
    CollectStats: super::cluster::CollectStats,
    ScheduleWill: super::mqtt::wills::ScheduleWill,
    ResolveWill: super::mqtt::wills::ResolveWill,
    NextRetained: super::mqtt::retained::NextRetained,
    DropVhostRows: super::mqtt::DropVhostRows,
    Search: browse::Search,
    Delete: remove::Delete,
    Transfer: remove::Transfer,
    ReadTrace: super::traces::ReadTrace,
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
    LocateOriginals: topic::repeats::LocateOriginals,
    DescribeProcess: super::process::DescribeProcess,
    ListConnections: super::nodes::connections::ListConnections,
    FindConnections: super::nodes::connections::FindConnections,
    CloseConnections: super::nodes::connections::CloseConnections,
    CountClients: super::nodes::totals::CountClients,
    CountUsage: super::nodes::usage::CountUsage,
    ListAlarms: super::nodes::alarms::ListAlarms,
    ListLinks: super::nodes::links::ListLinks,
    RestartLink: super::nodes::links::RestartLink,
    DropQueue: queue::DropQueue,
    ShareInterest: super::cluster::ShareInterest,
    Pull: partition::pull::Pull,
    CommitOffset: partition::commits::CommitOffset,
    FindStart: partition::commits::FindStart,
    ResetPartition: partition::commits::ResetPartition,
    StopPulling: partition::commits::StopPulling,
    Lock: partition::commits::Lock,
    Unlock: partition::commits::Unlock,
    CheckCount: partition::commits::CheckCount,
    CountReadable: partition::offsets::CountReadable,
    FindOffset: partition::offsets::FindOffset,
    DescribePartitions: partition::offsets::DescribePartitions,
    FindPlaces: partition::offsets::FindPlaces,
    ReadNumbered: partition::offsets::ReadNumbered,
    CountRecent: partition::offsets::CountRecent,
    Fail: partition::retries::Fail,
    AwaitRetries: partition::retries::AwaitRetries,
    TakeRetries: partition::retries::TakeRetries,
    FindDueChecks: topic::pending::FindDueChecks,
    TakeChecks: topic::pending::TakeChecks,
    ListMembers: super::members::rpc::ListMembers,
    AnnounceChanges: super::members::rpc::AnnounceChanges,
    AskMember: super::members::rpc::AskMember,
    ListHolders: queue::ListHolders,
    ChangeGroup: topic::groups::ChangeGroup,
    RemoveRetained: super::mqtt::retained::RemoveRetained,
    ReadPublished: super::history::ReadPublished,
    SetPaused: queue::SetPaused,
    ListTenants: queue::ListTenants,
    Import: partition::imports::Import,
    ListLedgers: partition::imports::ListLedgers,
    ImportPositions: partition::imports::ImportPositions,
}

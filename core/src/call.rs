//! Asking a shard something outside the flow of messages.
//!
//! A call is plain data, so that in a cluster it can travel to the node that leads the shard. If that node fails
//! before it answers, the call runs again on the next leader, so running twice must do no harm.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::broker::Shared;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::shard::QueueKey;
use crate::shards::Site;
use crate::topology::Place;
use crate::{admin, client, cluster, codec, inspect, kept, topics};

pub(crate) trait Call: Serialize + DeserializeOwned + Send + 'static {
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    fn run(self, at: Venue) -> impl Future<Output = Result<Self::Answer>> + Send;
}

/// Where a call runs.
pub(crate) struct Venue {
    pub shared: Arc<Shared>,
    pub engine: Arc<Engine>,
    pub queue: QueueKey,
}

impl Venue {
    /// Runs work that reads files, off the workers.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Engine, QueueKey) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (engine, queue) = (self.engine.clone(), self.queue);
        let outcome = tokio::task::spawn_blocking(move || read(&engine, queue)).await;
        outcome.unwrap_or_else(|error| Err(error.into())).map_err(|error| Error::Storage(error.to_string()))
    }

    /// Waits until all changes to the shard so far are as safe as it can make them.
    pub(crate) async fn sync(&self) -> Result<()> {
        if self.engine.is_durable() {
            self.engine.synced(self.engine.with(|shard| shard.sync(None))).await?;
        }
        Ok(())
    }
}

impl Shared {
    pub(crate) async fn ask<C: Call + Into<AnyCall>>(self: &Arc<Self>, place: Place, call: C) -> Result<C::Answer> {
        match self.shards.site(place.shard) {
            Site::Local(engine) => {
                call.run(Venue { shared: self.clone(), engine: engine.clone(), queue: place.key }).await
            }
            Site::Relayed(relay) => relay.call(place.key, call.into()).await,
        }
    }

    /// For a call that does all its work without waiting. It runs after what has been flushed, and before what will be.
    pub(crate) fn tell<C: Call + Into<AnyCall>>(self: &Arc<Self>, place: Place, call: C) {
        self.ask(place, call).now_or_never();
    }
}

macro_rules! calls {
    ($($name:ident: $call:ty,)*) => {
        /// A call on its way to another node. Sent by position: add variants at the end.
        #[derive(Serialize, Deserialize)]
        pub(crate) enum AnyCall {
            $($name($call),)*
        }

        impl AnyCall {
            /// With the answer encoded.
            pub(crate) fn run(self, at: Venue) -> BoxFuture<'static, Result<Bytes>> {
                match self {
                    $(Self::$name(call) => Box::pin(async { Ok(codec::encode(&call.run(at).await?).into()) }),)*
                }
            }
        }

        $(impl From<$call> for AnyCall {
            fn from(call: $call) -> Self {
                Self::$name(call)
            }
        })*
    };
}

calls! {
    Visit: client::calls::Visit,
    Purge: client::calls::Purge,
    ReadRows: client::calls::ReadRows,
    OffsetAt: client::calls::OffsetAt,
    Oust: client::Oust,
    TakeCensus: cluster::TakeCensus,
    ScheduleBequest: kept::ScheduleBequest,
    ConcludeBequest: kept::ConcludeBequest,
    NextRetained: kept::retained::NextRetained,
    ForgetKept: kept::ForgetKept,
    Search: inspect::Search,
    Delete: inspect::Delete,
    Transfer: inspect::Transfer,
    Follow: inspect::Follow,
    Unfollow: inspect::Unfollow,
    AskAppetite: admin::AskAppetite,
    Find: topics::find::Find,
    Withdraw: topics::parked::Withdraw,
    Commit: topics::parked::Commit,
    AwaitChecks: topics::parked::AwaitChecks,
    Receive: topics::receive::Receive,
    Resolve: topics::receive::Resolve,
    OpenGroup: topics::groups::OpenGroup,
    ResetGroup: topics::groups::ResetGroup,
    DeleteGroup: topics::groups::DeleteGroup,
Resend: topics::groups::Resend,
    DescribeTopic: topics::report::DescribeTopic,
    OpenTopic: topics::declare::OpenTopic,
    Send: topics::send::Send,
    DescribeProcess: admin::DescribeProcess,
}

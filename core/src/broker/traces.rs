//! Following messages through chosen queues.
//!
//! The shards buffer the events. A [`Trace`] only names them, and lives in the memory of the node that started it. It
//! ends when nobody has read it for a while.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::BrokerState;
use super::rpc::{RpcContext, ShardRpc};
use super::topology::QueueAddr;
use crate::shard::CATALOG;
use crate::types::error::Result;
use crate::types::inspect::{Scope, TraceRecord, TraceSpec};
use crate::types::time::Timestamp;

pub(crate) const MAX_PER_VHOST: usize = 16;
pub(crate) const MAX_TRUNCATE: usize = 64 << 10;
pub(crate) const MAX_IDLE: Duration = Duration::from_secs(24 * 3600);
const QUEUES_AT_ONCE: usize = 1024;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trace {
    pub vhost: Arc<str>,
    pub name: String,
    pub user: String,
    pub scope: Scope,
    /// How much of each body is kept.
    pub truncate: usize,
    /// In milliseconds since the Unix epoch.
    pub started_at: u64,
    /// When the trace expires. Each read extends it by `idle` milliseconds.
    pub ends_at: u64,
    pub idle: u64,
    pub id: u64,
}

/// Reads a shard's trace events. It starts the trace there if the shard lacks it, as after a failover.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadTrace {
    pub spec: TraceSpec,
    pub from: u64,
    pub max_records: usize,
}

impl ShardRpc for ReadTrace {
    type Response = (u64, Vec<TraceRecord>);

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let Self { spec, from, max_records } = self;
        at.run_blocking(move |engine, _| {
            if !engine.with(|shard| shard.tracer().renew(&spec)) {
                if let Err(error) = spec.prepare() {
                    return Ok(Err(error));
                }
                engine.with(|shard| shard.tracer().start(spec.clone()));
                for start in (0..).step_by(QUEUES_AT_ONCE) {
                    let found = engine.with(|shard| shard.inspect().settings_in(start..start + QUEUES_AT_ONCE));
                    let Some(mut queues) = found else { break };
                    queues.retain(|queue| spec.covers(queue));
                    engine
                        .with(|shard| shard.inspect().attach_trace(spec.id, queues.iter().map(|queue| queue.queue_id)));
                }
            }
            Ok(Ok(engine.with(|shard| shard.tracer().read(spec.id, from, max_records))))
        })
        .await?
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StopTrace(u64);

impl ShardRpc for StopTrace {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        at.engine.with(|shard| shard.tracer().stop(self.0));
        Ok(())
    }
}

/// The running traces, keyed by vhost id and trace name.
#[derive(Default)]
pub(crate) struct Traces(Mutex<BTreeMap<(u64, String), Trace>>);

impl Trace {
    pub(crate) fn spec(&self) -> TraceSpec {
        let Self { id, truncate, ends_at, .. } = *self;
        TraceSpec {
            id,
            vhost: self.vhost.clone(),
            truncate,
            ends_at,
            scope: self.scope.clone(),
            pattern: Arc::default(),
        }
    }
}

impl BrokerState {
    pub(crate) fn with_traces<T>(&self, work: impl FnOnce(&mut BTreeMap<(u64, String), Trace>, Timestamp) -> T) -> T {
        let mut traces = self.admin.traces.0.lock();
        let now = self.environment.clock.date();
        traces.retain(|_, trace| trace.ends_at >= now);
        work(&mut traces, now)
    }

    /// One address for each shard in use, for RPCs that concern no particular queue.
    pub(crate) fn all_shards(&self) -> Vec<QueueAddr> {
        self.shards.in_use().into_iter().map(|shard| QueueAddr::of(shard, CATALOG)).collect()
    }

    pub(crate) async fn stop_trace(self: &Arc<Self>, trace: &Trace) -> Result<()> {
        for addr in self.all_shards() {
            self.call(addr, StopTrace(trace.id)).await?;
        }
        Ok(())
    }

    pub(crate) fn traces_in(&self, vhost: &str) -> Result<Vec<Trace>> {
        let id = self.vhost(vhost)?.id;
        Ok(self.with_traces(|all, _| all.iter().filter(|(key, _)| key.0 == id).map(|(_, it)| it.clone()).collect()))
    }
}

//! Following messages through chosen queues.
//!
//! The steps wait in the shards. A trace itself is only a name for them, kept in the memory of the node that started
//! it, and it ends when nobody has read it for a while.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::MessagePosition;
use crate::access::{Pattern, Right};
use crate::broker::BrokerState;
use crate::call::{RpcContext, ShardRpc};
use crate::client::Client;
use crate::error::{Error, Resource, Result};
use crate::message::Message;
use crate::shard::CATALOG;
use crate::time::Timestamp;
use crate::topology::{MAX_NAME_LEN, QueueAddr};

const MAX_PER_VHOST: usize = 16;
const MAX_TRUNCATE: usize = 64 << 10;
const MAX_IDLE: Duration = Duration::from_secs(24 * 3600);
const MAX_RECORDS: usize = 10_000;
const QUEUES_AT_ONCE: usize = 1024;

/// Which queues a trace follows, including those that are declared while it runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Scope {
    Queue(String),
    /// A regular expression, as in a policy.
    Pattern(String),
}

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
    /// Each read puts it off.
    pub ends_at: u64,
    idle: u64,
    id: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TraceEvent {
    Published,
    /// The queue was full.
    Refused,
    Duplicate,
    /// The consumer has no name if it fetched the message.
    Delivered {
        consumer: Arc<str>,
        redelivered: bool,
    },
    Acked {
        automatically: bool,
    },
    /// Unless it was `asked` for, the consumer went away or timed out.
    Requeued {
        asked: bool,
    },
    Retrying {
        delay: u64,
    },
    /// For one of the reasons of a [`Death`](super::Death). With a dead-letter exchange, `DeadLettered` follows.
    Discarded {
        reason: String,
        exchange: Option<String>,
    },
    /// Unless it has `arrived`, no queue took it and it is gone.
    DeadLettered {
        arrived: bool,
    },
    /// An operator deleted or moved it.
    Removed,
    Purged {
        messages: u64,
    },
}

/// One thing that happened to one message in one queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TraceRecord {
    /// In milliseconds since the Unix epoch.
    pub time: u64,
    pub queue: Arc<str>,
    pub position: Option<MessagePosition>,
    pub what: TraceEvent,
    /// Only as it arrives, with its body cut from `body_len`.
    pub message: Option<Message>,
    pub body_len: usize,
}

impl TraceRecord {
    pub(crate) fn cost(&self) -> usize {
        2 * size_of::<Self>() + self.message.as_ref().map_or(0, Message::size)
    }
}

#[derive(Debug)]
#[non_exhaustive]
pub struct TraceRecords {
    /// The oldest first.
    pub steps: Vec<TraceRecord>,
    /// How many were pushed out before they could be read.
    pub missed: u64,
    /// Where the next read goes on.
    pub next: String,
}

/// What a shard needs to know of a trace.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TraceSpec {
    pub id: u64,
    pub vhost: Arc<str>,
    pub truncate: usize,
    pub ends_at: Timestamp,
    scope: Scope,
    #[serde(skip)]
    pattern: Arc<OnceLock<Pattern>>,
}

impl TraceSpec {
    /// Blocks for as long as the pattern takes to compile.
    fn prepare(&self) -> Result<()> {
        if let Scope::Pattern(source) = &self.scope {
            let _ = self.pattern.set(Pattern::new("pattern", source)?);
        }
        Ok(())
    }

    pub(crate) fn wants(&self, queue: &str) -> bool {
        match &self.scope {
            Scope::Queue(name) => name == queue,
            Scope::Pattern(_) => self.pattern.get().is_some_and(|pattern| pattern.matches(queue)),
        }
    }
}

/// Reads a shard's steps. It starts the trace there if the shard lacks it, as it does after a failover.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReadTrace {
    watch: TraceSpec,
    from: u64,
    most: usize,
}

impl ShardRpc for ReadTrace {
    type Response = (u64, Vec<TraceRecord>);

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let Self { watch, from, most } = self;
        at.run_blocking(move |engine, _| {
            if !engine.with(|shard| shard.renew_trace(&watch)) {
                if let Err(error) = watch.prepare() {
                    return Ok(Err(error));
                }
                engine.with(|shard| shard.start_trace(watch.clone()));
                for start in (0..).step_by(QUEUES_AT_ONCE) {
                    let found = engine.with(|shard| shard.settings_in(start..start + QUEUES_AT_ONCE));
                    let Some(mut queues) = found else { break };
                    queues.retain(|queue| watch.covers(queue));
                    engine.with(|shard| shard.attach_trace(watch.id, queues.iter().map(|queue| queue.queue_id)));
                }
            }
            Ok(Ok(engine.with(|shard| shard.read_trace(watch.id, from, most))))
        })
        .await?
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StopTrace(u64);

impl ShardRpc for StopTrace {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        at.engine.with(|shard| shard.stop_trace(self.0));
        Ok(())
    }
}

/// By the vhost's id and the trace's name.
#[derive(Default)]
pub(crate) struct Traces(Mutex<BTreeMap<(u64, String), Trace>>);

impl Trace {
    fn watch(&self) -> TraceSpec {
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
    fn with_traces<T>(&self, work: impl FnOnce(&mut BTreeMap<(u64, String), Trace>, Timestamp) -> T) -> T {
        let (mut traces, now) = (self.admin.traces.0.lock(), self.environment.clock.date());
        traces.retain(|_, trace| trace.ends_at >= now);
        work(&mut traces, now)
    }

    /// Each shard as a whole.
    fn all_shards(&self) -> Vec<QueueAddr> {
        self.shards.in_use().map(|shard| QueueAddr::of(shard, CATALOG)).collect()
    }

    async fn unfollow(self: &Arc<Self>, trace: &Trace) -> Result<()> {
        for place in self.all_shards() {
            self.call(place, StopTrace(trace.id)).await?;
        }
        Ok(())
    }

    pub(crate) fn traces_in(&self, vhost: &str) -> Result<Vec<Trace>> {
        let id = self.vhost(vhost)?.id;
        Ok(self.with_traces(|all, _| all.iter().filter(|(key, _)| key.0 == id).map(|(_, it)| it.clone()).collect()))
    }
}

impl Client {
    /// Starts a trace in the place of any with this name, and returns whether there was none. It ends once it has gone
    /// unread for as long as `idle`.
    pub async fn start_trace(&self, name: &str, scope: Scope, truncate: usize, idle: Duration) -> Result<bool> {
        let shared = &self.broker().0;
        if name.len() > MAX_NAME_LEN {
            return Err(Error::TooLong { what: "a name", limit: MAX_NAME_LEN });
        }
        if truncate > MAX_TRUNCATE {
            return Err(Error::invalid("truncate", format!("it may be at most {MAX_TRUNCATE}")));
        }
        if idle.is_zero() || idle > MAX_IDLE {
            return Err(Error::invalid("seconds", format!("it must be from 1 to {}", MAX_IDLE.as_secs())));
        }
        let vhost = shared.vhost(self.vhost())?;
        if let Scope::Queue(name) = &scope {
            self.require_queue(Right::Read, name)?;
            vhost.read().queue_for(name, self.session().id)?;
        }
        let (now, idle) = (shared.environment.clock.date(), idle.as_millis() as u64);
        let trace = Trace {
            vhost: vhost.name.clone(),
            name: name.to_owned(),
            user: self.user().to_owned(),
            scope,
            truncate,
            started_at: now,
            ends_at: now + idle,
            idle,
            id: fastrand::u64(..),
        };
        let watch = trace.watch();
        let checking = tokio::task::spawn_blocking(move || watch.prepare().map(|()| watch));
        let watch = checking.await.map_err(|error| Error::Storage(error.to_string()))??;
        let replaced = shared.with_traces(|all, _| {
            if all.keys().filter(|key| key.0 == vhost.id && key.1 != name).count() >= MAX_PER_VHOST {
                let resource = Resource::global("vhost", &vhost.name);
                return Err(Error::LimitReached { what: "trace", limit: MAX_PER_VHOST as u64, resource });
            }
            Ok(all.insert((vhost.id, name.to_owned()), trace))
        })?;
        if let Some(replaced) = &replaced {
            shared.unfollow(replaced).await?;
        }
        for place in shared.all_shards() {
            shared.call(place, ReadTrace { watch: watch.clone(), from: 0, most: 0 }).await?;
        }
        Ok(replaced.is_none())
    }

    pub async fn stop_trace(&self, name: &str) -> Result<()> {
        let (shared, key) = (&self.broker().0, self.trace_key(name)?);
        let trace = shared.with_traces(|all, _| all.remove(&key));
        shared.unfollow(&trace.ok_or_else(|| self.no_trace(name))?).await
    }

    /// The steps after an earlier read's `next`, in the queues that this client's user may read.
    pub async fn read_trace(&self, name: &str, after: Option<&str>, limit: usize) -> Result<TraceRecords> {
        let (shared, key) = (&self.broker().0, self.trace_key(name)?);
        if !(1..=MAX_RECORDS).contains(&limit) {
            return Err(Error::invalid("limit", format!("it must be from 1 to {MAX_RECORDS}")));
        }
        let places = shared.all_shards();
        let numbers = after.into_iter().flat_map(|after| after.split('-')).take(places.len()).map(str::parse);
        let numbers = numbers.collect::<Result<Vec<u64>, _>>();
        let mut next = numbers.map_err(|_| Error::invalid("after", "expected the 'next' of an answer"))?;
        next.resize(places.len(), 0);
        let watch = shared.with_traces(|all, now| {
            let trace = all.get_mut(&key)?;
            trace.ends_at = now + trace.idle;
            Some(trace.watch())
        });
        let watch = watch.ok_or_else(|| self.no_trace(name))?;

        let (mut found, mut missed) = (Vec::new(), 0);
        for (index, place) in places.into_iter().enumerate() {
            let (first, steps) =
                shared.call(place, ReadTrace { watch: watch.clone(), from: next[index], most: limit }).await?;
            missed += first.saturating_sub(std::mem::replace(&mut next[index], first));
            found.extend(steps.into_iter().map(|step| (index, step)));
        }
        found.sort_by_key(|(_, step)| step.time);
        found.truncate(limit);
        found.iter().for_each(|&(index, _)| next[index] += 1);
        let mut readable = foldhash::HashMap::default();
        let mut may_read = |queue: &Arc<str>| *readable.entry(queue.clone()).or_insert_with(|| self.may_read(queue));
        let steps = found.into_iter().map(|(_, step)| step).filter(|step| may_read(&step.queue)).collect();
        Ok(TraceRecords { steps, missed, next: next.iter().map(u64::to_string).collect::<Vec<_>>().join("-") })
    }

    fn trace_key(&self, name: &str) -> Result<(u64, String)> {
        Ok((self.broker().0.vhost(self.vhost())?.id, name.to_owned()))
    }

    fn no_trace(&self, name: &str) -> Error {
        Error::NotFound(Resource::in_vhost("trace", name, self.vhost()))
    }
}

//! Starting, reading and stopping traces.

use std::sync::Arc;
use std::time::Duration;

use crate::api::client::Client;
use crate::broker::auth::Right;
use crate::broker::traces::{MAX_IDLE, MAX_PER_VHOST, MAX_TRUNCATE, ReadTrace, Trace};
use crate::types::error::{Error, Resource, Result};
use crate::types::inspect::{Scope, TraceRecord};
use crate::types::names::MAX_NAME_LEN;

const MAX_RECORDS: usize = 10_000;

#[derive(Debug)]
#[non_exhaustive]
pub struct TraceRecords {
    /// The events, oldest first.
    pub steps: Vec<TraceRecord>,
    /// How many events were evicted before they could be read.
    pub missed: u64,
    /// Where the next read goes on.
    pub next: String,
}

/// A client's traces of what happens to messages, from [`Client::traces`].
#[derive(Clone, Copy)]
pub struct Traces<'a> {
    pub(crate) client: &'a Client,
}

impl Client {
    pub fn traces(&self) -> Traces<'_> {
        Traces { client: self }
    }
}

impl Traces<'_> {
    /// Starts a trace in the place of any with this name, and returns whether there was none. It ends once it has gone
    /// unread for as long as `idle`.
    pub async fn start(self, name: &str, scope: Scope, truncate: usize, idle: Duration) -> Result<bool> {
        let shared = &self.client.broker().0;
        if name.len() > MAX_NAME_LEN {
            return Err(Error::TooLong { what: "a name", limit: MAX_NAME_LEN });
        }
        if truncate > MAX_TRUNCATE {
            return Err(Error::invalid("truncate", format!("it may be at most {MAX_TRUNCATE}")));
        }
        if idle.is_zero() || idle > MAX_IDLE {
            return Err(Error::invalid("seconds", format!("it must be from 1 to {}", MAX_IDLE.as_secs())));
        }
        let vhost = shared.vhost(self.client.vhost())?;
        if let Scope::Queue(name) = &scope {
            self.client.authorize(|it| it.require_queue(Right::Read, name)).await?;
            vhost.read().queue_for(name, self.client.session().id)?;
        }
        let now = shared.environment.clock.date();
        let idle = idle.as_millis() as u64;
        let trace = Trace {
            vhost: vhost.name.clone(),
            name: name.to_owned(),
            user: self.client.user().to_owned(),
            scope,
            truncate,
            started_at: now,
            ends_at: now + idle,
            idle,
            id: fastrand::u64(..),
        };
        let spec = trace.spec();
        let checking = tokio::task::spawn_blocking(move || spec.prepare().map(|()| spec));
        let spec = checking.await.map_err(|error| Error::Storage(error.to_string()))??;
        let replaced = shared.with_traces(|all, _| {
            if all.keys().filter(|key| key.0 == vhost.id && key.1 != name).count() >= MAX_PER_VHOST {
                let resource = Resource::global("vhost", &vhost.name);
                return Err(Error::LimitReached { what: "trace", limit: MAX_PER_VHOST as u64, resource });
            }
            Ok(all.insert((vhost.id, name.to_owned()), trace))
        })?;
        if let Some(replaced) = &replaced {
            shared.stop_trace(replaced).await?;
        }
        for addr in shared.all_shards() {
            shared.call(addr, ReadTrace { spec: spec.clone(), from: 0, max_records: 0 }).await?;
        }
        Ok(replaced.is_none())
    }

    pub async fn stop(self, name: &str) -> Result<()> {
        let shared = &self.client.broker().0;
        let key = self.trace_key(name)?;
        let trace = shared.with_traces(|all, _| all.remove(&key));
        shared.stop_trace(&trace.ok_or_else(|| self.no_trace(name))?).await
    }

    /// The steps after an earlier read's `next`, in the queues that this client's user may read.
    pub async fn read(self, name: &str, after: Option<&str>, limit: usize) -> Result<TraceRecords> {
        let shared = &self.client.broker().0;
        let key = self.trace_key(name)?;
        if !(1..=MAX_RECORDS).contains(&limit) {
            return Err(Error::invalid("limit", format!("it must be from 1 to {MAX_RECORDS}")));
        }
        let places = shared.all_shards();
        let numbers = after.into_iter().flat_map(|after| after.split('-')).take(places.len()).map(str::parse);
        let numbers = numbers.collect::<Result<Vec<u64>, _>>();
        let mut next = numbers.map_err(|_| Error::invalid("after", "expected the 'next' of an answer"))?;
        next.resize(places.len(), 0);
        let spec = shared.with_traces(|all, now| {
            let trace = all.get_mut(&key)?;
            trace.ends_at = now + trace.idle;
            Some(trace.spec())
        });
        let spec = spec.ok_or_else(|| self.no_trace(name))?;

        let mut found = Vec::new();
        let mut missed = 0;
        for (index, addr) in places.into_iter().enumerate() {
            let (first, steps) =
                shared.call(addr, ReadTrace { spec: spec.clone(), from: next[index], max_records: limit }).await?;
            missed += first.saturating_sub(std::mem::replace(&mut next[index], first));
            found.extend(steps.into_iter().map(|step| (index, step)));
        }
        found.sort_by_key(|(_, step)| step.time);
        found.truncate(limit);
        for &(index, _) in found.iter() {
            next[index] += 1;
        }
        let mut readable = crate::types::hash::HashMap::default();
        let mut may_read =
            |queue: &Arc<str>| *readable.entry(queue.clone()).or_insert_with(|| self.client.access().may_read(queue));
        let steps = found.into_iter().map(|(_, step)| step).filter(|step| may_read(&step.queue)).collect();
        Ok(TraceRecords { steps, missed, next: next.iter().map(u64::to_string).collect::<Vec<_>>().join("-") })
    }

    fn trace_key(self, name: &str) -> Result<(u64, String)> {
        Ok((self.client.broker().0.vhost(self.client.vhost())?.id, name.to_owned()))
    }

    fn no_trace(self, name: &str) -> Error {
        Error::NotFound(Resource::in_vhost("trace", name, self.client.vhost()))
    }
}

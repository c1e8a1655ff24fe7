//! Publishing one message, and hearing from each of its queues what became of it.

use std::collections::BTreeMap;

use super::Client;
use super::publish::readdress;
use crate::broker::meters::Count;
use crate::broker::publish::PublishBuffer;
use crate::shard::{BatchOutcome, DELAYED, Placed, Publishes, Report};
use crate::types::error::{Error, Result};
use crate::types::message::Draft;
use crate::types::spec::Destination;

/// What one queue, or one delayed exchange, has done with a message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Arrival {
    pub at: Destination,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Queued,
    /// It waits for its time, in a topic or in a delayed exchange.
    Delayed,
    /// The queue has seen its id, and has dropped it.
    Duplicate,
    /// The queue is full.
    Refused,
    /// The queue has no leader within reach, so it may or may not have the message.
    Unknown,
}

impl Client {
    /// Like [`Self::publish`], but returns once every queue has stored or refused the message. The list is sorted by
    /// name, and is empty if no queue was found.
    pub async fn publish_with_receipt(&mut self, draft: &Draft<'_>) -> Result<Vec<Arrival>> {
        let readdressed = readdress(draft);
        let draft = readdressed.as_ref().unwrap_or(draft);
        self.flush();
        self.ask_to_publish(draft).await;
        self.check_publish(draft)?;
        let shared = self.broker.0.clone();
        let lease = shared.shards.lease();
        let hops = self.publisher.named_hops(&shared, &self.vhost, draft)?;
        if lease.is_none() || shared.shards.lease() != lease {
            return Err(Error::cut_off());
        }
        let queues = hops.len();

        let mut by_shard = BTreeMap::<_, (PublishBuffer, Vec<_>)>::new();
        for (hop, name) in hops {
            let (buffer, names) = by_shard.entry(hop.addr.shard).or_default();
            if buffer.is_empty() {
                buffer.write_record(draft)?;
            }
            buffer.address_to(&hop, draft, 1, None, &shared.environment.dialects);
            names.push(name);
        }
        self.count_published(draft, queues, Some(0));
        let submit = |(shard, (buffer, names)): (_, (PublishBuffer, _))| {
            let publishes = Publishes { report: Report::Fates, ..buffer.finish(&shared.environment.budget) };
            (self.outbox.submit_reported(shard, publishes, &shared.shards), names)
        };
        let submitted: Vec<_> = by_shard.into_iter().map(submit).collect();

        let mut arrivals = Vec::with_capacity(queues);
        for ((barriers, mut placed), names) in submitted {
            let mut is_known = true;
            for barrier in &barriers {
                is_known &= barrier.wait().await.is_ok();
                if let Some(BatchOutcome::Applied { placed: by_leader, .. }) = barrier.outcome() {
                    placed.clone_from(by_leader);
                }
            }
            let mut placed = placed.into_iter().filter(|_| is_known);
            arrivals.extend(names.into_iter().filter_map(|at| Some(Arrival { fate: fate(&at, placed.next())?, at })));
        }
        let is_taken = arrivals.iter().all(|arrival| !matches!(arrival.fate, Fate::Refused | Fate::Unknown));
        self.count_outcome(if is_taken { Count::Confirmed } else { Count::Refused }, 1);
        arrivals.sort_by(|a, b| a.at.name().cmp(b.at.name()));
        Ok(arrivals)
    }
}

/// `None` if the queue has been deleted since the message was routed.
fn fate(at: &Destination, placed: Option<Placed>) -> Option<Fate> {
    Some(match (placed, at) {
        (None, _) => Fate::Unknown,
        (Some(Placed::NoTopic), _) => return None,
        (Some(Placed::Refused), _) => Fate::Refused,
        (Some(Placed::Duplicate), _) => Fate::Duplicate,
        (Some(Placed::At(DELAYED, _)), _) | (_, Destination::Exchange(_)) => Fate::Delayed,
        _ => Fate::Queued,
    })
}

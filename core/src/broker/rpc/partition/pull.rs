//! A pull: from memory, from the disk, or after a wait.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::shard::Loaded;
use crate::shard::Shard;
use crate::shard::{PullRequest, PullSource, Rest};
use crate::types::error::Result;
use crate::types::ids::{LaneId, Seq};
use crate::types::topic::{Pulled, PulledMessage, Stored};

/// How soon a wait that nothing will end looks again.
pub(super) const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// About what one read takes, unless it is one message.
const READ_BYTES: usize = 1 << 20;

/// Responds with `None` if there are messages that the request does not allow it to bring.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pull(pub PullRequest, pub Duration);

impl ShardRpc for Pull {
    type Response = Option<Pulled>;

    #[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice while it waits")]
    fn run(self, at: RpcContext) -> impl Future<Output = Result<Option<Pulled>>> {
        async move {
            let deadline = Instant::now() + self.1;
            let mut waits = !self.1.is_zero();
            loop {
                let change = {
                    let config = || at.default_group_config();
                    let attempt = |shard: &mut Shard, loaded: &Loaded| {
                        shard.partitions().pull(at.queue, &self.0, config, waits, loaded)
                    };
                    match at.with_index(attempt).await? {
                        (_, Rest::Read(_)) if self.0.source != PullSource::Disk => return Ok(None),
                        (pulled, Rest::Read(wanted)) => {
                            return Box::pin(self.read(&at, pulled, wanted)).await.map(Some);
                        }
                        (_, Rest::Wait(change)) => Some(change),
                        (_, Rest::Fenced) if waits => None,
                        (pulled, Rest::Fenced | Rest::Nothing) => return Ok(Some(pulled)),
                    }
                };
                waits = match change {
                    Some(change) => timeout_at(deadline, change).await.is_ok(),
                    None => {
                        sleep_until(deadline.min(Instant::now() + LOOK_AGAIN_AFTER)).await;
                        Instant::now() < deadline
                    }
                };
            }
        }
    }
}

impl Pull {
    async fn read(&self, at: &RpcContext, mut pulled: Pulled, wanted: Vec<(u64, Seq, u32)>) -> Result<Pulled> {
        let found = at.read_listed(0, wanted.iter().map(|&(_, seq, _)| seq).collect()).await?;
        let mut wanted = wanted.into_iter();
        for message in found {
            let place = wanted.find(|&(_, seq, _)| seq == message.offset);
            pulled.messages.extend(place.map(|(offset, _, retries)| PulledMessage { offset, retries, message }));
        }
        if let Some((offset, ..)) = wanted.next().filter(|_| !pulled.messages.is_empty()) {
            pulled.next = offset;
        }
        at.engine.with(|shard| shard.partitions().count_read(at.queue, self.0.puller.as_ref(), pulled.messages.len()));
        Ok(pulled)
    }
}

impl RpcContext {
    /// Reads the first of these messages that are still there, within the memory budget.
    pub(in crate::broker::rpc) async fn read_listed(&self, lane_id: LaneId, seqs: Vec<Seq>) -> Result<Vec<Stored>> {
        let mut charge = self.shared.environment.budget.reserve_read(READ_BYTES).await?;
        let mut found = self.run_blocking(move |engine, topic| engine.listed(topic, lane_id, &seqs)).await?;
        charge.set(found.iter().map(|stored| stored.message.size()).sum());
        if let Some(first) = found.first_mut() {
            first.message.tie(charge);
        }
        Ok(found)
    }
}

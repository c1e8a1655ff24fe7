//! Sharing between nodes what each has used of the limits on connections and channels.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::broker::BrokerState;
use crate::broker::auth::Quota;
use crate::broker::cluster::NodeId;
use crate::broker::definitions::types::Limited;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::types::error::Result;

const QUOTAS_PER_SLICE: usize = 1024;

/// What is limited, and the name of its vhost or user.
type QuotaName = (Limited, String);

/// What one node has used of each limit. Zeros are left out.
pub(super) type Usage = BTreeMap<QuotaName, u64>;

/// The quotas that have a limit, so that a poll need not visit every user. A poll drops those that have lost it.
pub(super) type LimitedQuotas = Mutex<BTreeSet<QuotaName>>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CountUsage;

impl ShardRpc for CountUsage {
    type Response = Usage;

    async fn run(self, at: RpcContext) -> Result<Usage> {
        let mut usage = Usage::new();
        let mut from = Bound::Unbounded;
        while let Some(last) = at.shared.count_usage_slice(from, &mut usage) {
            from = Bound::Excluded(last);
            tokio::task::yield_now().await;
        }
        Ok(usage)
    }
}

impl BrokerState {
    /// Has the other nodes told of this quota's use. Call it after setting the limit.
    pub(crate) fn share_usage_of(&self, what: Limited, of: &str) {
        if self.shards.cluster().is_some() {
            self.admin.nodes.limited.lock().insert((what, of.to_owned()));
        }
    }

    /// Returns the last name of the slice, if more may follow.
    fn count_usage_slice(&self, from: Bound<QuotaName>, usage: &mut Usage) -> Option<QuotaName> {
        // Held throughout, so that a name is not dropped just after its limit was set again.
        let mut limited = self.admin.nodes.limited.lock();
        let names: Vec<_> = limited.range((from, Bound::Unbounded)).take(QUOTAS_PER_SLICE).cloned().collect();
        let last = names.get(QUOTAS_PER_SLICE - 1).cloned();
        for name in names {
            match self.quota(&name).filter(|quota| quota.limit().is_some()).map(|quota| quota.used_here()) {
                None => _ = limited.remove(&name),
                Some(0) => {}
                Some(used) => _ = usage.insert(name, used),
            }
        }
        last
    }

    /// Counts `now` against the limits in place of `known`, as what another node has used.
    pub(super) fn replace_usage(&self, node: NodeId, known: &mut Usage, now: Usage) {
        let freed = known.keys().filter(|name| !now.contains_key(name)).map(|name| (name, &0));
        for (name, &used) in freed.chain(&now) {
            if let Some(quota) = self.quota(name) {
                quota.set_used_on(node, used);
            }
        }
        *known = now;
    }

    fn quota(&self, (what, of): &QuotaName) -> Option<Arc<Quota>> {
        match what {
            Limited::VhostConnections => Some(self.vhosts.read().get(&**of)?.connections.clone()),
            Limited::UserConnections => Some(self.directory.read().accounts.get(of)?.connections.clone()),
            Limited::UserChannels => Some(self.directory.read().accounts.get(of)?.channels.clone()),
            Limited::VhostQueues => None,
        }
    }
}

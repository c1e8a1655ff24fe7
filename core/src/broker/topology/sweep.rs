//! Operations on everything in a vhost. They work in slices, so that publishers never wait long for the lock.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::{RwLockReadGuard, RwLockWriteGuard};

use super::exchanges::Exchange;
use super::queues::Queue;
use super::{Change, QueueAddr, Topology, Vhost};
use crate::broker::definitions::Policy;
use crate::broker::shards::Shards;
use crate::types::spec::{Binding, Destination};
use crate::types::stats::QueueStats;

const READ_SLICE: usize = 256;
const CHANGE_SLICE: Duration = Duration::from_millis(1);

impl Vhost {
    /// Applies `work` to each item. The changes of one slice share a frame.
    pub(crate) fn change_each<T>(
        &self,
        shards: &Shards,
        items: impl IntoIterator<Item = T>,
        mut work: impl FnMut(&mut Change<'_>, T),
    ) {
        let mut items = items.into_iter().peekable();
        while items.peek().is_some() {
            let mut topology = self.topology.write();
            self.change_locked(&mut topology, shards, |change| {
                let started = Instant::now();
                while (started.elapsed() < CHANGE_SLICE || cfg!(simulation))
                    && let Some(item) = items.next()
                {
                    work(change, item);
                }
            });
            RwLockWriteGuard::unlock_fair(topology);
        }
    }

    /// Calls `visit` with consecutive ranges of item numbers, until it returns false.
    fn read_slices(&self, mut visit: impl FnMut(&Topology, std::ops::Range<usize>) -> bool) {
        for start in (0..).step_by(READ_SLICE) {
            let topology = self.read();
            if !visit(&topology, start..start + READ_SLICE) {
                return;
            }
            RwLockReadGuard::unlock_fair(topology);
        }
    }

    /// Visits each queue with its metrics. A queue that is created or deleted meanwhile may be missed.
    pub(crate) fn visit_queues(&self, shards: &Shards, mut visit: impl FnMut(&Queue, QueueStats)) {
        let mut stats = Vec::new();
        self.read_slices(|topology, numbers| {
            let mut queues: Vec<_> = numbers.clone().filter_map(|number| topology.queues.items.get(number)).collect();
            queues.sort_by_key(|queue| queue.addr.shard);
            for together in queues.chunk_by(|a, b| a.addr.shard == b.addr.shard) {
                let keys = together.iter().map(|queue| queue.addr.key);
                shards.each_queue_stats(together[0].addr.shard, keys, |found| stats.push(found));
            }
            for (queue, stats) in queues.into_iter().zip(stats.drain(..)) {
                visit(queue, stats);
            }
            numbers.end < topology.queues.items.capacity()
        });
    }

    pub(crate) fn visit_exchanges(&self, mut visit: impl FnMut(&Exchange)) {
        self.read_slices(|topology, numbers| {
            for exchange in numbers.clone().filter_map(|number| topology.exchanges.items.get(number)) {
                visit(exchange);
            }
            numbers.end < topology.exchanges.items.capacity()
        });
    }

    pub(crate) fn list_bindings(&self) -> Vec<Arc<Binding>> {
        let mut bindings = Vec::new();
        self.read_slices(|topology, numbers| {
            let queues = numbers.clone().filter_map(|number| topology.queues.items.get(number));
            bindings.extend(queues.flat_map(|queue| &queue.bindings).cloned());
            numbers.end < topology.queues.items.capacity()
        });
        self.visit_exchanges(|exchange| bindings.extend(exchange.incoming.iter().cloned()));
        bindings
    }

    pub(crate) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// The exchanges and queues that a policy federates. Internal exchanges and exclusive queues are left out, because
    /// a link could not use them.
    pub(crate) fn list_federated(&self) -> Vec<(Destination, Arc<Policy>)> {
        let federating = |policy: &Option<Arc<Policy>>| policy.clone().filter(|policy| policy.federates());
        let mut found = Vec::new();
        self.visit_exchanges(|Exchange { spec, policy, .. }| {
            let policy = federating(policy).filter(|_| !spec.internal);
            found.extend(policy.map(|policy| (Destination::Exchange(spec.name.clone()), policy)));
        });
        self.read_slices(|topology, numbers| {
            for queue in numbers.clone().filter_map(|number| topology.queues.items.get(number)) {
                let policy = federating(&queue.policies.ordinary).filter(|_| queue.can_be_federated());
                found.extend(policy.map(|policy| (Destination::Queue(queue.spec.name.clone()), policy)));
            }
            numbers.end < topology.queues.items.capacity()
        });
        found
    }

    /// Deletes the queues that were lost with a node's session.
    pub(crate) fn delete_queues(&self, shards: &Shards, is_lost: impl Fn(QueueAddr) -> bool) {
        let numbers = self.read().queues.all_numbers();
        self.change_each(shards, numbers, |change, number| {
            let queue = change.queues.items.get(number as usize).filter(|queue| is_lost(queue.addr));
            if let Some(spec) = queue.map(|queue| queue.spec.clone()) {
                change.remove_queue(&spec.name);
            }
        });
    }

    /// Deletes the contents of a deleted vhost. Its remaining clients can no longer declare anything.
    pub(crate) fn delete_all(&self, shards: &Shards) {
        let (queues, exchanges) = self
            .change(shards, |change| {
                change.topology.is_deleted = true;
                for policy in change.policies() {
                    let _ = change.remove_policy(&policy.name, policy.operator);
                }
                (change.queues.all_numbers(), change.exchanges.all_numbers())
            })
            .0;
        self.change_each(shards, queues, |change, number| {
            if let Some(spec) = change.queues.items.get(number as usize).map(|queue| queue.spec.clone()) {
                change.remove_queue(&spec.name);
            }
        });
        self.change_each(shards, exchanges, |change, number| {
            if let Some(spec) = change.exchanges.items.get(number as usize).map(|exchange| exchange.spec.clone()) {
                change.remove_exchange(&spec.name);
            }
        });
    }
}

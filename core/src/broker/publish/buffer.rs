//! Copying messages into the form in which a shard logs them. This is the one copy on a message's way in.

use twox_hash::XxHash3_128;

use crate::broker::topology::Hop;
use crate::shard::ANY_PARTITION;
use crate::shard::{Extras, Hold, Numbering, Publish, Publishes, Report};
use crate::types::budget::{MemoryBudget, MemoryUse};
use crate::types::error::Result;
use crate::types::ids::KeyHash;
use crate::types::ids::PartitionId;
use crate::types::message::{Dialects, Draft, Value};
use crate::types::queue_config::{QueueConfig, QueueKind};
use crate::types::topic::{DELIVER_AT, time_in};
use crate::types::topic::{MAX_PARTITIONS, PARTITION};

/// The messages that are staged for one shard.
#[derive(Default)]
pub(crate) struct PublishBuffer {
    records: Vec<u8>,
    /// Where the newest record starts.
    newest: usize,
    list: Vec<Publish>,
    extras: Vec<Extras>,
}

impl PublishBuffer {
    pub(crate) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// The bytes of its records, and the number of its publishes.
    pub(crate) fn size(&self) -> (usize, usize) {
        (self.records.len(), self.list.len())
    }

    #[inline]
    pub(crate) fn reserve(&mut self, (bytes, publishes): (usize, usize)) {
        self.records.reserve_exact(bytes);
        self.list.reserve_exact(publishes);
    }

    /// Adds a message's record, and returns its length. [`Self::address_to`] then names each queue that gets it.
    #[inline(always)]
    pub(crate) fn write_record(&mut self, draft: &Draft<'_>) -> Result<usize> {
        self.newest = self.records.len();
        Ok(draft.write(&mut self.records)? as usize)
    }

    /// Publishes the newest record to one queue. `status` numbers the status that is to get the outcome. A `hold` that
    /// is given replaces the message's own delivery time.
    #[inline(always)]
    pub(crate) fn address_to(
        &mut self,
        hop: &Hop,
        draft: &Draft<'_>,
        status: u32,
        hold: Option<Hold>,
        dialects: &Dialects,
    ) {
        let mut publish = Publish {
            queue: hop.addr.key,
            offset: self.newest as u32,
            record_len: (self.records.len() - self.newest) as u32,
            body_len: draft.body.len() as u32,
            key: 0,
            status,
            ttl: hop.delay.or(draft.ttl),
            partition: ANY_PARTITION,
            priority: draft.priority,
            persistent: draft.persistent,
            has_extras: false,
            room: hop.room,
        };
        if let Some(config) = &hop.config {
            let (key, extras) = read_properties(draft, hop, config, hold, dialects);
            publish.key = key;
            publish.partition = chosen_partition(draft, config, dialects).unwrap_or(ANY_PARTITION);
            publish.has_extras = extras.is_some();
            self.extras.extend(extras);
        }
        self.list.push(publish);
    }

    /// Marks the newest publish as a named publisher's.
    pub(crate) fn number_newest(&mut self, numbering: Numbering) {
        let Some(publish) = self.list.last_mut() else { return };
        let had_extras = std::mem::replace(&mut publish.has_extras, true);
        let others = self.extras.pop_if(|_| had_extras).unwrap_or_default();
        self.extras.push(Extras { numbering: Some(numbering), ..others });
    }

    /// The partition that the sender of the newest publish has chosen.
    pub(crate) fn newest_partition(&self) -> Option<PartitionId> {
        self.list.last().map(|publish| publish.partition).filter(|&partition| partition != ANY_PARTITION)
    }

    /// Takes back all that was added since the buffer had this [size](Self::size).
    pub(crate) fn truncate(&mut self, (bytes, publishes): (usize, usize)) {
        let extras = self.list.drain(publishes..).filter(|publish| publish.has_extras).count();
        self.extras.truncate(self.extras.len() - extras);
        self.records.truncate(bytes);
    }

    /// Writes a record and publishes it to a single queue.
    pub(crate) fn push(
        &mut self,
        hop: &Hop,
        draft: &Draft<'_>,
        status: u32,
        hold: Option<Hold>,
        dialects: &Dialects,
    ) -> Result<()> {
        self.write_record(draft)?;
        self.address_to(hop, draft, status, hold, dialects);
        Ok(())
    }

    #[inline]
    pub(crate) fn finish(mut self, budget: &MemoryBudget) -> Publishes {
        // The shard's cache keeps this allocation.
        if self.records.len() < self.records.capacity() / 2 {
            self.records = self.records.clone();
        }
        let capacity = self.records.capacity();
        let records = budget.charge(MemoryUse::Messages, 0).attach(self.records);
        Publishes { records, capacity, list: self.list, extras: self.extras, report: Report::Nothing }
    }
}

/// A number that no topic has stands for any other that it lacks.
fn chosen_partition(draft: &Draft<'_>, config: &QueueConfig, dialects: &Dialects) -> Option<PartitionId> {
    let dialect = dialects.get(draft.dialect);
    let in_header = || {
        let number = time_in(&config.partitions.and_then(|_| dialect.header(draft.properties, PARTITION))?)?;
        Some(number.min(MAX_PARTITIONS.into()) as PartitionId)
    };
    (config.kind == QueueKind::Stream).then(|| dialect.partition(draft.properties).or_else(in_header))?
}

/// Returns the hash of the order key (or zero), and what else the queue needs to know of the message.
#[cold]
fn read_properties(
    draft: &Draft<'_>,
    hop: &Hop,
    config: &QueueConfig,
    hold: Option<Hold>,
    dialects: &Dialects,
) -> (KeyHash, Option<Extras>) {
    let dialect = dialects.get(draft.dialect);
    let key = config.order_key.as_ref().and_then(|name| dialect.header(draft.properties, name));
    let key = key.map_or(0, Value::into_order_key);
    let hold = hold.or_else(|| {
        let has_delivery_times = config.kind == QueueKind::Stream && hop.is_from_client;
        let header = has_delivery_times.then(|| dialect.header(draft.properties, DELIVER_AT))??;
        time_in(&header).map(Hold::Until)
    });
    let drops_duplicates = config.dedup_window.is_some() && hop.may_be_duplicate;
    if hold.is_none() && !drops_duplicates {
        return (key, None);
    }
    let id = dialect.message_id(draft.properties).filter(|id| !id.is_empty());
    let id = id.map(|id| XxHash3_128::oneshot(id.as_bytes()));
    (key, Some(Extras { id, drops_duplicates, hold, numbering: None }))
}

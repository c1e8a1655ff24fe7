//! A group's committed offsets, which are part of its one state.
//!
//! A message is done if the group has settled it, or if it lies below its partition's commit and has never failed. What
//! all partitions have passed is settled. So members that pull and members that acknowledge can take over from each other.

use std::collections::VecDeque;

use futures_channel::oneshot;
use serde::{Deserialize, Serialize};

use super::{Attempt, Loaded, PartitionCommand, log_and_apply};
use crate::shard::context::Context;
use crate::shard::log::entry::{Entry, ReaderId};
use crate::shard::queue::Queue;
use crate::shard::queue::seqs::Seqs;
use crate::shard::queue::stream::StreamStart;
use crate::shard::reader::{Reader, order_keys};
use crate::shard::topic::{GroupConfig, groups};
use crate::shard::views::PartitionView;
use crate::types::error::{Error, Result};
use crate::types::ids::{ClientId, PartitionId, QueueKey, Seq};
use crate::types::recent::RecentCount;
use crate::types::time::{Millis, Timestamp};

/// A member that pulls counts as gone after this long without a request.
const PULLER_TIMEOUT: Millis = 60_000;

/// A member of a group, on whose behalf a request comes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Puller {
    pub group: String,
    pub client: ClientId,
    /// The hash of the name under which it takes locks, or zero.
    pub owner: u64,
}

/// The part of a group that it gets when a member first pulls.
#[derive(Default)]
pub(crate) struct PullGroup {
    pub commits: Commits,
    /// The members that pull, each with when it counts as gone. While there is one, the other members wait.
    pullers: Vec<(ClientId, Timestamp)>,
    /// The failed messages that are due again, and perhaps some that no longer are. `None` until they are needed.
    pub(super) due: Option<Seqs>,
    /// The retries that members have taken last, each with its failures. Settling a message forgets those.
    pub(super) taken_retries: VecDeque<(Seq, u32)>,
    pub(super) retry_waiters: Vec<oneshot::Sender<()>>,
    pub(super) fetched: RecentCount,
}

/// What a checkpoint stores of a [`PullGroup`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Commits {
    /// By partition. Missing ones have the default.
    pub(super) positions: Vec<Position>,
    /// Every partition is committed up to here, so only failed messages are unsettled below it.
    pub(super) floor: Seq,
}

/// Where a group stands in one partition. Stored by position: do not reorder the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    pub offset: u64,
    /// Parts the messages below `offset` from the others.
    pub seq: Seq,
    pub status: Status,
    /// The hash of the lock's owner, or zero.
    pub owner: u64,
    /// When the lock ends. `None` if another run or leader gave it, and then it lasts from when it is first looked at.
    #[serde(skip)]
    pub locked_until: Option<Timestamp>,
    /// The member that has last pulled from the partition, or zero.
    #[serde(skip)]
    pub puller: ClientId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Status {
    #[default]
    Placed,
    /// The group is new, and its member may still choose where to start.
    Unplaced,
    /// An operator has moved the group. Commits count again once a member has gone to that place.
    Reset,
}

impl Commits {
    pub(super) fn get(&self, partition: PartitionId) -> Position {
        self.positions.get(usize::from(partition)).copied().unwrap_or_default()
    }

    pub(super) fn get_mut(&mut self, partition: PartitionId) -> &mut Position {
        let len = self.positions.len().max(usize::from(partition) + 1);
        self.positions.resize(len, Position::default());
        &mut self.positions[usize::from(partition)]
    }
}

impl PullGroup {
    pub(crate) fn restore(commits: Commits) -> Box<Self> {
        Box::new(Self { commits, ..Self::default() })
    }

    /// Whether the members that pull are taking the group's retries.
    pub(crate) fn has_retries(&self) -> bool {
        self.due.is_some()
    }

    pub(crate) fn pullers(&self, now: Timestamp) -> usize {
        self.pullers.iter().filter(|&&(_, until)| until > now).count()
    }
}

impl Reader {
    #[inline]
    pub(crate) fn pulling(&self) -> Option<&PullGroup> {
        self.group.as_ref()?.pulling.as_deref()
    }

    #[inline]
    pub(super) fn pulling_mut(&mut self) -> Option<&mut PullGroup> {
        self.group.as_mut()?.pulling.as_deref_mut()
    }
}

pub(super) fn position(queue: &Queue, reader: ReaderId, partition: PartitionId) -> Position {
    queue.readers[reader].pulling().map(|pulling| pulling.commits.get(partition)).unwrap_or_default()
}

/// A stream offset that no uncommitted message of the partition is below. `None` if it has no such message.
pub(super) fn first_uncommitted(queue: &Queue, reader: ReaderId, partition: PartitionId) -> Option<Seq> {
    let from = position(queue, reader, partition).seq.max(queue.delivery_state(reader, 0).acks.ack_floor);
    (queue.partitions()?.list.get(usize::from(partition))?.end_seq > from).then_some(from)
}

/// Whether a member that pulls has finished an entry that is not settled yet.
#[inline]
pub(crate) fn is_committed(queue: &Queue, reader: ReaderId, seq: Seq, entry: &Entry) -> bool {
    queue.readers[reader].pulling().zip(queue.partitions()).is_some_and(|(pulling, partitions)| {
        seq < pulling.commits.get(partitions.partition_of(seq, entry.partition)).seq
            && queue.delivery_state(reader, 0).acks.attempts.get(seq) == 0
    })
}

/// Whether members that pull have the group to themselves. If so, it is served again when they count as gone.
#[inline]
pub(crate) fn is_pulled(queue: &mut Queue, reader: ReaderId, cx: &mut Context) -> bool {
    let Reader { group: Some(group), members, .. } = &mut queue.readers[reader] else { return false };
    let has_others = !members.is_empty() || group.has_polls();
    let Some(pulling) = group.pulling.as_mut().filter(|_| has_others) else { return false };
    match pulling.pullers.iter().map(|&(_, until)| until).max().filter(|&until| until > cx.clock.now()) {
        Some(until) => queue.wake_at(until, cx),
        None => {
            // What the other members fail at, or give back, is found anew when a member pulls again.
            pulling.due = None;
            return false;
        }
    }
    true
}

/// How many messages lie above the commits or have failed. Some of them may be settled.
pub(crate) fn most_lag(queue: &Queue, reader: &Reader) -> Option<u64> {
    let commits = &reader.pulling()?.commits;
    let each = (0..).zip(&queue.partitions()?.list).map(|(id, it)| it.end.saturating_sub(commits.get(id).offset));
    Some(each.sum::<u64>() + reader.delivery_states[0].acks.attempts.counted().len())
}

pub(super) fn apply_open(queue: &mut Queue, reader: ReaderId, unplaced: PartitionId) {
    let positions = vec![Position { status: Status::Unplaced, ..Position::default() }; unplaced.into()];
    if let Some(group) = &mut queue.readers[reader].group {
        group.pulling = Some(PullGroup::restore(Commits { positions, floor: 0 }));
    }
}

/// Call it after the group's acks have been replaced.
pub(crate) fn apply_reset(queue: &mut Queue, reader: ReaderId) {
    let partitions = queue.topic.as_mut().and_then(|topic| topic.partitions.as_mut());
    let (Some(partitions), Some(pulling)) = (partitions, queue.readers[reader].pulling_mut()) else { return };
    pulling.commits.floor = 0;
    for (id, partition) in (0..).zip(&mut partitions.list) {
        let position = pulling.commits.get_mut(id);
        *position = Position { offset: 0, seq: 0, status: Status::Reset, ..*position };
        partition.wake();
    }
}

/// The stream offsets that a commit below the last one makes unsettled again.
fn rewound(queue: &Queue, reader: ReaderId, partition: PartitionId, (offset, seq): (u64, Seq), is_reset: bool) -> Seqs {
    let mut seqs = Seqs::default();
    let Some(pulling) = queue.readers[reader].pulling() else { return seqs };
    if is_reset || offset < pulling.commits.get(partition).offset {
        let acks = &queue.delivery_state(reader, 0).acks;
        seqs.insert_range(seq.max(queue.retained_from())..pulling.commits.floor.max(acks.ack_floor));
        let mut unsettled = seqs.clone();
        acks.remove_settled_from(&mut unsettled);
        seqs.remove_all(&unsettled);
        queue.topic.iter().for_each(|topic| seqs.remove_all(&topic.resent));
    }
    seqs
}

pub(super) fn apply_commit(
    queue: &mut Queue,
    reader: ReaderId,
    partition: PartitionId,
    to: (u64, Seq),
    is_reset: bool,
) {
    let rewound = rewound(queue, reader, partition, to, is_reset);
    queue.delivery_state_mut(reader, 0).acks.unsettle_all(&rewound);
    let Some(PullGroup { commits, .. }) = queue.readers[reader].pulling_mut() else { return };
    let floor = commits.floor.min(rewound.min().unwrap_or(Seq::MAX));
    let position = commits.get_mut(partition);
    (position.offset, position.seq) = to;
    position.status = if is_reset { Status::Reset } else { Status::Placed };

    let count = queue.partitions().map_or(0, |partitions| partitions.list.len() as PartitionId);
    let uncommitted = (0..count).filter_map(|partition| first_uncommitted(queue, reader, partition));
    let new_floor = uncommitted.min().unwrap_or(queue.lane(0).end());
    queue.delivery_state_mut(reader, 0).acks.settle_unless_failed(floor..new_floor);
    queue.readers[reader].pulling_mut().into_iter().for_each(|pulling| pulling.commits.floor = floor.max(new_floor));
}

/// Logs a commit of an offset that is not past the partition's end.
pub(super) fn commit(
    queue: &mut Queue,
    reader: ReaderId,
    (partition, offset): (PartitionId, u64),
    is_reset: bool,
    loaded: &Loaded,
    cx: &mut Context,
) -> Attempt<()> {
    let partitions = queue.started()?;
    let seq = match partitions.get(partition)? {
        found if offset >= found.end => queue.lane(0).end(),
        _ => partitions.seq_at(partition, offset, loaded)?.unwrap_or(0),
    };
    let mut rewound = rewound(queue, reader, partition, (offset, seq), is_reset);
    log_and_apply(queue, PartitionCommand::Commit { reader, partition, offset, seq, is_reset }, cx);
    let state = queue.delivery_state_mut(reader, 0);
    if !rewound.is_empty() {
        rewound.remove_range(state.cursor..Seq::MAX);
        state.returned.add_all(&rewound);
        state.filtered_below = 0;
    }
    forget_settled(queue, reader, cx);
    Ok(())
}

/// Takes what a member that pulls has settled out of the state of the other members.
pub(crate) fn forget_settled(queue: &mut Queue, reader: ReaderId, cx: &mut Context) {
    let state = queue.delivery_state_mut(reader, 0);
    for seqs in [&mut state.returned, &mut state.waiting, &mut state.leased, &mut state.rejected] {
        if !seqs.is_empty() {
            state.acks.remove_settled_from(seqs);
        }
    }
    if !queue.readers[reader].keys.is_idle() {
        for owner in queue.readers[reader].keys.owners_below(Seq::MAX) {
            if queue.delivery_state(reader, 0).acks.is_settled(owner.seq) {
                order_keys::release(queue, reader, owner, cx);
            }
        }
    }
}

/// The offset from which the group goes on in a partition.
pub(super) fn next_offset(
    queue: &mut Queue,
    reader: ReaderId,
    partition: PartitionId,
    loaded: &Loaded,
) -> Attempt<u64> {
    let position = position(queue, reader, partition);
    // Other members, or retention, may have moved the group on.
    let ack_floor = queue.delivery_state(reader, 0).acks.ack_floor.max(queue.retained_from());
    if ack_floor <= position.seq {
        return Ok(position.offset);
    }
    Ok(queue.offset_from(partition, ack_floor, loaded)?.max(position.offset))
}

/// Notes a request of a member of a group that exists, and returns the group's reader.
pub(super) fn attend(queue: &mut Queue, puller: &Puller, cx: &mut Context) -> Option<ReaderId> {
    let reader = queue.readers.group_named(&puller.group).filter(|&reader| queue.readers[reader].group.is_some())?;
    if queue.readers[reader].pulling().is_none() {
        log_and_apply(queue, PartitionCommand::OpenCommits { reader, unplaced: 0 }, cx);
    }
    let now = cx.clock.now();
    queue.subscribers.mark_used(now);
    let pullers = &mut queue.readers[reader].pulling_mut()?.pullers;
    match pullers.iter_mut().find(|(client, _)| *client == puller.client) {
        Some((_, until)) => *until = now + PULLER_TIMEOUT,
        None => {
            pullers.retain(|&(_, until)| until > now);
            pullers.push((puller.client, now + PULLER_TIMEOUT));
        }
    }
    Some(reader)
}

/// Like [`attend`], but creates the group if it is new.
pub(super) fn join(
    queue: &mut Queue,
    puller: &Puller,
    config: impl Fn() -> GroupConfig,
    cx: &mut Context,
) -> Result<ReaderId> {
    if let Some(reader) = attend(queue, puller, cx) {
        return Ok(reader);
    }
    open(queue, &puller.group, config, cx)?;
    attend(queue, puller, cx).ok_or_else(Error::topic_gone)
}

/// The reader of a group that can commit. The group is created if it is new.
pub(super) fn open(
    queue: &mut Queue,
    group: &str,
    config: impl Fn() -> GroupConfig,
    cx: &mut Context,
) -> Result<ReaderId> {
    if let Some(reader) = queue.readers.group_named(group).filter(|&reader| queue.readers[reader].pulling().is_some()) {
        return Ok(reader);
    }
    let (reader, is_new) = groups::open_group(queue, group, StreamStart::First, &config(), cx)?;
    let unplaced = if is_new { queue.started()?.list.len() as PartitionId } else { 0 };
    log_and_apply(queue, PartitionCommand::OpenCommits { reader, unplaced }, cx);
    Ok(reader)
}

/// Takes a member's commit, unless it is outdated. It may go back only from the offset `may_rewind_from`.
pub(super) fn take_commit(
    queue: &mut Queue,
    (reader, puller): (ReaderId, &Puller),
    (partition, offset): (PartitionId, u64),
    may_rewind_from: Option<u64>,
    loaded: &Loaded,
    cx: &mut Context,
) -> Attempt<()> {
    // No member has been past the end, unless in an earlier topic of this name.
    if offset > queue.started()?.get(partition)?.visible_end(queue.lane(0).synced_end) {
        return Ok(());
    }
    let owner = super::locks::owner(queue, reader, partition, cx.clock.now());
    let position = position(queue, reader, partition);
    let counts = match position.status {
        _ if owner != 0 && puller.owner != 0 && owner != puller.owner => false,
        Status::Reset => offset == next_offset(queue, reader, partition, loaded)?,
        Status::Unplaced => true,
        Status::Placed => {
            offset > position.offset || (offset < position.offset && may_rewind_from == Some(position.offset))
        }
    };
    if counts { commit(queue, reader, (partition, offset), false, loaded, cx) } else { Ok(()) }
}

impl PartitionView<'_> {
    /// `last_seen` is the commit that the first attempt has found. An attempt that a later commit has overtaken must not
    /// undo it.
    pub(crate) fn commit(
        &mut self,
        key: QueueKey,
        (puller, config): (&Puller, impl Fn() -> GroupConfig),
        (partition, offset): (PartitionId, u64),
        last_seen: &mut Option<u64>,
        loaded: &Loaded,
    ) -> Attempt<()> {
        let (queue, cx) = self.topic(key)?;
        queue.started()?.get(partition)?;
        let reader = join(queue, puller, config, cx)?;
        last_seen.get_or_insert(position(queue, reader, partition).offset);
        take_commit(queue, (reader, puller), (partition, offset), *last_seen, loaded, cx)
    }

    /// Where a member that takes over a partition goes on. `None` leaves the choice to a member of a new group, unless
    /// the topic is so young that it still has its first message, and no more than `young_bytes`.
    pub(crate) fn start_of(
        &mut self,
        key: QueueKey,
        (puller, config): (&Puller, impl Fn() -> GroupConfig),
        partition: PartitionId,
        young_bytes: u64,
        loaded: &Loaded,
    ) -> Attempt<Option<u64>> {
        let (queue, cx) = self.topic(key)?;
        queue.started()?.get(partition)?;
        let reader = join(queue, puller, config, cx)?;
        let offset = next_offset(queue, reader, partition, loaded)?;
        match position(queue, reader, partition).status {
            Status::Placed => {}
            Status::Unplaced if offset > 0 || queue.ready().1 > young_bytes => return Ok(None),
            Status::Unplaced | Status::Reset => commit(queue, reader, (partition, offset), false, loaded, cx)?,
        }
        Ok(Some(offset))
    }

    /// Where a group that exists stands. It changes nothing.
    pub(crate) fn committed(
        &mut self,
        key: QueueKey,
        group: &str,
        partition: PartitionId,
        loaded: &Loaded,
    ) -> Attempt<Option<u64>> {
        let (queue, _) = self.topic(key)?;
        queue.readers.group_named(group).map(|reader| next_offset(queue, reader, partition, loaded)).transpose()
    }

    pub(crate) fn puller_of(&self, key: QueueKey, group: &str, partition: PartitionId) -> Option<ClientId> {
        let queue = self.shard.queues.get(key)?;
        let pulling = queue.readers[queue.readers.group_named(group)?].pulling()?;
        let (last, now) = (pulling.commits.get(partition).puller, self.shard.cx.clock.now());
        pulling.pullers.iter().any(|&(client, until)| client == last && until > now).then_some(last)
    }

    /// Moves a group in one partition, as an operator does.
    pub(crate) fn reset(&mut self, key: QueueKey, group: &str, to: (PartitionId, u64), loaded: &Loaded) -> Attempt<()> {
        let (queue, cx) = self.topic(key)?;
        let reader = queue.readers.group_named(group).filter(|&reader| queue.readers[reader].pulling().is_some());
        let reader = reader.ok_or_else(|| Error::NotFound(groups::group_resource(queue, group)))?;
        if !(queue.offset_from(to.0, 0, loaded)?..=queue.offset_from(to.0, Seq::MAX, loaded)?).contains(&to.1) {
            return Err(Error::invalid("offset", "it lies outside the partition").into());
        }
        commit(queue, reader, to, true, loaded, cx)?;
        queue.partitions_mut().into_iter().for_each(|partitions| partitions.list[usize::from(to.0)].wake());
        Ok(())
    }

    /// The member pulls no more. If it was the last, the group's other members go on.
    pub(crate) fn leave(&mut self, key: QueueKey, puller: &Puller) {
        let Some(queue) = self.shard.queues.get_mut(key) else { return };
        let Some(reader) = queue.readers.group_named(&puller.group) else { return };
        if let Some(pulling) = queue.readers[reader].pulling_mut() {
            pulling.pullers.retain(|&(client, _)| client != puller.client);
            queue.mark_reader_dirty(reader, &mut self.shard.cx);
        }
    }
}

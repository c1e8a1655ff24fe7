//! The tenants of a fair queue: whose turn it is in each lane, and how much of its limits each has used.
//!
//! A tenant at a limit leaves the turns, so it costs the others nothing. It joins them again at the end.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use slab::Slab;
use smallvec::SmallVec;

use super::allowance::{Allowance, Pace};
use super::line::{Line, Place};
use crate::shard::queue::lane_map::LaneMap;
use crate::shard::reader::delivery_state::DeliveryState;
use crate::shard::reader::order_keys::KeyLookup;
use crate::shard::run_queue::RunQueue;
use crate::types::flow::{DeliveryLimits, HeldBy, TenantId};
use crate::types::hash::HashMap;
use crate::types::ids::{LaneId, Seq};
use crate::types::time::{NEVER, Timestamp};

/// How many entries all tenants list between them, and the least and the most for one.
const LISTED_BY_ALL: usize = 1 << 17;
const LISTED_BY_ONE: (usize, usize) = (4, 1024);
/// Estimates, without the lists.
const BYTES_PER_TENANT: usize = 224;
const BYTES_PER_HOLDING: usize = 40;
/// Tables up to this size are neither swept nor shrunk.
const FEW: usize = 1024;

type Slot = u32;

pub(super) struct Tenants {
    slots: Slab<Tenant>,
    by_id: HashMap<TenantId, Slot>,
    lanes: LaneMap<Turns>,
    /// Whose each unacknowledged message is. `None` while that is being read.
    holdings: HashMap<(LaneId, Seq), Option<Slot>>,
    /// The tenants to look at again, once their rate has earned them more.
    resting: BTreeSet<(Timestamp, Slot)>,
    limits: DeliveryLimits,
    taken_over_at: Timestamp,
    /// How many entries all lists have room for.
    list_capacity: usize,
    /// Lists stay short while this is set.
    pub is_short_of_memory: bool,
    /// How many tenants there must be for the next sweep.
    sweep_at: usize,
    /// Until when deliveries wait for the survey after a restart.
    pub awaits_survey_until: Timestamp,
}

struct Tenant {
    id: TenantId,
    lines: SmallVec<[Line; 1]>,
    unacked: u64,
    allowance: Allowance,
    rests_until: Timestamp,
}

#[derive(Default)]
struct Turns {
    /// The tenant at the front is next.
    ring: VecDeque<Slot>,
    /// Every ready entry below this is in a line, or is a stray.
    known_below: Seq,
    /// How many lines are held by their rate, and how many by their unacknowledged messages.
    held: [usize; 2],
}

pub(super) enum Turn {
    Entry(Seq),
    /// The next tenant's entries are still to be looked up.
    Unlisted,
    Nobody,
    OutOfWork,
}

impl Turns {
    fn held(&mut self, by: HeldBy) -> &mut usize {
        &mut self.held[usize::from(by == HeldBy::MaxUnackedPerKey)]
    }
}

impl Tenant {
    fn line(&self, lane_id: LaneId) -> Option<&Line> {
        self.lines.iter().find(|line| line.lane_id == lane_id)
    }

    #[inline]
    fn open_line(&mut self, lane_id: LaneId) -> &mut Line {
        let index = self.lines.iter().position(|line| line.lane_id == lane_id).unwrap_or_else(|| {
            self.lines.push(Line::new(lane_id));
            self.lines.len() - 1
        });
        &mut self.lines[index]
    }
}

impl Tenants {
    pub(super) fn new(limits: DeliveryLimits, taken_over_at: Timestamp, awaits_survey_until: Timestamp) -> Self {
        Self {
            slots: Slab::new(),
            by_id: HashMap::default(),
            lanes: LaneMap::default(),
            holdings: HashMap::default(),
            resting: BTreeSet::new(),
            limits,
            taken_over_at,
            list_capacity: 0,
            is_short_of_memory: false,
            sweep_at: FEW,
            awaits_survey_until,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn memory(&self) -> usize {
        self.len() * BYTES_PER_TENANT + self.list_capacity * size_of::<Seq>() + self.holdings.len() * BYTES_PER_HOLDING
    }

    #[inline]
    fn most_listed(&self) -> usize {
        let by_all = if self.is_short_of_memory { LISTED_BY_ALL / 128 } else { LISTED_BY_ALL };
        (by_all / self.len().max(1)).clamp(LISTED_BY_ONE.0, LISTED_BY_ONE.1)
    }

    #[inline]
    fn pace(&self) -> Option<Pace> {
        Some(Pace { rate: self.limits.rate?, unknown_before: self.taken_over_at })
    }

    pub(super) fn open_lane(&mut self, lane_id: LaneId) {
        self.lanes.open(lane_id);
    }

    pub(super) fn known_below(&self, lane_id: LaneId) -> Seq {
        self.lanes.get(lane_id).map_or(0, |turns| turns.known_below)
    }

    pub(super) fn set_known_below(&mut self, lane_id: LaneId, seq: Seq) {
        self.lanes[lane_id].known_below = seq;
    }

    pub(super) fn has_held(&self, lane_id: LaneId) -> bool {
        self.lanes[lane_id].held != [0, 0]
    }

    /// The limit that holds tenants back, if no other tenant has anything to deliver.
    pub(super) fn all_held_by(&self) -> Option<HeldBy> {
        let any = |index: usize| self.lanes.values().any(|turns| turns.held[index] > 0);
        let held_by = any(0).then_some(HeldBy::RateLimitPerKey).or(any(1).then_some(HeldBy::MaxUnackedPerKey));
        held_by.filter(|_| self.lanes.values().all(|turns| turns.ring.is_empty()))
    }

    /// Whether some tenants wait for their rate, and none has a turn.
    pub(super) fn all_rest(&self) -> bool {
        !self.resting.is_empty() && self.lanes.values().all(|turns| turns.ring.is_empty())
    }

    /// How many of a tenant's messages are unacknowledged, and the limit that it is at.
    pub(super) fn describe(&self, id: TenantId, now: Timestamp) -> (u64, Option<HeldBy>) {
        let Some(&slot) = self.by_id.get(&id) else { return (0, None) };
        (self.slots[slot as usize].unacked, self.limit_reached(slot, now).map(|(held_by, _)| held_by))
    }

    #[inline]
    fn slot_of(&mut self, id: TenantId) -> Slot {
        *self.by_id.entry(id).or_insert_with(|| {
            let tenant =
                Tenant { id, lines: SmallVec::new(), unacked: 0, allowance: Allowance::default(), rests_until: NEVER };
            self.slots.insert(tenant) as Slot
        })
    }

    /// Changes a line in a way that may resize its list.
    #[inline]
    fn change_line(&mut self, slot: Slot, lane_id: LaneId, change: impl FnOnce(&mut Line)) -> &mut Line {
        let line = self.slots[slot as usize].open_line(lane_id);
        self.list_capacity -= line.listed.capacity();
        change(line);
        self.list_capacity += line.listed.capacity();
        line
    }

    /// Lets `add` put entries in a line. Returns whether the line was empty, and so has joined the turns.
    #[inline]
    fn add_to(&mut self, slot: Slot, lane_id: LaneId, add: impl FnOnce(&mut Line, usize)) -> bool {
        let most_listed = self.most_listed();
        let line = self.change_line(slot, lane_id, |line| add(line, most_listed));
        let joins = line.place == Place::Idle;
        if joins {
            line.place = Place::InTurn;
            self.lanes[lane_id].ring.push_back(slot);
        }
        joins
    }

    /// Adds consecutive entries of a tenant, after all that are known. Returns whether it had none.
    #[inline]
    pub(super) fn push(&mut self, id: TenantId, lane_id: LaneId, seqs: Range<Seq>) -> bool {
        let slot = self.slot_of(id);
        self.add_to(slot, lane_id, |line, most_listed| line.push(seqs, most_listed))
    }

    /// Adds a range that starts with an entry of the tenant, and in which it may have more.
    pub(super) fn push_range(&mut self, id: TenantId, lane_id: LaneId, seqs: Range<Seq>) {
        let slot = self.slot_of(id);
        self.add_to(slot, lane_id, |line, most_listed| {
            line.push(seqs.start..seqs.start + 1, most_listed);
            line.push_unlisted(seqs.start + 1..seqs.end);
        });
    }

    pub(super) fn put_back(&mut self, id: TenantId, lane_id: LaneId, seq: Seq) {
        let slot = self.slot_of(id);
        self.add_to(slot, lane_id, |line, most_listed| line.put_back(seq, most_listed));
    }

    /// The limit that a tenant is at, and when that ends by itself.
    #[inline]
    fn limit_reached(&self, slot: Slot, now: Timestamp) -> Option<(HeldBy, Timestamp)> {
        let tenant = &self.slots[slot as usize];
        if self.limits.max_unacked.is_some_and(|max| tenant.unacked >= max) {
            return Some((HeldBy::MaxUnackedPerKey, NEVER));
        }
        Some((HeldBy::RateLimitPerKey, tenant.allowance.next_at(self.pace()?, now)?))
    }

    /// Finds whose turn it is. The turn stays theirs until [`Self::end_turn`].
    #[inline]
    pub(super) fn next(&mut self, lane_id: LaneId, state: &DeliveryState, now: Timestamp, work: &mut RunQueue) -> Turn {
        while let Some(&slot) = self.lanes[lane_id].ring.front() {
            if !work.spend_work() {
                return Turn::OutOfWork;
            }
            let line = self.slots[slot as usize].open_line(lane_id);
            if line.listed.pop_front_if(|seq| !state.is_ready(*seq)).is_some() {
                continue;
            }
            if line.is_empty() {
                self.pass_turn(lane_id, now);
                continue;
            }
            let turn = line.listed.front().map_or(Turn::Unlisted, |&seq| Turn::Entry(seq));
            let Some((held_by, until)) = self.limit_reached(slot, now) else { return turn };
            self.slots[slot as usize].open_line(lane_id).place = Place::Held(held_by);
            self.lanes[lane_id].ring.pop_front();
            *self.lanes[lane_id].held(held_by) += 1;
            self.rest_until(slot, until);
        }
        Turn::Nobody
    }

    /// The entry that [`Self::next`] has named is delivered.
    #[inline]
    pub(super) fn end_turn(&mut self, lane_id: LaneId, seq: Seq, is_unacked: bool, now: Timestamp) {
        let Some(&slot) = self.lanes[lane_id].ring.front() else { return };
        let pace = self.pace();
        let tenant = &mut self.slots[slot as usize];
        tenant.open_line(lane_id).listed.pop_front();
        if let Some(pace) = pace {
            tenant.allowance.spend(pace, now);
        }
        if is_unacked {
            tenant.unacked += 1;
            self.holdings.insert((lane_id, seq), Some(slot));
        }
        self.pass_turn(lane_id, now);
    }

    #[inline]
    fn pass_turn(&mut self, lane_id: LaneId, now: Timestamp) {
        let ring = &mut self.lanes[lane_id].ring;
        let Some(slot) = ring.pop_front() else { return };
        if self.slots[slot as usize].open_line(lane_id).is_empty() {
            self.leave_turns(slot, lane_id, now);
        } else {
            ring.push_back(slot);
        }
    }

    /// Empties a line that has been taken out of the ring.
    fn leave_turns(&mut self, slot: Slot, lane_id: LaneId, now: Timestamp) {
        self.change_line(slot, lane_id, Line::clear);
        self.forget_if_idle(slot, now);
    }

    /// A tenant is kept while it has used some of its rate, or it could exceed that by going away and coming back.
    fn forget_if_idle(&mut self, slot: Slot, now: Timestamp) {
        let tenant = &self.slots[slot as usize];
        if tenant.unacked > 0 || tenant.lines.iter().any(|line| line.place != Place::Idle) {
            return;
        }
        if let Some(at) = self.pace().and_then(|pace| tenant.allowance.fresh_at(pace, now)) {
            return self.rest_until(slot, at);
        }
        let tenant = self.slots.remove(slot as usize);
        self.list_capacity -= tenant.lines.iter().map(|line| line.listed.capacity()).sum::<usize>();
        self.by_id.remove(&tenant.id);
        self.resting.remove(&(tenant.rests_until, slot));
    }

    fn rest_until(&mut self, slot: Slot, at: Timestamp) {
        let rests_until = &mut self.slots[slot as usize].rests_until;
        if at < *rests_until {
            self.resting.remove(&(std::mem::replace(rests_until, at), slot));
            self.resting.insert((at, slot));
        }
    }

    pub(super) fn next_rested(&self) -> Option<Timestamp> {
        self.resting.first().map(|&(at, _)| at)
    }

    /// Lets a tenant's lines that `limit` has held take turns again.
    #[inline]
    fn release(&mut self, slot: Slot, limit: HeldBy) {
        for line in self.slots[slot as usize].lines.iter_mut().filter(|line| line.place == Place::Held(limit)) {
            line.place = Place::InTurn;
            let turns = &mut self.lanes[line.lane_id];
            *turns.held(limit) -= 1;
            turns.ring.push_back(slot);
        }
    }

    pub(super) fn wake_rested(&mut self, now: Timestamp, work: &mut RunQueue) {
        while self.next_rested().is_some_and(|at| at <= now)
            && work.spend_work()
            && let Some((_, slot)) = self.resting.pop_first()
        {
            self.slots[slot as usize].rests_until = NEVER;
            self.release(slot, HeldBy::RateLimitPerKey);
            // The limits may have changed.
            self.release(slot, HeldBy::MaxUnackedPerKey);
            self.forget_if_idle(slot, now);
        }
    }

    /// All tenants that the old limits have held are looked at again.
    pub(super) fn set_limits(&mut self, limits: DeliveryLimits, now: Timestamp) {
        if std::mem::replace(&mut self.limits, limits) == limits {
            return;
        }
        let is_held = |tenant: &Tenant| tenant.lines.iter().any(|line| matches!(line.place, Place::Held(_)));
        let affected = self.slots.iter_mut().filter(|(_, tenant)| tenant.rests_until != NEVER || is_held(tenant));
        let rest = |(slot, tenant): (usize, &mut Tenant)| {
            tenant.rests_until = now;
            (now, slot as Slot)
        };
        self.resting = affected.map(rest).collect();
    }

    /// Notes an unacknowledged message whose tenant is still to be read.
    pub(super) fn add_unknown_holding(&mut self, lane_id: LaneId, seq: Seq) {
        self.holdings.entry((lane_id, seq)).or_default();
    }

    pub(super) fn is_unknown_holding(&self, lane_id: LaneId, seq: Seq) -> bool {
        self.holdings.get(&(lane_id, seq)) == Some(&None)
    }

    pub(super) fn name_holding(&mut self, id: TenantId, lane_id: LaneId, seq: Seq) {
        let slot = self.slot_of(id);
        self.slots[slot as usize].unacked += 1;
        self.holdings.insert((lane_id, seq), Some(slot));
    }

    /// A message is no longer unacknowledged. If it `is_ready` again, returns whether it has its place back.
    #[inline]
    pub(super) fn end_holding(&mut self, lane_id: LaneId, seq: Seq, is_ready: bool, now: Timestamp) -> bool {
        let Some(Some(slot)) = self.holdings.remove(&(lane_id, seq)) else { return false };
        let is_put_back = is_ready && seq < self.known_below(lane_id);
        if is_put_back {
            self.add_to(slot, lane_id, |line, most_listed| line.put_back(seq, most_listed));
        }
        self.slots[slot as usize].unacked -= 1;
        self.release(slot, HeldBy::MaxUnackedPerKey);
        self.forget_if_idle(slot, now);
        is_put_back
    }

    /// The lines that have the next turns.
    fn next_lines(&self, lane_id: LaneId, count: usize) -> impl Iterator<Item = (TenantId, &Line)> {
        let tenants = self.lanes[lane_id].ring.iter().take(count).map(|&slot| &self.slots[slot as usize]);
        tenants.filter_map(move |tenant| Some((tenant.id, tenant.line(lane_id)?)))
    }

    /// The listed entries in the order of their turns, for reading ahead.
    pub(super) fn upcoming(&self, lane_id: LaneId, count: usize) -> Vec<Seq> {
        let mut lists: Vec<_> = self.next_lines(lane_id, count).map(|(_, line)| line.listed.iter()).collect();
        let mut seqs = Vec::new();
        while !lists.is_empty() && seqs.len() < count {
            lists.retain_mut(|list| list.next().map(|&seq| seqs.push(seq)).is_some());
        }
        seqs.truncate(count);
        seqs
    }

    /// Searches for those of the next `count` tenants whose lists run low.
    pub(super) fn lookups(&self, lane_id: LaneId, count: usize) -> impl Iterator<Item = KeyLookup<TenantId>> {
        let most_listed = self.most_listed();
        let runs_low = move |line: &Line| !line.unlisted.is_empty() && line.listed.len() < most_listed / 2;
        self.next_lines(lane_id, count).filter(move |(_, line)| runs_low(line)).map(move |(key, line)| KeyLookup {
            key,
            lane_id,
            seqs: line.unlisted.clone(),
            floor: 0,
            most: most_listed - line.listed.len(),
            found: Vec::new(),
        })
    }

    pub(super) fn add_found(&mut self, lookup: &KeyLookup<TenantId>) {
        if let Some(&slot) = self.by_id.get(&lookup.key) {
            self.change_line(slot, lookup.lane_id, |line| line.add_found(lookup.seqs.clone(), &lookup.found));
        }
    }

    /// Forgets the lines whose entries have all expired or were dropped, which otherwise only a consumer would find out.
    pub(super) fn sweep(&mut self, states: &LaneMap<DeliveryState>, now: Timestamp, work: &mut RunQueue) {
        let is_thorough = self.len() >= self.sweep_at;
        for (lane_id, state) in states.iter() {
            let is_dead = |tenant: &Tenant| tenant.line(lane_id).is_none_or(|line| line.end() <= state.acks.ack_floor);
            let ring = &mut self.lanes[lane_id].ring;
            let mut dead = Vec::new();
            if is_thorough {
                dead.extend(ring.iter().filter(|&&slot| is_dead(&self.slots[slot as usize])));
                ring.retain(|&slot| !is_dead(&self.slots[slot as usize]));
            }
            while let Some(slot) = ring.pop_front_if(|slot| is_dead(&self.slots[*slot as usize]) && work.spend_work()) {
                dead.push(slot);
            }
            for slot in dead {
                self.leave_turns(slot, lane_id, now);
            }
        }
        self.sweep_at = (2 * self.len()).min(if is_thorough { usize::MAX } else { self.sweep_at }).max(FEW);
        if self.slots.is_empty() && self.slots.capacity() > 16 * FEW {
            self.slots = Slab::new();
            self.by_id = HashMap::default();
            self.lanes.values_mut().for_each(|turns| turns.ring = VecDeque::new());
        }
        if self.holdings.is_empty() && self.holdings.capacity() > 16 * FEW {
            self.holdings = HashMap::default();
        }
    }
}

//! Flow control: pausing a queue, limiting its deliveries, and letting its tenants take turns.
//!
//! A queue that uses none of this has no [`Flow`]. A fair queue labels each entry with its tenant (`labels.rs`), which is
//! logged, and saved in the index by key. Whose turn it is (`tenants.rs`) is only in memory, and is rebuilt from the
//! labels after a restart.

mod allowance;
pub(super) mod census;
pub(super) mod indexing;
pub(super) mod labels;
pub(super) mod limits;
mod line;
pub(super) mod pause;
pub(super) mod survey;
mod tenants;
pub(super) mod turns;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::allowance::Allowance;
use self::labels::{Block, Labels, LabelsState};
use self::tenants::Tenants;
use super::context::Context;
use super::log::command::Command;
use super::log::entry::{MAIN, ReaderId};
use super::queue::Queue;
use super::queue::seqs::Seqs;
use crate::types::flow::{DeliveryLimits, FlowConfig, HeldBy, TenantId, TenantReport};
use crate::types::ids::{LaneId, Seq};
use crate::types::time::Timestamp;

#[derive(Default)]
pub(crate) struct Flow {
    config: Arc<FlowConfig>,
    /// The main reader stands for the whole queue or stream.
    paused: BTreeSet<ReaderId>,
    allowance: Allowance,
    /// What holds deliveries back, and since when that is not yet counted.
    held: Option<(HeldBy, Timestamp)>,
    fairness: Option<Box<Fairness>>,
}

struct Fairness {
    labels: Labels,
    /// Made when the queue is first served.
    tenants: Option<Tenants>,
    /// Whether a load for labelling or surveying is under way, or in line.
    loading: bool,
    /// The largest tenants as they were last counted, and until when that count is to be reused.
    census: Option<(Vec<TenantReport>, Timestamp)>,
}

/// Stored by position: add variants at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum FlowCommand {
    Pause {
        reader: ReaderId,
        is_paused: bool,
    },
    /// Drops all labels. With a header and a new epoch, labelling starts again.
    Relabel(Option<(String, u64)>),
    /// Each run is a tenant and a number of consecutive entries.
    Label {
        lane_id: LaneId,
        first: Seq,
        runs: Vec<(TenantId, u64)>,
    },
    /// These entries have been delivered, although they may lie above the reader's bound.
    Delivered {
        lane_id: LaneId,
        seqs: Seqs,
    },
}

/// The part of flow control that a checkpoint stores.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FlowState {
    paused: Vec<ReaderId>,
    labels: Option<LabelsState>,
    /// What was delivered ahead of each lane's cursor. It outlasts the fairness that caused it.
    delivered: Vec<(LaneId, Seqs)>,
}

impl FlowState {
    /// Tells one labelling of the queue from another. `None` unless the queue is fair.
    pub(crate) fn label_epoch(&self) -> Option<u64> {
        self.labels.as_ref().map(|labels| labels.epoch)
    }
}

impl Fairness {
    fn new(labels: Labels) -> Box<Self> {
        Box::new(Self { labels, tenants: None, loading: false, census: None })
    }
}

impl Flow {
    fn is_unused(&self) -> bool {
        self.paused.is_empty() && self.fairness.is_none() && *self.config == FlowConfig::default()
    }

    /// Whether a message that finds the queue empty may always go at once. Turns matter only among those that wait.
    pub(super) fn is_unlimited(&self) -> bool {
        self.paused.is_empty() && [self.config.overall, self.config.per_key] == [DeliveryLimits::default(); 2]
    }

    /// Whether the queue must know all that its consumers hold before it delivers.
    pub(super) fn needs_all_holdings(&self) -> bool {
        self.fairness.is_some() || self.config.overall.max_unacked.is_some()
    }

    pub(super) fn loading(&mut self) -> Option<&mut bool> {
        self.fairness.as_mut().map(|fairness| &mut fairness.loading)
    }

    /// How many runs of a lane's labels are in memory until a checkpoint has them.
    pub(super) fn unsaved_labels(&self, lane_id: LaneId) -> usize {
        self.fairness.as_ref().map_or(0, |fairness| fairness.labels.unsaved(lane_id))
    }

    /// An estimate, in bytes.
    pub(super) fn memory(&self) -> usize {
        self.fairness.as_ref().and_then(|fairness| fairness.tenants.as_ref()).map_or(0, Tenants::memory)
    }
}

impl Queue {
    #[inline]
    pub(super) fn is_fair(&self) -> bool {
        self.fairness().is_some()
    }

    #[inline]
    fn fairness(&self) -> Option<&Fairness> {
        self.flow.as_ref()?.fairness.as_deref()
    }

    fn tenants(&self) -> Option<&Tenants> {
        self.fairness()?.tenants.as_ref()
    }
}

/// Takes the field and not the queue, so that the queue's readers can be borrowed beside it.
#[inline]
fn fairness_in(flow: &mut Option<Box<Flow>>) -> Option<&mut Fairness> {
    flow.as_mut()?.fairness.as_deref_mut()
}

#[inline]
fn tenants_in(flow: &mut Option<Box<Flow>>) -> Option<&mut Tenants> {
    fairness_in(flow)?.tenants.as_mut()
}

pub(super) fn log_and_apply(queue: &mut Queue, command: FlowCommand, cx: &mut Context) {
    queue.log_and_apply(Command::Flow(Box::new(command)), cx);
}

/// Follows a new configuration of the queue.
pub(super) fn configure(queue: &mut Queue, cx: &mut Context) {
    if queue.flow.is_none() && queue.config.flow.is_none() {
        return;
    }
    let config = queue.config.flow.clone().unwrap_or_default();
    queue.flow.get_or_insert_default().config = config.clone();
    if queue.fairness().map(|fairness| &fairness.labels.header) != config.fair_key.as_ref() {
        relabel(queue, config.fair_key.as_deref().map(str::to_owned), cx);
    } else if let Some(tenants) = tenants_in(&mut queue.flow) {
        tenants.set_limits(config.per_key, cx.clock.now());
    }
}

fn relabel(queue: &mut Queue, header: Option<String>, cx: &mut Context) {
    log_and_apply(queue, FlowCommand::Relabel(header.map(|header| (header, fastrand::u64(..)))), cx);
}

pub(super) fn apply(queue: &mut Queue, command: FlowCommand, cx: &mut Context) {
    match command {
        FlowCommand::Pause { reader, is_paused: true } => _ = queue.flow.get_or_insert_default().paused.insert(reader),
        FlowCommand::Pause { reader, is_paused: false } => pause::forget(queue, reader),
        FlowCommand::Relabel(by) => {
            let fairness = by.map(|(header, epoch)| Fairness::new(Labels::new(header.into(), epoch)));
            queue.flow.get_or_insert_default().fairness = fairness;
            for state in queue.readers[MAIN].delivery_states.values_mut() {
                state.strays = None;
            }
            queue.count_resident(cx);
        }
        FlowCommand::Label { lane_id, first, runs } => {
            let state = queue.readers[MAIN].delivery_states.get(lane_id);
            if let Some((fairness, state)) = fairness_in(&mut queue.flow).zip(state) {
                fairness.labels.add(lane_id, first, &runs, state.acks.ack_floor);
                queue.count_resident(cx);
            }
        }
        FlowCommand::Delivered { lane_id, seqs } => {
            if let Some(state) = queue.readers[MAIN].delivery_states.get_mut(lane_id) {
                state.add_delivered_ahead(&seqs);
            }
        }
    }
}

/// What a checkpoint stores: the state, and each lane's new labels.
pub(super) fn save(queue: &mut Queue) -> (FlowState, Vec<(LaneId, Arc<Block>)>) {
    let states = queue.readers[MAIN].delivery_states.iter_mut();
    let delivered = states.map(|(lane_id, state)| (lane_id, state.delivered_ahead()));
    let delivered = delivered.filter(|(_, seqs)| !seqs.is_empty()).collect();
    let paused = queue.flow.iter().flat_map(|flow| &flow.paused).copied().collect();
    let (labels, blocks) = fairness_in(&mut queue.flow).map(|fairness| fairness.labels.save()).unzip();
    (FlowState { paused, labels, delivered }, blocks.unwrap_or_default())
}

/// Frees the labels that the index now has.
pub(super) fn trim_saved(queue: &mut Queue, saved: &FlowState) {
    if let Some(fairness) = fairness_in(&mut queue.flow)
        && saved.label_epoch() == Some(fairness.labels.epoch)
    {
        fairness.labels.handle_saved();
    }
}

pub(super) fn restore(queue: &mut Queue, FlowState { paused, labels, delivered }: FlowState) {
    for (lane_id, seqs) in delivered {
        queue.delivery_state_mut(MAIN, lane_id).add_delivered_ahead(&seqs);
    }
    if !paused.is_empty() || labels.is_some() {
        let fairness = labels.map(|labels| Fairness::new(Labels::restore(labels)));
        queue.flow = Some(Box::new(Flow { paused: paused.into_iter().collect(), fairness, ..Flow::default() }));
    }
}

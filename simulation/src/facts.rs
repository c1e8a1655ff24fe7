//! What is really so in the simulated world. The checks may know it, and the nodes do not.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

pub type NodeId = u8;

/// Milliseconds since the simulation began.
pub type Time = u64;

/// Where the clients run that move between nodes.
pub const OUTSIDE: NodeId = 0;

/// One life of a node's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process {
    pub node: NodeId,
    pub started_at: Time,
}

#[derive(Default)]
pub struct Facts {
    pub now: Time,
    /// The machine whose code is running.
    pub current: NodeId,
    pub members: Vec<NodeId>,
    /// The processes that have neither ended nor been told to stop.
    pub living: BTreeSet<Process>,
    /// Until when more may be wrong than that one node is down.
    pub disturbed_until: Time,
    /// The node on which the latest fault began, and when.
    pub victim: Option<(NodeId, Time)>,
    /// Nodes that have been gone for so long that their session has ended, each with a time by which it had.
    pub fenced: Vec<(NodeId, Time)>,
    /// Set once publishers should stop.
    pub is_ending: bool,
    /// For each node and queue, when the latest confirmed message was published.
    pub served: BTreeMap<(NodeId, &'static str), Time>,
    pub confirmed: u64,
}

thread_local! {
    static FACTS: RefCell<Facts> = RefCell::default();
}

pub fn with<T>(visit: impl FnOnce(&mut Facts) -> T) -> T {
    FACTS.with_borrow_mut(visit)
}

pub fn now() -> Time {
    with(|facts| facts.now)
}

pub fn is_ending() -> bool {
    with(|facts| facts.is_ending)
}

pub fn confirmed() -> u64 {
    with(|facts| facts.confirmed)
}

/// Whether the process still runs, and all that has happened since `time` is that other nodes were down, one at a time.
pub fn is_undisturbed(process: Process, since: Time) -> bool {
    with(|facts| facts.living.contains(&process) && facts.disturbed_until < since)
}

/// The time and the machine, for the start of a line.
pub fn stamp() -> String {
    with(|facts| format!("{:3}.{:03} [{}]", facts.now / 1000, facts.now % 1000, facts.current))
}

//! Agrees on the cluster's time, so that no single wall clock can expire messages or fire timers.
//!
//! Of the nodes that have the time, the one with the lowest id keeps it, and the others copy it. It runs by that node's
//! monotonic clock, and steps only when a majority of all wall clocks agree on another date.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::cluster::{ClockReading, NodeId, Planted};
use tokio::time::sleep;

use crate::NodeState;
use crate::types::{self, blocking};

const INTERVAL: Duration = Duration::from_millis(100);

/// Wall clocks that are at most this many milliseconds apart agree.
const AGREEMENT: i64 = 1000;

/// A smaller difference, in milliseconds, may be an error of measurement.
const TOLERANCE: i64 = 50;

/// A node whose wall clock is further than this from the cluster's date does not lead.
const MAX_OFFSET: Duration = Duration::from_secs(300);

/// Holds how far the date was ahead of the steady time, for a start of the whole cluster.
const FILE: &str = "clock";

/// A node's clocks, each as its distance from this node's monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Offsets {
    pub wall: i64,
    /// The date and the steady time.
    pub agreed: Option<(i64, i64)>,
}

impl Offsets {
    /// `monotonic` is this node's time at the moment of the reading.
    pub(crate) fn new(reading: ClockReading, monotonic: u64) -> Self {
        let offset = |time: u64| time.wrapping_sub(monotonic) as i64;
        Self { wall: offset(reading.wall), agreed: reading.agreed.map(|(date, steady)| (offset(date), offset(steady))) }
    }
}

/// The date and the steady time that node `own` should have. `all` are the nodes that answer, with it, by id.
fn agree(own: NodeId, all: &[(NodeId, Offsets)], members: usize, stored_gap: i64) -> Option<(i64, i64)> {
    let mut walls: Vec<_> = all.iter().map(|(_, offsets)| offsets.wall).collect();
    walls.sort_unstable();
    let majority = members / 2 + 1;
    let agreeing = walls.windows(majority).find(|walls| walls[majority - 1] - walls[0] <= AGREEMENT);
    match all.iter().find_map(|&(node, offsets)| Some((node, offsets.agreed?))) {
        Some((keeper, time)) if keeper != own => Some(time),
        Some((_, (date, steady))) => {
            let is_outside = |walls: &&[i64]| !(walls[0] - TOLERANCE..=walls[majority - 1] + TOLERANCE).contains(&date);
            Some((agreeing.filter(is_outside).map_or(date, |walls| walls[(majority - 1) / 2]), steady))
        }
        // Of two clocks that disagree, the earlier one expires less.
        None => {
            let walls = agreeing.or(Some(&walls[..]).filter(|walls| walls.len() >= majority))?;
            let date = walls[(walls.len() - 1) / 2];
            Some((date, date - stored_gap))
        }
    }
}

pub(crate) async fn run(state: Arc<NodeState>) {
    if let Err(error) = keep_time(&state).await {
        state.node.fail(error.to_string());
    }
}

async fn keep_time(state: &NodeState) -> io::Result<()> {
    let node = state.node.clone();
    let mut stored_gap = blocking(move || node.read_file(FILE)?.map_or(Ok(0), |file| types::decode(&file))).await?;
    let mut was_wrong = false;
    loop {
        let reading = state.node.read_clocks();
        let own = Offsets::new(reading, reading.monotonic);
        let mut all = state.gossip.clocks();
        all.push((state.settings.node, own));
        all.sort_unstable_by_key(|&(node, _)| node);
        let members =
            Some(state.membership().nodes.len()).filter(|&count| count > 0).unwrap_or(state.settings.peers.len());
        let agreed = agree(state.settings.node, &all, members, stored_gap);
        if let Some((date, steady)) = if Planted::TrustedClock.is_on() { Some((own.wall, own.wall)) } else { agreed } {
            // Where the machine's clock is right, the broker's dates are exactly the machine's.
            let date = if (date - own.wall).abs() <= TOLERANCE { own.wall } else { date };
            let is_near = |known: (i64, i64)| (known.0 - date).abs().max((known.1 - steady).abs()) <= TOLERANCE / 2;
            if !own.agreed.is_some_and(is_near) {
                let time = |offset| reading.monotonic.saturating_add_signed(offset);
                state.node.set_clocks(reading.monotonic, (time(date), time(steady)));
            }
            if (date - steady - stored_gap).abs() > AGREEMENT {
                stored_gap = date - steady;
                let node = state.node.clone();
                blocking(move || node.write_file(FILE, &types::encode(&stored_gap)?)).await?;
            }
        }
        let is_wrong = state.has_wrong_clock();
        if is_wrong && !std::mem::replace(&mut was_wrong, true) {
            let seconds_ahead = own.agreed.map(|(date, _)| (own.wall - date) / 1000);
            tracing::warn!(
                seconds_ahead,
                "this machine's clock is far from the cluster's, so the node does not lead: set it"
            );
        }
        was_wrong = is_wrong;
        sleep(if own.agreed.is_some() { INTERVAL } else { INTERVAL / 10 }).await;
    }
}

impl NodeState {
    pub(crate) fn has_wrong_clock(&self) -> bool {
        let ClockReading { wall, agreed, .. } = self.node.read_clocks();
        agreed.is_some_and(|(date, _)| Duration::from_millis(wall.abs_diff(date)) > MAX_OFFSET)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400_000;

    /// What node 1 of three concludes from these wall clocks, and from the time that each node has.
    fn agreed(nodes: &[(i64, Option<(i64, i64)>)]) -> Option<(i64, i64)> {
        let all: Vec<_> = (1..).zip(nodes).map(|(node, &(wall, agreed))| (node, Offsets { wall, agreed })).collect();
        agree(1, &all, 3, 7)
    }

    #[test]
    fn first_time_is_a_majoritys_or_else_the_earlier() {
        assert_eq!(agreed(&[(DAY, None)]), None);
        assert_eq!(agreed(&[(DAY, None), (0, None)]), Some((0, -7)));
        assert_eq!(agreed(&[(-DAY, None), (10, None), (20, None)]), Some((10, 3)));
    }

    #[test]
    fn returning_node_copies_the_time_whatever_its_clock_says() {
        assert_eq!(agreed(&[(DAY, None), (DAY, Some((5, 6)))]), Some((5, 6)));
    }

    #[test]
    fn only_a_majority_steps_the_date_and_nothing_steps_the_steady_time() {
        let time = Some((0, 3));
        assert_eq!(agreed(&[(DAY, time), (0, time)]), time);
        assert_eq!(agreed(&[(DAY, time), (0, time), (20, time)]), time);
        assert_eq!(agreed(&[(0, time), (DAY, time), (DAY + 9, time)]), Some((DAY, 3)));
    }
}

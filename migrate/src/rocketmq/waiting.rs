//! Counting the messages that a broker still holds back. They can be copied once they have entered their queues.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossdock_rocketmq_format::refusal::Code;
use serde::Deserialize;

use super::remoting::{Connection, Refused};
use super::source::Positions;

const FIGURES: i32 = 28;
const LEVEL_POSITIONS: i32 = 45;
const TIMERS: i32 = 61;

/// It has a queue for each delay level.
const LEVELS_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";

/// More than the 18 that are usual. A level that has never come due is in no table.
const MOST_LEVELS: u32 = 128;

const HALVES_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
const DECISIONS_TOPIC: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
const CHECKER_GROUP: &str = "CID_RMQ_SYS_TRANS";

/// RocketMQ 5 collects decisions for some seconds before it writes them down.
const DECISIONS_TAKE: Duration = Duration::from_secs(8);

#[derive(Clone, Copy)]
pub(super) struct Waiting {
    /// For a delay level, a timer or a retry.
    pub delayed: u64,
    pub undecided: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tables {
    /// By delay level, the offset of the next message that will come due.
    offset_table: BTreeMap<u32, i64>,
    /// By topic.
    timing_count: BTreeMap<String, Timers>,
    table: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Timers {
    count: i64,
}

/// `None` from a broker that lacks the feature, or has it switched off.
fn if_known<T>(answer: Result<T>) -> Result<Option<T>> {
    let lacking = [Code::UnknownRequest, Code::NoTopic].map(|code| code as i32);
    match answer {
        Err(error) if error.downcast_ref().is_some_and(|it: &Refused| lacking.contains(&it.code)) => Ok(None),
        answer => answer.map(Some),
    }
}

impl Waiting {
    pub(super) fn count(broker: &mut Connection, positions: &Positions) -> Result<Self> {
        let deadline = Instant::now() + DECISIONS_TAKE;
        let undecided = loop {
            match if_known(undecided(broker, positions))?.unwrap_or(0) {
                1.. if Instant::now() < deadline => thread::sleep(Duration::from_millis(500)),
                count => break count,
            }
        };
        Ok(Self { delayed: by_level(broker)? + by_timer(broker)?, undecided })
    }
}

fn by_level(broker: &mut Connection) -> Result<u64> {
    let Some(Tables { offset_table, .. }) = if_known(broker.table(LEVEL_POSITIONS))? else { return Ok(0) };
    let levels = 1..=offset_table.keys().fold(MOST_LEVELS, |most, &level| most.max(level));
    let waiting = |level| {
        let offsets = broker.offsets(LEVELS_TOPIC, level - 1)?;
        let next = offset_table.get(&level).map_or(0, |&next| next.max(0) as u64);
        Ok(offsets.end.saturating_sub(next.max(offsets.start)))
    };
    levels.map(waiting).sum()
}

fn by_timer(broker: &mut Connection) -> Result<u64> {
    // A timer is counted by topic only once it has been indexed.
    let figures: Tables = broker.table(FIGURES)?;
    let unindexed = figures.table.get("timerOffsetBehind").and_then(|count| count.parse().ok()).unwrap_or(0);
    let is_switched_off = |error: &anyhow::Error| {
        error.downcast_ref().is_some_and(|it: &Refused| it.code == Code::SystemError as i32)
            && figures.table.get("timerCongestNum").is_none_or(|count| count == "0")
    };
    let timers = match if_known(broker.table::<Tables>(TIMERS)) {
        Err(error) if is_switched_off(&error) => None,
        timers => timers?,
    };
    let indexed = timers.iter().flat_map(|it| it.timing_count.values()).map(|timers| timers.count.max(0) as u64);
    Ok(indexed.sum::<u64>() + unindexed)
}

/// The half messages that the broker's checker has not passed, and that no decision names.
fn undecided(broker: &mut Connection, positions: &Positions) -> Result<u64> {
    let mut unchecked = |topic| {
        let offsets = broker.offsets(topic, 0)?;
        anyhow::Ok(offsets.start.max(positions.get(topic, CHECKER_GROUP, 0)).min(offsets.end)..offsets.end)
    };
    let (halves, decisions) = (unchecked(HALVES_TOPIC)?, unchecked(DECISIONS_TOPIC)?);
    let mut decided = BTreeSet::new();
    if !halves.is_empty() {
        broker.read((DECISIONS_TOPIC, 0), decisions, |decision| {
            let named = str::from_utf8(decision.body).unwrap_or_default().split(',');
            decided.extend(named.filter_map(|offset| offset.parse().ok()).filter(|offset| halves.contains(offset)));
            Ok(())
        })?;
    }
    Ok(halves.end - halves.start - decided.len() as u64)
}

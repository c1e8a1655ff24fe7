//! What a move asks of crossdock.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use crossdock_cli::{Api, JsonExt, escape, is_not_found};
use crossdock_rocketmq_format::names::{GROUP_DISABLED, GROUP_MAX_RETRIES, retry_topic};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::source::Group;

/// What a group has in both brokers unless it is told otherwise.
const USUAL_RETRIES: i64 = 16;

pub(super) struct Target<'a> {
    api: &'a Api,
    /// Escaped for a route.
    vhost: String,
}

/// What a topic has taken from one of RocketMQ's queues.
#[derive(Deserialize)]
pub(super) struct Ledger {
    pub source: String,
    pub partition: u32,
    pub retries_of: Option<String>,
    /// Ranges of the queue's offsets.
    taken: Vec<[u64; 2]>,
}

impl Ledger {
    pub(super) fn next(&self) -> u64 {
        self.taken.last().map_or(0, |[_, end]| *end)
    }

    pub(super) fn count_in(&self, offsets: &Range<u64>) -> u64 {
        self.taken.iter().map(|&[start, end]| end.min(offsets.end).saturating_sub(start.max(offsets.start))).sum()
    }
}

impl<'a> Target<'a> {
    pub(super) fn new(api: &'a Api, vhost: &str) -> Self {
        Self { api, vhost: escape(&vhost) }
    }

    fn route(&self, topic: &str) -> String {
        format!("topics/{}/{}", self.vhost, escape(&topic))
    }

    /// Each topic with its count of partitions, which is zero until one is chosen.
    pub(super) fn topics(&self) -> Result<BTreeMap<String, u32>> {
        let all = self.api.get(&format!("topics/{}?columns=name,partitions,partitioned", self.vhost))?;
        let count = |row: &Json| if row["partitioned"] == true { row.number("partitions") as u32 } else { 0 };
        Ok(all.rows().iter().map(|row| (row.text("name").to_owned(), count(row))).collect())
    }

    pub(super) fn ledgers(&self, topic: &str) -> Result<Vec<Ledger>> {
        match self.api.get(&format!("{}/imports", self.route(topic))) {
            Err(error) if is_not_found(&error) => Ok(Vec::new()),
            listed => Ok(serde_json::from_value(listed?)?),
        }
    }

    pub(super) fn declare(&self, topic: &str, partitions: u32) -> Result<()> {
        self.api.put(&self.route(topic), &json!({ "partitions": partitions }))
    }

    /// As `mqadmin updateSubGroup` would.
    pub(super) fn declare_group(&self, name: &str, group: &Group) -> Result<()> {
        let mut arguments = json!({ "x-queue-type": "stream" });
        if group.consume_enable == Some(false) {
            arguments[GROUP_DISABLED] = true.into();
        }
        if let Some(retries) = group.retry_max_times.filter(|&retries| retries != USUAL_RETRIES) {
            arguments[GROUP_MAX_RETRIES] = retries.into();
        }
        self.api.put(
            &format!("queues/{}/{}", self.vhost, escape(&retry_topic(name))),
            &json!({ "durable": true, "arguments": arguments }),
        )
    }

    /// Returns how many of the messages were new.
    pub(super) fn import(
        &self,
        topic: &str,
        source: &str,
        (partition, retries_of): (u32, Option<&str>),
        messages: &[u8],
    ) -> Result<u64> {
        let (source, group) = (escape(&source), escape(&retries_of.unwrap_or_default()));
        let route = format!("{}/imports?source={source}&partition={partition}&retries_of={group}", self.route(topic));
        Ok(self.api.post_bytes(&route, messages)?.number("taken"))
    }

    pub(super) fn set_positions(&self, topic: &str, group: &str, positions: &[Json]) -> Result<()> {
        let route = format!("groups/{}/{}/{}/imports", self.vhost, escape(&topic), escape(&group));
        self.api.post(&route, &json!({ "positions": positions })).map(drop)
    }
}

//! Finding the source's brokers, and noting what each holds.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, anyhow, ensure};
use crossdock_rocketmq_format::names::{TEMPLATE_TOPIC, TRACE_TOPIC, is_built_in_group};
use serde::Deserialize;

use super::remoting::{Connection, Login};
use super::waiting::Waiting;
use crate::address::Address;

const ALL_TOPICS: i32 = 21;
const ALL_POSITIONS: i32 = 43;
const CLUSTER: i32 = 106;
const ALL_GROUPS: i32 = 201;

const NAME_SERVER_PORT: u16 = 9876;
const MASTER_ID: &str = "0";

/// One broker, as it was when the run began.
pub(super) struct Broker {
    pub name: String,
    pub connection: Connection,
    /// All but RocketMQ's own.
    pub topics: BTreeMap<String, Topic>,
    pub groups: BTreeMap<String, Group>,
    pub positions: Positions,
    pub waiting: Waiting,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Topic {
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u8,
    /// The offsets of each queue.
    #[serde(skip)]
    pub queues: Vec<Range<u64>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Group {
    pub consume_enable: Option<bool>,
    pub retry_max_times: Option<i64>,
}

/// The committed offsets, by `TOPIC@GROUP` and by queue.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Positions {
    offset_table: BTreeMap<String, BTreeMap<u32, i64>>,
}

impl Positions {
    pub(super) fn get(&self, topic: &str, group: &str, queue: u32) -> u64 {
        let found = self.offset_table.get(&format!("{topic}@{group}")).and_then(|queues| queues.get(&queue));
        found.map_or(0, |&offset| offset.max(0) as u64)
    }

    pub(super) fn groups_of(&self, topic: &str) -> impl Iterator<Item = &str> {
        let prefix = format!("{topic}@");
        let groups = self.offset_table.range(prefix.clone()..).map_while(move |(key, _)| key.strip_prefix(&prefix));
        groups.filter(|group| !is_built_in_group(group))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cluster {
    broker_addr_table: BTreeMap<String, BrokerData>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BrokerData {
    cluster: String,
    broker_addrs: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Topics {
    topic_config_table: BTreeMap<String, Topic>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Groups {
    subscription_group_table: BTreeMap<String, Group>,
}

/// Reads `rocketmq://[KEY:SECRET@]HOST[:PORT][;HOST...]`.
fn parse_url(url: &str) -> Result<(Vec<String>, Option<Login>)> {
    let (login, hosts) = url.split_at(url.rfind('@').unwrap_or(0));
    let mut others = hosts.split([';', ',']);
    let first = format!("{login}{}", others.next().unwrap_or_default());
    let all = [&*first].into_iter().chain(others.filter(|host| !host.trim().is_empty()));
    let all: Vec<_> = all.map(|text| Address::parse("--from", text)).collect::<Result<_>>()?;
    let login = all[0].login.clone().map(|(access_key, secret)| Login { access_key, secret });
    ensure!(
        login.as_ref().is_none_or(|login| !login.secret.is_empty()),
        "--from must have both keys, as in rocketmq://ACCESS:SECRET@HOST:9876"
    );
    let hosts = all.iter().map(|it| format!("{}:{}", it.host, it.port.unwrap_or(NAME_SERVER_PORT)));
    Ok((hosts.collect(), login))
}

/// All brokers, in the order of their names. It fails if one is out of reach, since their queues are numbered together.
pub(super) fn survey(url: &str) -> Result<Vec<Broker>> {
    let (name_servers, login) = parse_url(url)?;
    // A name server that has just started may not know every broker yet.
    let (mut known, mut failure) = (BTreeMap::new(), None);
    for address in name_servers {
        match Connection::new(&address, login.as_ref()).table::<Cluster>(CLUSTER) {
            Ok(cluster) => known.extend(cluster.broker_addr_table),
            Err(error) => failure = Some(error),
        }
    }
    if known.is_empty() {
        return Err(failure.unwrap_or_else(|| anyhow!("the name server knows no broker")));
    }
    let look_at = |(name, data): (String, BrokerData)| {
        let address = data.broker_addrs.get(MASTER_ID).with_context(|| format!("broker '{name}' has no master"))?;
        Broker::survey(&name, &data.cluster, Connection::new(address, login.as_ref()))
            .with_context(|| format!("broker '{name}'"))
    };
    known.into_iter().map(look_at).collect()
}

impl Broker {
    /// A message that fails goes from its queue to a delay, and from there to the end of another queue. Asking in that
    /// order finds it in at least one.
    fn survey(name: &str, cluster: &str, mut connection: Connection) -> Result<Self> {
        let positions: Positions = connection.table(ALL_POSITIONS)?;
        let waiting = Waiting::count(&mut connection, &positions)?;
        let mut groups = connection.table::<Groups>(ALL_GROUPS)?.subscription_group_table;
        groups.retain(|group, _| !is_built_in_group(group));
        let mut topics = connection.table::<Topics>(ALL_TOPICS)?.topic_config_table;
        topics.retain(|topic, _| !is_internal(topic, cluster));
        for (name, topic) in &mut topics {
            let queues = 0..topic.read_queue_nums.max(topic.write_queue_nums);
            topic.queues = queues.map(|queue| connection.offsets(name, queue)).collect::<Result<_>>()?;
        }
        // Every broker has these, but an application may have used them.
        let stock = ["BenchmarkTest", "SELF_TEST_TOPIC", "TRANS_CHECK_MAX_TIME_TOPIC", TRACE_TOPIC, name, cluster];
        topics.retain(|name, topic| !stock.contains(&&**name) || topic.queues.iter().any(|queue| !queue.is_empty()));
        Ok(Self { name: name.to_owned(), connection, topics, groups, positions, waiting })
    }
}

/// Whether the topic is part of RocketMQ's own machinery.
fn is_internal(topic: &str, cluster: &str) -> bool {
    [TEMPLATE_TOPIC, "SCHEDULE_TOPIC_XXXX", "OFFSET_MOVED_EVENT", "DefaultHeartBeatSyncerTopic"].contains(&topic)
        || topic.strip_suffix("_REPLY_TOPIC") == Some(cluster)
        || topic.strip_prefix("%RETRY%").is_some_and(is_built_in_group)
        || (topic != TRACE_TOPIC && ["RMQ_SYS_", "rmq_sys_"].iter().any(|prefix| topic.starts_with(prefix)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn url_may_have_keys_and_several_name_servers() {
        let (hosts, login) = parse_url("rocketmq://shop:p%40ss:w@a;b:1, [::1]/").unwrap();
        assert_eq!(hosts, ["a:9876", "b:1", "::1:9876"]);
        assert_eq!(login.map(|it| [it.access_key, it.secret]).unwrap(), ["shop", "p@ss:w"]);
        assert!(parse_url("rocketmq://").is_err() && parse_url("rocketmq://shop@a").is_err());
    }
}

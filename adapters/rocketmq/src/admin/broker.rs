//! The broker's settings and figures, under RocketMQ's names.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossdock_core::topics::Flush;
use parking_lot::Mutex;
use serde_json::json;

use super::data_version;
use crate::Access;
use crate::codec::reply::{Reply, VERSION, VERSION_NAME};
use crate::session::Session;

/// Rates are worked out over at least this many milliseconds.
const SHORTEST_SPAN: u64 = 10_000;

/// Figures of parts that crossdock does not have, such as thread pools. The exporter drops all if one is missing.
const ALWAYS_ZERO: &str = "commitLogMaxOffset commitLogMinOffset consumeQueueDiskRatio dispatchBehindBytes \
    dispatchMaxBuffer earliestMessageTimeStamp getMessageEntireTimeMax msgGetTotalTodayMorning msgGetTotalYesterdayMorning \
    msgPutTotalTodayMorning msgPutTotalYesterdayMorning pageCacheLockTimeMills pullThreadPoolQueueCapacity \
    pullThreadPoolQueueHeadWaitTimeMills pullThreadPoolQueueSize putMessageEntireTimeMax queryThreadPoolQueueCapacity \
    queryThreadPoolQueueHeadWaitTimeMills queryThreadPoolQueueSize remainTransientStoreBufferNumbs \
    sendThreadPoolQueueCapacity sendThreadPoolQueueHeadWaitTimeMills sendThreadPoolQueueSize \
    startAcceptSendRequestTimeStamp";

/// What this node has carried in this protocol since it started.
#[derive(Default)]
pub(crate) struct Figures {
    sent: AtomicU64,
    sent_bytes: AtomicU64,
    pulled: AtomicU64,
    fruitful_pulls: AtomicU64,
    empty_pulls: AtomicU64,
    /// The counts at two earlier requests, each with its time. Rates are since the older.
    samples: Mutex<[(u64, [u64; 4]); 2]>,
}

impl Figures {
    #[inline]
    pub(crate) fn count_sent(&self, messages: usize, bytes: usize) {
        self.sent.fetch_add(messages as u64, Relaxed);
        self.sent_bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn count_pulled(&self, messages: usize) {
        self.pulled.fetch_add(messages as u64, Relaxed);
        if messages > 0 { &self.fruitful_pulls } else { &self.empty_pulls }.fetch_add(1, Relaxed);
    }

    /// Messages sent and pulled, and fruitful and empty pulls, a second.
    fn rates(&self, started_at: u64, now: u64) -> [f64; 4] {
        let counts =
            [&self.sent, &self.pulled, &self.fruitful_pulls, &self.empty_pulls].map(|count| count.load(Relaxed));
        let mut samples = self.samples.lock();
        if now >= samples[1].0.max(started_at) + SHORTEST_SPAN {
            *samples = [samples[1], (now, counts)];
        }
        let (since, earlier) = samples[0];
        let seconds = now.saturating_sub(since.max(started_at)).max(1) as f64 / 1000.0;
        std::array::from_fn(|index| counts[index].saturating_sub(earlier[index]) as f64 / seconds)
    }
}

pub(crate) fn figures(session: &Session) -> Reply {
    let (node, figures) = (session.broker().admin().node(), &session.listener.figures);
    let [put, transferred, found, missed] = figures.rates(node.started_at, session.broker().date());
    let [sent, sent_bytes, pulled] =
        [&figures.sent, &figures.sent_bytes, &figures.pulled].map(|count| count.load(Relaxed));
    // RocketMQ gives each rate for three spans of time.
    let thrice = |rate: f64| format!("{rate:.2} {rate:.2} {rate:.2}");
    let gibibytes = |bytes: u64| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30));
    let mut table = BTreeMap::from([
        ("brokerVersion", VERSION.to_string()),
        ("brokerVersionDesc", VERSION_NAME.into()),
        ("brokerActive", (!node.is_stopping).to_string()),
        ("bootTimestamp", node.started_at.to_string()),
        ("msgPutTotalTodayNow", sent.to_string()),
        ("msgGetTotalTodayNow", pulled.to_string()),
        ("putMessageTimesTotal", sent.to_string()),
        ("putMessageSizeTotal", sent_bytes.to_string()),
        ("putMessageAverageSize", format!("{:.1}", sent_bytes as f64 / sent.max(1) as f64)),
        ("putMessageDistributeTime", "null".into()),
        ("putTps", thrice(put)),
        ("getFoundTps", thrice(found)),
        ("getMissTps", thrice(missed)),
        ("getTotalTps", thrice(found + missed)),
        ("getTransferredTps", thrice(transferred)),
        // Tools before version 5 spell it so.
        ("getTransferedTps", thrice(transferred)),
        ("remainHowManyDataToFlush", "0 B".into()),
        ("commitLogDiskRatio", format!("{:.4}", 1.0 - node.disk_free as f64 / node.disk_size.max(1) as f64)),
        (
            "commitLogDirCapacity",
            format!("Total : {}, Free : {}.", gibibytes(node.disk_size), gibibytes(node.disk_free)),
        ),
    ]);
    table.extend(ALWAYS_ZERO.split(' ').map(|name| (name, "0".to_owned())));
    Reply::json(json!({"table": table}))
}

pub(crate) fn settings(session: &Session) -> Reply {
    let (topics, own) = (&session.broker().options().topics, &session.listener.settings);
    let (host, port) = session.address.rsplit_once(':').unwrap_or_default();
    let settings = [
        ("brokerName", session.broker_name().to_owned()),
        ("brokerClusterName", own.cluster_name.clone()),
        ("brokerId", "0".into()),
        ("brokerIP1", host.into()),
        ("listenPort", port.into()),
        ("autoCreateTopicEnable", topics.auto_create.to_string()),
        ("autoCreateSubscriptionGroup", own.auto_create_groups.to_string()),
        ("defaultTopicQueueNums", own.max_auto_partitions.to_string()),
        ("enablePropertyFilter", own.sql_filters.to_string()),
        ("maxMessageSize", own.max_body_size.to_string()),
        ("messageDelayLevel", topics.delay_levels.to_string()),
        ("aclEnable", (!matches!(own.access, Access::Anyone)).to_string()),
        ("transactionTimeOut", topics.first_check.as_millis().to_string()),
        ("transactionCheckMax", topics.max_checks.to_string()),
        ("fileReservedTime", (topics.retention.as_secs() / 3600).to_string()),
        ("flushDiskType", if topics.flush == Flush::Sync { "SYNC_FLUSH" } else { "ASYNC_FLUSH" }.into()),
        ("transactionCheckInterval", topics.check_interval.as_millis().to_string()),
    ];
    let lines = settings.map(|(name, value)| format!("{name}={value}\n"));
    Reply::bytes(lines.concat()).text("version", data_version(session).to_string())
}

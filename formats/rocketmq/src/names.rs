//! The names that mean something to RocketMQ.

/// The topic whose route tells a producer that it may create others.
pub const TEMPLATE_TOPIC: &str = "TBW102";

/// The topic to which clients send their traces.
pub const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";

/// The group as which tools read.
pub const TOOLS_GROUP: &str = "TOOLS_CONSUMER";

/// The arguments of a group's retry topic that keep the group's settings.
pub const GROUP_DISABLED: &str = "x-rocketmq-disabled";
pub const GROUP_MAX_RETRIES: &str = "x-rocketmq-max-retries";

const RETRIES_OF: &str = "%RETRY%";

pub fn retry_topic(group: &str) -> String {
    [RETRIES_OF, group].concat()
}

/// The group whose retry topic this is.
#[inline]
pub fn group_of_retries(topic: &str) -> Option<&str> {
    topic.strip_prefix(RETRIES_OF)
}

/// Whether every RocketMQ has this group without a declaration.
pub fn is_built_in_group(group: &str) -> bool {
    [TOOLS_GROUP, "FILTERSRV_CONSUMER", "SELF_TEST_C_GROUP", "CID_ONS-HTTP-PROXY", "CID_DefaultHeartBeatSyncerTopic"]
        .contains(&group)
        || ["CID_ONSAPI_", "CID_RMQ_SYS_"].iter().any(|prefix| group.starts_with(prefix))
}

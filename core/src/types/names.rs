//! Reserved names, and the names of the arguments and headers that more than one module knows.

pub(crate) const GUEST: &str = "guest";

pub(crate) const DEAD_LETTERS_OF: &str = "%DLQ%";

pub(crate) const UNDECIDED_OF: &str = "%UNDECIDED%";

/// The name of a consumer group's dead-letter topic.
pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTERS_OF}{group}")
}

/// The name of the topic for half messages whose transactions no check has decided.
pub fn undecided_topic(topic: &str) -> String {
    let name = format!("{UNDECIDED_OF}{topic}");
    name[..name.floor_char_boundary(MAX_NAME_LEN)].to_owned()
}

pub(crate) const MAX_NAME_LEN: usize = 255;

// Arguments of consumers.
pub(crate) const PRIORITY: &str = "x-priority";
pub(crate) const CONSUMER_TIMEOUT: &str = "x-consumer-timeout";
pub(crate) const COUNT_ATTEMPTS: &str = "x-count-attempts";
pub(crate) const GROUP: &str = "x-group";
pub(crate) const FILTER: &str = "x-filter";
pub(crate) const STREAM_OFFSET: &str = "x-stream-offset";
pub(crate) const STREAM_FILTER: &str = "x-stream-filter";
pub(crate) const STREAM_MATCH_UNFILTERED: &str = "x-stream-match-unfiltered";

// Arguments of queues. `broker/topology/queue_settings.rs` reads these and the rest into a typed configuration.
pub(crate) const QUEUE_TYPE: &str = "x-queue-type";
pub(crate) const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
pub(crate) const DEAD_LETTER_ROUTING_KEY: &str = "x-dead-letter-routing-key";
pub(crate) const MAX_AGE: &str = "x-max-age";
pub(crate) const RETENTION: &str = "x-retention";
pub(crate) const MAX_LENGTH_BYTES: &str = "x-max-length-bytes";
pub(crate) const FLUSH: &str = "x-flush";
pub(crate) const PARTITIONS: &str = "x-partitions";

// Headers.
pub(crate) const DELAY: &str = "x-delay";
pub(crate) const DELIVERY_COUNT: &str = "x-delivery-count";
pub(crate) const STREAM_FILTER_VALUE: &str = "x-stream-filter-value";

//! The adapter's settings.

use std::num::NonZeroU16;
use std::time::Duration;

/// How to serve MQTT.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The vhost of clients whose user name does not name one.
    pub vhost: String,
    /// Whether a user name with a colon is read as `vhost:user`.
    pub vhost_in_user_name: bool,
    /// The longest keep-alive, in seconds. An MQTT 5 client that asks for more, or for none, is given this. An older
    /// client cannot be told, and is refused.
    pub max_keep_alive: Option<NonZeroU16>,
    /// The longest that a session outlasts its connection, in seconds.
    pub max_session_expiry: Option<u32>,
    /// How many messages a client may have unacknowledged, unless it asks for fewer. More than 32,767 counts as that.
    pub max_in_flight: NonZeroU16,
    /// The largest packet that a client may send after its CONNECT, in bytes. The largest message limits it too.
    pub max_packet_size: Option<usize>,
    /// How often the `$SYS` topics are published. With zero there are none.
    pub sys_interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            vhost: "/".to_owned(),
            vhost_in_user_name: true,
            max_keep_alive: None,
            max_session_expiry: None,
            max_in_flight: const { NonZeroU16::new(1024).unwrap() },
            max_packet_size: None,
            sys_interval: Duration::ZERO,
        }
    }
}

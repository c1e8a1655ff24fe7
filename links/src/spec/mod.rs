//! Parsing parameters and policies into a [`LinkSpec`] for each link that should run.

mod address;
mod author;
mod federation;
mod passwords;
mod settings;
mod shovel;
mod target;

use std::mem::discriminant;
use std::time::Duration;

use crossdock_core::Value;

pub(crate) use self::address::{Address, TlsFiles};
pub use self::author::{author_of, set_author};
pub use self::federation::vhosts_reached_by;
pub(crate) use self::federation::{Federation, Upstreams};
pub use self::passwords::{mask_passwords, restore_passwords};
use self::settings::Settings;
pub(crate) use self::shovel::{DeleteAfter, NamedQueue, Shovel, Source};
pub(crate) use self::target::Target;
use crate::bridge::Bridge;
use crate::status::Kind;

/// The parameter component of shovels.
pub const SHOVEL: &str = "shovel";
const UPSTREAM: &str = "federation-upstream";
const UPSTREAM_SET: &str = "federation-upstream-set";

/// The components of all parameters that concern links.
pub const COMPONENTS: [&str; 3] = [UPSTREAM, UPSTREAM_SET, SHOVEL];

/// What is wrong with a parameter. The text holds no password.
#[derive(Debug, thiserror::Error)]
#[error("invalid '{key}': {problem}")]
pub struct InvalidParameter {
    key: String,
    problem: String,
}

impl InvalidParameter {
    fn new(key: &str, problem: impl Into<String>) -> Self {
        Self { key: key.to_owned(), problem: problem.into() }
    }
}

/// What a link would use on this broker without logging in. The user who defines the link must be allowed the same.
#[derive(Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct RequiredAccess {
    pub vhosts: Vec<String>,
    pub reads_files: bool,
}

/// Validates a parameter of one of the [`COMPONENTS`], and returns the access that its links would need.
pub fn check(component: &str, name: &str, value: &Value) -> Result<RequiredAccess, InvalidParameter> {
    let addresses = match component {
        SHOVEL => Shovel::read_new(value).map(|shovel| [shovel.from, shovel.to].concat())?,
        UPSTREAM => federation::check_upstream(value)?,
        UPSTREAM_SET => federation::check_set(name, value)?,
        _ => return Err(InvalidParameter::new("component", format!("it must be one of {}", COMPONENTS.join(", ")))),
    };
    let mut access = RequiredAccess::default();
    for address in addresses {
        match address {
            Address::Local { vhost, login: None } => access.vhosts.push(vhost),
            Address::Local { .. } => {}
            Address::Remote { files, .. } => access.reads_files |= files != TlsFiles::default(),
        }
    }
    Ok(access)
}

/// Identifies a link. It stays the same when the link's settings change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LinkKey {
    pub vhost: String,
    pub kind: Kind,
    /// The name of the shovel or the bridge, or of the federated exchange or queue.
    pub name: String,
    /// For federation: the upstream's name, and the name of the exchange or queue there.
    pub upstream: Option<(String, String)>,
}

impl LinkKey {
    /// A short id, which is the same on every node.
    pub(crate) fn id(&self) -> String {
        let (upstream, source) = self.upstream.clone().unwrap_or_default();
        digest(&[&self.vhost, self.kind.name(), &self.name, &upstream, &source])
    }
}

/// A hash that ends up in the names of durable queues, so it must never change.
fn digest(parts: &[&str]) -> String {
    let joined: String = parts.iter().map(|part| format!("{}:{part}", part.len())).collect();
    format!("{:016x}", twox_hash::XxHash3_64::oneshot(joined.as_bytes()))
}

#[derive(Debug, PartialEq)]
pub(crate) enum LinkSpec {
    Shovel(Shovel),
    Exchange(Federation),
    Queue(Federation),
    Bridge(Box<Bridge>),
}

impl LinkSpec {
    pub(crate) fn author(&self) -> Option<&str> {
        self.common()?.author.as_deref()
    }

    /// Whether this spec keeps using what the `old` spec of the same link has declared at the source.
    pub(crate) fn continues(&self, old: &Self) -> bool {
        let (Self::Shovel(new), Self::Shovel(old)) = (self, old) else { return true };
        let is_same_broker =
            new.from.iter().any(|own| old.from.iter().any(|other| own.to_string() == other.to_string()));
        new.id == old.id && is_same_broker && discriminant(&new.source) == discriminant(&old.source)
    }

    /// A bridge has settings of its own.
    pub(crate) fn common(&self) -> Option<&CommonSettings> {
        match self {
            Self::Shovel(shovel) => Some(&shovel.common),
            Self::Exchange(federation) | Self::Queue(federation) => Some(&federation.upstream.common),
            Self::Bridge(_) => None,
        }
    }
}

/// The settings that shovels and federation have.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CommonSettings {
    pub prefetch: u16,
    pub ack_mode: AckAfter,
    /// Zero means that the link stops at its first failure.
    pub reconnect_delay: Duration,
    pub author: Option<String>,
}

/// When a message is acknowledged at its source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AckAfter {
    Confirm,
    Publish,
    Receipt,
}

impl CommonSettings {
    fn read(settings: &mut Settings<'_>, prefetch_key: &'static str) -> Result<Self, InvalidParameter> {
        const DEFAULT_PREFETCH: u16 = 1000;
        let modes =
            [("on-confirm", AckAfter::Confirm), ("on-publish", AckAfter::Publish), ("no-ack", AckAfter::Receipt)];
        Ok(Self {
            // In RabbitMQ, zero means no limit.
            prefetch: match settings.number(prefetch_key, 0..=u16::MAX.into())? {
                None => DEFAULT_PREFETCH,
                Some(0) => u16::MAX,
                Some(count) => count as u16,
            },
            ack_mode: settings.choice("ack-mode", &modes)?.unwrap_or(AckAfter::Confirm),
            reconnect_delay: Duration::from_secs(settings.number("reconnect-delay", 0..=86_400)?.unwrap_or(1)),
            author: settings.get(author::AUTHOR, "the name of a user", Value::as_str)?.map(str::to_owned),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(pairs: &[(&str, Value)]) -> Value {
        Value::Table(pairs.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect())
    }

    fn shovel(changes: &[(&str, Value)]) -> Result<RequiredAccess, InvalidParameter> {
        let base = [("src-uri", "amqp://far".into()), ("src-queue", "a".into()), ("dest-uri", "amqp:///shop".into())];
        check(SHOVEL, "s", &value(&[&base, changes].concat()))
    }

    #[test]
    fn required_access_is_what_needs_no_login() {
        assert_eq!(shovel(&[]).unwrap(), RequiredAccess { vhosts: vec!["shop".into()], reads_files: false });
        let changes = [("src-uri", "amqps://far?cacertfile=/ca.pem".into()), ("dest-uri", "amqp://u:p@/shop".into())];
        assert_eq!(shovel(&changes).unwrap(), RequiredAccess { vhosts: Vec::new(), reads_files: true });
    }

    #[test]
    fn mistakes_in_a_shovel_are_named() {
        for (key, wrong) in [
            ("src-uri", Value::Null),
            ("src-uri", Value::List(Vec::new())),
            ("dest-uri", "http://far".into()),
            ("src-protocol", "amqp10".into()),
            ("src-exchange", "also".into()),
            ("src-queue", "q".repeat(256).into()),
            ("dest-queue", "a\0b".into()),
            ("dest-queue", "".into()),
            ("src-prefetch-count", 70_000.into()),
            ("src-delete-after", "soon".into()),
            ("ack-mode", "never".into()),
            ("reconnect-delay", (-1).into()),
            ("dest-publish-properties", value(&[("delivery_mode", "2".into())])),
            ("dest-publish-properties", value(&[("expiration", "soon".into())])),
            ("dest-queeu", "b".into()),
        ] {
            assert_eq!(shovel(&[(key, wrong.clone())]).expect_err(key).key, key, "{wrong}");
        }
    }

    #[test]
    fn ids_never_change() {
        let key = LinkKey { vhost: "/".into(), kind: Kind::Shovel, name: "s".into(), upstream: None };
        assert_eq!(key.id(), "16c4a58a163621c2");
    }
}

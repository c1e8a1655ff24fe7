//! The addresses of a listener, as the settings give them.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Empty if the listener is off.
#[derive(Default)]
pub(crate) struct Addresses(pub Vec<SocketAddr>);

impl Addresses {
    /// This port on all IPv4 interfaces.
    pub(crate) fn port(port: u16) -> Self {
        Self(vec![(Ipv4Addr::UNSPECIFIED, port).into()])
    }
}

impl<'de> Deserialize<'de> for Addresses {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = config::Value::deserialize(from)?;
        let text = match value.clone().try_deserialize::<Vec<String>>() {
            Ok(list) if list.is_empty() => return Ok(Self::default()),
            Ok(list) => list.join(","),
            Err(_) => value.into_string().map_err(Error::custom)?,
        };
        if ["off", "none", "false"].iter().any(|word| text.trim().eq_ignore_ascii_case(word)) {
            return Ok(Self::default());
        }
        text.split(',').map(|text| resolve(text.trim()).map_err(Error::custom)).collect::<Result<_, _>>().map(Self)
    }
}

fn resolve(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok((Ipv4Addr::UNSPECIFIED, port).into());
    }
    let refuse = |problem: String| format!("expected HOST:PORT, a port or \"off\", not {text:?} ({problem}),");
    let found = text.to_socket_addrs().map_err(|error| refuse(error.to_string()))?;
    // Prefer IPv4 if the name has both, since a container may lack IPv6.
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| refuse("the name has no address".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(value: impl Into<config::Value>) -> Option<Vec<String>> {
        value.into().try_deserialize().ok().map(|Addresses(all)| all.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn every_spelling_gives_its_addresses() {
        for spelling in [read(5672), read("5672"), read(":5672"), read(" 0.0.0.0:5672 "), read(vec![5672])] {
            assert_eq!(spelling.unwrap(), ["0.0.0.0:5672"]);
        }
        for spelling in [read("127.0.0.1:1, [::1]:2"), read(vec!["127.0.0.1:1", "[::1]:2"])] {
            assert_eq!(spelling.unwrap(), ["127.0.0.1:1", "[::1]:2"]);
        }
        for spelling in [read("off"), read("OFF"), read(false), read(Vec::<String>::new())] {
            assert_eq!(spelling, Some(Vec::new()));
        }
    }

    #[test]
    fn an_address_needs_a_valid_port() {
        assert_eq!([read(""), read("127.0.0.1"), read(70_000), read("127.0.0.1:x"), read(true)], [const { None }; 5]);
    }
}

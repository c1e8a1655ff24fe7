//! The URI of a link's source or destination.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use amq_protocol::uri::{AMQPAuthority, AMQPScheme, AMQPUri, AMQPUserInfo};

/// The heartbeat in seconds. A link should notice a dead peer well before the brokers' default of a minute.
const DEFAULT_HEARTBEAT: u16 = 10;

/// A parsed URI. Neither `Debug` nor `Display` shows a password.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Address {
    /// This broker, named by a URI without a host.
    Local {
        vhost: String,
        login: Option<AMQPUserInfo>,
    },
    Remote {
        uri: AMQPUri,
        files: TlsFiles,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TlsFiles {
    pub authorities: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Address {
    pub(super) fn remove_login(&mut self) {
        match self {
            Self::Local { login, .. } => *login = None,
            Self::Remote { uri, files } => {
                uri.authority.userinfo = AMQPUserInfo::default();
                files.certificate = None;
                files.key = None;
            }
        }
    }

    /// Whether both URIs log in to the same broker as the same user.
    pub(super) fn is_same_account(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Local { login: Some(own), .. }, Self::Local { login: Some(other), .. }) => {
                own.username == other.username
            }
            (Self::Remote { uri: own, .. }, Self::Remote { uri: other, .. }) => {
                let account = |uri: &AMQPUri| {
                    let AMQPAuthority { userinfo, host, port } = uri.authority.clone();
                    (uri.scheme.clone(), host, port, userinfo.username)
                };
                account(own) == account(other)
            }
            _ => false,
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rest = text.trim().split_once("://").map_or("", |(_, rest)| rest);
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // Otherwise part of a password would pass for a host or a vhost, and be shown.
        if rest.contains('@') {
            return Err("write '/', '?', '#' and '@' in a password or vhost as %2F, %3F, %23 and %40".into());
        }
        let mut uri: AMQPUri = text.parse()?;
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        let query = rest.split_once('?').map_or("", |(_, query)| query);
        if authority.is_empty() || authority.ends_with('@') {
            if !query.is_empty() {
                return Err("a URI without a host means this broker, and takes no options".into());
            }
            return Ok(Self::Local {
                vhost: uri.vhost,
                login: (!authority.is_empty()).then_some(uri.authority.userinfo),
            });
        }
        let files = read_options(query, &uri)?;
        uri.query.heartbeat.get_or_insert(DEFAULT_HEARTBEAT);
        Ok(Self::Remote { uri, files })
    }
}

fn read_options(query: &str, uri: &AMQPUri) -> Result<TlsFiles, String> {
    let mut files = TlsFiles::default();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        match &*name {
            "heartbeat" | "connection_timeout" | "channel_max" | "frame_max" | "auth_mechanism" => {}
            "cacertfile" => files.authorities = Some((*value).into()),
            "certfile" => files.certificate = Some((*value).into()),
            "keyfile" => files.key = Some((*value).into()),
            "verify" if value == "verify_peer" => {}
            "server_name_indication" if value.eq_ignore_ascii_case(&uri.authority.host) => {}
            "verify" | "server_name_indication" => {
                return Err(format!("'{name}': the far end's certificate is always checked against the URI's host"));
            }
            _ => return Err(format!("there is no option '{name}'")),
        }
    }
    if files.certificate.is_some() != files.key.is_some() {
        return Err("'certfile' and 'keyfile' go together".into());
    }
    if files != TlsFiles::default() && uri.scheme != AMQPScheme::AMQPS {
        return Err("certificates need amqps://".into());
    }
    Ok(files)
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let vhost = match self {
            Self::Local { vhost, .. } => f.write_str("amqp://").map(|()| vhost)?,
            Self::Remote { uri: AMQPUri { scheme, authority, vhost, .. }, .. } => {
                let host = &authority.host;
                let port = authority.port;
                if host.contains(':') {
                    write!(f, "{scheme}://[{host}]:{port}")
                } else {
                    write!(f, "{scheme}://{host}:{port}")
                }?;
                vhost
            }
        };
        if vhost == "/" {
            return Ok(());
        }
        write!(f, "/{}", form_urlencoded::byte_serialize(vhost.as_bytes()).collect::<String>().replace('+', "%20"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uris_are_shown_without_their_secrets() {
        for (given, shown) in [
            ("amqp://", "amqp://"),
            (" amqp:///%2f\r\n", "amqp://"),
            ("amqp://ada:secret@/shop", "amqp:///shop"),
            ("amqp://ada:secret@far/", "amqp://far:5672"),
            ("amqp://ada:se@cret@far", "amqp://far:5672"),
            ("amqps://ada:secret@[::1]/a%2Fb%20c?heartbeat=5", "amqps://[::1]:5671/a%2Fb%20c"),
        ] {
            let address: Address = given.parse().unwrap();
            assert_eq!(address.to_string(), shown);
            assert!(!format!("{address:?}").contains("cret"));
        }
    }

    #[test]
    fn refusals_do_not_quote_a_password() {
        for given in [
            "amqp://ada:12/secret@far",
            "amqp://ada:1?secret@far",
            "amqp://ada:secret@far:port",
            "ada:secret@far",
            "amqps://ada:secret@far?verify=verify_none",
            "amqps://far?certfile=a&password=secret",
            "amqp://ada:secret@far?cacertfile=a",
        ] {
            assert!(!given.parse::<Address>().unwrap_err().contains("secret"), "{given}");
        }
    }
}

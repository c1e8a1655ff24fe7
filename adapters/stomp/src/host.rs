//! The `host` header of CONNECT. RabbitMQ's clients put a vhost in it, and the specification recommends the name
//! that the client has dialled.

use std::net::{IpAddr, SocketAddr};

use crossdock_core::admin::Admin;

use crate::Stomp;
use crate::codec::version::unescape;

/// The vhost that a `host` header means. An unknown name that does not mean this machine is returned as it is, to be
/// refused: a mistake must not lead into the default vhost.
pub(crate) fn choose_vhost(host: Option<String>, user: &str, settings: &Stomp, admin: &Admin) -> String {
    let Some(host) = host else { return settings.vhost.clone() };
    if admin.vhost(&host).is_ok() {
        return host;
    }
    let host = unescape(host.as_bytes()).map_or(host.clone(), |plain| String::from_utf8_lossy(&plain).into_owned());
    // A domain may be another name of this machine, or a misspelt vhost. A user who has only one can mean no other.
    let has_no_other = || admin.permissions(Some(user)).iter().all(|permission| permission.vhost == settings.vhost);
    let means_default = is_this_machine(&host, &settings.machine_name) || (is_domain(&host) && has_no_other());
    if means_default && admin.vhost(&host).is_err() { settings.vhost.clone() } else { host }
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name)
}

fn is_this_machine(host: &str, machine_name: &str) -> bool {
    let first_label = |name: &str| name.split('.').next().unwrap_or_default().to_ascii_lowercase();
    let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || host.parse::<SocketAddr>().is_ok();
    let label = first_label(without_port(host));
    host.is_empty() || is_address || label == "localhost" || label == first_label(machine_name)
}

fn is_domain(host: &str) -> bool {
    let name = without_port(host);
    name.contains('.') && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_has_many_names() {
        for host in ["", "localhost", "LocalHost:61613", "10.0.0.5", "10.0.0.5:61613", "::1", "[::1]", "box", "box.lan"]
        {
            assert!(is_this_machine(host, "box.example.org"), "{host}");
        }
        for host in ["shop", "/shop", "boxes", "mq.example.org"] {
            assert!(!is_this_machine(host, "box.example.org"), "{host}");
        }
    }
}

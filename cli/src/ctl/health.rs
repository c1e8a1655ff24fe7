//! Health checks. One that fails exits with 69.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};

use super::Command;
use super::call::{Call, number};
use super::failure::{Exit, fail};
use crate::actions::broker;
use crate::api::route;
use crate::output::JsonExt;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) const COMMANDS: &[Command] = &[
    Command("ping", ping),
    Command("check_running", running),
    Command("is_running", running),
    Command("node_health_check", running),
    Command("check_if_metadata_store_is_initialized", running),
    Command("check_if_metadata_store_is_initialized_with_data", running),
    Command("check_local_alarms", |call| check(call, "for local alarms", "local-alarms", "reported no local alarms")),
    Command("check_alarms", |call| check(call, "for alarms", "alarms", "reported no alarms, local or clusterwide")),
    Command("check_virtual_hosts", |call| {
        check(call, "if all vhosts are running", "virtual-hosts", "reported all vhosts as running")
    }),
    Command("check_if_node_is_quorum_critical", |call| {
        let route = "node-is-quorum-critical";
        check(call, "if queues need this node", route, "reported no queues with minimum quorum")
    }),
    Command("check_port_listener <port>", |call| {
        let port: u16 = number("a port", call.word(0))?;
        check(call, "for a listener", &format!("port-listener/{port}"), &format!("listens on port {port}"))
    }),
    Command("check_protocol_listener <protocol>", |call| {
        let route = route!("protocol-listener/{}", call.name(0)?);
        check(call, "for a listener", &route, &format!("listens for protocol {}", call.word(0)))
    }),
    Command("check_certificate_expiration [--within=N] [--unit=days|weeks|months|years]", certificates),
    Command("check_port_connectivity [--address=IP]", connectivity),
];

/// As in RabbitMQ, it passes for as long as the process answers, so it suits a liveness probe.
fn ping(call: &Call) -> Result<()> {
    call.banner("Will ping the node")?;
    call.api.get("version")?;
    call.passed("Ping succeeded")
}

fn running(call: &Call) -> Result<()> {
    call.banner("Checking if RabbitMQ is running on the node")?;
    broker::check(&call.api, "is-in-service")?;
    call.passed(format_args!("RabbitMQ on node {} is fully booted and running", call.node()?))
}

fn check(call: &Call, what: &str, route: &str, passed: &str) -> Result<()> {
    call.banner(format_args!("Checking {what}"))?;
    broker::check(&call.api, route)?;
    call.passed(format_args!("Node {} {passed}", call.node()?))
}

fn certificates(call: &Call) -> Result<()> {
    let within: u16 = number("--within", call.flags.value("within").unwrap_or("4"))?;
    let unit = call.flags.value("unit").unwrap_or("weeks");
    let route = route!("certificate-expiration/{}/{}", within, unit);
    check(call, "certificates", &route, &format!("has no certificate that expires within {within} {unit}"))
}

fn connectivity(call: &Call) -> Result<()> {
    let given = call.flags.value("address").map(str::parse::<IpAddr>).transpose();
    let given = given.map_err(|_| fail(Exit::Usage, "--address must be an IP address"))?;
    call.banner("Testing TCP connections to all active listeners")?;
    let overview = call.api.get("overview?columns=node,listeners")?;
    let mut ports = Vec::new();
    for listener in overview["listeners"].rows() {
        let own = match listener.text("ip_address").parse()? {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            bound => bound,
        };
        let address = SocketAddr::new(given.unwrap_or(own), listener.number("port") as u16);
        TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)
            .with_context(|| format!("cannot connect to {address}"))?;
        ports.push(address.port().to_string());
    }
    call.passed(format_args!("Successfully connected to ports {} on node {}", ports.join(", "), overview.text("node")))
}

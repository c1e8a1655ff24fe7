//! Connects the HTTP API to shovels and federation. The two crates do not know each other.

use std::sync::{Arc, OnceLock};

use crossdock_core::Value;
use crossdock_core::admin::{LinkParameter, Policy};
use crossdock_http::links::{LinkEndpoint, LinkKind, LinkProvider, LinkState, LinkStatus, RequiredAccess};
use crossdock_link::{EndpointReport, Kind, Links, Report, State};

#[derive(Default)]
pub(super) struct LinkBridge {
    /// Set once the links have started. The definitions file is imported before that, and needs only the parsers.
    pub running: OnceLock<Links>,
}

impl LinkProvider for LinkBridge {
    fn has_component(&self, component: &str) -> bool {
        crossdock_link::COMPONENTS.contains(&component)
    }

    fn validate(&self, component: &str, name: &str, value: &Value) -> Result<RequiredAccess, String> {
        let access = crossdock_link::check(component, name, value).map_err(|error| error.to_string())?;
        Ok(RequiredAccess { vhosts: access.vhosts, reads_files: access.reads_files })
    }

    fn author<'a>(&self, value: &'a Value) -> Option<&'a str> {
        crossdock_link::author_of(value)
    }

    fn set_author(&self, value: &mut Value, author: Option<&str>) {
        crossdock_link::set_author(value, author);
    }

    fn mask_passwords(&self, value: &mut Value) {
        crossdock_link::mask_passwords(value);
    }

    fn restore_passwords(&self, value: &mut Value, stored: Option<&Value>) -> Result<bool, String> {
        crossdock_link::restore_passwords(value, stored).map_err(|error| error.to_string())
    }

    fn vhosts_reached_by(&self, policy: &Policy, user: &str, parameters: &[Arc<LinkParameter>]) -> Vec<String> {
        crossdock_link::vhosts_reached_by(policy, user, parameters)
    }

    fn statuses(&self) -> Vec<LinkStatus> {
        let Some(links) = self.running.get() else { return Vec::new() };
        links.reports().into_iter().map(to_status).collect()
    }

    fn restart(&self, id: &str) {
        if let Some(links) = self.running.get() {
            links.restart(id);
        }
    }
}

fn to_status(report: Report) -> LinkStatus {
    LinkStatus {
        id: report.id,
        vhost: report.vhost,
        kind: match report.kind {
            Kind::Shovel => LinkKind::Shovel,
            Kind::ExchangeFederation => LinkKind::ExchangeFederation,
            Kind::QueueFederation => LinkKind::QueueFederation,
        },
        name: report.name,
        source: to_endpoint(report.source),
        destination: to_endpoint(report.destination),
        state: match report.state {
            State::Starting => LinkState::Starting,
            State::Running => LinkState::Running,
            State::Blocked(reason) => LinkState::Blocked(reason),
            State::Failed(reason) => LinkState::Failed(reason),
        },
        since: report.since,
        forwarded: report.forwarded,
        pending: report.pending,
        refused: report.refused,
        refusal: report.refusal,
    }
}

fn to_endpoint(EndpointReport { uri, queue, exchange, key, .. }: EndpointReport) -> LinkEndpoint {
    LinkEndpoint { uri, queue, exchange, routing_key: key }
}

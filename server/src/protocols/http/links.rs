//! Connects the HTTP API to shovels and federation. The two crates do not know each other.

use std::sync::Arc;

use crossdock_core::Value;
use crossdock_core::admin::{LinkParameter, Policy};
use crossdock_http::links::{LinkProvider, RequiredAccess};

pub(super) struct LinkBridge;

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
}

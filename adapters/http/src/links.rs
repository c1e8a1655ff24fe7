//! What the API needs to know about links, which are shovels and federation.
//!
//! The core stores a link's parameter without understanding it. The server implements [`LinkProvider`] with the crate
//! that runs links, so this crate does not depend on that one.

use std::sync::Arc;

use crossdock_core::Value;
use crossdock_core::admin::{LinkParameter, Policy};

/// Interprets the parameters that define links.
///
/// Every `value` is the value of a [`LinkParameter`]. An error is shown to the user, and must not hold a password.
pub trait LinkProvider: Send + Sync {
    /// Whether the parameters of this component, such as `shovel`, define links.
    fn has_component(&self, component: &str) -> bool;

    /// Checks a parameter, and returns the access that its links would need.
    fn validate(&self, component: &str, name: &str, value: &Value) -> Result<RequiredAccess, String>;

    /// The user with whose permissions the link runs. An administrator's link has no author.
    fn author<'a>(&self, value: &'a Value) -> Option<&'a str>;

    /// Sets or removes the author, which is stored inside the value.
    fn set_author(&self, value: &mut Value, author: Option<&str>);

    /// Replaces the password in each URI by a mask.
    fn mask_passwords(&self, value: &mut Value);

    /// Replaces each mask by the password in the `stored` value. Returns whether there was any mask.
    fn restore_passwords(&self, value: &mut Value, stored: Option<&Value>) -> Result<bool, String>;

    /// The vhosts of this broker that a federation policy of `user` would read with another user's permissions.
    fn vhosts_reached_by(&self, policy: &Policy, user: &str, parameters: &[Arc<LinkParameter>]) -> Vec<String>;
}

/// What a link would use on this broker without logging in. The user who defines the link must be allowed the same.
#[derive(Clone, Debug)]
pub struct RequiredAccess {
    pub vhosts: Vec<String>,
    /// Whether a URI names a certificate or key file on this machine.
    pub reads_files: bool,
}

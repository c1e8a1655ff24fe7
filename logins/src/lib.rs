//! Back ends that keep users outside the broker. Each is an [`Authenticator`](crossdock_core::login::Authenticator).

pub mod http;
pub mod ldap;
pub mod mosquitto;
pub mod oauth2;
mod settings;
mod web;

pub use self::settings::{ClientTls, Timeout, Words};

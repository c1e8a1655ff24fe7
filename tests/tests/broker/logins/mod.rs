//! Users who are kept outside the broker.

mod http;
mod ldap;
mod oauth2;
mod services;

use crossdock_tests::Broker;

use crate::support::Client;

pub(crate) fn amqp(broker: &Broker, user: &str, password: &str) -> lapin::Result<Client> {
    Client::try_connect(&format!("amqp://{user}:{password}@{}", broker.address("amqp")))
}

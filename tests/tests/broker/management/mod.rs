//! Users, vhosts, policies and the HTTP API that manages them.

mod access;
mod audit;
mod conditions;
mod definitions;
mod history;
mod listings;
mod policies;
mod privacy;
mod queue_types;
mod tools;

use crossdock_tests::Broker;

use crate::support::Client;
use crate::support::api::PASSWORD;

fn log_in(broker: &Broker, user: &str, password: &str, vhost: &str) -> lapin::Result<Client> {
    Client::try_connect(&format!("amqp://{user}:{password}@{}/{vhost}", broker.address("amqp")))
}

/// As a user of [`Api::add_user`](crate::support::api::Api::add_user).
fn connect_as(broker: &Broker, user: &str) -> Client {
    log_in(broker, user, PASSWORD, "%2F").unwrap()
}

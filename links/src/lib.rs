//! Links between brokers: shovels, and the federation of exchanges and queues, as RabbitMQ's parameters and policies
//! describe them. The remote broker speaks AMQP 0-9-1.
//!
//! `supervisor` parses the parameters into specs (`spec/`), and runs one task for each link (`link`). That task sets up
//! a `shovel`, a `federated_exchange` or a `federated_queue`, each of which moves messages between two endpoints
//! (`endpoint/`) with a `forwarder`.
//!
//! A [`bridge`] is a link to an MQTT broker. It comes from the settings, and has a loop of its own.

mod backlog;
pub mod bridge;
mod destination;
mod endpoint;
mod federated_exchange;
mod federated_queue;
mod forwarder;
mod history;
mod holding;
mod link;
mod metrics;
mod progress;
mod rebinding;
mod shovel;
mod spec;
mod status;
mod supervisor;
mod tls;

pub use self::spec::{
    COMPONENTS, InvalidParameter, RequiredAccess, SHOVEL, author_of, check, mask_passwords, restore_passwords,
    set_author, vhosts_reached_by,
};
pub use self::supervisor::Links;

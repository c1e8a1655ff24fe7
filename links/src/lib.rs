//! Links between brokers: shovels, and the federation of exchanges and queues, as RabbitMQ's parameters and policies
//! describe them. The far end speaks AMQP 0-9-1.

mod backlog;
mod destination;
mod end;
mod exchange;
mod history;
mod holding;
mod link;
mod meters;
mod plan;
mod progress;
mod pump;
mod queue;
mod rebinding;
mod shovel;
mod status;
mod supervisor;

pub use self::plan::{
    COMPONENTS, Invalid, Reach, SHOVEL, author_of, check, mask_passwords, restore_passwords, set_author,
    vhosts_reached_by,
};
pub use self::status::{Kind, Report, Side, State};
pub use self::supervisor::Links;

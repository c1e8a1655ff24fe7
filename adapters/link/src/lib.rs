//! Links between brokers: shovels, and the federation of exchanges and queues, as RabbitMQ's parameters and policies
//! describe them. The far end speaks AMQP 0-9-1.

mod end;
mod exchange;
mod fields;
mod link;
mod meters;
mod parcel;
mod plan;
mod pump;
mod queue;
mod shovel;
mod status;
mod supervisor;

pub use self::plan::{COMPONENTS, Invalid, Reach, SHOVEL, check};
pub use self::status::{Kind, Report, Side, State};
pub use self::supervisor::Links;

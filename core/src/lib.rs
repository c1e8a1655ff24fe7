mod message;
pub use message::{Table, Value};

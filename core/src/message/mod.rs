//! What a message is, whichever protocol carried it.

mod annotations;
mod dialect;
pub(crate) mod native;
mod properties;
pub(crate) mod record;
mod value;

pub use annotations::Annotations;
pub(crate) use annotations::{Death, Reason};
pub(crate) use dialect::Dialects;
pub use dialect::{Dialect, DialectId};
pub use properties::Properties;
pub use record::{Draft, Message, Parts};
pub use value::{Table, Value};

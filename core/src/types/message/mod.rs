//! What a message is, whichever protocol carried it.

pub(crate) mod amendment;
pub(crate) mod annotations;
pub(crate) mod dialect;
mod native;
pub(crate) mod properties;
pub(crate) mod record;
pub(crate) mod value;

pub(crate) use self::amendment::Amendment;
pub(crate) use self::annotations::{Annotations, Death, Reason};
pub(crate) use self::dialect::{Dialect, Dialects};
#[cfg(fuzzing)]
pub(crate) use self::native::Native;
pub(crate) use self::properties::Properties;
pub(crate) use self::record::{Draft, Message, Parts, u32_at};
pub(crate) use self::value::{Table, Value};

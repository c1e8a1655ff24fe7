mod value;
pub use value::{Table, Value};

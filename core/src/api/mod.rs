pub mod admin;
pub mod check;
pub(super) mod client;
pub mod inspect;
pub mod streams;
pub mod topics;

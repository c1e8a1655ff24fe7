//! Bytes to frames and back. Transfers, flows and dispositions are read and written by hand, and all else by
//! `fe2o3-amqp-types`.

pub(crate) mod frame;
pub(crate) mod state;
#[cfg(test)]
mod tests;
pub(crate) mod transfer;

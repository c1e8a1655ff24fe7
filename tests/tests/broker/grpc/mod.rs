//! The gRPC port and the native API.

mod access;
mod caller;
mod declaring;
mod port;

//! The gRPC port and the native API.

mod access;
mod caller;
mod consuming;
mod declaring;
mod port;
mod publishing;
mod topics;
mod traffic;

//! STOMP.

mod access;
mod acknowledging;
mod connecting;
mod destinations;
mod sending;

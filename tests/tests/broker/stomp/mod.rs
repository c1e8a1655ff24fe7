//! STOMP.

mod acknowledging;
mod connecting;
mod destinations;
mod sending;

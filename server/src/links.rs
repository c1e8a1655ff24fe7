//! Starting the broker's links.

use anyhow::{Context, Result};
use crossdock_amqp::Amqp;
use crossdock_core::{Adapter, Broker};
use crossdock_link::Links;

pub(crate) fn start(broker: &Broker) -> Result<Links> {
    Ok(Links::start(broker, Amqp::default().dialect().context("AMQP has no dialect")?.id()))
}

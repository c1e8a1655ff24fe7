//! Declaring a link's bindings again from time to time. Deleting an exchange drops them, and AMQP does not notify
//! anyone.

use std::time::Duration;

use anyhow::Result;
use crossdock_core::{Binding, ErrorKind};
use tokio::time::Instant;

use crate::endpoint::{Endpoint, kind_of};

const INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Rebinding {
    due: Instant,
}

impl Rebinding {
    pub(crate) fn new() -> Self {
        Self { due: Instant::now() + INTERVAL }
    }

    pub(crate) async fn repeat_if_due(
        &mut self,
        endpoint: &mut dyn Endpoint,
        bindings: impl FnOnce() -> Vec<Binding>,
    ) -> Result<()> {
        let started = Instant::now();
        if started < self.due || endpoint.is_backed_up() {
            return Ok(());
        }
        for binding in bindings() {
            match endpoint.bind(binding).await {
                // The exchange is gone. Its owner may be about to declare it again.
                Err(error) if kind_of(&error) == Some(ErrorKind::NotFound) => break,
                outcome => outcome?,
            }
        }
        // Rebinding takes at most a twentieth of the link's time, however many bindings there are.
        self.due = started + INTERVAL.max(started.elapsed() * 20);
        Ok(())
    }
}

//! Deleting an exchange drops a link's bindings to it, and AMQP tells nobody. So they are made again from time to time.

use std::time::Duration;

use anyhow::Result;
use crossdock_core::{Binding, ErrorKind};
use tokio::time::Instant;

use crate::end::{End, kind_of};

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
        end: &mut dyn End,
        bindings: impl FnOnce() -> Vec<Binding>,
    ) -> Result<()> {
        let started = Instant::now();
        if started < self.due {
            return Ok(());
        }
        for binding in bindings() {
            match end.bind(binding).await {
                // Its owner may be about to declare it again.
                Err(error) if kind_of(&error) == Some(ErrorKind::NotFound) => break,
                outcome => outcome?,
            }
        }
        // However many there are, this takes a twentieth of the link's time at most.
        self.due = started + INTERVAL.max(started.elapsed() * 20);
        Ok(())
    }
}

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// Notices a client that has been silent for one and a half times its keep-alive.
pub(super) struct KeepAlive {
    seconds: u16,
    heard: Instant,
    /// It is moved only when it fires, not with every packet.
    timer: Option<Pin<Box<Sleep>>>,
}

fn patience(seconds: u16) -> Duration {
    Duration::from_millis(u64::from(seconds) * 1500)
}

impl KeepAlive {
    /// Zero seconds turn it off.
    pub(super) fn new(seconds: u16) -> Self {
        let heard = Instant::now();
        Self { seconds, heard, timer: (seconds > 0).then(|| Box::pin(sleep_until(heard + patience(seconds)))) }
    }

    pub(super) fn has_lapsed(&mut self, cx: &mut Context<'_>, has_heard: bool, is_excused: bool) -> bool {
        let Some(timer) = &mut self.timer else { return false };
        if has_heard || is_excused {
            self.heard = Instant::now();
        }
        while timer.as_mut().poll(cx).is_ready() {
            let deadline = self.heard + patience(self.seconds);
            if deadline <= timer.deadline() {
                return true;
            }
            timer.as_mut().reset(deadline);
        }
        false
    }
}

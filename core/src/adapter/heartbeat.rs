//! Heartbeats and keep-alive: when a quiet connection must send something, and when a silent peer counts as dead.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// The last tenth of a timeout runs from when the timer is seen to fire. After the broker's own process has been
/// paused, the socket is thus read again before the peer is given up.
const LAST_SHARE_OF_TIMEOUT: u32 = 10;

/// What a [`Heartbeat`] asks its connection to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeartbeatEvent {
    /// Nothing has been sent for the send interval.
    SendDue,
    /// Nothing has been received for the timeout.
    TimedOut,
}

/// Watches both directions of a connection with one timer. Any traffic counts as a heartbeat.
///
/// Traffic only sets a flag. [`Self::poll`] reads the clock once, and the timer is moved only when it fires.
pub struct Heartbeat {
    /// `None` if both directions are off.
    timer: Option<Pin<Box<Sleep>>>,
    send_interval_ms: u32,
    timeout_ms: u32,
    send_at: Instant,
    check_at: Instant,
    has_sent: bool,
    has_received: bool,
    /// Whether the last share of the timeout is running.
    is_overdue: bool,
}

impl Heartbeat {
    /// A duration of zero turns its direction off.
    pub fn new(send_interval: Duration, timeout: Duration) -> Self {
        let millis = |duration: Duration| u32::try_from(duration.as_millis()).unwrap_or(u32::MAX);
        let now = Instant::now();
        let mut heartbeat = Self {
            timer: None,
            send_interval_ms: millis(send_interval),
            timeout_ms: millis(timeout),
            send_at: now,
            check_at: now,
            has_sent: true,
            has_received: true,
            is_overdue: false,
        };
        heartbeat.apply_traffic(now);
        heartbeat.timer = heartbeat.next_deadline().map(|deadline| Box::pin(sleep_until(deadline)));
        heartbeat
    }

    /// For a connection without heartbeats.
    pub fn off() -> Self {
        Self::new(Duration::ZERO, Duration::ZERO)
    }

    #[inline]
    pub fn note_sent(&mut self) {
        self.has_sent = true;
    }

    #[inline]
    pub fn note_received(&mut self) {
        self.has_received = true;
    }

    /// Call it after noting traffic, and again after each [`HeartbeatEvent::SendDue`] until it is pending.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<HeartbeatEvent> {
        if (self.has_sent && self.send_interval_ms > 0) || (self.has_received && self.timeout_ms > 0) {
            self.apply_traffic(Instant::now());
        }
        while self.timer.as_mut().is_some_and(|timer| timer.as_mut().poll(cx).is_ready()) {
            let event = self.due_event(Instant::now());
            if let (Some(deadline), Some(timer)) = (self.next_deadline(), &mut self.timer) {
                timer.as_mut().reset(deadline);
            }
            if let Some(event) = event {
                return Poll::Ready(event);
            }
        }
        Poll::Pending
    }

    fn apply_traffic(&mut self, now: Instant) {
        if mem::take(&mut self.has_sent) {
            self.send_at = now + self.send_interval();
        }
        if mem::take(&mut self.has_received) {
            self.check_at = now + (self.timeout() - self.timeout() / LAST_SHARE_OF_TIMEOUT);
            self.is_overdue = false;
        }
    }

    fn due_event(&mut self, now: Instant) -> Option<HeartbeatEvent> {
        if self.timeout_ms > 0 && self.check_at <= now {
            if mem::replace(&mut self.is_overdue, true) {
                return Some(HeartbeatEvent::TimedOut);
            }
            self.check_at = now + self.timeout() / LAST_SHARE_OF_TIMEOUT;
        }
        if self.send_interval_ms > 0 && self.send_at <= now {
            self.send_at = now + self.send_interval();
            return Some(HeartbeatEvent::SendDue);
        }
        None
    }

    fn next_deadline(&self) -> Option<Instant> {
        let send_at = (self.send_interval_ms > 0).then_some(self.send_at);
        let check_at = (self.timeout_ms > 0).then_some(self.check_at);
        send_at.into_iter().chain(check_at).min()
    }

    fn send_interval(&self) -> Duration {
        Duration::from_millis(self.send_interval_ms.into())
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.into())
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::time::{advance, timeout};

    use super::HeartbeatEvent::{SendDue, TimedOut};
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The events of the next `seconds`, each with the second at which it came.
    async fn events_within(heartbeat: &mut Heartbeat, seconds: u32) -> Vec<(u64, HeartbeatEvent)> {
        let start = Instant::now();
        let mut events = Vec::new();
        let watch = async {
            while events.last().is_none_or(|&(_, event)| event != TimedOut) {
                let event = poll_fn(|cx| heartbeat.poll(cx)).await;
                events.push((start.elapsed().as_secs(), event));
            }
        };
        let _ = timeout(seconds * SECOND, watch).await;
        events
    }

    #[tokio::test(start_paused = true)]
    async fn quiet_connection_sends_at_each_interval_until_it_times_out() {
        let mut heartbeat = Heartbeat::new(4 * SECOND, 10 * SECOND);
        assert_eq!(events_within(&mut heartbeat, 60).await, [(4, SendDue), (8, SendDue), (10, TimedOut)]);
    }

    #[tokio::test(start_paused = true)]
    async fn traffic_puts_off_only_its_own_direction() {
        let mut heartbeat = Heartbeat::new(8 * SECOND, 10 * SECOND);
        assert_eq!(events_within(&mut heartbeat, 5).await, []);
        heartbeat.note_received();
        assert_eq!(events_within(&mut heartbeat, 4).await, [(3, SendDue)]);
        heartbeat.note_sent();
        assert_eq!(events_within(&mut heartbeat, 60).await, [(6, TimedOut)]);
    }

    #[tokio::test(start_paused = true)]
    async fn pause_of_the_broker_leaves_time_to_read_the_socket() {
        let mut heartbeat = Heartbeat::new(Duration::ZERO, 20 * SECOND);
        advance(100 * SECOND).await;
        assert_eq!(events_within(&mut heartbeat, 1).await, []);
        heartbeat.note_received();
        assert_eq!(events_within(&mut heartbeat, 60).await, [(20, TimedOut)]);
    }

    #[tokio::test(start_paused = true)]
    async fn without_intervals_nothing_ever_happens() {
        assert_eq!(events_within(&mut Heartbeat::off(), 1_000_000).await, []);
    }
}

//! Lets a connection's task see that its login is waiting for the broker, and give it up if the client has gone.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

tokio::task_local! {
    static CURRENT: Arc<LoginWatch>;
}

#[derive(Default)]
pub(crate) struct LoginWatch {
    is_waiting: AtomicBool,
    is_abandoned: AtomicBool,
}

impl LoginWatch {
    /// Watches the logins that `handshake` makes.
    pub(crate) fn over<F: Future>(self: &Arc<Self>, handshake: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), handshake)
    }

    /// Whether the handshake's last poll ended in a login.
    pub(crate) fn is_waiting(&self) -> bool {
        self.is_waiting.load(Ordering::Relaxed)
    }

    /// Makes the login fail at the handshake's next poll.
    pub(crate) fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }
}

/// Runs a login. Returns `None` if it is abandoned.
pub(crate) async fn watched<T>(login: impl Future<Output = T>) -> Option<T> {
    let mut login = pin!(login);
    poll_fn(|cx| {
        let is_abandoned = CURRENT.try_with(|watch| watch.is_abandoned.load(Ordering::Relaxed)).unwrap_or(false);
        let polled = if is_abandoned { Poll::Ready(None) } else { login.as_mut().poll(cx).map(Some) };
        let _ = CURRENT.try_with(|watch| watch.is_waiting.store(polled.is_pending(), Ordering::Relaxed));
        polled
    })
    .await
}

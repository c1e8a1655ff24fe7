//! Runs the steps of a handshake whose login may have to wait for its turn.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::io::Socket;
use crate::broker::auth::LoginWatch;

/// Returns `None` once the client has used up `limit`. The time for which its login waits is not the client's.
pub(super) async fn within<T>(limit: Duration, step: impl Future<Output = T>) -> Option<T> {
    let watch = Arc::<LoginWatch>::default();
    let mut step = pin!(watch.over(step));
    let mut timer = pin!(sleep(limit));
    let mut paused_at = None::<Instant>;
    poll_fn(|cx| {
        if let Some(at) = paused_at.take() {
            let deadline = timer.deadline() + at.elapsed();
            timer.as_mut().reset(deadline);
        }
        if let Poll::Ready(outcome) = step.as_mut().poll(cx) {
            return Poll::Ready(Some(outcome));
        }
        paused_at = watch.is_waiting().then(Instant::now);
        if paused_at.is_some() { Poll::Pending } else { timer.as_mut().poll(cx).map(|()| None) }
    })
    .await
}

/// Runs a step to its end, but makes its login fail if the client hangs up while that waits. A client that has sent
/// more, such as a message right behind its login, is served all the same.
pub(super) async fn watching<T>(socket: &mut Socket, step: impl Future<Output = T>) -> T {
    let watch = Arc::<LoginWatch>::default();
    let mut step = pin!(watch.over(step));
    poll_fn(|cx| {
        let polled = step.as_mut().poll(cx);
        if polled.is_pending() && watch.is_waiting() && socket.poll_hangup(cx).is_ready() {
            watch.abandon();
            return step.as_mut().poll(cx);
        }
        polled
    })
    .await
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::broker::auth::watched;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn only_the_clients_own_time_counts() {
        for (after, is_in_time) in [(3, true), (5, false)] {
            let step = async {
                sleep(6 * SECOND).await;
                watched(sleep(60 * SECOND)).await;
                sleep(after * SECOND).await;
            };
            assert_eq!(within(10 * SECOND, step).await.is_some(), is_in_time);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn login_is_given_up_if_the_client_has_gone_and_left_nothing() {
        for (left, is_served) in [(&b""[..], false), (b"publish", true)] {
            let (mut client, server) = tokio::io::duplex(64);
            client.write_all(left).await.unwrap();
            drop(client);
            let mut socket = Socket::new(Box::new(server));
            assert_eq!(watching(&mut socket, watched(sleep(SECOND))).await.is_some(), is_served);
            assert_eq!(socket.input.bytes(), left);
        }
    }
}

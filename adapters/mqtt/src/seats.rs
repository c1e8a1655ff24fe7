//! One connection at a time for each client id.

use std::pin::Pin;
use std::task::{Context, Poll};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Dropped by the old connection once it has put its session away.
type Vacated = oneshot::Sender<()>;

/// By vhost and client id.
#[derive(Default)]
pub(crate) struct Seats(Mutex<HashMap<Box<str>, oneshot::Sender<Vacated>>>);

/// The right to use a session. It must be given back with [`Seats::leave`].
pub(crate) struct Seat {
    claim: oneshot::Receiver<Vacated>,
    successor: Option<Vacated>,
}

/// A client id has no NUL, so no two pairs give one key.
fn key(vhost: &str, client_id: &str) -> Box<str> {
    [client_id, "\0", vhost].concat().into()
}

impl Seats {
    /// Asks the connection that has the seat to leave, and waits until it has.
    pub(crate) async fn take(&self, vhost: &str, client_id: &str) -> Seat {
        let (claimant, claim) = oneshot::channel();
        let holder = self.0.lock().insert(key(vhost, client_id), claimant);
        if let Some(holder) = holder {
            let (vacated, wait) = oneshot::channel();
            drop(holder.send(vacated));
            let _ = wait.await;
        }
        Seat { claim, successor: None }
    }

    pub(crate) fn leave(&self, vhost: &str, client_id: &str, seat: Seat) {
        drop(seat);
        let (key, mut seats) = (key(vhost, client_id), self.0.lock());
        if seats.get(&key).is_some_and(oneshot::Sender::is_closed) {
            seats.remove(&key);
        }
    }
}

impl Seat {
    /// Whether another connection waits for it. Do not ask again once it does.
    pub(crate) fn is_claimed(&mut self, cx: &mut Context<'_>) -> bool {
        let Poll::Ready(successor) = Pin::new(&mut self.claim).poll(cx) else { return false };
        self.successor = successor.ok();
        true
    }
}

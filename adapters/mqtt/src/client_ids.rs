//! One connection at a time for each client id, and the takeover from one to the next on this node.

use std::pin::Pin;
use std::task::{Context, Poll};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Sent by a new connection to the old one, which drops it once it has stored or ended its session.
type Takeover = oneshot::Sender<()>;

/// The client ids in use, each with the channel to its connection. The key is the client id and the vhost.
#[derive(Default)]
pub(crate) struct ClientIdRegistry(Mutex<HashMap<Box<str>, oneshot::Sender<Takeover>>>);

/// The right to use a client id's session. Give it back with [`ClientIdRegistry::release`].
pub(crate) struct ClientIdGuard {
    requests: oneshot::Receiver<Takeover>,
    takeover: Option<Takeover>,
}

/// A client id has no NUL, so no two pairs give one key.
fn key(vhost: &str, client_id: &str) -> Box<str> {
    [client_id, "\0", vhost].concat().into()
}

impl ClientIdRegistry {
    /// Asks the connection that has the client id to close, and waits until it has released it.
    pub(crate) async fn acquire(&self, vhost: &str, client_id: &str) -> ClientIdGuard {
        let (sender, requests) = oneshot::channel();
        let holder = self.0.lock().insert(key(vhost, client_id), sender);
        if let Some(holder) = holder {
            let (takeover, released) = oneshot::channel();
            drop(holder.send(takeover));
            let _ = released.await;
        }
        ClientIdGuard { requests, takeover: None }
    }

    pub(crate) fn release(&self, vhost: &str, client_id: &str, guard: ClientIdGuard) {
        drop(guard);
        let key = key(vhost, client_id);
        let mut holders = self.0.lock();
        if holders.get(&key).is_some_and(oneshot::Sender::is_closed) {
            holders.remove(&key);
        }
    }
}

impl ClientIdGuard {
    /// Ready once another connection waits for the client id. Do not poll it again after that.
    pub(crate) fn poll_takeover(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.requests).poll(cx).map(|takeover| self.takeover = takeover.ok())
    }
}

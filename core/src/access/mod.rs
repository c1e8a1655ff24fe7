//! Who may connect.

use crate::adapter::Peer;
use crate::broker::Broker;
use crate::error::{Error, Result};

const GUEST: &str = "guest";

/// A user who has proved who they are.
#[derive(Clone, Debug)]
pub struct Identity {
    user: String,
}

impl Identity {
    pub fn user(&self) -> &str {
        &self.user
    }
}

impl Broker {
    pub async fn log_in(&self, user: &str, password: &[u8], peer: &Peer) -> Result<Identity> {
        if user != GUEST || password != GUEST.as_bytes() {
            return Err(refusal(user, "wrong name or password"));
        }
        admit(user, peer)
    }

    /// Logs in as the user that the peer's certificate names.
    pub async fn log_in_by_certificate(&self, peer: &Peer) -> Result<Identity> {
        match peer.certified_user.as_deref() {
            Some(GUEST) => admit(GUEST, peer),
            Some(user) => Err(refusal(user, "the certificate names no known user")),
            None => Err(refusal("", "no client certificate was presented")),
        }
    }
}

fn admit(user: &str, peer: &Peer) -> Result<Identity> {
    if !peer.address.ip().to_canonical().is_loopback() {
        return Err(refusal(user, "it may only connect from the broker's own machine"));
    }
    Ok(Identity { user: user.to_owned() })
}

fn refusal(user: &str, problem: &'static str) -> Error {
    Error::LoginRefused { user: user.to_owned(), problem }
}

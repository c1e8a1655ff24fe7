//! Who may connect, and what they may do.

mod directory;
mod enforce;
mod grant;
mod mqtt_queues;
pub(crate) mod password;
mod quota;
pub(crate) mod signature;

use std::sync::Arc;

pub(crate) use self::directory::{Account, Directory};
pub(crate) use self::enforce::may_use_queue;
pub(crate) use self::grant::{Grant, Right, Rules, TopicRules, Variables};
pub(crate) use self::mqtt_queues::is_mqtt_queue;
pub(crate) use self::password::{HashAlgorithm, Hasher, Password};
pub(crate) use self::quota::{Permit, Quota};
pub(crate) use self::signature::AccessSecret;
use super::Broker;
use super::definitions::User;
use super::meters::Refusal;
use crate::types::error::{Error, Result};
use crate::types::names::GUEST;
use crate::types::peer::Peer;

/// A user who has proved who they are.
#[derive(Clone, Debug)]
pub struct Identity {
    user: Arc<User>,
}

impl Identity {
    /// The broker itself. No user can have its name, which is empty.
    pub(crate) fn of_broker() -> Self {
        Self { user: Arc::new(User { name: String::new(), password: None, tags: Vec::new() }) }
    }

    pub(crate) fn is_broker(&self) -> bool {
        self.user.name.is_empty()
    }

    pub fn user(&self) -> &str {
        &self.user.name
    }

    /// As they were at the login.
    pub fn tags(&self) -> &[String] {
        &self.user.tags
    }
}

impl Broker {
    /// Only a user's first login after a start hashes the password, and never on the caller's thread.
    pub async fn log_in(&self, user: &str, password: &[u8], peer: &Peer) -> Result<Identity> {
        self.check_password(user, password, peer).await.inspect_err(|error| self.record_refusal(user, peer, error))
    }

    fn record_refusal(&self, user: &str, peer: &Peer, error: &Error) {
        self.0.admin.meters.refuse(Refusal::Login);
        self.log_refused_login(user, peer.address, None, error);
    }

    async fn check_password(&self, user: &str, password: &[u8], peer: &Peer) -> Result<Identity> {
        check_origin(user, peer)?;
        let wrong = || refusal(user, "wrong name or password");
        let find_secret =
            || self.0.directory.read().account(user).map(|found| (found.user.clone(), found.secret.clone()));
        loop {
            let (_, secret) = find_secret().map_err(|_| wrong())?;
            let is_right = self.0.hasher.verify(&secret, password).await;
            // The password may have been changed meanwhile.
            let (user, current) = find_secret().map_err(|_| wrong())?;
            if Arc::ptr_eq(&secret, &current) {
                return if is_right { Ok(Identity { user }) } else { Err(wrong()) };
            }
        }
    }

    /// For work that the broker does for a user who is not connected. The caller vouches that they have asked for it.
    pub fn identity_of(&self, user: &str) -> Result<Identity> {
        Ok(Identity { user: self.0.directory.read().account(user)?.user.clone() })
    }

    /// Logs in as the user that the peer's certificate names.
    pub async fn log_in_by_certificate(&self, peer: &Peer) -> Result<Identity> {
        let user = peer.certified_user.as_deref().unwrap_or_default();
        self.check_certificate(peer).inspect_err(|error| self.record_refusal(user, peer, error))
    }

    fn check_certificate(&self, peer: &Peer) -> Result<Identity> {
        let user = peer.certified_user.as_deref().ok_or_else(|| refusal("", "no client certificate was presented"))?;
        check_origin(user, peer)?;
        match self.0.directory.read().account(user) {
            Ok(account) => Ok(Identity { user: account.user.clone() }),
            Err(_) => Err(refusal(user, "the certificate names no known user")),
        }
    }
}

fn check_origin(user: &str, peer: &Peer) -> Result<()> {
    if user == GUEST && !peer.address.ip().to_canonical().is_loopback() {
        return Err(refusal(user, "it may only connect from the broker's own machine"));
    }
    if user == GUEST && peer.is_cross_site {
        return Err(refusal(user, "a web page of another site must log in as another user"));
    }
    Ok(())
}

fn refusal(user: &str, problem: &'static str) -> Error {
    Error::LoginRefused { user: user.to_owned(), problem }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guest_alone_is_confined_to_loopback() {
        let from = |address: &str| Peer::new(address.parse().unwrap(), address.parse().unwrap());
        for local in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(check_origin(GUEST, &from(local)).is_ok(), "{local}");
        }
        for remote in ["192.0.2.1:1", "[2001:db8::1]:1", "[::ffff:192.0.2.1]:1"] {
            assert!(check_origin(GUEST, &from(remote)).is_err(), "{remote}");
            assert!(check_origin("app", &from(remote)).is_ok(), "{remote}");
        }
    }
}

//! Who may connect, and what they may do.

mod directory;
mod enforce;
mod gate;
mod grant;
pub(crate) mod mqtt_queues;
pub(crate) mod password;
mod quota;
pub(crate) mod signature;
mod turns;
mod waiting;

use std::sync::Arc;

pub(crate) use self::directory::{Account, Directory};
pub(crate) use self::enforce::may_use_queue;
use self::gate::Attempt;
pub(crate) use self::gate::Gate;
pub(crate) use self::grant::{Grant, Right, Rules, TopicRules, Variables};
pub(crate) use self::mqtt_queues::is_mqtt_queue;
pub(crate) use self::password::{HashAlgorithm, Password};
pub(crate) use self::quota::{Permit, Quota};
pub(crate) use self::signature::AccessSecret;
pub(crate) use self::waiting::{LoginWatch, watched};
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

/// How a client proves who it is.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Credentials<'a> {
    Password {
        user: &'a str,
        password: &'a [u8],
    },
    /// The client is the user that its TLS certificate names.
    Certificate,
    /// The client is `guest`, for as long as that user has its default password.
    Anonymous,
    /// The client has none, and its listener is set to take such clients as this user.
    Assumed {
        user: &'a str,
    },
    /// The client has signed its request with the user's access secret, by the protocol's own `scheme`.
    Signature {
        user: &'a str,
        scheme: &'static str,
        is_signed_with: &'a (dyn Fn(&[u8]) -> bool + Sync),
    },
}

impl Credentials<'_> {
    /// The credentials of a client that has sent none: its certificate if it has one, and otherwise anonymous.
    pub fn implied_by(peer: &Peer) -> Self {
        if peer.certified_user.is_some() { Self::Certificate } else { Self::Anonymous }
    }

    /// The name for [`ClientInfo::mechanism`](crate::ClientInfo::mechanism), which is SASL's where there is one.
    pub fn mechanism(&self) -> &'static str {
        match self {
            Self::Password { .. } => "PLAIN",
            Self::Certificate => "EXTERNAL",
            Self::Anonymous | Self::Assumed { .. } => "ANONYMOUS",
            Self::Signature { scheme, .. } => scheme,
        }
    }
}

impl Broker {
    /// Checks a client's credentials, and logs and counts a refusal. Every login of every protocol comes through here.
    ///
    /// Only a user's first login after a start hashes the password, and never on the caller's thread. A login
    /// may wait for its turn, behind slow hashes or failures. Dropping the future gives its place up.
    pub async fn authenticate(&self, credentials: Credentials<'_>, peer: &Peer) -> Result<Identity> {
        let check = async {
            match credentials {
                Credentials::Password { user, password } => (user, self.check_password(user, password, peer).await),
                Credentials::Certificate => {
                    (peer.certified_user.as_deref().unwrap_or_default(), self.check_certificate(peer))
                }
                Credentials::Anonymous => (GUEST, self.check_password(GUEST, GUEST.as_bytes(), peer).await),
                Credentials::Assumed { user } => (user, self.assume(user, peer)),
                Credentials::Signature { user, is_signed_with, .. } => {
                    (user, self.check_signature(user, is_signed_with, peer).await)
                }
            }
        };
        let gone = || Error::Unavailable("the client has hung up while its login was waiting".into());
        let (user, outcome) = watched(check).await.ok_or_else(gone)?;
        if let Err(error) = &outcome {
            self.0.admin.meters.refuse(Refusal::Login);
            self.log_refused_login(user, peer.address, None, error);
        }
        outcome
    }

    /// [`Self::authenticate`] with a user name and a password.
    pub async fn log_in(&self, user: &str, password: &[u8], peer: &Peer) -> Result<Identity> {
        self.authenticate(Credentials::Password { user, password }, peer).await
    }

    async fn check_password(&self, user: &str, password: &[u8], peer: &Peer) -> Result<Identity> {
        check_origin(user, peer)?;
        let wrong = || refusal(user, "wrong name or password");
        let find_secret =
            || self.0.directory.read().account(user).map(|found| (found.user.clone(), found.secret.clone()));
        loop {
            let secret = find_secret().ok().map(|(_, secret)| secret);
            let is_right = self.0.gate.check_password(Attempt::new(user, peer), secret.as_ref(), password).await;
            // The password may have been changed meanwhile.
            let (user, current) = find_secret().map_err(|_| wrong())?;
            if secret.is_some_and(|secret| Arc::ptr_eq(&secret, &current)) {
                return if is_right { Ok(Identity { user }) } else { Err(wrong()) };
            }
        }
    }

    /// For work that the broker does for a user who is not connected. The caller vouches that they have asked for it.
    pub fn identity_of(&self, user: &str) -> Result<Identity> {
        Ok(Identity { user: self.0.directory.read().account(user)?.user.clone() })
    }

    fn assume(&self, user: &str, peer: &Peer) -> Result<Identity> {
        check_origin(user, peer)?;
        self.identity_of(user).map_err(|_| refusal(user, "there is no such user"))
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

//! Who may connect, and what they may do.

mod chain;
mod directory;
mod enforce;
mod gate;
mod grant;
pub(crate) mod mqtt_queues;
pub(crate) mod outside;
pub(crate) mod password;
mod quota;
pub(crate) mod signature;
mod turns;
mod waiting;

use std::sync::Arc;

pub(crate) use self::directory::{Account, Directory};
use self::gate::Attempt;
pub(crate) use self::gate::Gate;
pub(crate) use self::grant::{Grant, Rules, TopicRules, Variables};
pub(crate) use self::mqtt_queues::is_mqtt_queue;
use self::outside::Outside;
pub(crate) use self::password::{HashAlgorithm, Password};
pub(crate) use self::quota::{Permit, Quota};
pub(crate) use self::signature::AccessSecret;
pub(crate) use self::waiting::{LoginWatch, watched};
use super::Broker;
use super::definitions::User;
use super::meters::Refusal;
use crate::types::error::{Error, Result};
pub(crate) use crate::types::login::Right;
use crate::types::login::{
    Admission, AnonymousLogin, Authenticator, Login, LoginContext, LoginRules, Question, Subject,
};
use crate::types::names::MAX_NAME_LEN;
use crate::types::peer::Peer;

/// A user who has proved who they are.
#[derive(Clone, Debug)]
pub struct Identity {
    user: Arc<User>,
    pub(crate) outside: Option<Arc<Outside>>,
}

impl Identity {
    /// The broker itself. No user can have its name, which is empty.
    pub fn of_broker() -> Self {
        Self::of_account(Arc::new(User { name: String::new(), password: None, tags: Vec::new() }))
    }

    fn of_account(user: Arc<User>) -> Self {
        Self { user, outside: None }
    }

    /// A user without an account, for whom the caller vouches. An account with the same name gives them nothing.
    pub fn admitted(Admission { user: name, tags, expires_at, authority }: Admission) -> Result<Self> {
        if !(1..=MAX_NAME_LEN).contains(&name.len()) {
            return Err(refusal("", "a user's name must have 1 to 255 bytes"));
        }
        let user = Arc::new(User { name, password: None, tags });
        Ok(Self { user, outside: Some(Outside::new(Some(authority), expires_at)) })
    }

    /// The source of its rights, unless that is an account.
    #[inline]
    pub(crate) fn authority(&self) -> Option<&Arc<Outside>> {
        self.outside.as_ref().filter(|outside| outside.has_authority())
    }

    /// Whether its rights are those of one of the broker's own users.
    pub fn has_account(&self) -> bool {
        self.authority().is_none()
    }

    pub(crate) fn restricts_topics(&self) -> bool {
        self.authority().is_some_and(|outside| outside.is(|it| it.restricts_topics()))
    }

    /// Repeats a check until it has all the answers that it needs from the authority.
    pub(crate) async fn decide<T>(&self, check: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            let (outside, question) = match (check(), self.authority()) {
                (Err(Error::Undecided(question)), Some(outside)) => (outside.clone(), question),
                (outcome, _) => return outcome,
            };
            Box::pin(outside.ask(*question)).await;
        }
    }

    /// What the authority says of a vhost. `None` for an account.
    pub(crate) fn answer_for_vhost(&self, vhost: &str) -> Option<Result<bool>> {
        let question = Question { subject: Subject::Vhost, right: Right::Read, vhost, name: "", key: "" };
        Some(self.authority()?.answer(question))
    }

    /// Asks the back end whether the user may enter a vhost, so that [`Broker::open`] and [`Broker::may_enter`] know.
    pub async fn ask_for_vhost(&self, vhost: &str) {
        let _ = self.decide(|| self.answer_for_vhost(vhost).transpose()).await;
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
    /// The client gives no login. By default it is `guest`, for as long as that user has its default password.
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
        self.authenticate_in(LoginContext::default(), credentials, peer).await
    }

    /// Like [`Self::authenticate`], for a protocol whose login says more than who the client is.
    pub async fn authenticate_in(
        &self,
        context: LoginContext<'_>,
        credentials: Credentials<'_>,
        peer: &Peer,
    ) -> Result<Identity> {
        let rules = self.login_rules(peer);
        let login = |user, password| Login { user, password, peer, context };
        let check = async {
            match (credentials, &rules.anonymous) {
                _ if rules.certificate_users.is_some() || matches!(credentials, Credentials::Certificate) => {
                    let user = peer.certified_user.as_deref().unwrap_or_default();
                    (user, self.check_certificate(rules, login(user, None)).await)
                }
                (Credentials::Password { user, .. }, _) if !rules.takes_passwords => {
                    (user, Err(refusal(user, "this listener takes no passwords")))
                }
                (Credentials::Password { user, password }, _) => {
                    (user, self.check_chain(rules, login(user, Some(password))).await)
                }
                (Credentials::Signature { user, is_signed_with, .. }, _) => {
                    (user, self.check_signature(user, is_signed_with, peer).await)
                }
                (Credentials::Assumed { user }, _) => (user, self.assume(user, peer)),
                (_, AnonymousLogin::Refused) => ("", Err(refusal("", "this listener needs a login"))),
                (_, AnonymousLogin::Password { user, password }) => {
                    (&**user, self.check_chain(rules, login(user, Some(password.as_bytes()))).await)
                }
                (_, AnonymousLogin::User(user)) => (&**user, self.assume(user, peer)),
                (_, AnonymousLogin::Outside(backend)) => ("", vouch_for(&**backend, login("", None)).await),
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

    /// The rules of the peer's listener, or else the broker's.
    pub fn login_rules<'a>(&'a self, peer: &'a Peer) -> &'a LoginRules {
        peer.logins.as_deref().unwrap_or(&self.0.options.logins)
    }

    pub fn may_enter(&self, identity: &Identity, vhost: &str) -> bool {
        match identity.answer_for_vhost(vhost) {
            Some(answer) => answer.unwrap_or(false),
            None => self.0.directory.read().account(identity.user()).is_ok_and(|it| it.grant_in(vhost).is_some()),
        }
    }

    async fn check_account(&self, Login { user, password, peer, .. }: Login<'_>) -> Result<Identity> {
        let Some(password) = password else {
            return self.identity_of(user).map_err(|_| refusal(user, "the certificate names no known user"));
        };
        let wrong = || refusal(user, "wrong name or password");
        let find_secret =
            || self.0.directory.read().account(user).map(|found| (found.user.clone(), found.secret.clone()));
        loop {
            let secret = find_secret().ok().map(|(_, secret)| secret);
            let is_right = self.0.gate.check_password(Attempt::new(user, peer), secret.as_ref(), password).await;
            // The password may have been changed meanwhile.
            let (user, current) = find_secret().map_err(|_| wrong())?;
            if secret.is_some_and(|secret| Arc::ptr_eq(&secret, &current)) {
                return if is_right { Ok(Identity::of_account(user)) } else { Err(wrong()) };
            }
        }
    }

    /// For work that the broker does for a user who is not connected. The caller vouches that they have asked for it.
    pub fn identity_of(&self, user: &str) -> Result<Identity> {
        Ok(Identity::of_account(self.0.directory.read().account(user)?.user.clone()))
    }

    fn assume(&self, user: &str, peer: &Peer) -> Result<Identity> {
        check_origin(self.login_rules(peer), user, peer)?;
        self.identity_of(user).map_err(|_| refusal(user, "there is no such user"))
    }

    async fn check_certificate(&self, rules: &LoginRules, login: Login<'_>) -> Result<Identity> {
        match &rules.certificate_users {
            _ if login.user.is_empty() => Err(refusal("", "no client certificate was presented")),
            Some(backend) => vouch_for(&**backend, login).await,
            None => self.check_chain(rules, login).await,
        }
    }
}

async fn vouch_for(backend: &dyn Authenticator, login: Login<'_>) -> Result<Identity> {
    chain::admit(backend, login).await.map_err(|_| refusal(login.user, "this listener does not admit it"))
}

fn check_origin(rules: &LoginRules, user: &str, peer: &Peer) -> Result<()> {
    if !rules.local_users.iter().any(|local| local == user) {
        return Ok(());
    }
    if !peer.address.ip().to_canonical().is_loopback() {
        return Err(refusal(user, "it may only connect from the broker's own machine"));
    }
    if peer.is_cross_site {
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
        let rules = LoginRules::default();
        let from = |address: &str| Peer::new(address.parse().unwrap(), address.parse().unwrap());
        for local in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(check_origin(&rules, "guest", &from(local)).is_ok(), "{local}");
        }
        for remote in ["192.0.2.1:1", "[2001:db8::1]:1", "[::ffff:192.0.2.1]:1"] {
            assert!(check_origin(&rules, "guest", &from(remote)).is_err(), "{remote}");
            assert!(check_origin(&rules, "app", &from(remote)).is_ok(), "{remote}");
        }
    }
}

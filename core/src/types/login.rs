//! The rules by which clients log in, and the traits of back ends that keep users outside the broker.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;

use super::names::GUEST;
use super::peer::Peer;

/// Who may log in, and who decides that. [`Options`](crate::Options) has the broker's, and a [`Peer`] may bring its
/// listener's.
#[derive(Clone)]
#[non_exhaustive]
pub struct LoginRules {
    /// Tried in order, until one admits the client.
    pub chain: Vec<LoginStep>,
    pub anonymous: AnonymousLogin,
    /// The users who may only connect from the broker's own machine.
    pub local_users: Vec<String>,
    pub takes_passwords: bool,
    /// If set, every client is the user that its certificate names, needs no account, and gets its rights here.
    pub certificate_users: Option<Arc<dyn Authenticator>>,
    /// Whether an MQTT client's id is replaced by its user's name.
    pub user_is_client_id: bool,
}

impl Default for LoginRules {
    fn default() -> Self {
        Self {
            chain: vec![LoginStep { authenticate: Backend::Internal, authorize: None }],
            anonymous: AnonymousLogin::Password { user: GUEST.into(), password: GUEST.into() },
            local_users: vec![GUEST.into()],
            takes_passwords: true,
            certificate_users: None,
            user_is_client_id: false,
        }
    }
}

impl fmt::Debug for LoginRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoginRules").finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub struct LoginStep {
    pub authenticate: Backend,
    /// Where the tags and permissions come from, if not from the same back end.
    pub authorize: Option<Backend>,
}

#[derive(Clone)]
pub enum Backend {
    /// The broker's own users.
    Internal,
    Outside(Arc<dyn Authenticator>),
}

/// What becomes of a client that gives no login.
#[derive(Clone)]
pub enum AnonymousLogin {
    Refused,
    /// It is treated as if it had given this one.
    Password {
        user: String,
        password: String,
    },
    /// It is this user of the broker's.
    User(String),
    /// It has no account, and gets its rights here.
    Outside(Arc<dyn Authenticator>),
}

/// What a client says at its login besides who it is, in protocols that say it then.
#[derive(Clone, Copy, Default)]
pub struct LoginContext<'a> {
    pub client_id: Option<&'a str>,
    pub vhost: Option<&'a str>,
}

/// One attempt to log in, as a back end sees it.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Login<'a> {
    /// Empty for an anonymous client, and beside a bearer token.
    pub user: &'a str,
    /// `None` if a certificate, another back end or the listener has already vouched for the user.
    pub password: Option<&'a [u8]>,
    pub peer: &'a Peer,
    pub context: LoginContext<'a>,
}

impl<'a> Login<'a> {
    pub fn new(user: &'a str, password: Option<&'a [u8]>, peer: &'a Peer) -> Self {
        Self { user, password, peer, context: LoginContext::default() }
    }
}

/// A back end that knows users.
#[async_trait]
pub trait Authenticator: Send + Sync {
    /// It must end within a few seconds, and must not block.
    async fn admit(&self, login: Login<'_>) -> Result<Admission, Denial>;
}

/// A client that a back end has let in.
#[derive(Clone)]
pub struct Admission {
    pub user: String,
    pub tags: Vec<String>,
    /// When its connections are closed, unless they have logged in again.
    pub expires_at: Option<SystemTime>,
    pub authority: Arc<dyn Authority>,
}

/// Why a back end has not said yes. The text is for the log, and holds no secret.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("{0}")]
    Refused(String),
    /// The back end is down, or its answer makes no sense.
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Right {
    Configure,
    Write,
    Read,
}

impl Right {
    pub fn name(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Vhost,
    Queue,
    Exchange,
    /// A routing key or a binding's key, on a topic exchange.
    Topic,
}

/// Whether the user may do one thing. The fields that do not apply to the subject are empty.
#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    pub subject: Subject,
    pub right: Right,
    pub vhost: &'a str,
    /// The queue or the exchange.
    pub name: &'a str,
    pub key: &'a str,
}

/// A [`Question`] that an [`Authority`] has yet to answer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OpenQuestion(Subject, Right, [String; 3]);

impl OpenQuestion {
    pub(crate) fn new(Question { subject, right, vhost, name, key }: Question<'_>) -> Self {
        Self(subject, right, [vhost, name, key].map(String::from))
    }

    pub(crate) fn borrowed(&self) -> Question<'_> {
        let Self(subject, right, [vhost, name, key]) = self;
        Question { subject: *subject, right: *right, vhost, name, key }
    }
}

/// The permissions of one login without an account.
#[async_trait]
pub trait Authority: Send + Sync {
    /// The answer, unless it takes [`Self::ask`]. It may be called for each message, so it must be quick.
    fn decide(&self, question: Question<'_>) -> Option<bool>;

    /// Gets an answer from afar. The broker remembers it. It must end within a few seconds.
    async fn ask(&self, _question: Question<'_>) -> Result<bool, Denial> {
        Ok(false)
    }

    /// Whether [`Self::decide`] ever leaves a question open.
    fn asks(&self) -> bool {
        false
    }

    /// If not, there are no questions about topics.
    fn restricts_topics(&self) -> bool {
        true
    }

    /// Mosquitto's way: any subscription is accepted, each delivery is checked, and a forbidden message is dropped
    /// without ending its connection.
    fn filters_messages(&self) -> bool {
        false
    }

    /// Whether the login would still succeed. It may block: see [`Broker::recheck_logins`](crate::Broker::recheck_logins).
    fn is_current(&self) -> bool {
        true
    }
}

//! Who a connection is. The protocol has no login, so every request names its sender, and is signed.

use std::sync::Arc;

use crossdock_core::login::{Admission, Authority, Question, Subject};
use crossdock_core::{Broker, Client, Credentials, Error, Identity, Peer};
use crossdock_rocketmq_format::signature::{ACCESS_KEY, SCHEME};

use crate::acl::Acl;
use crate::codec::frame::Frame;
use crate::fault::{Code, Fault, Refusal, Result};
use crate::session::Session;
use crate::{Access, Settings};

/// What a client is called that has not had to say who it is.
const NAMELESS: &str = "anonymous";

/// After so many requests from nobody a connection must close, so that guessing goes through the login.
const MAX_WRONG_SIGNATURES: u32 = 256;

/// How a connection's later requests are checked.
pub(crate) enum Login {
    /// They must repeat what the first request has said.
    User {
        access_key: Option<String>,
        namespace: Option<String>,
    },
    Unchecked,
    ByAcl {
        acl: Arc<Acl>,
        wrong_signatures: u32,
    },
}

pub(crate) fn is_signed(frame: &Frame<'_>) -> bool {
    frame.optional(ACCESS_KEY).is_some()
}

impl Login {
    /// Also returns the name of the mechanism.
    pub(crate) async fn by(
        first: &Frame<'_>,
        peer: &Peer,
        broker: &Broker,
        settings: &Settings,
    ) -> Result<(Self, Identity, &'static str)> {
        let (login, signer) = match &settings.access {
            Access::Users => return Self::as_user(first, peer, broker, settings).await,
            Access::Anyone => (Self::Unchecked, None),
            Access::Acl(acl) => {
                let signer = acl.sender(first, peer.address.ip()).inspect_err(|refusal| {
                    broker.log_peer_error(peer, "refusing a RocketMQ client", &refusal.remark);
                })?;
                (Self::ByAcl { acl: acl.clone(), wrong_signatures: 0 }, signer)
            }
        };
        let mechanism = if signer.is_some() { SCHEME } else { Credentials::Anonymous.mechanism() };
        Ok((login, without_account(signer.as_deref().unwrap_or(NAMELESS), broker)?, mechanism))
    }

    async fn as_user(
        first: &Frame<'_>,
        peer: &Peer,
        broker: &Broker,
        settings: &Settings,
    ) -> Result<(Self, Identity, &'static str)> {
        let is_signed_with = &|secret: &[u8]| first.is_signed_with(secret);
        let credentials = match (first.optional(ACCESS_KEY), Credentials::implied_by(peer), &settings.anonymous_user) {
            (Some(user), ..) => Credentials::Signature { user, scheme: SCHEME, is_signed_with },
            (None, Credentials::Anonymous, Some(user)) => Credentials::Assumed { user },
            (None, implied, _) => implied,
        };
        let identity = broker.authenticate(credentials, peer).await.map_err(|error| match (credentials, error) {
            (Credentials::Anonymous, error @ Error::LoginRefused { .. }) => {
                let advice = "give the client an access key, or name the user for clients without one in the setting \
                              rocketmq.anonymous_user";
                broker.log_peer_error(peer, "refusing a RocketMQ client without credentials", advice);
                Refusal::new(Code::NoPermission, format!("{error}: {advice}"))
            }
            (_, error) => error.into(),
        })?;
        let [access_key, namespace] = [ACCESS_KEY, "ns"].map(|name| first.optional(name).map(str::to_owned));
        Ok((Self::User { access_key, namespace }, identity, credentials.mechanism()))
    }

    /// Only a user has permissions in other vhosts. For the others a namespace means nothing, as in RocketMQ.
    pub(crate) fn vhost<'a>(&'a self, broker: &'a Broker) -> &'a str {
        if let Self::User { namespace: Some(namespace), .. } = self {
            namespace
        } else {
            &broker.options().default_vhost
        }
    }

    /// Checks a later request. The outer error closes the connection, and the inner refuses this request alone.
    #[inline]
    pub(crate) fn check(&mut self, frame: &Frame<'_>, client: &Client, session: &Session) -> Result<Result<()>, Fault> {
        let problem = match self {
            Self::User { access_key, namespace }
                if (frame.optional(ACCESS_KEY), frame.optional("ns"))
                    != (access_key.as_deref(), namespace.as_deref()) =>
            {
                "all requests of a connection must have the same access key and namespace"
            }
            Self::User { access_key: Some(_), .. } if !client.is_signed(|secret| frame.is_signed_with(secret)) => {
                "the request is not signed with the user's access secret"
            }
            Self::User { .. } | Self::Unchecked => return Ok(Ok(())),
            Self::ByAcl { acl, wrong_signatures } => {
                return acl.judge(frame, session).or_else(|refusal| {
                    *wrong_signatures += 1;
                    if *wrong_signatures < MAX_WRONG_SIGNATURES {
                        Ok(Err(refusal))
                    } else {
                        Err(Fault::Refused(refusal))
                    }
                });
            }
        };
        Err(Fault::Refused(Refusal::new(Code::NoPermission, problem)))
    }
}

/// The core's part of the rights of a client that is no user. The ACL files narrow them for each request.
struct TopicsOfVhost(String);

impl Authority for TopicsOfVhost {
    fn decide(&self, Question { subject, vhost, .. }: Question<'_>) -> Option<bool> {
        Some(vhost == self.0 && matches!(subject, Subject::Vhost | Subject::Queue))
    }

    fn restricts_topics(&self) -> bool {
        false
    }
}

fn without_account(name: &str, broker: &Broker) -> Result<Identity> {
    // As in RocketMQ, it may list the clients of every group.
    let (tags, authority) =
        (vec!["monitoring".into()], Arc::new(TopicsOfVhost(broker.options().default_vhost.to_string())));
    Ok(Identity::admitted(Admission { user: name.into(), tags, expires_at: None, authority })?)
}

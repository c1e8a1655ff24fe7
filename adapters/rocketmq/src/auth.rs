//! Who a connection is. Every request names its user and namespace, and is signed with the user's access secret.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crossdock_core::{Broker, Client, Credentials, Error, Identity, Peer};
use ring::hmac;
use smallvec::SmallVec;

use crate::Settings;
use crate::codec::frame::Frame;
use crate::fault::{Code, Refusal, Result};

const SCHEME: &str = "HMAC-SHA1";
const ACCESS_KEY: &str = "AccessKey";
const SIGNATURE: &str = "Signature";

/// The fields that some clients leave out of their signature: Go the first, and Java 4.5.2 the second.
const OFTEN_UNSIGNED: [&str; 2] = ["SecurityToken", "_UNIQUE_KEY_QUERY"];

/// What the first request has said, and all later ones must repeat.
pub(crate) struct Login {
    access_key: Option<String>,
    namespace: Option<String>,
    pub mechanism: &'static str,
}

pub(crate) fn is_signed(frame: &Frame<'_>) -> bool {
    frame.optional(ACCESS_KEY).is_some()
}

/// The signature covers the values of all other fields in the order of their names, and then the body.
fn is_signed_with(frame: &Frame<'_>, secret: &[u8]) -> bool {
    let Some(given) = frame.optional(SIGNATURE).and_then(|text| STANDARD.decode(text).ok()) else { return false };
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret);
    let mut fields: SmallVec<[_; 24]> = frame.fields.iter().filter(|(name, _)| name != SIGNATURE).collect();
    fields.sort_unstable();
    // Java's binary header repeats the fields of a send.
    fields.dedup();
    let is_right_without = |left_out: &[&str]| {
        let mut signature = hmac::Context::with_key(&key);
        fields
            .iter()
            .filter(|(name, _)| !left_out.contains(&&**name))
            .for_each(|(_, it)| signature.update(it.as_bytes()));
        signature.update(&frame.body);
        // Comparing a signature of each takes the same time wherever they differ.
        hmac::verify(&key, &given, hmac::sign(&key, signature.sign().as_ref()).as_ref()).is_ok()
    };
    is_right_without(&[])
        || (fields.iter().any(|(it, _)| OFTEN_UNSIGNED.contains(&&**it)) && is_right_without(&OFTEN_UNSIGNED))
}

impl Login {
    pub(crate) async fn by(
        first: &Frame<'_>,
        peer: &Peer,
        broker: &Broker,
        settings: &Settings,
    ) -> Result<(Self, Identity)> {
        let is_signed_with = &|secret: &[u8]| is_signed_with(first, secret);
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
        Ok((Self { access_key, namespace, mechanism: credentials.mechanism() }, identity))
    }

    pub(crate) fn vhost<'a>(&'a self, broker: &'a Broker) -> &'a str {
        self.namespace.as_deref().unwrap_or(&broker.options().default_vhost)
    }

    /// Checks a later request. After a failure the connection must close, so that guessing goes through the login.
    #[inline]
    pub(crate) fn check(&self, frame: &Frame<'_>, client: &Client) -> Result<()> {
        let problem = if (frame.optional(ACCESS_KEY), frame.optional("ns"))
            != (self.access_key.as_deref(), self.namespace.as_deref())
        {
            "all requests of a connection must have the same access key and namespace"
        } else if self.access_key.is_some() && !client.is_signed(|secret| is_signed_with(frame, secret)) {
            "the request is not signed with the user's access secret"
        } else {
            return Ok(());
        };
        Err(Refusal::new(Code::NoPermission, problem))
    }
}

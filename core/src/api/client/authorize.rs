//! Authorization: checking each operation against the user's current permissions.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Client;
use crate::broker::BrokerState;
use crate::broker::auth::{Grant, Right, Variables};
use crate::broker::meters::Refusal;
use crate::broker::sessions::ClientSession;
use crate::broker::topology::is_same_name;
use crate::types::error::{Error, Resource, Result};
use crate::types::login::Subject;
use crate::types::message::Draft;
use crate::types::pattern::Pattern;
use crate::types::spec::{Binding, Destination};

/// The name under which permissions know the default exchange.
const DEFAULT_EXCHANGE: &str = "amq.default";

const STOMP_SUBSCRIPTION_PREFIX: &str = "stomp-subscription-";

const REMEMBERED_EXCHANGES: usize = 16;

/// Caches a publisher's permission checks, so that most messages need no pattern match.
#[derive(Default)]
pub(super) struct AuthzCache {
    /// The version of the session's grant that the cache is valid for, or zero.
    version: u64,
    is_unlimited: bool,
    exchanges: Vec<AuthorizedExchange>,
}

struct AuthorizedExchange {
    exchange: Box<[u8]>,
    /// Whether it accepts only some routing keys from this user.
    is_restricted: bool,
    /// Those keys, unless the user's authority decides each.
    keys: Option<Pattern>,
    last_accepted_key: Option<Vec<u8>>,
}

/// The permission checks for one client.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub(super) broker: &'a BrokerState,
    pub(super) session: &'a ClientSession,
}

/// What a user may do with one queue or exchange.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Rights {
    pub configure: bool,
    pub write: bool,
    pub read: bool,
}

impl Client {
    /// What the user may do with a queue or exchange of this name. Asking counts as no refusal. What the user's back end
    /// has not been asked yet counts as allowed, so this is a hint and no check.
    pub fn rights(&self, to: &Destination) -> Rights {
        let grant = self.access().grant();
        let [configure, write, read] = [Right::Configure, Right::Write, Right::Read].map(|right| match to {
            Destination::Queue(name) => {
                self.session.may_use_queue(&grant, right, name).unwrap_or(true)
                    && !self.session.is_foreign_session(name, &grant)
            }
            Destination::Exchange(name) => {
                let name = if name.is_empty() { DEFAULT_EXCHANGE } else { name };
                self.session.allows(&grant, Subject::Exchange, right, name).unwrap_or(true)
            }
        });
        Rights { configure, write, read }
    }

    #[inline]
    pub(crate) fn access(&self) -> Access<'_> {
        Access { broker: &self.broker.0, session: &self.session }
    }

    /// Runs checks, and asks the user's back end whatever they need to know.
    pub(crate) async fn authorize<T>(&self, check: impl Fn(Access<'_>) -> Result<T>) -> Result<T> {
        self.session.identity.decide(|| check(self.access())).await
    }

    /// Fails unless a message may name this user as its sender.
    #[inline]
    pub fn check_user_id(&self, claimed: &str) -> Result<()> {
        let may_impersonate = || {
            let has_tag = |tags: &[String]| tags.iter().any(|tag| tag == "impersonator");
            match self.session.identity.has_account() {
                true => {
                    self.broker.0.directory.read().account(self.user()).is_ok_and(|found| has_tag(&found.user.tags))
                }
                false => has_tag(self.session.identity.tags()),
            }
        };
        if claimed == self.user() || may_impersonate() {
            return Ok(());
        }
        Err(Error::WrongUser { claimed: claimed.to_owned(), user: self.user().to_owned() })
    }

    /// Fails if a topic permission forbids publishing with this key. The exchange's own permission is not checked.
    pub fn check_topic(&self, exchange: &str, key: &str) -> Result<()> {
        self.access().require_topic(Right::Write, exchange, key)
    }
}

impl AuthzCache {
    #[inline]
    pub(super) fn require_publish(&mut self, access: Access<'_>, draft: &Draft<'_>) -> Result<()> {
        let is_known = |authorized: &AuthorizedExchange| {
            is_same_name(&authorized.exchange, draft.exchange)
                && (!authorized.is_restricted
                    || (authorized.last_accepted_key.as_deref() == Some(draft.routing_key)
                        && draft.annotations.is_none()))
        };
        if self.version == access.session.grant_version.load(Ordering::Acquire)
            && (self.is_unlimited || self.exchanges.iter().any(is_known))
        {
            return Ok(());
        }
        self.authorize_publish(access, draft)
    }

    #[inline(never)]
    fn authorize_publish(&mut self, access: Access<'_>, draft: &Draft<'_>) -> Result<()> {
        let version = access.session.grant_version.load(Ordering::Acquire);
        if self.version != version {
            let grant = access.grant();
            let is_unlimited = grant.allows_all(Right::Write) && grant.topics.is_empty();
            *self = AuthzCache { version, is_unlimited, exchanges: Vec::new() };
        }
        let exchange = String::from_utf8_lossy(draft.exchange);
        let known = self.exchanges.iter().position(|authorized| *authorized.exchange == *draft.exchange);
        let index = match known {
            Some(index) => index,
            None => {
                access.require_exchange(Right::Write, &exchange)?;
                let keys = access.topic_pattern(Right::Write, &exchange);
                let is_restricted = keys.is_some() || access.session.identity.restricts_topics();
                self.exchanges.truncate(REMEMBERED_EXCHANGES - 1);
                self.exchanges.push(AuthorizedExchange {
                    exchange: draft.exchange.into(),
                    is_restricted,
                    keys,
                    last_accepted_key: None,
                });
                self.exchanges.len() - 1
            }
        };
        let AuthorizedExchange { is_restricted: true, keys, last_accepted_key, .. } = &mut self.exchanges[index] else {
            return Ok(());
        };
        let key = String::from_utf8_lossy(draft.routing_key);
        let extra_keys = draft.annotations.into_iter().flat_map(|annotations| &annotations.extra_keys);
        let mut is_accepted = true;
        for key in std::iter::once(&*key).chain(extra_keys.map(String::as_str)) {
            is_accepted &= access.check_key(Right::Write, &exchange, key, keys.as_ref())?;
        }
        if is_accepted {
            draft.routing_key.clone_into(last_accepted_key.get_or_insert_default());
        }
        Ok(())
    }
}

impl Access<'_> {
    pub(super) fn grant(&self) -> Arc<Grant> {
        self.session.grant.lock().clone()
    }

    pub(crate) fn require_queue(&self, right: Right, name: &str) -> Result<()> {
        let grant = self.grant();
        let resource = || Resource::queue(name, &self.session.vhost.name);
        if !self.session.may_use_queue(&grant, right, name)? {
            return Err(self.refusal(right, resource()));
        }
        if self.session.is_foreign_session(name, &grant) {
            self.broker.admin.meters.refuse(Refusal::Permission);
            let rule = "belongs to an MQTT session: only its own client and operators may use it";
            return Err(Error::Reserved { resource: resource(), rule });
        }
        if name.starts_with(STOMP_SUBSCRIPTION_PREFIX)
            && (!grant.topics.is_empty() || self.session.identity.restricts_topics())
        {
            // Every subscriber needs permissions on all such queues, so only the topics keep them apart.
            let bindings =
                self.session.vhost.read().queue(name).map(|queue| queue.bindings.clone()).unwrap_or_default();
            bindings.iter().try_for_each(|binding| self.require_topic(Right::Read, &binding.source, &binding.key))?;
        }
        Ok(())
    }

    pub(crate) fn may_read(&self, queue: &str) -> bool {
        self.session.is_known_to_allow(Right::Read, queue) && !self.session.is_foreign_session(queue, &self.grant())
    }

    pub(crate) fn require_exchange(&self, right: Right, name: &str) -> Result<()> {
        let name = if name.is_empty() { DEFAULT_EXCHANGE } else { name };
        if self.session.allows(&self.grant(), Subject::Exchange, right, name)? {
            return Ok(());
        }
        Err(self.refusal(right, Resource::exchange(name, &self.session.vhost.name)))
    }

    pub(crate) fn require_topic(&self, right: Right, exchange: &str, key: &str) -> Result<()> {
        if right == Right::Read && self.session.filters_messages() {
            return Ok(());
        }
        self.check_key(right, exchange, key, self.topic_pattern(right, exchange).as_ref()).map(drop)
    }

    pub(super) fn require_binding(&self, binding: &Binding) -> Result<()> {
        match &binding.destination {
            Destination::Queue(name) => self.require_queue(Right::Write, name)?,
            Destination::Exchange(name) => self.require_exchange(Right::Write, name)?,
        }
        self.require_exchange(Right::Read, &binding.source)?;
        self.require_topic(Right::Read, &binding.source, &binding.key)
    }

    pub(super) fn topic_pattern(&self, right: Right, exchange: &str) -> Option<Pattern> {
        let client_id = self.session.info.client_id.as_deref();
        let pattern = self.grant().topics.get(exchange)?.pattern(right, Variables { client_id });
        (!pattern.matches_anything()).then_some(pattern)
    }

    /// Topic permissions bind only exchanges that route by topic. Returns false if the key passes for that reason alone.
    fn check_key(&self, right: Right, exchange: &str, key: &str, pattern: Option<&Pattern>) -> Result<bool> {
        let answer = match pattern {
            Some(pattern) => Ok(pattern.matches(key)),
            None => self.session.authority_allows_topic(right, exchange, key),
        };
        if matches!(answer, Ok(true)) {
            return answer;
        }
        if self.session.vhost.read().exchange(exchange).is_ok_and(|exchange| !exchange.routes_by_topic()) {
            return Ok(false);
        }
        answer?;
        Err(self.refusal(right, Resource::topic(key, exchange, &self.session.vhost.name)))
    }

    fn refusal(&self, right: Right, resource: Resource) -> Error {
        self.broker.admin.meters.refuse(Refusal::Permission);
        Error::AccessRefused { permission: right.name(), resource, user: self.session.identity.user().to_owned() }
    }
}

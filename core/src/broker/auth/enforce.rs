//! Applies changed users and permissions to the connections that are already open.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::grant::{Grant, Variables};
use super::mqtt_queues::{is_foreign_session, is_mqtt_queue};
use crate::broker::sessions::ClientSession;
use crate::broker::topology::{Queue, REPLY_QUEUE_PREFIX};
use crate::broker::{Broker, BrokerState};
use crate::shard::Cancel;
use crate::types::delivery::Event;
use crate::types::error::Result;
use crate::types::login::{Question, Right, Subject};
use crate::types::spec::Binding;

impl ClientSession {
    /// What the user's permissions say of a queue or an exchange. `grant` is the session's, and allows nothing if the
    /// user has no account.
    pub(crate) fn allows(&self, grant: &Grant, subject: Subject, right: Right, name: &str) -> Result<bool> {
        match self.identity.authority() {
            Some(outside) => outside.answer(Question { subject, right, vhost: &self.vhost.name, name, key: "" }),
            None => Ok(grant.allows(right, name)),
        }
    }

    /// Like [`Self::allows`], where there is no time to ask.
    pub(crate) fn is_known_to_allow(&self, right: Right, queue: &str) -> bool {
        let grant = self.grant.lock().clone();
        self.allows(&grant, Subject::Queue, right, queue).unwrap_or(false)
    }

    /// A reply queue is private to the client that made it, so it needs no permission.
    pub(crate) fn may_use_queue(&self, grant: &Grant, right: Right, name: &str) -> Result<bool> {
        Ok((name.starts_with(REPLY_QUEUE_PREFIX) && right != Right::Write)
            || self.allows(grant, Subject::Queue, right, name)?)
    }

    /// What the user's authority says of a key. True for an account, whose topic permissions are in its grant.
    pub(crate) fn authority_allows_topic(&self, right: Right, name: &str, key: &str) -> Result<bool> {
        let question = Question { subject: Subject::Topic, right, vhost: &self.vhost.name, name, key };
        self.identity
            .authority()
            .filter(|_| self.identity.restricts_topics())
            .map_or(Ok(true), |it| it.answer(question))
    }

    pub(crate) fn filters_messages(&self) -> bool {
        self.identity.authority().is_some_and(|outside| outside.is(|it| it.filters_messages()))
    }

    pub(crate) fn is_foreign_session(&self, queue: &str, grant: &Grant) -> bool {
        is_foreign_session(queue, &self.identity, self.info.client_id.as_deref(), grant)
    }

    /// The bindings of its exclusive or MQTT queue are a client's own subscriptions. Any other queue's have no owner.
    fn own_bindings(&self, queue: &str) -> Vec<Arc<Binding>> {
        let topology = self.vhost.read();
        let is_own = |found: &&Queue| found.owner.is_some() || (self.info.client_id.is_some() && is_mqtt_queue(queue));
        topology.queue(queue).ok().filter(is_own).map_or_else(Vec::new, |own| own.bindings.iter().cloned().collect())
    }

    fn may_subscribe(&self, binding: &Binding, grant: &Grant) -> bool {
        let by_topic = || self.vhost.read().exchange(&binding.source).is_ok_and(|source| source.routes_by_topic());
        let variables = Variables { client_id: self.info.client_id.as_deref() };
        let topics = grant.topics.get(&binding.source).filter(|_| by_topic());
        grant.allows(Right::Read, &binding.source)
            && topics.is_none_or(|rules| rules.pattern(Right::Read, variables).matches(&binding.key))
    }
}

impl Broker {
    /// Applies a back end's changed rules to the open connections, and closes those that it would no longer admit.
    /// It blocks while back ends check passwords.
    pub fn recheck_logins(&self) {
        for session in self.0.sessions.all() {
            if session.identity.authority().is_some_and(|outside| !outside.is(|it| it.is_current())) {
                session.evict("its login is no longer valid");
            }
            session.grant_version.fetch_add(1, Ordering::Release);
        }
    }
}

/// A connection whose right to read has changed, with the queues that it still consumes.
struct ChangedGrant {
    session: Arc<ClientSession>,
    before: Arc<Grant>,
    now: Arc<Grant>,
    queues: Vec<Arc<str>>,
}

impl ChangedGrant {
    /// Otherwise it would go on getting what it could no longer subscribe to.
    fn evict_if_subscription_is_lost(&self) {
        let Self { session, before, now, queues } = self;
        let mut bindings = queues.iter().flat_map(|queue| session.own_bindings(queue));
        if let Some(lost) = bindings.find(|it| !session.may_subscribe(it, now) && session.may_subscribe(it, before)) {
            let user = session.identity.user();
            session.evict(&format!("user '{user}' may no longer read '{}' of exchange '{}'", lost.key, lost.source));
        }
    }
}

impl BrokerState {
    /// Brings a connection into line with its authority, after it has logged in again.
    pub(crate) fn enforce_authority(&self, session: &ClientSession) {
        session.grant_version.fetch_add(1, Ordering::Release);
        let grant = session.grant.lock().clone();
        let queues = self.cancel_forbidden_consumers(session, &grant);
        let is_lost = |binding: &Arc<Binding>| {
            let by_topic = session.vhost.read().exchange(&binding.source).is_ok_and(|source| source.routes_by_topic());
            let topic = (by_topic && !session.filters_messages())
                .then(|| session.authority_allows_topic(Right::Read, &binding.source, &binding.key));
            let exchange = session.allows(&grant, Subject::Exchange, Right::Read, &binding.source);
            matches!(exchange, Ok(false)) || matches!(topic, Some(Ok(false)))
        };
        let may_enter = session.identity.answer_for_vhost(&session.vhost.name).is_none_or(|it| it.unwrap_or(true));
        if !may_enter || queues.iter().flat_map(|queue| session.own_bindings(queue)).any(|it| is_lost(&it)) {
            session.evict("its new login does not allow what it has subscribed to");
        }
    }

    /// Brings every open connection into line with the directory.
    pub(crate) fn enforce_grants(&self) {
        let mut regranted = Vec::new();
        for session in self.sessions.all() {
            let user = session.identity.user();
            let vhost = &session.vhost.name;
            if session.identity.is_broker() || !session.identity.has_account() {
                if self.vhost(vhost).is_err() {
                    session.evict(&format!("vhost '{vhost}' is deleted"));
                }
                continue;
            }
            let current = match self.directory.read().account(user) {
                Ok(account) => Ok(account.grant_in(vhost).cloned()),
                Err(_) => Err(format!("user '{user}' is deleted")),
            };
            let current = current.and_then(|grant| {
                grant.ok_or_else(|| match self.vhost(vhost) {
                    Ok(_) => format!("user '{user}' has lost access to vhost '{vhost}'"),
                    Err(_) => format!("vhost '{vhost}' is deleted"),
                })
            });
            let grant = current.inspect_err(|reason| session.evict(reason)).unwrap_or_default();
            let before = std::mem::replace(&mut *session.grant.lock(), grant.clone());
            if Arc::ptr_eq(&before, &grant) {
                continue;
            }
            session.grant_version.fetch_add(1, Ordering::Release);
            let reads_everything = grant.allows_all(Right::Read) && grant.topics.is_empty();
            if !reads_everything && !grant.reads_like(&before) {
                let queues = self.cancel_forbidden_consumers(&session, &grant);
                regranted.push(ChangedGrant { session, before, now: grant, queues });
            }
        }
        // Each client id needs a pattern of its own, and a cluster's log must not wait for a whole fleet's.
        if let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| !regranted.is_empty()) {
            runtime.spawn_blocking(move || {
                for changed in &regranted {
                    changed.evict_if_subscription_is_lost();
                }
            });
        }
    }

    /// Returns the queues of the other consumers.
    fn cancel_forbidden_consumers(&self, session: &ClientSession, grant: &Grant) -> Vec<Arc<str>> {
        let mut kept = Vec::new();
        for shard_ref in self.shards.in_use().into_iter().map(|shard| self.shards.get(shard)) {
            let mut consumers = Vec::new();
            for (consumer, queue) in shard_ref.subscriptions_of(session.id) {
                let may_read = session.may_use_queue(grant, Right::Read, &queue).unwrap_or(true);
                if may_read && !session.is_foreign_session(&queue, grant) {
                    kept.push(queue);
                } else {
                    consumers.push(consumer);
                }
            }
            shard_ref.cancel(self, consumers.clone(), Cancel::Drain);
            for consumer in consumers {
                session.mailbox.push_now(Event::Cancelled(consumer));
            }
        }
        kept
    }
}

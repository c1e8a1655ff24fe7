//! The broker's own events, such as `queue.created`, on the exchange `amq.rabbitmq.event`.
//!
//! A change to the topology or the definitions does not know who has asked for it, and in a cluster every node applies
//! it. So the node where it was asked for applies it on behalf of an [`Actor`], and only then is it reported. A restore,
//! a replay and another node's copy have no actor, and neither has anything while events are off.

pub(crate) mod clients;
pub(crate) mod definitions;
mod publisher;
pub(crate) mod topology;

use std::sync::Arc;

pub(crate) use self::publisher::{Sink, keep_publishing};
use super::BrokerState;
use super::auth::Identity;
use crate::types::message::Value;

/// RabbitMQ's name for the broker as the one who acts.
const BROKER: &str = "rmq-internal";

tokio::task_local! {
    static ACTOR: Option<Actor>;
}

/// An event's routing key and headers. No header may hold a secret.
#[derive(Clone)]
pub(crate) struct Notice {
    key: &'static str,
    headers: Vec<(String, Value)>,
}

impl Notice {
    fn new(key: &'static str) -> Self {
        Self { key, headers: Vec::new() }
    }

    fn with(mut self, name: &str, value: Value) -> Self {
        self.headers.push((name.to_owned(), value));
        self
    }

    fn text(self, name: &str, text: &str) -> Self {
        self.with(name, text.into())
    }

    fn flag(self, name: &str, flag: bool) -> Self {
        self.with(name, Value::Bool(flag))
    }

    fn number(self, name: &str, number: impl TryInto<i64>) -> Self {
        self.with(name, Value::Int(number.try_into().unwrap_or(i64::MAX)))
    }

    fn list(self, name: &str, texts: &[String]) -> Self {
        self.with(name, Value::List(texts.iter().cloned().map(Value::Text).collect()))
    }

    /// The same headers under another routing key.
    fn renamed(self, key: &'static str) -> Self {
        Self { key, ..self }
    }
}

/// The user, or the broker, in whose name events are reported.
#[derive(Clone)]
pub(crate) struct Actor(Arc<(Arc<Sink>, Box<str>)>);

impl Actor {
    fn sink(&self) -> &Sink {
        &self.0.0
    }

    pub(crate) fn report(&self, notice: Notice) {
        self.sink().send(notice.text("user_who_performed_action", &self.0.1));
    }
}

impl BrokerState {
    /// `None` while events are off. Without an identity, the broker itself acts.
    pub(crate) fn actor(&self, identity: Option<&Identity>) -> Option<Actor> {
        let sink = self.events.clone()?;
        let user = identity.filter(|identity| !identity.is_broker()).map_or(BROKER, Identity::user);
        Some(Actor(Arc::new((sink, user.into()))))
    }
}

/// Reports the changes that `work` makes in the name of `actor`, or with `None` does not report them.
pub(crate) fn by<T>(actor: Option<Actor>, work: impl FnOnce() -> T) -> T {
    ACTOR.sync_scope(actor, work)
}

/// Like [`by`], for work that waits.
pub(crate) fn during<F: Future>(actor: Option<Actor>, work: F) -> impl Future<Output = F::Output> {
    ACTOR.scope(actor, work)
}

/// The actor of the change that is being made, for work that goes on in another task.
pub(crate) fn current_actor() -> Option<Actor> {
    ACTOR.try_with(Clone::clone).ok().flatten()
}

/// Reports a change if it has an actor.
pub(crate) fn report(describe: impl FnOnce() -> Notice) {
    if let Some(actor) = current_actor() {
        actor.report(describe());
    }
}

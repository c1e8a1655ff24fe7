//! The routes under `/api/impact`, which say what a change would do and make none.
//!
//! Each has the path of its change. The answer has sentences for the operator, and the version that the change then
//! sends in `If-Match`. So the console and the command line say the same, and what they say is what is checked.

pub(crate) mod access;
pub(crate) mod connections;
pub(crate) mod policies;
pub(crate) mod queues;
pub(crate) mod topics;
pub(crate) mod words;

use std::hash::{DefaultHasher, Hash, Hasher};

use axum::response::Response;
use axum::routing::{MethodRouter, get, post};
use crossdock_core::Destination;
use crossdock_core::admin::Removal;
use serde_json::json;

use crate::body::JsonObject;
use crate::caller::Caller;
use crate::condition::{ABSENT, Version};
use crate::error::{ApiError, Result};
use crate::{definitions, json};

/// The routes, relative to `/api`. A GET is about a deletion, and a POST about the change that has the same body.
pub(crate) fn routes() -> impl IntoIterator<Item = (&'static str, MethodRouter)> {
    macro_rules! deleting {
        ($impact:path) => {
            get(async |caller: Caller| respond(&caller, $impact(&caller).await?))
        };
    }
    macro_rules! changing {
        ($impact:path) => {
            post(async |caller: Caller, body: JsonObject| respond(&caller, $impact(&caller, &body).await?))
        };
    }
    [
        ("impact/queues/{vhost}/{name}", deleting!(queues::delete).merge(changing!(queues::declare))),
        ("impact/queues/{vhost}/{name}/contents", deleting!(queues::purge)),
        ("impact/queues/{vhost}/{name}/messages/move", changing!(queues::move_messages)),
        ("impact/exchanges/{vhost}/{name}", deleting!(queues::delete_exchange)),
        ("impact/topics/{vhost}/{topic}", deleting!(topics::delete).merge(changing!(topics::change))),
        ("impact/groups/{vhost}/{topic}/{name}", deleting!(topics::delete_group)),
        ("impact/groups/{vhost}/{topic}/{name}/reset", changing!(topics::reset_group)),
        (
            "impact/policies/{vhost}/{name}",
            deleting!(policies::delete::<false>).merge(changing!(policies::put::<false>)),
        ),
        (
            "impact/operator-policies/{vhost}/{name}",
            deleting!(policies::delete::<true>).merge(changing!(policies::put::<true>)),
        ),
        ("impact/parameters/{component}/{vhost}/{name}", deleting!(access::delete_link)),
        ("impact/vhosts/{vhost}", deleting!(access::delete_vhost)),
        ("impact/users/{user}", deleting!(access::delete_user)),
        ("impact/permissions/{vhost}/{user}", deleting!(access::delete_permission)),
        ("impact/topic-permissions/{vhost}/{user}/{exchange}", deleting!(access::delete_topic_permission)),
        ("impact/connections/{name}", deleting!(connections::close)),
        ("impact/connections/username/{user}", deleting!(connections::close)),
        ("impact/cluster/nodes/{id}", deleting!(access::remove_node)),
        ("impact/definitions", post(definitions::preview)),
        ("impact/definitions/{vhost}", post(definitions::preview)),
    ]
}

/// What one change would do.
pub(crate) struct Impact {
    kind: &'static str,
    name: String,
    vhost: Option<String>,
    identity: u64,
    basis: DefaultHasher,
    /// The object's arrivals, and the messages that the change would cost. `None` if they are not known.
    bounds: Option<(u64, u64)>,
    /// Whether it costs messages, even if their number is not known.
    pub destroys: bool,
    /// The right that the change needs, and on what.
    pub needs: Option<(&'static str, Destination)>,
    effects: Vec<String>,
}

impl Impact {
    pub(crate) fn new(kind: &'static str, name: &str, vhost: Option<&str>, identity: u64) -> Self {
        let (name, vhost) = (name.to_owned(), vhost.map(str::to_owned));
        Self {
            kind,
            name,
            vhost,
            identity,
            basis: DefaultHasher::new(),
            bounds: Some((0, 0)),
            destroys: false,
            needs: None,
            effects: Vec::new(),
        }
    }

    fn of_definition(caller: &Caller, kind: &'static str, name: &str, subject: &Removal) -> Self {
        let vhost = caller.optional_segment("vhost").filter(|_| kind != "vhost");
        Self::new(kind, name, vhost, caller.admin.version_of(subject).unwrap_or(ABSENT))
    }

    /// Adds an effect. If it is another by the time of the change, the change is refused.
    pub(crate) fn effect(&mut self, text: String) {
        self.depend_on(&text);
        self.effects.push(text);
    }

    /// Adds a sentence that may be another by then, such as one with a count of messages or of connections.
    pub(crate) fn figure(&mut self, text: String) {
        self.effects.push(text);
    }

    pub(crate) fn depend_on(&mut self, fact: &impl Hash) {
        fact.hash(&mut self.basis);
    }

    /// The change is refused if, by then, more messages have arrived or it would cost more.
    pub(crate) fn cost(&mut self, arrivals: u64, messages: u64) {
        self.destroys |= messages > 0;
        self.bounds = self.bounds.map(|known| (known.0 + arrivals, known.1 + messages));
    }

    pub(crate) fn counts_are_old(&mut self) {
        self.bounds = None;
        self.figure("A leader does not answer, so these counts are old, and may be too low.".into());
    }

    pub(crate) fn version(&self) -> Version {
        Version { identity: self.identity, basis: Some(self.basis.finish()), bounds: self.bounds }
    }

    pub(crate) fn subject(&self) -> String {
        let vhost = self.vhost.as_ref().map(|vhost| format!(" in vhost '{vhost}'")).unwrap_or_default();
        let name = if self.name.is_empty() { String::new() } else { format!(" '{}'", self.name) };
        format!("{}{name}{vhost}", self.kind)
    }
}

/// A condition is checked here too, so that a form finds out early that what it edits has changed.
pub(crate) fn respond(caller: &Caller, impact: Impact) -> Result<Response> {
    if let Some((right, object)) = &impact.needs
        && json!(caller.client()?.rights(object))[right] != true
    {
        return Err(ApiError::unauthorized(format!(
            "user '{}' has no {right} access to '{}'",
            caller.user(),
            object.name()
        )));
    }
    caller.check_condition(&impact)?;
    let version = impact.version();
    Ok(json::response(&json!({
        "kind": impact.kind,
        "name": impact.name,
        "vhost": impact.vhost,
        "effects": impact.effects,
        "destroys": impact.destroys,
        "version": version.to_string(),
        "version_for_any_count": Version { bounds: None, ..version }.to_string(),
    })))
}

//! Shovels and federation: their parameters, and the state of their links.

use std::borrow::Cow;

use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{MethodRouter, delete, get};
use crossdock_core::Value;
use crossdock_core::admin::{Definition, LinkParameter, Removal};
use crossdock_link::{Kind, Report, SHOVEL, Side, State, author_of, set_author};

use super::DONE;
use crate::http::body::Object;
use crate::http::caller::Caller;
use crate::http::json::Plain;
use crate::http::listing::{Fields, Row};
use crate::http::problem::{Problem, Result};

pub(crate) fn routes() -> [(&'static str, MethodRouter); 7] {
    [
        ("shovels", get(list::<true>)),
        ("shovels/{vhost}", get(list::<true>)),
        ("shovels/vhost/{vhost}/{name}", get(show_shovel).delete(delete_shovel)),
        ("shovels/vhost/{vhost}/{name}/restart", delete(restart::<true>)),
        ("federation-links", get(list::<false>)),
        ("federation-links/{vhost}", get(list::<false>)),
        ("federation-links/vhost/{vhost}/{id}/{node}/restart", delete(restart::<false>)),
    ]
}

pub(super) fn parse(component: &str, vhost: &str, name: &str, body: &Object) -> Result<Definition> {
    // Older RabbitMQs export an object as a list of pairs.
    let mut value = if component.ends_with("-set") { body.value("value")? } else { Value::Table(body.table("value")?) };
    if let Some(author) = body.text("author")? {
        set_author(&mut value, Some(author));
    }
    crossdock_link::check(component, name, &value).map_err(Problem::bad)?;
    Ok(Definition::Link(LinkParameter::new(vhost, component, name, value)))
}

/// The author stands beside the value, where RabbitMQ ignores it in an imported file.
pub(super) fn write_value(fields: &mut Fields<'_>, parameter: &LinkParameter) {
    let mut value = parameter.value.clone();
    set_author(&mut value, None);
    fields.put("value", Plain(&value));
    fields.put_some("author", author_of(&parameter.value));
}

pub(super) fn masked(parameter: &LinkParameter) -> LinkParameter {
    let mut masked = parameter.clone();
    crossdock_link::mask_passwords(&mut masked.value);
    masked
}

/// Holds a parameter to the caller's rights, and gives it the passwords of the `stored` one where it has their mask.
pub(super) fn authorise(caller: &Caller, parameter: &mut LinkParameter, stored: Option<&LinkParameter>) -> Result<()> {
    let stored = stored.map(|stored| &stored.value);
    let had_mask = crossdock_link::restore_passwords(&mut parameter.value, stored).map_err(Problem::bad)?;
    if caller.require_administrator().is_ok() {
        return Ok(());
    }
    let earlier_author = stored.and_then(author_of);
    set_author(&mut parameter.value, earlier_author);
    if stored == Some(&parameter.value) {
        return Ok(());
    }
    if had_mask && earlier_author != Some(caller.user()) {
        return Err(Problem::unauthorised("Another user has defined this link: give its passwords to change it"));
    }
    set_author(&mut parameter.value, Some(caller.user()));
    let reach = crossdock_link::check(&parameter.component, &parameter.name, &parameter.value).map_err(Problem::bad)?;
    if reach.reads_files {
        return Err(Problem::unauthorised("Only an administrator may name files in a URI"));
    }
    match reach.vhosts.iter().find(|vhost| !caller.admin.may_enter(caller.user(), vhost)) {
        Some(vhost) => Err(Problem::unauthorised(format!("User not authorised to access virtual host '{vhost}'"))),
        None => Ok(()),
    }
}

/// A policy can make another user's upstream read any queue or exchange of the vhost that it leads to.
pub(super) fn require_upstreams(caller: &Caller, definition: &Definition) -> Result<()> {
    let (Definition::Policy(policy), Err(_)) = (definition, caller.require_administrator()) else { return Ok(()) };
    let permissions = caller.admin.permissions(Some(caller.user()));
    let reads_all = |vhost: &str| permissions.iter().any(|it| it.vhost == vhost && matches!(&*it.read, ".*" | "^.*$"));
    let reached = crossdock_link::vhosts_reached_by(policy, caller.user(), &caller.admin.link_parameters());
    match reached.iter().find(|vhost| !reads_all(vhost)) {
        Some(vhost) => Err(Problem::unauthorised(format!(
            "The upstream leads to virtual host '{vhost}', in which the user may not read everything"
        ))),
        None => Ok(()),
    }
}

impl Row for Report {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.name)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        fields.put("vhost", &self.vhost);
        fields.put("node", fields.node);
        fields.put("timestamp", humantime::format_rfc3339_seconds(self.since).to_string());
        fields.put("forwarded", self.forwarded);
        fields.put("pending", self.pending);
        fields.put("refused", self.refused);
        let (state, reason) = match &self.state {
            State::Starting => (Some("starting"), None),
            State::Running => (Some("running"), self.refusal.as_ref()),
            State::Blocked(reason) => (Some("blocked"), Some(reason)),
            State::Failed(reason) => (None, Some(reason)),
        };
        if self.kind == Kind::Shovel {
            fields.put("name", &self.name);
            fields.put("type", "dynamic");
            fields.put("state", state.unwrap_or("terminated"));
            fields.put("reason", reason);
            write_side(fields, "src", &self.source);
            return write_side(fields, "dest", &self.destination);
        }
        let (kind, here, there) = match self.kind {
            Kind::QueueFederation => ("queue", &self.destination.queue, &self.source.queue),
            _ => ("exchange", &self.destination.exchange, &self.source.exchange),
        };
        fields.put("id", &self.id);
        fields.put("upstream", &self.name);
        fields.put("type", kind);
        fields.put(kind, here);
        fields.put(&format!("upstream_{kind}"), there);
        fields.put("status", state.unwrap_or("error"));
        fields.put("error", reason);
        fields.put("uri", &self.source.uri);
    }
}

fn write_side(fields: &mut Fields<'_>, prefix: &str, side: &Side) {
    fields.put(&format!("{prefix}_uri"), &side.uri);
    fields.put(&format!("{prefix}_protocol"), "amqp091");
    for (name, value) in [("queue", &side.queue), ("exchange", &side.exchange), ("exchange_key", &side.key)] {
        fields.put(&format!("{prefix}_{name}"), value);
    }
}

fn find(caller: &Caller, shovels: bool) -> Result<Vec<Report>> {
    caller.require_monitor().or_else(|_| caller.require_policymaker())?;
    let (vhosts, name, id) = (caller.vhosts()?, caller.optional("name"), caller.optional("id"));
    let mut reports = caller.node.links.get().map(crossdock_link::Links::reports).unwrap_or_default();
    reports.retain(|link| (link.kind == Kind::Shovel) == shovels && vhosts.contains(&link.vhost));
    reports.retain(|link| name.is_none_or(|name| link.name == name) && id.is_none_or(|id| link.id == id));
    Ok(reports)
}

fn find_one(caller: &Caller, shovels: bool) -> Result<Report> {
    find(caller, shovels)?.pop().ok_or_else(|| Problem::not_found("this node runs no such link"))
}

async fn list<const SHOVELS: bool>(caller: Caller) -> Result<Response> {
    caller.list(|caller| find(caller, SHOVELS)).await
}

async fn show_shovel(caller: Caller) -> Result<Response> {
    caller.show(&find_one(&caller, true)?)
}

async fn delete_shovel(caller: Caller) -> Result<StatusCode> {
    let (vhost, name) = (caller.vhost_for_policies()?.to_owned(), caller.segment("name").to_owned());
    caller.admin.remove(Removal::Link { vhost, component: SHOVEL.into(), name }).await?;
    Ok(DONE)
}

async fn restart<const SHOVELS: bool>(caller: Caller) -> Result<StatusCode> {
    caller.require_policymaker()?;
    let id = find_one(&caller, SHOVELS)?.id;
    caller.node.links.get().into_iter().for_each(|links| links.restart(&id));
    Ok(DONE)
}

//! The parameters of shovels and federation, and the state of their links and of bridges.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{MethodRouter, delete, get};
use crossdock_core::Value;
use crossdock_core::admin::{
    Definition, LinkEndpoint, LinkKind, LinkParameter, LinkReport, LinkState, Removal, Survey,
};

use super::NO_CONTENT;
use super::cluster::write_node;
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::AsJson;
use crate::links::LinkProvider;
use crate::listing::{Fields, Row};
use crate::node::Node;

pub(crate) fn routes() -> [(&'static str, MethodRouter); 10] {
    [
        ("shovels", get(|caller| list(caller, Family::Shovels))),
        ("shovels/{vhost}", get(|caller| list(caller, Family::Shovels))),
        ("shovels/vhost/{vhost}/{name}", get(show_shovel).delete(delete_shovel)),
        ("shovels/vhost/{vhost}/{name}/restart", delete(|caller| restart(caller, Family::Shovels))),
        ("federation-links", get(|caller| list(caller, Family::Federation))),
        ("federation-links/{vhost}", get(|caller| list(caller, Family::Federation))),
        ("federation-links/vhost/{vhost}/{id}/{node}/restart", delete(|caller| restart(caller, Family::Federation))),
        ("bridges", get(|caller| list(caller, Family::Bridges))),
        ("bridges/{vhost}", get(|caller| list(caller, Family::Bridges))),
        ("bridges/vhost/{vhost}/{name}/restart", delete(|caller| restart(caller, Family::Bridges))),
    ]
}

/// The links that share their routes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    Shovels,
    Federation,
    Bridges,
}

impl Family {
    pub(crate) fn of(link: &LinkReport) -> Self {
        match link.kind {
            LinkKind::Shovel => Self::Shovels,
            LinkKind::ExchangeFederation | LinkKind::QueueFederation => Self::Federation,
            LinkKind::Bridge => Self::Bridges,
        }
    }
}

pub(super) fn parse(
    links: &dyn LinkProvider,
    component: &str,
    vhost: &str,
    name: &str,
    body: &JsonObject,
) -> Result<Definition> {
    // Older RabbitMQs export an object as a list of pairs.
    let mut value = if component.ends_with("-set") { body.value("value")? } else { Value::Table(body.table("value")?) };
    if let Some(author) = body.text("author")? {
        links.set_author(&mut value, Some(author));
    }
    links.validate(component, name, &value).map_err(ApiError::bad_request)?;
    Ok(Definition::Link(LinkParameter::new(vhost, component, name, value)))
}

/// A link's parameter, prepared for a listing or an export.
pub(crate) struct StoredLink {
    pub parameter: Arc<LinkParameter>,
    /// The parameter's value without its author. The author is shown beside the value, where RabbitMQ ignores it in an
    /// imported file.
    value: Value,
    author: Option<String>,
}

impl StoredLink {
    pub(super) fn new(node: &Node, parameter: Arc<LinkParameter>) -> Self {
        let mut value = parameter.value.clone();
        let mut author = None;
        if let Some(links) = &node.links {
            author = links.author(&parameter.value).map(str::to_owned);
            links.set_author(&mut value, None);
        }
        Self { parameter, value, author }
    }

    pub(super) fn masked(mut self, links: &dyn LinkProvider) -> Self {
        links.mask_passwords(&mut self.value);
        self
    }

    pub(super) fn write(&self, fields: &mut Fields<'_>) {
        fields.put("vhost", &self.parameter.vhost);
        fields.put("value", AsJson(&self.value));
        fields.put_some("author", self.author.as_ref());
    }
}

/// Checks that the caller may define this link, and records the caller as its author. Masked passwords are replaced by
/// those of the `stored` parameter.
pub(super) fn authorize_parameter(
    caller: &Caller,
    links: &dyn LinkProvider,
    parameter: &mut LinkParameter,
    stored: Option<&LinkParameter>,
) -> Result<()> {
    let stored = stored.map(|stored| &stored.value);
    let had_mask = links.restore_passwords(&mut parameter.value, stored).map_err(ApiError::bad_request)?;
    if caller.require_administrator().is_ok() {
        return Ok(());
    }
    if !caller.identity.has_account() {
        return Err(ApiError::unauthorized(
            "A link runs as its author, who must be an administrator or have an account",
        ));
    }
    let earlier_author = stored.and_then(|value| links.author(value));
    links.set_author(&mut parameter.value, earlier_author);
    if stored == Some(&parameter.value) {
        return Ok(());
    }
    if had_mask && earlier_author != Some(caller.user()) {
        return Err(ApiError::unauthorized("Another user has defined this link: give its passwords to change it"));
    }
    links.set_author(&mut parameter.value, Some(caller.user()));
    let access =
        links.validate(&parameter.component, &parameter.name, &parameter.value).map_err(ApiError::bad_request)?;
    if access.reads_files {
        return Err(ApiError::unauthorized("Only an administrator may name files in a URI"));
    }
    match access.vhosts.iter().find(|vhost| !caller.broker.may_enter(&caller.identity, vhost)) {
        Some(vhost) => Err(ApiError::unauthorized(format!("User not authorised to access virtual host '{vhost}'"))),
        None => Ok(()),
    }
}

/// Checks that the caller may use the upstreams that a policy selects. With a policy, another user's upstream can be
/// made to read any queue or exchange of the vhost that it leads to.
pub(super) fn authorize_policy(caller: &Caller, definition: &Definition) -> Result<()> {
    let (Definition::Policy(policy), Some(links)) = (definition, &caller.node.links) else { return Ok(()) };
    if caller.require_administrator().is_ok() {
        return Ok(());
    }
    let mut permissions = caller.admin.permissions(Some(caller.user()));
    permissions.retain(|_| caller.identity.has_account());
    let reads_all = |vhost: &str| permissions.iter().any(|it| it.vhost == vhost && matches!(&*it.read, ".*" | "^.*$"));
    let reached = links.vhosts_reached_by(policy, caller.user(), &caller.admin.link_parameters());
    match reached.iter().find(|vhost| !reads_all(vhost)) {
        Some(vhost) => Err(ApiError::unauthorized(format!(
            "The upstream leads to virtual host '{vhost}', in which the user may not read everything"
        ))),
        None => Ok(()),
    }
}

/// A link, and the node that runs it.
type LinkRow = (Option<u8>, LinkReport);

impl Row for LinkRow {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.1.name)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        let (node, link) = self;
        fields.put("vhost", &link.vhost);
        write_node(fields, *node);
        fields.put("timestamp", humantime::format_rfc3339_seconds(link.since).to_string());
        fields.put("forwarded", link.forwarded);
        fields.put("pending", link.pending);
        fields.put("refused", link.refused);
        fields.put("retrying", link.retries && matches!(link.state, LinkState::Failed(_)));
        let (state, reason) = match &link.state {
            LinkState::Starting => (Some("starting"), link.refusal.as_ref()),
            LinkState::Running => (Some("running"), link.refusal.as_ref()),
            LinkState::Idle => (Some("idle"), link.refusal.as_ref()),
            LinkState::Blocked(reason) => (Some("blocked"), Some(reason)),
            LinkState::Failed(reason) => (None, Some(reason)),
        };
        if link.kind == LinkKind::Bridge {
            fields.put("name", &link.name);
            fields.put("state", state.unwrap_or("terminated"));
            fields.put("reason", reason);
            fields.put("uri", &link.destination.uri);
            fields.put("queue", &link.source.queue);
            return fields.put("received", link.received);
        }
        if link.kind == LinkKind::Shovel {
            fields.put("name", &link.name);
            fields.put("type", "dynamic");
            fields.put("state", state.unwrap_or("terminated"));
            fields.put("reason", reason);
            write_endpoint(fields, "src", &link.source);
            return write_endpoint(fields, "dest", &link.destination);
        }
        let (kind, local, upstream) = match link.kind {
            LinkKind::QueueFederation => ("queue", &link.destination.queue, &link.source.queue),
            _ => ("exchange", &link.destination.exchange, &link.source.exchange),
        };
        fields.put("id", &link.id);
        fields.put("upstream", &link.name);
        fields.put("type", kind);
        fields.put(kind, local);
        fields.put(&format!("upstream_{kind}"), upstream);
        fields.put("status", state.unwrap_or("error"));
        fields.put("error", reason);
        fields.put("uri", &link.source.uri);
    }
}

fn write_endpoint(fields: &mut Fields<'_>, prefix: &str, endpoint: &LinkEndpoint) {
    fields.put(&format!("{prefix}_uri"), &endpoint.uri);
    fields.put(&format!("{prefix}_protocol"), "amqp091");
    for (name, value) in [("queue", &endpoint.queue), ("exchange", &endpoint.exchange), ("exchange_key", &endpoint.key)]
    {
        fields.put(&format!("{prefix}_{name}"), value);
    }
}

/// A user who may monitor sees the links of every vhost, as they do its connections.
fn monitored_vhosts(caller: &Caller) -> Result<Vec<String>> {
    match caller.optional_segment("vhost") {
        _ if caller.require_monitor().is_err() => caller.vhosts(),
        Some(name) => Ok(vec![caller.admin.vhost(name)?.name]),
        None => Ok(caller.admin.vhosts().into_iter().map(|spec| spec.name).collect()),
    }
}

/// The shovels that are defined, and that no node reports: they are about to start, or their node is out of reach.
fn unreported(caller: &Caller, running: &[LinkRow]) -> Result<Vec<LinkRow>> {
    let vhosts = monitored_vhosts(caller)?;
    let running: HashSet<_> = running.iter().map(|(_, link)| (&link.vhost, &link.name)).collect();
    let mut defined = caller.admin.link_parameters();
    defined.retain(|it| {
        it.component == "shovel" && vhosts.contains(&it.vhost) && !running.contains(&(&it.vhost, &it.name))
    });
    let row = |parameter: Arc<LinkParameter>| LinkReport {
        id: String::new(),
        vhost: parameter.vhost.clone(),
        kind: LinkKind::Shovel,
        name: parameter.name.clone(),
        source: LinkEndpoint::default(),
        destination: LinkEndpoint::default(),
        state: LinkState::Starting,
        retries: true,
        since: SystemTime::now(),
        forwarded: 0,
        received: 0,
        pending: 0,
        refused: 0,
        refusal: Some("no node reports it yet".into()),
    };
    Ok(defined.into_iter().map(|parameter| (None, row(parameter))).collect())
}

async fn find(caller: &Caller, family: Family) -> Result<Survey<LinkRow>> {
    caller.require_monitor().or_else(|_| caller.require_policymaker())?;
    let vhosts = monitored_vhosts(caller)?;
    let name = caller.optional_segment("name");
    let id = caller.optional_segment("id");
    let mut links = caller.admin.links().await;
    links.found.retain(|(_, link)| Family::of(link) == family && vhosts.contains(&link.vhost));
    links.found.retain(|(_, link)| name.is_none_or(|name| link.name == name) && id.is_none_or(|id| link.id == id));
    Ok(links)
}

async fn find_one(caller: &Caller, family: Family) -> Result<LinkRow> {
    find(caller, family).await?.into_first()?.ok_or_else(|| ApiError::not_found("no such link is running"))
}

async fn list(caller: Caller, family: Family) -> Result<Response> {
    let job = caller.begin_job().await?;
    let mut links = find(&job, family).await?.found;
    let list = move |caller: &Caller| {
        if family == Family::Shovels {
            links.extend(unreported(caller, &links)?);
        }
        // A link keeps its place when it moves to another node.
        links.sort_by(|(_, a), (_, b)| order_of(a).cmp(&order_of(b)));
        caller.list_response(&links)
    };
    job.blocking(list).await
}

fn order_of(link: &LinkReport) -> impl Ord + '_ {
    let federated = (link.kind != LinkKind::Shovel).then_some((&link.destination.exchange, &link.destination.queue));
    (&link.vhost, link.kind, federated, &link.name, &link.id)
}

async fn show_shovel(caller: Caller) -> Result<Response> {
    caller.show(&find_one(&caller, Family::Shovels).await?)
}

async fn delete_shovel(caller: Caller) -> Result<StatusCode> {
    let vhost = caller.vhost_for_policies()?.to_owned();
    let name = caller.segment("name").to_owned();
    caller.admin.remove(Removal::Link { vhost, component: "shovel".into(), name }).await?;
    Ok(NO_CONTENT)
}

async fn restart(caller: Caller, family: Family) -> Result<StatusCode> {
    caller.vhost_for_policies()?;
    let (node, link) = find_one(&caller, family).await?;
    caller.admin.restart_link(node, &link.id).await?;
    Ok(NO_CONTENT)
}

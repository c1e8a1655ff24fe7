//! Runtime parameters and global parameters. A runtime parameter is a link, a vhost's limits or an operator policy.

use std::borrow::Cow;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::admin::{Definition, Limit, Parameter, Policy, Removal};

use super::links::{self, StoredLink};
use super::{NO_CONTENT, created_if, limits, policies};
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::impact;
use crate::json::AsJson;
use crate::listing::{Fields, Row};
use crate::node::Node;

const LIMITS: &str = "vhost-limits";
const OPERATOR_POLICY: &str = "operator_policy";

pub(crate) enum RuntimeParameter {
    /// The limits of one vhost. There is at least one.
    Limits(Vec<Limit>),
    OperatorPolicy(Arc<Policy>),
    Link(StoredLink),
}

impl RuntimeParameter {
    fn component(&self) -> &str {
        match self {
            Self::Limits(_) => LIMITS,
            Self::OperatorPolicy(_) => OPERATOR_POLICY,
            Self::Link(link) => &link.parameter.component,
        }
    }
}

impl Row for RuntimeParameter {
    fn name(&self) -> Cow<'_, str> {
        match self {
            Self::Limits(_) => "limits".into(),
            Self::OperatorPolicy(policy) => policy.name(),
            Self::Link(link) => Cow::Borrowed(&link.parameter.name),
        }
    }

    fn write(&self, fields: &mut Fields<'_>) {
        fields.put("component", self.component());
        fields.put("name", self.name());
        match self {
            Self::Limits(all) => {
                fields.put("vhost", all.first().map(|limit| &limit.of));
                fields.put("value", limits::describe(all));
            }
            Self::OperatorPolicy(policy) => {
                fields.put("vhost", &policy.vhost);
                fields.put_object("value", |fields| policies::write_rule(fields, policy));
            }
            Self::Link(link) => link.write(fields),
        }
    }
}

pub(crate) fn parse(
    node: &Node,
    component: &str,
    vhost: &str,
    name: &str,
    body: &JsonObject,
) -> Result<Vec<Definition>> {
    match component {
        LIMITS => {
            // The value replaces both limits.
            let mut value = body.object("value")?;
            for (name, _) in limits::OF_VHOSTS {
                value.0.entry(name).or_insert((-1).into());
            }
            limits::parse(limits::OF_VHOSTS, vhost, &value)
        }
        OPERATOR_POLICY => Ok(vec![policies::parse(vhost, name, true, &body.object("value")?)?]),
        _ => match node.links.as_deref().filter(|provider| provider.has_component(component)) {
            Some(provider) => Ok(vec![links::parse(provider, component, vhost, name, body)?]),
            None => Err(ApiError::bad_request(format!("there is no component '{component}'"))),
        },
    }
}

pub(crate) fn find(caller: &Caller) -> Result<Vec<RuntimeParameter>> {
    caller.require_policymaker()?;
    let limits = caller.collect_from_vhosts(|vhost| Ok(vec![caller.admin.vhost_limits(vhost)?]))?;
    let limits = limits.into_iter().filter(|limits| !limits.is_empty()).map(RuntimeParameter::Limits);
    let all = limits.chain(policies::find_all(caller, true)?.into_iter().map(RuntimeParameter::OperatorPolicy));
    let vhosts = caller.vhosts()?;
    let links = caller.admin.link_parameters().into_iter().filter(|link| vhosts.contains(&link.vhost));
    let all = all.chain(links.map(|link| RuntimeParameter::Link(StoredLink::new(&caller.node, link))));
    let component = caller.optional_segment("component");
    let name = caller.optional_segment("name");
    let is_wanted = |found: &RuntimeParameter| {
        component.is_none_or(|component| found.component() == component) && name.is_none_or(|name| found.name() == name)
    };
    Ok(all.filter(is_wanted).collect())
}

fn find_one(caller: &Caller) -> Result<RuntimeParameter> {
    find(caller)?.pop().ok_or_else(|| not_found(caller))
}

/// Hides a link's passwords. Without a link provider nobody knows where they are, so the whole link is hidden.
fn masked(caller: &Caller, found: RuntimeParameter) -> Option<RuntimeParameter> {
    match found {
        RuntimeParameter::Link(link) => Some(RuntimeParameter::Link(link.masked(caller.node.links.as_deref()?))),
        other => Some(other),
    }
}

fn not_found(caller: &Caller) -> ApiError {
    ApiError::not_found(format!("no parameter '{}'", caller.segment("name")))
}

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    caller.list(|caller| Ok(find(caller)?.into_iter().filter_map(|found| masked(caller, found)).collect())).await
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    let show = || caller.show(&masked(&caller, find_one(&caller)?).ok_or_else(|| not_found(&caller))?);
    caller.tagged(&subject(&caller), show)
}

/// Of the runtime parameters, only links have a version.
pub(crate) fn subject(caller: &Caller) -> Removal {
    let [vhost, component, name] = ["vhost", "component", "name"].map(|name| caller.segment(name).to_owned());
    Removal::Link { vhost, component, name }
}

fn refuse_condition(caller: &Caller) -> Result<()> {
    match caller.condition {
        Some(_) => Err(ApiError::bad_request("of the parameters, only links take If-Match and If-None-Match")),
        None => Ok(()),
    }
}

pub(crate) async fn put(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    let mut definitions =
        parse(&caller.node, caller.segment("component"), caller.vhost_for_policies()?, caller.segment("name"), &body)?;
    let stored = find(&caller)?.pop();
    match (&mut definitions[..], caller.node.links.as_deref()) {
        ([Definition::Link(link)], Some(provider)) => {
            let stored =
                if let Some(RuntimeParameter::Link(stored)) = &stored { Some(&*stored.parameter) } else { None };
            links::authorize_parameter(&caller, provider, link, stored)?;
        }
        // Limits and operator policies restrict policymakers, so only an administrator sets them.
        _ => caller.require_administrator().and(refuse_condition(&caller))?,
    }
    let is_new = stored.is_none();
    match caller.admin_for(subject(&caller)).import(definitions).await?.problems.pop() {
        Some((_, error)) => Err(error.into()),
        None => Ok(created_if(is_new)),
    }
}

pub(crate) async fn delete(caller: Caller) -> Result<StatusCode> {
    match find_one(&caller)? {
        RuntimeParameter::Link(_) => {
            caller.require_as_shown(impact::access::delete_link(&caller)).await?;
            caller.admin_for(subject(&caller)).remove(subject(&caller)).await?;
        }
        RuntimeParameter::Limits(limits) => {
            caller.require_administrator().and(refuse_condition(&caller))?;
            for limit in limits {
                caller.admin.define(Definition::Limit(Limit { max: None, ..limit })).await?;
            }
        }
        RuntimeParameter::OperatorPolicy(policy) => {
            caller.require_administrator().and(refuse_condition(&caller))?;
            let vhost = policy.vhost.clone();
            let name = policy.name.clone();
            caller.admin.remove(Removal::Policy { vhost, name, operator: true }).await?;
        }
    }
    Ok(NO_CONTENT)
}

impl Row for Parameter {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.name)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        fields.put("name", &self.name);
        fields.put("value", AsJson(&self.value));
    }
}

pub(crate) fn parse_global(name: &str, body: &JsonObject) -> Result<Definition> {
    Ok(Definition::Parameter(Parameter { name: name.to_owned(), value: body.value("value")? }))
}

pub(crate) async fn list_global(caller: Caller) -> Result<Response> {
    caller.require_policymaker()?;
    caller.list(|caller| Ok(caller.admin.parameters())).await
}

pub(crate) async fn show_global(caller: Caller) -> Result<Response> {
    caller.require_policymaker()?;
    let name = caller.segment("name");
    let parameter = caller.admin.parameters().into_iter().find(|parameter| parameter.name == name);
    caller.show(&parameter.ok_or_else(|| ApiError::not_found(format!("no global parameter '{name}'")))?)
}

pub(crate) async fn put_global(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    caller.require_policymaker()?;
    Ok(created_if(caller.admin.define(parse_global(caller.segment("name"), &body)?).await?))
}

pub(crate) async fn delete_global(caller: Caller) -> Result<StatusCode> {
    caller.require_policymaker()?;
    caller.admin.remove(Removal::Parameter(caller.segment("name").to_owned())).await?;
    Ok(NO_CONTENT)
}

//! What deleting a vhost, a user, a permission, a link or a node would do.

use crossdock_core::admin::{ConnectionFilter, ConnectionReport, Removal};

use super::Impact;
use super::connections::add_closing;
use super::words::{named, some};
use crate::api::cluster::{node_in_path, node_name};
use crate::api::links::Family;
use crate::api::{parameters, permissions};
use crate::caller::Caller;
use crate::condition::ABSENT;
use crate::error::{ApiError, Result};

async fn open_connections(caller: &Caller) -> Vec<ConnectionReport> {
    let [vhost, user] = ["vhost", "user"].map(|name| caller.optional_segment(name).map(str::to_owned));
    caller.admin.connections(&ConnectionFilter { vhost, user, name: None }).await.found
}

pub(crate) async fn delete_vhost(caller: &Caller) -> Result<Impact> {
    caller.require_administrator()?;
    let name = caller.vhost()?;
    let mut impact = Impact::of_definition(caller, "vhost", name, &Removal::Vhost(name.to_owned()));
    if !caller.admin.refresh_reports(name, None).await? {
        impact.counts_are_old();
    }
    let vhost = name.to_owned();
    let (queues, exchanges) =
        caller.read_blocking(move |admin| Ok((admin.queues(&vhost)?, admin.exchanges(&vhost)?))).await?;
    let delayed: u64 = exchanges.iter().filter_map(|exchange| exchange.delayed).sum();
    let messages = queues.iter().map(|queue| queue.load.now.messages()).sum::<u64>() + delayed;
    impact.cost(queues.iter().map(|queue| queue.arrivals).sum(), messages);
    let mut lasting: Vec<_> = queues.iter().filter(|queue| !queue.spec.exclusive).map(|queue| queue.id).collect();
    lasting.sort_unstable();
    impact.depend_on(&lasting);
    let all = named(queues.iter().map(|queue| &queue.spec.name), "queue").unwrap_or("0 queues".into());
    impact.figure(format!("It deletes {} in {all}.", some(messages, "message")));
    let links = caller.admin.link_parameters();
    let others = [
        named(
            exchanges.iter().map(|it| &it.spec.name).filter(|it| !crate::api::exchanges::is_built_in(it)),
            "exchange",
        ),
        named(caller.admin.policies(name)?.iter().map(|policy| &policy.name), "policy"),
        named(links.iter().filter(|link| link.vhost == name).map(|link| &link.name), "link"),
    ];
    for list in others.into_iter().flatten() {
        impact.effect(format!("It deletes {list}."));
    }
    let permissions = caller.admin.permissions(None);
    if let Some(users) = named(permissions.iter().filter(|it| it.vhost == name).map(|it| &it.user), "user") {
        impact.effect(format!("It deletes the permissions of {users} there, and its retained MQTT messages."));
    }
    impact.figure(format!("It closes {}.", some(open_connections(caller).await.len(), "connection")));
    Ok(impact)
}

pub(crate) async fn delete_user(caller: &Caller) -> Result<Impact> {
    caller.require_administrator()?;
    let name = &caller.admin.user(caller.segment("user"))?.name;
    let mut impact = Impact::of_definition(caller, "user", name, &Removal::User(name.clone()));
    if name == caller.user() {
        impact.effect("This is you: you are logged out for good.".into());
    }
    if let Some(vhosts) = named(caller.admin.permissions(Some(name)).iter().map(|it| &it.vhost), "vhost") {
        impact.effect(format!("It deletes their permissions in {vhosts}."));
    }
    if let Some(provider) = &caller.node.links {
        let links = caller.admin.link_parameters();
        let own = links.iter().filter(|link| provider.author(&link.value) == Some(name));
        if let Some(links) = named(own.map(|link| &link.name), "link") {
            impact.effect(format!("It stops {links}, which they have defined."));
        }
    }
    add_closing(caller, &mut impact, &open_connections(caller).await).await?;
    Ok(impact)
}

pub(crate) async fn delete_permission(caller: &Caller) -> Result<Impact> {
    let mut impact = existing(caller, "the permission of user", "user", &permissions::subject(caller)?)?;
    impact.figure(format!("It locks '{}' out of the vhost.", caller.segment("user")));
    add_closing(caller, &mut impact, &open_connections(caller).await).await?;
    Ok(impact)
}

pub(crate) async fn delete_topic_permission(caller: &Caller) -> Result<Impact> {
    let exchange = caller.segment("exchange");
    let subject = permissions::topic_subject(caller, Some(exchange))?;
    let mut impact = existing(caller, "the topic permission of user", "user", &subject)?;
    impact.figure(format!("'{}' may then use any routing key on '{exchange}'.", caller.segment("user")));
    Ok(impact)
}

fn existing(caller: &Caller, kind: &'static str, segment: &str, subject: &Removal) -> Result<Impact> {
    let impact = Impact::of_definition(caller, kind, caller.segment(segment), subject);
    if impact.identity == ABSENT {
        return Err(ApiError::not_found(format!("{} does not exist", impact.subject())));
    }
    Ok(impact)
}

pub(crate) async fn delete_link(caller: &Caller) -> Result<Impact> {
    let (vhost, name) = (caller.vhost_for_policies()?, caller.segment("name"));
    let is_shovel = caller.segment("component") == "shovel";
    let mut impact =
        existing(caller, if is_shovel { "shovel" } else { "upstream" }, "name", &parameters::subject(caller))?;
    let mut links = caller.admin.links().await.found;
    let family = if is_shovel { Family::Shovels } else { Family::Federation };
    links.retain(|(_, link)| link.vhost == vhost && link.name == name && Family::of(link) == family);
    impact
        .figure(format!("It stops {}. Messages on their way stay at their source.", some(links.len(), "running link")));
    if let Some(exchanges) = named(links.iter().filter_map(|(_, link)| link.source.exchange.as_ref()), "exchange") {
        impact.effect(format!("At the source, it deletes what it has collected from {exchanges} and not yet carried."));
    }
    Ok(impact)
}

pub(crate) async fn remove_node(caller: &Caller) -> Result<Impact> {
    let node = node_in_path(caller)?;
    let mut impact = Impact::new("node", &node_name(node.id), None, u64::from(node.id));
    if node.running {
        return Err(ApiError::bad_request(format!("{} is running: stop it first", node_name(node.id))));
    }
    impact.figure("It gives up its replicas and its vote. To come back, it has to join as a new node.".into());
    let lost = caller.read_blocking(move |admin| Ok(admin.queues_only_on(node.id))).await?;
    if !lost.is_empty() {
        impact.effect(format!(
            "It holds the only replica of {}, which would start again empty:",
            some(lost.len(), "queue")
        ));
    }
    for queue in lost {
        impact.cost(0, queue.messages.unwrap_or(0));
        let held = queue.messages.map_or("an unknown number of messages".into(), |count| some(count, "message"));
        impact.depend_on(&(&queue.vhost, &queue.name));
        impact.figure(format!(
            "'{}' in vhost '{}' had {held} at its last count, and may have more.",
            queue.name, queue.vhost
        ));
    }
    Ok(impact)
}

//! Connections, their channels and their consumers.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use axum::http::HeaderMap;
use axum::response::Response;
use crossdock_core::admin::{ChannelReport, ConnectionFilter, ConnectionReport, ConsumerReport, Survey};
use crossdock_core::{Holder, Table};
use serde_json::{Value as Json, json};

use super::cluster::{name_or_own, write_node};
use super::history::Charts;
use super::{NO_CONTENT, stats};
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::impact;
use crate::json::AsJson;
use crate::listing::{Fields, Row};

pub(super) fn write_reference(fields: &mut Fields<'_>, connection: &ConnectionReport) {
    fields.put("name", connection.name());
    write_peer(fields, connection);
}

fn write_peer(fields: &mut Fields<'_>, connection: &ConnectionReport) {
    fields.put("peer_host", connection.address.ip().to_canonical());
    fields.put("peer_port", connection.address.port());
}

fn write_owner(fields: &mut Fields<'_>, connection: &ConnectionReport) {
    fields.put("vhost", &*connection.vhost);
    fields.put("user", &connection.user);
    write_node(fields, connection.node);
    fields.put("state", if connection.blocked { "blocked" } else { "running" });
}

/// What the client calls itself.
fn client_name(connection: &ConnectionReport) -> Option<&str> {
    connection.given_name.as_deref().or(connection.client_id.as_deref())
}

/// Who is behind a connection, for a caller who may see that.
pub(crate) fn describe_client(caller: &Caller, connection: Option<&Arc<ConnectionReport>>) -> Json {
    let Some(it) = connection.filter(|it| caller.can_see_connections_of(&it.user)) else { return Json::Null };
    let node = name_or_own(it.node, &caller.node.name);
    json!({ "name": it.name, "client_name": client_name(it), "user": it.user, "protocol": it.protocol, "node": node })
}

/// Finds the connections of these clients, and returns what describes a holder among them.
pub(crate) async fn of_holders(caller: &Caller, clients: Vec<u64>) -> impl Fn(&Caller, &Holder) -> Json + Send + use<> {
    let connections = caller.admin.connections_of(clients.into_iter().collect()).await;
    move |caller: &Caller, holder: &Holder| {
        json!({
            "connection": describe_client(caller, connections.get(&holder.client)),
            "consumer_tag": Some(&*holder.consumer).filter(|tag| !tag.is_empty()),
            "messages": holder.messages,
            "since": holder.since,
        })
    }
}

/// Those who hold the most come first.
pub(crate) async fn list_holders(caller: Caller) -> Result<Response> {
    let mut holders = caller.admin.holders(caller.vhost()?, caller.segment("name")).await?;
    holders.sort_by_key(|holder| Reverse(holder.messages));
    let describe = of_holders(&caller, holders.iter().map(|holder| holder.client).collect()).await;
    caller.list(move |caller| Ok(holders.iter().map(|holder| describe(caller, holder)).collect())).await
}

impl Row for ConnectionReport {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.name)
    }

    fn other_names(&self) -> Vec<&str> {
        [Some(&*self.user), Some(&*self.protocol), client_name(self)].into_iter().flatten().collect()
    }

    fn write(&self, fields: &mut Fields<'_>) {
        write_reference(fields, self);
        write_owner(fields, self);
        fields.put("type", "network");
        fields.put("protocol", &self.protocol);
        fields.put("host", self.local_address.ip().to_canonical());
        fields.put("port", self.local_address.port());
        fields.put("ssl", self.secure);
        fields.put_some("auth_mechanism", self.mechanism.as_ref());
        fields.put("connected_at", self.connected_at);
        fields.put("timeout", self.heartbeat);
        fields.put_some("frame_max", self.frame_max);
        fields.put_some("channel_max", self.channel_max);
        fields.put("channels", self.channels.len());
        fields.put_some("user_provided_name", self.given_name.as_ref());
        fields.put_object("client_properties", |fields| {
            for (name, value) in &self.properties() {
                fields.put(name, AsJson(value));
            }
            fields.put_some("client_id", self.client_id.as_deref());
        });
        stats::put_bytes(fields, &[self.traffic]);
    }
}

struct ChannelRow {
    connection: Arc<ConnectionReport>,
    index: usize,
}

impl ChannelRow {
    fn report(&self) -> &ChannelReport {
        &self.connection.channels[self.index]
    }
}

impl Row for ChannelRow {
    fn name(&self) -> Cow<'_, str> {
        format!("{} ({})", self.connection.name(), self.report().number).into()
    }

    fn other_names(&self) -> Vec<&str> {
        self.connection.other_names()
    }

    fn write(&self, fields: &mut Fields<'_>) {
        let ChannelReport { number, state, load, .. } = self.report();
        fields.put("name", self.name());
        fields.put("number", number);
        write_owner(fields, &self.connection);
        fields.put_object("connection_details", |fields| write_reference(fields, &self.connection));
        fields.put("confirm", state.confirms);
        fields.put("transactional", state.transactional);
        fields.put("prefetch_count", state.prefetch);
        fields.put("global_prefetch_count", state.shared_prefetch);
        fields.put("consumer_count", state.consumers.len());
        fields.put("messages_unacknowledged", state.unacked);
        fields.put("messages_unconfirmed", state.unconfirmed);
        fields.put("messages_uncommitted", state.uncommitted);
        fields.put("acks_uncommitted", state.uncommitted_acks);
        stats::put_message_stats(fields, load, &Charts::default());
    }
}

pub(super) struct ConsumerRow {
    report: ConsumerReport,
    connection: Arc<ConnectionReport>,
}

impl Row for ConsumerRow {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.report.stats.name)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        let ConsumerReport { vhost, queue, single_active, stats, .. } = &self.report;
        let connection = &self.connection;
        let mut channels = connection.channels.iter();
        let channel = channels.find_map(|channel| Some((channel.number, channel.state.consumers.get(&stats.id)?)));
        // A protocol without channels is listed as having channel 1.
        let (number, arguments) = channel.unwrap_or((1, const { &Table::new() }));
        fields.put("consumer_tag", &*stats.name);
        fields.put_object("queue", |fields| {
            fields.put("name", &queue.name);
            fields.put("vhost", &**vhost);
        });
        fields.put_object("channel_details", |fields| {
            fields.put("name", format!("{} ({number})", connection.name()));
            fields.put("number", number);
            fields.put("connection_name", connection.name());
            fields.put("user", &connection.user);
            fields.put("client_name", client_name(connection));
            fields.put("protocol", &connection.protocol);
            write_node(fields, connection.node);
            write_peer(fields, connection);
        });
        fields.put("messages_unacknowledged", stats.unacked);
        fields.put("ack_required", !stats.auto_ack);
        fields.put("exclusive", stats.exclusive);
        fields.put("prefetch_count", stats.prefetch);
        fields.put("consumer_timeout", stats.timeout);
        // The stream protocol chooses its own single active consumers.
        let subscription =
            || connection.stream_use.as_ref()?.subscriptions.get(&stats.name.rsplit('-').next()?.parse().ok()?);
        let status = match subscription() {
            Some(subscription) => super::streams::activity_status(subscription),
            None if !stats.active => "waiting",
            None if *single_active => "single_active",
            None => "up",
        };
        fields.put("active", status != "waiting");
        fields.put("activity_status", status);
        fields.put("arguments", AsJson(arguments));
    }
}

/// Leaves out a consumer whose connection has closed, or whose node does not answer.
pub(super) async fn with_channels(caller: &Caller, consumers: Vec<ConsumerReport>) -> Vec<ConsumerRow> {
    let clients = consumers.iter().map(|consumer| consumer.stats.client).collect();
    let connections = caller.admin.connections_of(clients).await;
    let attach = |report: ConsumerReport| {
        Some(ConsumerRow { connection: connections.get(&report.stats.client)?.clone(), report })
    };
    consumers.into_iter().filter_map(attach).collect()
}

/// The connections that the caller may see, among those that the path's vhost and user and the `name` select.
async fn survey(caller: &Caller, name: Option<&str>) -> Result<Survey<ConnectionReport>> {
    let vhost = caller.optional_segment("vhost");
    let may_monitor = caller.require_monitor().is_ok();
    match vhost {
        Some(name) if may_monitor => drop(caller.admin.vhost(name)?),
        Some(_) => caller.vhost().map(drop)?,
        None => {}
    }
    let user = caller.optional_segment("user").or((!may_monitor).then(|| caller.user()));
    if user.is_some_and(|user| !caller.can_see_connections_of(user)) {
        return Ok(Survey::default());
    }
    let [vhost, user, name] = [vhost, user, name].map(|text| text.map(str::to_owned));
    Ok(caller.admin.connections(&ConnectionFilter { vhost, user, name }).await)
}

/// The connections that the path selects and the caller may see. If the path names a connection, it must exist.
pub(super) async fn find(caller: &Caller) -> Result<Survey<ConnectionReport>> {
    let name = caller.optional_segment("name");
    let connections = survey(caller, name).await?;
    if let Some(name) = name.filter(|_| connections.found.is_empty()) {
        connections.require_all_nodes()?;
        return Err(ApiError::not_found(format!("no connection '{name}'")));
    }
    Ok(connections)
}

fn channels_of(connections: Vec<ConnectionReport>) -> impl Iterator<Item = ChannelRow> {
    connections.into_iter().map(Arc::new).flat_map(|connection| {
        (0..connection.channels.len()).map(move |index| ChannelRow { connection: connection.clone(), index })
    })
}

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    let job = caller.begin_job().await?;
    let connections = find(&job).await?.found;
    job.blocking(move |caller| caller.list_response(&connections)).await
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    let job = caller.begin_job().await?;
    job.show(&find(&job).await?.found[0])
}

pub(crate) async fn close(caller: Caller, headers: HeaderMap) -> Result<Response> {
    let reason = headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()));
    let job = caller.begin_job().await?;
    job.require_as_shown(impact::connections::close(&job)).await?;
    let connections = find_to_close(&job).await?;
    job.admin.close_connections(&connections, reason.as_deref().unwrap_or("Closed via management plugin")).await?;
    Ok(job.done(NO_CONTENT, || json!({ "connections": connections.found.len() })))
}

/// Only an administrator closes another user's.
pub(crate) async fn find_to_close(caller: &Caller) -> Result<Survey<ConnectionReport>> {
    let connections = find(caller).await?;
    let mut users = connections.found.iter().map(|it| &*it.user).chain(caller.optional_segment("user"));
    if users.any(|user| user != caller.user()) {
        caller.require_administrator()?;
    }
    Ok(connections)
}

pub(crate) async fn list_channels(caller: Caller) -> Result<Response> {
    let job = caller.begin_job().await?;
    let connections = find(&job).await?.found;
    job.blocking(|caller| caller.list_response(&Vec::from_iter(channels_of(connections)))).await
}

pub(crate) async fn show_channel(caller: Caller) -> Result<Response> {
    let job = caller.begin_job().await?;
    let name = job.segment("channel");
    let missing = || ApiError::not_found(format!("no channel '{name}'"));
    let (connection, _) = name.rsplit_once(" (").ok_or_else(missing)?;
    let connections = survey(&job, Some(connection)).await?;
    let completeness = connections.require_all_nodes();
    let Some(channel) = channels_of(connections.found).find(|channel| channel.name() == name) else {
        return Err(completeness.map_or_else(ApiError::from, |()| missing()));
    };
    let show = move |caller: &Caller| {
        let connection = &channel.connection;
        let mut consumers = caller.admin.consumers(&connection.vhost, None)?;
        // Each node numbers its own consumers, so the id alone does not tell them apart.
        consumers.retain(|ConsumerReport { stats, .. }| {
            stats.client == connection.id && channel.report().state.consumers.contains_key(&stats.id)
        });
        let rows = consumers.into_iter().map(|report| ConsumerRow { report, connection: connection.clone() });
        caller.object(|fields| {
            channel.write(fields);
            fields.put_rows("consumer_details", &Vec::from_iter(rows));
        })
    };
    job.blocking(show).await
}

pub(crate) async fn list_consumers(caller: Caller) -> Result<Response> {
    let job = caller.begin_job().await?;
    let find = |caller: &Caller| caller.collect_from_vhosts(|vhost| caller.admin.consumers(vhost, None));
    let consumers = with_channels(&job, job.blocking(find).await?).await;
    job.blocking(move |caller| caller.list_response(&consumers)).await
}

//! Connections, their channels and their consumers.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use crossdock_core::admin::{ChannelReport, ConnectionReport, ConsumerReport};
use crossdock_core::{Table, Value};

use super::{NO_CONTENT, stats};
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::AsJson;
use crate::listing::{Fields, Row};

pub(super) fn write_reference(fields: &mut Fields<'_>, connection: &ConnectionReport) {
    fields.put("name", connection.name());
    write_peer(fields, connection);
}

fn write_peer(fields: &mut Fields<'_>, connection: &ConnectionReport) {
    fields.put("peer_host", connection.info.peer.address.ip().to_canonical());
    fields.put("peer_port", connection.info.peer.address.port());
}

fn write_owner(fields: &mut Fields<'_>, connection: &ConnectionReport) {
    fields.put("vhost", &*connection.vhost);
    fields.put("user", &connection.user);
    fields.put("node", fields.node);
    fields.put("state", if connection.blocked { "blocked" } else { "running" });
}

impl Row for ConnectionReport {
    fn name(&self) -> Cow<'_, str> {
        format!("{} -> {}", self.info.peer.address, self.info.peer.local_address).into()
    }

    fn write(&self, fields: &mut Fields<'_>) {
        let info = &self.info;
        write_reference(fields, self);
        write_owner(fields, self);
        fields.put("type", "network");
        fields.put("protocol", info.protocol);
        fields.put("host", info.peer.local_address.ip().to_canonical());
        fields.put("port", info.peer.local_address.port());
        fields.put("ssl", info.peer.secure);
        fields.put_some("auth_mechanism", info.mechanism);
        fields.put("connected_at", self.connected_at);
        fields.put("timeout", info.heartbeat);
        fields.put_some("frame_max", info.frame_max);
        fields.put_some("channel_max", info.channel_max);
        fields.put("channels", self.channels.len());
        fields.put_some("user_provided_name", info.properties.get("connection_name").and_then(Value::as_str));
        fields.put_object("client_properties", |fields| {
            for (name, value) in &info.properties {
                fields.put(name, AsJson(value));
            }
            fields.put_some("client_id", info.client_id.as_deref());
        });
        stats::put_bytes(fields, &self.traffic);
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
        stats::put_message_stats(fields, load);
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
            fields.put("node", fields.node);
            write_peer(fields, connection);
        });
        fields.put("ack_required", !stats.auto_ack);
        fields.put("exclusive", stats.exclusive);
        fields.put("prefetch_count", stats.prefetch);
        fields.put("consumer_timeout", stats.timeout);
        fields.put("active", stats.active);
        let status = if *single_active { "single_active" } else { "up" };
        fields.put("activity_status", if stats.active { status } else { "waiting" });
        fields.put("arguments", AsJson(arguments));
    }
}

pub(super) fn with_channels(caller: &Caller, consumers: Vec<ConsumerReport>) -> Vec<ConsumerRow> {
    let mut connections = HashMap::new();
    let attach = |report: ConsumerReport| {
        let id = report.stats.client;
        let connection = connections.entry(id).or_insert_with(|| caller.admin.connection(id).map(Arc::new)).clone()?;
        Some(ConsumerRow { report, connection })
    };
    consumers.into_iter().filter_map(attach).collect()
}

/// The connections that the path selects and the caller may see. If the path names a connection, it must exist.
fn find(caller: &Caller) -> Result<Vec<ConnectionReport>> {
    let vhost = caller.optional_segment("vhost");
    match vhost {
        Some(name) if caller.require_monitor().is_ok() => drop(caller.admin.vhost(name)?),
        Some(_) => caller.vhost().map(drop)?,
        None => {}
    }
    let name = caller.optional_segment("name");
    let user = caller.optional_segment("user");
    let mut connections = caller.admin.connections();
    connections.retain(|found| {
        caller.can_see_connections_of(&found.user)
            && vhost.is_none_or(|vhost| *found.vhost == *vhost)
            && user.is_none_or(|user| found.user == user)
            && name.is_none_or(|name| found.name() == name)
    });
    match name {
        Some(name) if connections.is_empty() => Err(ApiError::not_found(format!("no connection '{name}'"))),
        _ => Ok(connections),
    }
}

fn find_channels(caller: &Caller) -> Result<Vec<ChannelRow>> {
    let channels_of = |connection: Arc<ConnectionReport>| {
        (0..connection.channels.len()).map(move |index| ChannelRow { connection: connection.clone(), index })
    };
    Ok(find(caller)?.into_iter().map(Arc::new).flat_map(channels_of).collect())
}

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    caller.list(find).await
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    caller.run_blocking(|caller| caller.show(&find(caller)?[0])).await
}

pub(crate) async fn close(caller: Caller, headers: HeaderMap) -> Result<StatusCode> {
    let given = headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()).into_owned());
    let close = move |caller: &Caller| {
        for connection in find(caller)? {
            if connection.user != caller.user() {
                caller.require_administrator()?;
            }
            // A connection that has closed meanwhile is no error.
            let _ = caller
                .admin
                .close_connection(connection.id, given.as_deref().unwrap_or("Closed via management plugin"));
        }
        Ok(NO_CONTENT)
    };
    caller.run_blocking(close).await
}

pub(crate) async fn close_all_of_user(caller: Caller, headers: HeaderMap) -> Result<StatusCode> {
    if caller.segment("user") != caller.user() {
        caller.require_administrator()?;
    }
    close(caller, headers).await
}

pub(crate) async fn list_channels(caller: Caller) -> Result<Response> {
    caller.list(find_channels).await
}

pub(crate) async fn show_channel(caller: Caller) -> Result<Response> {
    let show = |caller: &Caller| {
        let name = caller.segment("channel");
        let channel = find_channels(caller)?.into_iter().find(|channel| channel.name() == name);
        let channel = channel.ok_or_else(|| ApiError::not_found(format!("no channel '{name}'")))?;
        let mut consumers = caller.admin.consumers(&channel.connection.vhost, None)?;
        consumers.retain(|consumer| channel.report().state.consumers.contains_key(&consumer.stats.id));
        caller.object(|fields| {
            channel.write(fields);
            fields.put_rows("consumer_details", &with_channels(caller, consumers));
        })
    };
    caller.run_blocking(show).await
}

pub(crate) async fn list_consumers(caller: Caller) -> Result<Response> {
    caller
        .list(|caller| {
            Ok(with_channels(caller, caller.collect_from_vhosts(|vhost| caller.admin.consumers(vhost, None))?))
        })
        .await
}

//! Queues, exchanges, bindings and clients. A column for which crossdock has no figure is empty.

use anyhow::{Result, anyhow};
use serde_json::{Value as Json, json};

use super::Command;
use super::call::{Call, number};
use super::failure::{Exit, fail, refusal};
use super::render::with_fields;
use crate::actions::{clients, links, topology};
use crate::api::is_not_found;
use crate::output::JsonExt;

pub(super) const COMMANDS: &[Command] = &[
    Command("list_queues [column...] [--online] [--offline] [--local]", queues),
    Command("purge_queue <queue>", purge),
    Command("delete_queue <queue> [--if-empty] [--if-unused] [--force]", delete),
    Command("list_exchanges [column...]", exchanges),
    Command("list_bindings [column...]", bindings),
    Command("list_consumers [column...]", consumers),
    Command("list_connections [column...]", connections),
    Command("list_mqtt_connections [column...]", mqtt_connections),
    Command("list_channels [column...]", channels),
    Command("close_connection <pid> <reason>", close),
    Command("close_all_connections <reason> [--global] [--limit=N] [--per-connection-delay=MS]", close_all),
    Command("close_all_user_connections <user> <reason>", close_all_of_user),
    Command("shovel_status", |call| link_status(call, "shovel", &["vhost", "name", "type", "state", "reason"])),
    Command("federation_status", |call| {
        link_status(call, "federation", &["vhost", "upstream", "type", "exchange", "queue", "status", "error"])
    }),
    Command("restart_shovel <name>", |call| {
        links::restart(&call.api, links::Kind::Shovel, call.vhost(), call.name(0)?).map(drop)
    }),
    Command("delete_shovel <name>", |call| call.apply(links::delete(links::Kind::Shovel, call.vhost(), call.name(0)?))),
];

const QUEUE_COLUMNS: &str = "durable auto_delete exclusive arguments type state policy operator_policy \
    effective_policy_definition consumers messages_ready messages_unacknowledged message_bytes message_bytes_ready \
    message_bytes_unacknowledged leader members online delivery_limit pid owner_pid exclusive_consumer_pid \
    exclusive_consumer_tag memory messages_ram messages_ready_ram messages_unacknowledged_ram messages_persistent \
    message_bytes_ram message_bytes_persistent head_message_timestamp disk_reads disk_writes consumer_utilisation \
    consumer_capacity";

const CONNECTION_COLUMNS: &str = "pid name vhost host port ssl protocol auth_mechanism channels timeout frame_max \
    channel_max client_properties connected_at recv_oct send_oct node recv_cnt send_cnt send_pend ssl_protocol \
    ssl_key_exchange ssl_cipher ssl_hash peer_cert_subject peer_cert_issuer peer_cert_validity container_id";

const CHANNEL_COLUMNS: &str = "connection name number vhost state transactional confirm messages_uncommitted \
    acks_uncommitted messages_unconfirmed prefetch_count global_prefetch_count";

/// RabbitMQ lists a vhost that does not exist as an empty one.
fn or_empty(list: Result<Json>) -> Result<Json> {
    list.or_else(|error| if is_not_found(&error) { Ok(json!([])) } else { Err(error) })
}

fn queues(call: &Call) -> Result<()> {
    let columns = call.columns("name messages", QUEUE_COLUMNS)?;
    call.note(format_args!("Timeout: {}.0 seconds ...", call.flags.value("timeout").unwrap_or("60")))?;
    call.banner(format_args!("Listing queues for vhost {}", call.vhost()))?;
    let fields = format!("node,state,{}", columns.join(","));
    let mut rows = with_fields(or_empty(topology::queues(&call.api, Some(call.vhost()), "", "", &fields))?, &[]);
    let [online, offline, local] = ["online", "offline", "local"].map(|flag| call.flags.has(flag));
    if online != offline {
        rows.retain(|row| matches!(row.text("state"), "down" | "minority") == offline);
    }
    if local {
        let node = call.node()?;
        rows.retain(|row| row["node"] == *node);
    }
    call.table(&columns, &rows)
}

fn purge(call: &Call) -> Result<()> {
    call.banner(format_args!("Purging queue '{}' in vhost '{}'", call.name(0)?, call.vhost()))?;
    call.apply(topology::purge(call.vhost(), call.word(0))).map_err(refusal(Exit::Data))
}

fn delete(call: &Call) -> Result<()> {
    call.banner(format_args!("Deleting queue '{}' on vhost '{}'", call.name(0)?, call.vhost()))?;
    let [if_empty, if_unused] = ["if-empty", "if-unused"].map(|flag| call.flags.has(flag));
    let deleted = topology::delete_queue(call.vhost(), call.word(0), if_empty, if_unused).apply(&call.api);
    let messages = deleted.map_err(refusal(Exit::Usage))?.number("messages");
    call.passed(format_args!("Queue was successfully deleted with {messages} ready messages"))
}

fn exchanges(call: &Call) -> Result<()> {
    let columns = call.columns("name type", "durable auto_delete internal arguments policy")?;
    call.banner(format_args!("Listing exchanges for vhost {}", call.vhost()))?;
    call.table(&columns, or_empty(topology::exchanges(&call.api, Some(call.vhost()), None))?.rows())
}

fn bindings(call: &Call) -> Result<()> {
    let columns =
        call.columns("source_name source_kind destination_name destination_kind routing_key arguments", "")?;
    call.banner(format_args!("Listing bindings for vhost {}", call.vhost()))?;
    let copies =
        [("source_name", "/source"), ("destination_name", "/destination"), ("destination_kind", "/destination_type")];
    let mut rows = with_fields(or_empty(topology::all_bindings(&call.api, Some(call.vhost())))?, &copies);
    rows.iter_mut().for_each(|row| row["source_kind"] = "exchange".into());
    call.table(&columns, &rows)
}

/// Stands where RabbitMQ has the id of an Erlang process. Like that, it is one word, which scripts pass on.
fn pid(connection: &Json, channel: &Json) -> Json {
    let ends = connection["connection_name"].as_str().unwrap_or(connection.text("name")).replace(" -> ", "-");
    format!("<{}.{}>", ends.replace(' ', ""), channel.as_u64().unwrap_or(0)).into()
}

fn consumers(call: &Call) -> Result<()> {
    let default = "queue_name channel_pid consumer_tag ack_required prefetch_count active arguments";
    let columns = call.columns(default, "activity_status")?;
    call.banner(format_args!("Listing consumers in vhost {}", call.vhost()))?;
    let list = or_empty(clients::consumers(&call.api, Some(call.vhost())))?;
    let mut rows = with_fields(list, &[("queue_name", "/queue/name")]);
    for row in &mut rows {
        row["channel_pid"] = pid(&row["channel_details"], &row["channel_details"]["number"]);
    }
    call.table(&columns, &rows)
}

fn open_connections(call: &Call, vhost: Option<&str>) -> Result<Vec<Json>> {
    let copies = [("client_id", "/client_properties/client_id"), ("conn_name", "/name")];
    let mut rows = with_fields(or_empty(clients::open(&call.api, "connections", vhost, None))?, &copies);
    rows.iter_mut().for_each(|row| row["pid"] = pid(row, &Json::Null));
    Ok(rows)
}

fn connections(call: &Call) -> Result<()> {
    let columns = call.columns("user peer_host peer_port state", CONNECTION_COLUMNS)?;
    call.banner("Listing connections")?;
    call.table(&columns, &open_connections(call, None)?)
}

fn mqtt_connections(call: &Call) -> Result<()> {
    let columns = call.columns("client_id conn_name", "user vhost host port peer_host peer_port protocol ssl state")?;
    call.banner("Listing MQTT connections")?;
    let mut rows = open_connections(call, None)?;
    rows.retain(|row| row.text("protocol").contains("MQTT"));
    call.table(&columns, &rows)
}

fn channels(call: &Call) -> Result<()> {
    let columns = call.columns("pid user consumer_count messages_unacknowledged", CHANNEL_COLUMNS)?;
    call.banner("Listing channels")?;
    let mut rows = with_fields(clients::open(&call.api, "channels", None, None)?, &[]);
    for row in &mut rows {
        row["pid"] = pid(&row["connection_details"], &row["number"]);
        row["connection"] = pid(&row["connection_details"], &Json::Null);
    }
    call.table(&columns, &rows)
}

fn close(call: &Call) -> Result<()> {
    let given = call.name(0)?;
    call.banner(format_args!("Closing connection {given}, reason: {}", call.word(1)))?;
    let found = open_connections(call, None)?.into_iter().find(|it| it["pid"] == given || it["name"] == given);
    call.apply(clients::close(&found.ok_or_else(|| anyhow!("there is no connection {given}"))?, call.word(1)))
}

fn close_all(call: &Call) -> Result<()> {
    let option = |name| number::<u64>(format_args!("--{name}"), call.flags.value(name).unwrap_or("0"));
    let (limit, delay) = (option("limit")?, std::time::Duration::from_millis(option("per-connection-delay")?));
    if call.flags.has("global") && call.flags.has("vhost") {
        return Err(fail(Exit::Usage, "--global and --vhost exclude each other"));
    }
    // As in RabbitMQ, these are the connections of this node alone.
    let (vhost, node) = ((!call.flags.has("global")).then(|| call.vhost()), call.node()?);
    let mut rows = open_connections(call, vhost)?;
    rows.retain(|row| row["node"] == *node);
    if limit > 0 {
        rows.truncate(limit as usize);
    }
    call.banner(format_args!("Closing connections to node {node}, reason: {}", call.word(0)))?;
    for row in &rows {
        call.apply_if_found(clients::close(row, call.word(0)))?;
        std::thread::sleep(delay);
    }
    call.passed(format_args!("Closed {} connections", rows.len()))
}

fn close_all_of_user(call: &Call) -> Result<()> {
    call.banner(format_args!("Closing connections of user {}, reason: {}", call.name(0)?, call.word(1)))?;
    call.apply(clients::close_all_of(call.word(0), call.word(1)))
}

fn link_status(call: &Call, kind: &str, columns: &[&str]) -> Result<()> {
    call.banner(format_args!("Listing {kind} links"))?;
    let mut rows = with_fields(links::links(&call.api, call.flags.value("vhost"))?, &[]);
    rows.retain(|row| row["kind"] == kind);
    call.table(columns, &rows)
}

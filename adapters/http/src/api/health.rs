//! Health checks. A check that fails answers 503.

use std::time::{Duration, SystemTime};

use axum::Extension;
use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::admin::{Admin, Alarm, ClientTotals, Pattern};
use serde_json::{Value as Json, json};

use super::cluster::name_or_own;
use crate::caller::Caller;
use crate::connection::Context;
use crate::error::{ApiError, Result};
use crate::json;

fn check_response(failure: Option<&str>, mut details: Json) -> Result<Response> {
    details["status"] = if failure.is_some() { "failed" } else { "ok" }.into();
    if let Some(reason) = failure {
        details["reason"] = reason.into();
    }
    let mut response = json::response(&details);
    *response.status_mut() = failure.map_or(StatusCode::OK, |_| StatusCode::SERVICE_UNAVAILABLE);
    Ok(response)
}

/// Covers the nodes that answer. A node that is down is no alarm, as in RabbitMQ.
pub(crate) async fn alarms(caller: Caller) -> Result<Response> {
    let raised = caller.admin.alarms().await.found;
    check_alarms(&caller, raised, "There are alarms in effect in the cluster")
}

/// Covers the node in the path, or else this one.
pub(crate) async fn local_alarms(caller: Caller) -> Result<Response> {
    let node = super::nodes::in_path(&caller)?;
    match caller.admin.alarms_of(node).await {
        Ok(raised) => {
            let raised = raised.into_iter().map(|alarm| (node, alarm)).collect();
            check_alarms(&caller, raised, "There are alarms in effect on the node")
        }
        Err(error) => check_response(Some(&error.to_string()), json!({})),
    }
}

fn check_alarms(caller: &Caller, raised: Vec<(Option<u8>, Alarm)>, failure: &str) -> Result<Response> {
    if raised.is_empty() {
        return check_response(None, json!({}));
    }
    let alarms = raised.into_iter().map(|(node, alarm)| {
        let resource = match alarm {
            Alarm::Disk => "disk",
            Alarm::Memory => "memory",
        };
        json!({ "node": name_or_own(node, &caller.node.name), "resource": resource })
    });
    check_response(Some(failure), json!({ "alarms": alarms.collect::<Json>() }))
}

/// Needs no login, since readiness probes have none.
pub(crate) async fn in_service(Extension(context): Extension<Context>) -> Result<Response> {
    check_in_service(&context.broker.admin())
}

pub(crate) async fn aliveness(caller: Caller) -> Result<Response> {
    caller.vhost()?;
    check_in_service(&caller.admin)
}

fn check_in_service(admin: &Admin) -> Result<Response> {
    let node = admin.node();
    let reason = if node.is_cut_off { "the node reaches no majority of its cluster" } else { "the broker is stopping" };
    check_response(node.is_stopping.then_some(reason), json!({}))
}

pub(crate) async fn leaders(caller: Caller) -> Result<Response> {
    let check = |caller: &Caller| {
        let pattern = Pattern::new("pattern", caller.segment("pattern"))?;
        let mut queues = super::queues::find_all(caller)?;
        queues.retain(|queue| {
            queue.replicas.as_ref().is_some_and(|it| it.leader.is_none()) && pattern.matches(&queue.spec.name)
        });
        if queues.is_empty() {
            return check_response(None, json!({}));
        }
        let queues =
            queues.iter().map(|it| json!({ "name": it.spec.name, "virtual_host": &*it.vhost, "type": it.kind }));
        check_response(Some("Some queues have no leader"), json!({ "queues": queues.collect::<Json>() }))
    };
    caller.run_blocking(check).await
}

pub(crate) async fn certificate_expiration(caller: Caller) -> Result<Response> {
    caller.run_blocking(check_certificate).await
}

fn check_certificate(caller: &Caller) -> Result<Response> {
    let within: u16 =
        caller.segment("within").parse().map_err(|_| ApiError::bad_request("the period must be a whole number"))?;
    let days = match caller.segment("unit") {
        "days" => 1,
        "weeks" => 7,
        "months" => 30,
        "years" => 365,
        _ => return Err(ApiError::bad_request("the unit must be days, weeks, months or years")),
    };
    let horizon = SystemTime::now() + Duration::from_secs(u64::from(within) * days * 86_400);
    let expiry = caller.node.certificate.as_ref().map_or(Ok(None), |certificate| certificate.expiry());
    let expiry = expiry.map_err(|error| ApiError::unavailable(format!("the certificate cannot be read: {error:#}")))?;
    let Some(expiry) = expiry.filter(|&expiry| expiry < horizon) else {
        return check_response(None, json!({}));
    };
    let listeners = caller.node.listeners.read();
    let expired = listeners.iter().filter(|listener| listener.tls).map(|listener| {
        let date = humantime::format_rfc3339_seconds(expiry).to_string();
        json!({
            "node": caller.node.name, "protocol": listener.protocol(), "port": listener.address.port(),
            "certfile_expires_on": [date],
        })
    });
    check_response(Some("Certificates expiring"), json!({ "expired": expired.collect::<Json>() }))
}

pub(crate) async fn quorum_critical(caller: Caller) -> Result<Response> {
    if caller.admin.cluster().nodes.len() <= 1 {
        return check_response(None, json!({ "reason": "single node cluster" }));
    }
    match super::cluster::critical_groups(&caller) {
        none if none.is_empty() => check_response(None, json!({})),
        groups => check_response(
            Some("some queues would lose their majority if this node stopped"),
            json!({ "groups": groups }),
        ),
    }
}

pub(crate) async fn vhosts(caller: Caller) -> Result<Response> {
    let check = |caller: &Caller| {
        let mut reports = caller.admin.vhost_reports(&ClientTotals::default(), |name| caller.can_monitor_vhost(name));
        reports.retain(|report| !report.faulty_queues.is_empty());
        let names: Vec<_> = reports.iter().map(|report| &report.spec.name).collect();
        if names.is_empty() {
            return check_response(None, json!({}));
        }
        check_response(
            Some("Some virtual hosts have queues with messages that cannot be read"),
            json!({ "virtual-hosts": names }),
        )
    };
    caller.run_blocking(check).await
}

pub(crate) async fn port_listener(caller: Caller) -> Result<Response> {
    let port: u16 =
        caller.segment("port").parse().map_err(|_| ApiError::bad_request("a port is a number up to 65535"))?;
    let ports: Vec<_> = caller.node.listeners.read().iter().map(|listener| listener.address.port()).collect();
    if ports.contains(&port) {
        return check_response(None, json!({ "port": port }));
    }
    check_response(Some("No active listener"), json!({ "missing": port, "ports": ports }))
}

pub(crate) async fn protocol_listener(caller: Caller) -> Result<Response> {
    let active: Vec<_> = caller.node.listeners.read().iter().map(|listener| listener.protocol()).collect();
    let asked = caller.segment("protocols").to_lowercase();
    let wanted: Vec<_> = asked.split(',').map(|name| listener_name(name.trim())).collect();
    let missing: Vec<_> = wanted.iter().filter(|name| !active.iter().any(|active| active == *name)).collect();
    if missing.is_empty() {
        return check_response(None, json!({ "protocols": wanted }));
    }
    check_response(Some("No active listener"), json!({ "missing": missing, "protocols": active }))
}

/// The listener's name for each of the spellings that RabbitMQ accepts.
fn listener_name(given: &str) -> &str {
    match given {
        "amqp091" | "amqp0.9.1" | "amqp0-9-1" | "amqp0_9_1" | "amqp10" | "amqp1.0" | "amqp1-0" | "amqp1_0" => "amqp",
        "streams" | "stream+ssl" | "stream+tls" => "stream/ssl",
        "amqps" | "amqp+ssl" | "amqp+tls" => "amqp/ssl",
        "mqtt311" | "mqtt3.1.1" | "mqtt5" => "mqtt",
        "mqtts" | "mqtt+ssl" | "mqtt+tls" => "mqtt/ssl",
        "stomps" | "stomp+ssl" | "stomp+tls" => "stomp/ssl",
        "web-mqtt" | "webmqtt" => "http/web-mqtt",
        "web-stomp" | "webstomp" => "http/web-stomp",
        "management" | "http-api" | "http_api" => "http",
        "prometheus" => "http/prometheus",
        other => other,
    }
}

//! Bindings, and RabbitMQ's properties key, by which a path names one of them.

use std::borrow::Cow;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::{IntoResponse, Response};
use crossdock_core::{Binding, Destination, Table};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use twox_hash::XxHash3_64;

use super::NO_CONTENT;
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::{self, AsJson};
use crate::listing::{Fields, Row};

const ESCAPE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub(crate) struct BindingRow {
    pub vhost: Arc<str>,
    pub binding: Arc<Binding>,
}

pub(crate) fn parse(source: &str, destination: Destination, body: &JsonObject) -> Result<Binding> {
    let key = body.text("routing_key")?.unwrap_or_default().to_owned();
    Ok(Binding { source: source.to_owned(), destination, key, arguments: body.table("arguments")? })
}

pub(crate) fn write_spec(fields: &mut Fields<'_>, binding: &Binding) {
    fields.put("source", &binding.source);
    fields.put("destination", binding.destination.name());
    fields.put("destination_type", if let Destination::Queue(_) = binding.destination { "queue" } else { "exchange" });
    fields.put("routing_key", &binding.key);
    fields.put("arguments", AsJson(&binding.arguments));
}

impl Row for BindingRow {
    fn name(&self) -> Cow<'_, str> {
        self.binding.destination.name().into()
    }

    fn write(&self, fields: &mut Fields<'_>) {
        write_spec(fields, &self.binding);
        fields.put("vhost", &*self.vhost);
        fields.put("properties_key", properties_key(&self.binding));
    }
}

/// Identifies a binding among those with the same source and destination: the escaped routing key, then `~` and a hash
/// of any arguments.
fn properties_key(binding: &Binding) -> String {
    let key = utf8_percent_encode(&binding.key, ESCAPE_SET).to_string().replace("%20", "+");
    match hash(&binding.arguments) {
        hash if hash.is_empty() && !key.is_empty() => key,
        hash => format!("{key}~{hash}"),
    }
}

fn hash(arguments: &Table) -> String {
    if arguments.is_empty() {
        return String::new();
    }
    let mut encoded = Vec::new();
    json::write(&AsJson(arguments), &mut encoded);
    format!("{:016x}", XxHash3_64::oneshot(&encoded))
}

/// Whether `given` is this binding's properties key. Some clients escape the key again in a path, and some do not.
fn is_named(binding: &Binding, given: &str) -> bool {
    let (key, given_hash) = given.rsplit_once('~').unwrap_or((given, ""));
    let is_key = |key: &str| key == binding.key || percent_decode_str(&key.replace('+', " ")).eq(binding.key.bytes());
    (is_key(key) && given_hash == hash(&binding.arguments)) || (given == binding.key && binding.arguments.is_empty())
}

/// The binding by which the default exchange reaches a queue.
fn implicit(queue: &str) -> Arc<Binding> {
    let destination = Destination::Queue(queue.to_owned());
    Arc::new(Binding { source: String::new(), destination, key: queue.to_owned(), arguments: Table::new() })
}

fn all_implicit(caller: &Caller, vhost: &str) -> crossdock_core::Result<Vec<Arc<Binding>>> {
    Ok(caller.admin.queues(vhost)?.iter().map(|queue| implicit(&queue.spec.name)).collect())
}

pub(crate) fn in_order(vhost: &str, mut bindings: Vec<Arc<Binding>>) -> Vec<BindingRow> {
    fn order(binding: &Binding) -> (&str, &str, &str) {
        (&binding.source, binding.destination.name(), &binding.key)
    }
    bindings.sort_unstable_by(|a, b| order(a).cmp(&order(b)).then_with(|| hash(&a.arguments).cmp(&hash(&b.arguments))));
    let vhost = Arc::<str>::from(vhost);
    bindings.into_iter().map(|binding| BindingRow { vhost: vhost.clone(), binding }).collect()
}

/// The bindings to a destination. One that does not exist has none, as in RabbitMQ.
fn find_to(caller: &Caller, destination: &Destination) -> Result<Vec<BindingRow>> {
    let vhost = caller.vhost()?;
    let mut bindings = caller.admin.bindings_to(vhost, destination).unwrap_or_default();
    if let Destination::Queue(name) = destination
        && caller.admin.queue(vhost, name).is_ok()
    {
        bindings.push(implicit(name));
    }
    Ok(in_order(vhost, bindings))
}

fn destination(caller: &Caller) -> Result<Destination> {
    match caller.segment("kind") {
        "q" => Ok(Destination::Queue(caller.segment("name").to_owned())),
        "e" => Ok(Destination::Exchange(caller.exchange("name").to_owned())),
        _ => Err(ApiError::not_found("a binding leads to /q/NAME or to /e/NAME")),
    }
}

fn find_between(caller: &Caller) -> Result<Vec<BindingRow>> {
    let mut found = find_to(caller, &destination(caller)?)?;
    let source = caller.exchange("source");
    found.retain(|bound| bound.binding.source == source);
    Ok(found)
}

fn find_one(caller: &Caller) -> Result<BindingRow> {
    let mut found = find_between(caller)?;
    let given = caller.segment("key");
    let exact = found.iter().position(|bound| properties_key(&bound.binding) == given);
    let place = exact.or_else(|| found.iter().position(|bound| is_named(&bound.binding, given)));
    Ok(found
        .swap_remove(place.ok_or_else(|| ApiError::not_found(format!("no binding with properties key '{given}'")))?))
}

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    let find = |caller: &Caller| {
        caller.collect_from_vhosts(|vhost| {
            Ok(in_order(vhost, [all_implicit(caller, vhost)?, caller.admin.bindings(vhost)?].concat()))
        })
    };
    caller.list(find).await
}

pub(crate) async fn from_exchange(caller: Caller) -> Result<Response> {
    let find = |caller: &Caller| match (caller.vhost()?, caller.exchange("name")) {
        (vhost, "") => Ok(in_order(vhost, all_implicit(caller, vhost)?)),
        (vhost, name) => Ok(in_order(vhost, caller.admin.bindings_from(vhost, name).unwrap_or_default())),
    };
    caller.list(find).await
}

pub(crate) async fn to_exchange(caller: Caller) -> Result<Response> {
    caller.list(|caller| find_to(caller, &Destination::Exchange(caller.exchange("name").to_owned()))).await
}

pub(crate) async fn to_queue(caller: Caller) -> Result<Response> {
    caller.list(|caller| find_to(caller, &Destination::Queue(caller.segment("name").to_owned()))).await
}

pub(crate) async fn between(caller: Caller) -> Result<Response> {
    caller.list(find_between).await
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    caller.run_blocking(|caller| caller.show(&find_one(caller)?)).await
}

pub(crate) async fn bind(caller: Caller, body: JsonObject) -> Result<Response> {
    let binding = parse(caller.exchange("source"), destination(&caller)?, &body)?;
    let [name, key] = [caller.segment("name"), &properties_key(&binding)]
        .map(|segment| utf8_percent_encode(segment, ESCAPE_SET).to_string().replace("%7E", "~"));
    let mut client = caller.client()?;
    client.bind(client.with_names(binding)).await?;
    Ok((StatusCode::CREATED, [(LOCATION, format!("{name}/{key}"))]).into_response())
}

pub(crate) async fn unbind(caller: Caller) -> Result<StatusCode> {
    let mut client = caller.client()?;
    client.unbind(Arc::unwrap_or_clone(caller.run_blocking(find_one).await?.binding)).await?;
    Ok(NO_CONTENT)
}

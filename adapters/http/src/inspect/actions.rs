//! Deleting, moving and redriving selected messages.

use axum::response::Response;
use crossdock_core::inspect::{Action, Selection, SkipReason};

use super::query;
use crate::api::properties::short_text;
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::{ApiError, Result};

pub(super) async fn count(caller: Caller, body: JsonObject) -> Result<Response> {
    let query = query::parse(&body, &["all"], usize::MAX)?;
    let counted = caller.client()?.messages().count(query::source(&caller), query).await?;
    caller.object(|fields| {
        fields.put("matched", counted.matched);
        fields.put("scanned", counted.scanned);
        fields.put("next", counted.next.as_ref().map(ToString::to_string));
        fields.put("as_of", counted.as_of.to_string());
    })
}

pub(super) async fn delete(caller: Caller, body: JsonObject) -> Result<Response> {
    apply(caller, &body, &["all"], Action::Delete).await
}

pub(super) async fn redrive(caller: Caller, body: JsonObject) -> Result<Response> {
    apply(caller, &body, &["all"], Action::Redrive).await
}

pub(super) async fn move_to(caller: Caller, body: JsonObject) -> Result<Response> {
    let routing_key = body.text("routing_key")?.map(|key| short_text("routing_key", key)).transpose()?;
    let routing_key = routing_key.map(str::to_owned);
    let action = match (body.text("to_queue")?, body.text("to_exchange")?) {
        (Some(queue), None) => Action::MoveToQueue { queue: queue.into(), routing_key },
        (None, Some("amq.default")) => Action::MoveToExchange { exchange: String::new(), routing_key },
        (None, Some(exchange)) => Action::MoveToExchange { exchange: exchange.into(), routing_key },
        _ => return Err(ApiError::bad_request("give either 'to_queue' or 'to_exchange'")),
    };
    apply(caller, &body, &["all", "to_queue", "to_exchange", "routing_key"], action).await
}

async fn apply(caller: Caller, body: &JsonObject, own_fields: &[&str], action: Action) -> Result<Response> {
    let mut client = caller.client()?;
    if caller.query_names().next().is_some() {
        return Err(ApiError::bad_request("this request takes its fields in the body, not in the query"));
    }
    let query = query::parse(body, own_fields, usize::MAX)?;
    if query.selection == Selection::default() && query.last.is_none() && body.flag("all")? != Some(true) {
        let error =
            "choose messages by positions, since, message_id, header, sql, text or search, or say \"all\": true";
        return Err(ApiError::bad_request(error));
    }
    let result = client.messages().apply_action(query::source(&caller), query, &action).await?;
    caller.object(|fields| {
        fields.put("done", result.done);
        fields.put("scanned", result.scanned);
        fields.put_object("skipped", |fields| {
            for reason in SkipReason::ALL {
                fields.put(name_of(reason), result.skipped(reason));
            }
        });
        fields.put("next", result.next.as_ref().map(ToString::to_string));
    })
}

fn name_of(skip: SkipReason) -> &'static str {
    match skip {
        SkipReason::Unacked => "unacked",
        SkipReason::Gone => "gone",
        SkipReason::NoOrigin => "no_origin",
        SkipReason::Unroutable => "unroutable",
        SkipReason::Refused => "refused",
        SkipReason::Forbidden => "forbidden",
        SkipReason::Damaged => "damaged",
    }
}

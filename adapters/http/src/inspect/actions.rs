//! Deleting, moving and redriving chosen messages.

use axum::response::Response;
use crossdock_core::inspect::{Action, Selection, SkipReason};

use super::query;
use crate::api::properties::short_text;
use crate::body::Object;
use crate::caller::Caller;
use crate::problem::{Problem, Result};

pub(super) async fn delete(caller: Caller, body: Object) -> Result<Response> {
    act(caller, &body, &["all"], Action::Delete).await
}

pub(super) async fn redrive(caller: Caller, body: Object) -> Result<Response> {
    act(caller, &body, &["all"], Action::Redrive).await
}

pub(super) async fn relocate(caller: Caller, body: Object) -> Result<Response> {
    let routing_key = body.text("routing_key")?.map(|key| short_text("routing_key", key)).transpose()?;
    let routing_key = routing_key.map(str::to_owned);
    let action = match (body.text("to_queue")?, body.text("to_exchange")?) {
        (Some(queue), None) => Action::MoveToQueue { queue: queue.into(), routing_key },
        (None, Some("amq.default")) => Action::MoveToExchange { exchange: String::new(), routing_key },
        (None, Some(exchange)) => Action::MoveToExchange { exchange: exchange.into(), routing_key },
        _ => return Err(Problem::bad("give either 'to_queue' or 'to_exchange'")),
    };
    act(caller, &body, &["all", "to_queue", "to_exchange", "routing_key"], action).await
}

async fn act(caller: Caller, body: &Object, own_fields: &[&str], action: Action) -> Result<Response> {
    let mut client = caller.client()?;
    if caller.query_names().next().is_some() {
        return Err(Problem::bad("this request takes its fields in the body, not in the query"));
    }
    let query = query::parse(body, own_fields, usize::MAX)?;
    if query.selection == Selection::default() && query.last.is_none() && body.flag("all")? != Some(true) {
        let problem = "choose messages by positions, since, message_id, header, sql or text, or say \"all\": true";
        return Err(Problem::bad(problem));
    }
    let acted = client.apply_action(query::source(&caller), query, &action).await?;
    caller.object(|fields| {
        fields.put("done", acted.done);
        fields.put("scanned", acted.scanned);
        fields.put_object("skipped", |fields| {
            SkipReason::ALL.into_iter().for_each(|why| fields.put(name_of(why), acted.skipped(why)));
        });
        fields.put("next", acted.next.as_ref().map(ToString::to_string));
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

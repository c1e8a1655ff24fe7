//! Explaining where a message would be routed, without publishing it.

use axum::response::Response;
use crossdock_core::admin::{BindingMatch, RouteStep};
use crossdock_core::{Destination, Draft};
use serde_json::{Value as Json, json};

use crate::api::properties::{self, short_text};
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::Result;
use crate::json::AsJson;

pub(super) async fn explain(caller: Caller, body: JsonObject) -> Result<Response> {
    let explain = move |caller: &Caller| {
        let key = short_text("routing_key", body.text("routing_key")?.unwrap_or_default())?;
        let given = properties::parse(&body.object("properties")?)?;
        let encoded = given.properties.encode();
        let mut draft = Draft::new(caller.exchange("name").as_bytes(), key.as_bytes(), b"");
        draft.properties = &encoded;
        draft.annotations = given.annotations.as_ref();
        let route = caller.admin.explain(caller.vhost()?, &draft)?;
        let refusal = caller.client().and_then(|mut client| Ok(client.check_publish(&draft)?)).err();
        caller.object(|fields| {
            fields.put("refusal", refusal.map(|error| error.reason));
            fields.put("queues", &route.queues);
            fields.put("steps", route.steps.iter().map(describe_step).collect::<Json>());
            let warnings = route.warnings.iter().map(|(queue, reason)| json!({ "queue": queue, "reason": reason }));
            fields.put("warnings", warnings.collect::<Json>());
        })
    };
    caller.run_blocking(explain).await
}

fn describe_step(step: &RouteStep) -> Json {
    json!({
        "exchange": step.exchange.name,
        "type": step.exchange.kind,
        "note": (!step.notes.is_empty()).then(|| step.notes.join(" ")),
        "alternate": step.alternate,
        "bindings": step.bindings.iter().map(describe_binding).collect::<Json>(),
        "bindings_omitted": step.bindings_omitted,
    })
}

fn describe_binding(BindingMatch { binding, matched, reason, .. }: &BindingMatch) -> Json {
    let (destination, kind) = match &binding.destination {
        Destination::Queue(name) => (name, "queue"),
        Destination::Exchange(name) => (name, "exchange"),
    };
    json!({
        "destination": destination,
        "destination_type": kind,
        "routing_key": binding.key,
        "arguments": AsJson(&binding.arguments),
        "matched": matched,
        "reason": reason,
    })
}

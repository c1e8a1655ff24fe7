//! The connections of the stream protocol, with their publishers and consumers.

use std::borrow::Cow;
use std::sync::Arc;

use axum::response::Response;
use crossdock_core::admin::ConnectionReport;
use crossdock_core::streams::{StreamPublisher, StreamSubscription};

use super::cluster::write_node;
use super::connections::{self, write_reference};
use crate::caller::Caller;
use crate::error::Result;
use crate::listing::{Fields, Row};

/// A publisher or a subscription, with the number that its client has given it.
struct Member<T> {
    connection: Arc<ConnectionReport>,
    id: u8,
    it: T,
}

impl<T> Member<T> {
    fn write_owners(&self, fields: &mut Fields<'_>, stream: &str) {
        fields.put_object("queue", |fields| {
            fields.put("name", stream);
            fields.put("vhost", &*self.connection.vhost);
        });
        fields.put_object("connection_details", |fields| {
            write_reference(fields, &self.connection);
            fields.put("user", &self.connection.user);
            write_node(fields, self.connection.node);
        });
    }
}

impl Row for Member<StreamPublisher> {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.it.stream)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        self.write_owners(fields, &self.it.stream);
        fields.put("publisher_id", self.id);
        fields.put("reference", &self.it.name);
        fields.put("published", self.it.published);
        fields.put("confirmed", self.it.confirmed);
        fields.put("errored", self.it.refused);
    }
}

impl Row for Member<StreamSubscription> {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.it.stream)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        let StreamSubscription { stream, properties, is_active, credit, consumed, offset, lag, .. } = &self.it;
        self.write_owners(fields, stream);
        fields.put("subscription_id", self.id);
        fields.put("credits", credit);
        fields.put("consumed", consumed);
        fields.put("offset", offset.unwrap_or(0));
        fields.put("offset_lag", lag);
        fields.put("active", is_active);
        fields.put("activity_status", activity_status(&self.it));
        fields.put("properties", properties);
    }
}

pub(super) fn activity_status(subscription: &StreamSubscription) -> &'static str {
    match subscription.is_active {
        false => "waiting",
        true if subscription.properties.contains_key("single-active-consumer") => "single_active",
        true => "up",
    }
}

async fn find(caller: &Caller) -> Result<Vec<ConnectionReport>> {
    let mut found = connections::find(caller).await?.found;
    found.retain(|connection| connection.stream_use.is_some());
    Ok(found)
}

pub(crate) async fn list_connections(caller: Caller) -> Result<Response> {
    let job = caller.begin_job().await?;
    let connections = find(&job).await?;
    job.blocking(move |caller| caller.list_response(&connections)).await
}

type Numbered<T> = Vec<(u8, T)>;

/// Lists what `select` finds in each connection, for the path's stream if it names one.
async fn list<T: Send + 'static>(
    caller: Caller,
    select: fn(&ConnectionReport) -> Option<Numbered<T>>,
) -> Result<Response>
where
    Member<T>: Row,
{
    let job = caller.begin_job().await?;
    let connections = find(&job).await?;
    let list = move |caller: &Caller| {
        let mut rows = Vec::new();
        for connection in connections.into_iter().map(Arc::new) {
            let members = select(&connection).into_iter().flatten();
            rows.extend(members.map(|(id, it)| Member { connection: connection.clone(), id, it }));
        }
        rows.retain(|row| caller.optional_segment("stream").is_none_or(|stream| row.name() == stream));
        caller.list_response(&rows)
    };
    job.blocking(list).await
}

pub(crate) async fn list_publishers(caller: Caller) -> Result<Response> {
    list(caller, |connection| Some(connection.stream_use.as_ref()?.publishers.clone().into_iter().collect())).await
}

pub(crate) async fn list_consumers(caller: Caller) -> Result<Response> {
    list(caller, |connection| Some(connection.stream_use.as_ref()?.subscriptions.clone().into_iter().collect())).await
}

/// RabbitMQ lists the named publishers too. Here only hashes of their names are kept.
pub(crate) async fn tracking(caller: Caller) -> Result<Response> {
    let offsets = caller.unrestricted_client()?.streams().stored_offsets(caller.segment("name")).await?;
    caller.show(&serde_json::json!({ "offsets": serde_json::Value::from_iter(offsets) }))
}

use std::borrow::Cow;
use std::collections::HashSet;

use axum::response::Response;
use crossdock_core::Destination;
use crossdock_core::admin::QueueReport;

use crate::http::api::{bindings, exchanges, overview, parameters, permissions, policies, queues, users};
use crate::http::caller::Caller;
use crate::http::json::Plain;
use crate::http::listing::{Fields, Row};
use crate::http::problem::Result;

/// Writes an entry of a file in place of its row in a listing.
struct Entry<F>(F);

impl<F: Fn(&mut Fields<'_>)> Row for Entry<F> {
    fn name(&self) -> Cow<'_, str> {
        Cow::default()
    }

    fn write(&self, fields: &mut Fields<'_>) {
        self.0(fields);
    }
}

fn put_entries<T>(fields: &mut Fields<'_>, name: &str, items: &[T], write: impl Fn(&mut Fields<'_>, &T)) {
    let write = &write;
    let entries: Vec<_> = items.iter().map(|item| Entry(move |fields: &mut Fields<'_>| write(fields, item))).collect();
    fields.put_rows(name, &entries);
}

pub(crate) async fn export(caller: Caller) -> Result<Response> {
    caller.require_administrator()?;
    caller.heavy(write_file).await
}

fn write_file(caller: &Caller) -> Result<Response> {
    let is_whole = caller.optional("vhost").is_none();
    let put_vhost = |fields: &mut Fields<'_>, vhost: &str| fields.put_some("vhost", is_whole.then_some(vhost));

    // Bindings come first and are weeded last, so that none is left whose end was made or deleted meanwhile.
    let mut bindings = caller.gather(|vhost| Ok(bindings::in_order(vhost, caller.admin.bindings(vhost)?)))?;
    let (mut queues, mut exchanges) = (queues::find_all(caller)?, exchanges::find_all(caller)?);
    queues.retain(|queue| !queue.spec.exclusive);
    let queue_names: HashSet<_> = queues.iter().map(|queue| (&*queue.vhost, &*queue.spec.name)).collect();
    let exchange_names: HashSet<_> = exchanges.iter().map(|found| (&*found.vhost, &*found.spec.name)).collect();
    bindings.retain(|bound| {
        let ends = if let Destination::Queue(_) = bound.binding.destination { &queue_names } else { &exchange_names };
        ends.contains(&(&*bound.vhost, bound.binding.destination.name()))
            && exchange_names.contains(&(&*bound.vhost, &*bound.binding.source))
    });
    exchanges.retain(|exchange| !exchanges::is_built_in(&exchange.spec.name));

    let (permissions, topic_permissions) = (permissions::find(caller)?, permissions::find_topics(caller)?);
    let (parameters, policies) = (parameters::find(caller)?, policies::find_all(caller, false)?);
    caller.object(|fields| {
        overview::write_versions(fields);
        if is_whole {
            fields.put_rows("users", &users::describe_all(&caller.admin));
            fields.put_rows("vhosts", &caller.admin.vhosts());
            fields.put_rows("permissions", &permissions);
            fields.put_rows("topic_permissions", &topic_permissions);
            fields.put_rows("global_parameters", &caller.admin.parameters());
        }
        fields.put_rows("parameters", &parameters);
        put_entries(fields, "policies", &policies, |fields, policy| {
            put_vhost(fields, &policy.vhost);
            fields.put("name", &policy.name);
            policies::write_rule(fields, policy);
        });
        put_entries(fields, "queues", &queues, |fields, queue| {
            put_vhost(fields, &queue.vhost);
            write_queue(fields, queue);
        });
        put_entries(fields, "exchanges", &exchanges, |fields, exchange| {
            put_vhost(fields, &exchange.vhost);
            exchanges::write_spec(fields, &exchange.spec);
        });
        put_entries(fields, "bindings", &bindings, |fields, bound| {
            put_vhost(fields, &bound.vhost);
            bindings::write_spec(fields, &bound.binding);
        });
    })
}

/// The type is always spelt out, so that another vhost's default cannot change it.
fn write_queue(fields: &mut Fields<'_>, queue: &QueueReport) {
    queues::write_spec(fields, queue);
    let mut arguments = queue.spec.arguments.clone();
    arguments.insert("x-queue-type".into(), queue.kind.into());
    fields.put("arguments", Plain(&arguments));
}

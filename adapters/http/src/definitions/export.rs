//! Writing a definitions file.

use std::borrow::Cow;
use std::collections::HashSet;

use axum::response::Response;
use crossdock_core::admin::{Admin, GroupSpec, QueueReport};
use crossdock_core::{Destination, ErrorKind};
use serde_json::Value as Json;

use crate::api::{bindings, exchanges, groups, overview, parameters, permissions, policies, queues, users};
use crate::caller::Caller;
use crate::error::Result;
use crate::json::AsJson;
use crate::listing::{Fields, Row};

/// A row that is written by a closure, because an entry in a file has other fields than the same object in a listing.
struct FileEntry<F>(F);

impl<F: Fn(&mut Fields<'_>)> Row for FileEntry<F> {
    fn name(&self) -> Cow<'_, str> {
        Cow::default()
    }

    fn write(&self, fields: &mut Fields<'_>) {
        self.0(fields);
    }
}

fn put_entries<T>(fields: &mut Fields<'_>, name: &str, items: &[T], write: impl Fn(&mut Fields<'_>, &T)) {
    let write = &write;
    let entries: Vec<_> =
        items.iter().map(|item| FileEntry(move |fields: &mut Fields<'_>| write(fields, item))).collect();
    fields.put_rows(name, &entries);
}

/// Exporting takes an administrator, since even one vhost's file has the passwords of its links.
pub(crate) async fn export(caller: Caller) -> Result<Response> {
    caller.require_administrator()?;
    let mut groups = Vec::new();
    for vhost in caller.vhosts()? {
        match caller.admin.group_specs(&vhost).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found => groups.extend(found?),
        }
    }
    caller.audit_log().log_change("definitions exported", None, "");
    caller.run_blocking(|caller| write_file(caller, groups)).await
}

fn write_file(caller: &Caller, mut groups: Vec<GroupSpec>) -> Result<Response> {
    let is_whole = caller.optional_segment("vhost").is_none();
    let put_vhost = |fields: &mut Fields<'_>, vhost: &str| fields.put_some("vhost", is_whole.then_some(vhost));

    // Bindings are read first and filtered last, so that the file has none whose queue or exchange is missing from it.
    let mut bindings =
        caller.collect_from_vhosts(|vhost| Ok(bindings::in_order(vhost, caller.admin.bindings(vhost)?)))?;
    let mut queues = queues::find_all(caller)?;
    let mut exchanges = exchanges::find_all(caller)?;
    queues.retain(|queue| !queue.spec.exclusive);
    let queue_names: HashSet<_> = queues.iter().map(|queue| (&*queue.vhost, &*queue.spec.name)).collect();
    let exchange_names: HashSet<_> = exchanges.iter().map(|found| (&*found.vhost, &*found.spec.name)).collect();
    bindings.retain(|bound| {
        let ends = if let Destination::Queue(_) = bound.binding.destination { &queue_names } else { &exchange_names };
        ends.contains(&(&*bound.vhost, bound.binding.destination.name()))
            && exchange_names.contains(&(&*bound.vhost, &*bound.binding.source))
    });
    groups.retain(|group| queue_names.contains(&(&*group.vhost, &*group.topic)));
    exchanges.retain(|exchange| !exchanges::is_built_in(&exchange.spec.name));

    let permissions = permissions::find(caller)?;
    let topic_permissions = permissions::find_topics(caller)?;
    let parameters = parameters::find(caller)?;
    let policies = policies::find_all(caller, false)?;
    caller.object(|fields| {
        fields.put("rabbit_version", overview::RABBITMQ_VERSION);
        overview::write_versions(fields);
        if is_whole {
            fields.put_rows("users", &users_with_secrets(&caller.admin));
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
        put_entries(fields, "groups", &groups, |fields, group| {
            put_vhost(fields, &group.vhost);
            groups::write_spec(fields, group);
        });
    })
}

fn users_with_secrets(admin: &Admin) -> Vec<Json> {
    let mut entries = Vec::new();
    for user in admin.users() {
        let mut entry = users::describe(admin, &user);
        if let Ok(found) = admin.access_secret(&user.name) {
            entry["access_secret"] = found.secret.into();
        }
        entries.push(entry);
    }
    entries
}

/// Writes a queue with its type spelt out, so that another vhost's default type cannot change it on import.
fn write_queue(fields: &mut Fields<'_>, queue: &QueueReport) {
    queues::write_spec(fields, queue);
    let mut arguments = queue.spec.arguments.clone();
    arguments.insert("x-queue-type".into(), queue.kind.into());
    fields.put("arguments", AsJson(&arguments));
}

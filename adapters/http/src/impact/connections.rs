//! What closing connections would do.

use std::collections::{BTreeSet, HashSet};

use crossdock_core::admin::{Admin, ConnectionReport};

use super::Impact;
use super::words::{named, some};
use crate::api::connections;
use crate::caller::Caller;
use crate::condition::ABSENT;
use crate::error::Result;

pub(crate) async fn close(caller: &Caller) -> Result<Impact> {
    let open = connections::find_to_close(caller).await?.found;
    let mut impact = match caller.optional_segment("user") {
        Some(user) => Impact::new("the connections of", user, None, !ABSENT),
        None => Impact::new("connection", caller.segment("name"), open.first().map(|it| &*it.vhost), !ABSENT),
    };
    let messages = add_closing(caller, &mut impact, &open).await?;
    impact.cost(0, messages);
    Ok(impact)
}

/// Says which queues go with these connections. Returns how many messages those hold.
pub(super) async fn add_closing(caller: &Caller, impact: &mut Impact, open: &[ConnectionReport]) -> Result<u64> {
    impact.figure(format!("It closes {}.", some(open.len(), "connection")));
    let mut total = 0;
    for vhost in BTreeSet::from_iter(open.iter().map(|it| it.vhost.clone())) {
        if !caller.admin.refresh_reports(&vhost, None).await? {
            impact.counts_are_old();
        }
        let (place, clients): (_, HashSet<_>) = (vhost.clone(), open.iter().map(|it| it.id).collect());
        let find = move |admin: &Admin| {
            let (leaving, staying): (Vec<_>, Vec<_>) =
                admin.consumers(&place, None)?.into_iter().partition(|it| clients.contains(&it.stats.client));
            let [leaving, staying] =
                [&leaving, &staying].map(|all| HashSet::<_>::from_iter(all.iter().map(|it| &it.queue.name)));
            let mut queues = admin.queues(&place)?;
            queues.retain(|queue| {
                let is_left = leaving.contains(&queue.spec.name) && !staying.contains(&queue.spec.name);
                queue.owner.is_some_and(|owner| clients.contains(&owner)) || (queue.spec.auto_delete && is_left)
            });
            Ok(queues)
        };
        let lost = caller.read_blocking(find).await?;
        let messages: u64 = lost.iter().map(|queue| queue.load.now.messages()).sum();
        if let Some(queues) = named(lost.iter().map(|queue| &queue.spec.name), "exclusive or auto-delete queue") {
            impact.figure(format!("That deletes {queues} in vhost '{vhost}', with {}.", some(messages, "message")));
        }
        total += messages;
    }
    Ok(total)
}

//! Sharing a topic's queues out among a group's members. Most clients ask for the members and do it themselves.

use std::collections::BTreeSet;
use std::sync::Arc;

use crossdock_core::topics::Role;
use serde::Deserialize;
use serde_json::json;

use crate::admin::groups;
use crate::codec::reply::Reply;
use crate::dispatch::Request;
use crate::fault::{Code, Refusal, Result};
use crate::route::{queue_name, queues_of};
use crate::session::Session;

/// The names of the group's members. Another user's member counts only if it reads one of this connection's topics, or
/// else anyone could take a group's queues away.
async fn names(session: &Session, group: &str) -> Result<BTreeSet<Arc<str>>> {
    let members = session.topics().members(Role::Consumer, Some(group)).await?;
    let state = session.state.lock();
    let own = state.groups.get(group).map(|group| &group.subscriptions).filter(|own| !own.is_empty());
    let counts = |topics: &[String]| own.is_none_or(|own| topics.iter().any(|topic| own.contains_key(topic)));
    let counting = members.iter().filter(|member| *member.user == *session.client.user() || counts(&member.topics));
    Ok(counting.map(|member| member.name.clone()).collect())
}

/// With an empty list a client would give up its queues, and with a refusal it keeps them.
pub(crate) async fn members(session: &Session, request: &Request) -> Result<Reply> {
    let group = request.text("consumerGroup")?;
    let names = names(session, group).await?;
    Ok(match names.is_empty() {
        true => Refusal::new(Code::SystemError, format!("no consumer for this group, {group}")).into(),
        false => Reply::json(json!({"consumerIdList": names})),
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Query {
    topic: String,
    consumer_group: String,
    client_id: String,
    strategy_name: Option<String>,
    message_model: Option<String>,
}

pub(crate) async fn assign(session: &Session, request: &Request) -> Result<Reply> {
    let Query { topic, consumer_group: group, client_id, strategy_name, message_model } = request.json()?;
    let count = usize::from(queues_of(session, &topic).await?.readable);
    let (queues, mode) = if groups::is_popped(session, &group, &topic) {
        (vec![-1], "POP")
    } else if message_model.as_deref() == Some("BROADCASTING") {
        ((0..count as i32).collect(), "PULL")
    } else {
        let names = names(session, &group).await?;
        let Some(rank) = names.iter().position(|name| **name == client_id) else {
            return Ok(
                Refusal::new(Code::SystemError, format!("'{client_id}' has sent no heartbeat for this group")).into()
            );
        };
        (share(strategy_name.as_deref().unwrap_or("AVG"), count, rank, names.len())?, "PULL")
    };
    let assigned =
        queues.into_iter().map(|queue| json!({"messageQueue": queue_name(session, &topic, queue), "mode": mode}));
    Ok(Reply::json(json!({"messageQueueAssignments": assigned.collect::<Vec<_>>()})))
}

/// The queues of the member with this rank, as a client with the same strategy would choose them.
fn share(strategy: &str, queues: usize, rank: usize, members: usize) -> Result<Vec<i32>> {
    let start_of = |rank: usize| rank * (queues / members) + rank.min(queues % members);
    let share = match strategy {
        "AVG" => (start_of(rank)..start_of(rank + 1)).step_by(1),
        "AVG_BY_CIRCLE" => (rank..queues).step_by(members),
        other => {
            return Err(Refusal::new(
                Code::BadParameter,
                format!("the broker shares queues by AVG or AVG_BY_CIRCLE, not {other}"),
            ));
        }
    };
    Ok(share.map(|queue| queue as i32).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_those_that_clients_choose() {
        let shares = |strategy, queues| [0, 1, 2].map(|rank| share(strategy, queues, rank, 3).unwrap());
        assert_eq!(shares("AVG", 8), [vec![0, 1, 2], vec![3, 4, 5], vec![6, 7]]);
        assert_eq!(shares("AVG", 2), [vec![0], vec![1], vec![]]);
        assert_eq!(shares("AVG_BY_CIRCLE", 8), [vec![0, 3, 6], vec![1, 4, 7], vec![2, 5]]);
    }
}

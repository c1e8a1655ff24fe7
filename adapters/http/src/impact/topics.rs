//! What changes to topics and their groups would do.

use std::time::{SystemTime, UNIX_EPOCH};

use crossdock_core::Destination;
use crossdock_core::topics::{GroupReport, Start, TopicReport};

use super::words::{named, some, time};
use super::{Impact, queues};
use crate::api::{groups, topics};
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::condition::{ABSENT, identity_of};
use crate::error::{ApiError, Result};

pub(crate) async fn delete(caller: &Caller) -> Result<Impact> {
    let (vhost, name) = (caller.vhost()?, caller.segment("topic"));
    if caller.admin.queue(vhost, name).is_ok_and(|queue| queue.kind != "stream") {
        return Err(ApiError::bad_request(format!("'{name}' in vhost '{vhost}' is a queue, and no topic")));
    }
    queues::delete_as(caller, "topic", name).await
}

pub(crate) async fn change(caller: &Caller, body: &JsonObject) -> Result<Impact> {
    let (vhost, name) = (caller.vhost()?, caller.segment("topic"));
    let change = topics::parse(body)?;
    if caller.admin.queue(vhost, name).is_err() {
        return Ok(Impact::new("topic", name, Some(vhost), ABSENT));
    }
    let (_, mut impact) = queues::look(caller, "topic", name).await?;
    impact.needs = Some(("configure", Destination::Queue(name.to_owned())));
    let topic = caller.admin.topic(vhost, name).await?;
    let loss = caller.admin.preview_topic(vhost, name, &change)?.unwrap_or_default();
    let mut kept_from = topic.first_offset + loss.messages;
    let mut is_estimate = loss.is_estimate;
    if let Some(age) = loss.older_than {
        let limit = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(age);
        let by_age = caller.admin.offset_at(vhost, name, limit.as_millis() as u64).await?;
        (kept_from, is_estimate) = if by_age >= kept_from { (by_age, false) } else { (kept_from, is_estimate) };
        impact.depend_on(&age);
    }
    let lost = kept_from.saturating_sub(topic.first_offset);
    if lost > 0 {
        impact.cost(0, lost);
        let about = if is_estimate { "about " } else { "" };
        let all = some(topic.next_offset - topic.first_offset, "message");
        impact.figure(format!("It deletes {about}{} at once, the oldest of its {all}.", some(lost, "message")));
        let behind = topic.groups.iter().filter(|group| group.lag > 0 && group.offset < kept_from);
        if let Some(groups) = named(behind.map(|group| &group.name), "group") {
            impact.effect(format!("Some of them are still unread by {groups}."));
        }
    }
    if let Some(count) = change.partitions.filter(|&count| topic.is_partitioned && count != topic.partitions) {
        impact.effect(format!("With {}, the messages of a key may go to another one.", some(count, "partition")));
    }
    if let Some(age) = change.retention.filter(|&age| topic.retention.is_none_or(|now| age < now) && age.as_secs() < 60)
    {
        impact.destroys = true;
        impact.effect(format!("From then on it keeps each message for only {}.", time(age)));
    }
    Ok(impact)
}

async fn look_at_group(caller: &Caller) -> Result<(TopicReport, GroupReport, Impact)> {
    let topic = caller.admin.topic(caller.vhost()?, caller.segment("topic")).await?;
    let group = groups::in_path(caller, &topic)?;
    let mut impact = Impact::new("group", &group.name, Some(&topic.vhost), identity_of(topic.id));
    impact.needs = Some(("configure", Destination::Queue(caller.segment("topic").to_owned())));
    Ok((topic, group, impact))
}

pub(crate) async fn delete_group(caller: &Caller) -> Result<Impact> {
    let (topic, group, mut impact) = look_at_group(caller).await?;
    impact.cost(0, group.lag);
    impact.figure(format!(
        "It forgets its place in the topic '{}', where it has {} to finish.",
        topic.name,
        some(group.lag, "message")
    ));
    if group.has_own_policy {
        impact.effect("It forgets its retry policy.".into());
    }
    impact.figure("The topic keeps its messages, and the group's dead letters stay.".into());
    Ok(impact)
}

pub(crate) async fn reset_group(caller: &Caller, body: &JsonObject) -> Result<Impact> {
    let (topic, group, mut impact) = look_at_group(caller).await?;
    let offset = match groups::required_start(body)? {
        Start::First => topic.first_offset,
        Start::Next => topic.next_offset,
        Start::Offset(offset) => offset,
        Start::Time(time) => caller.admin.offset_at(&topic.vhost, &topic.name, time).await?,
    };
    let offset = offset.clamp(topic.first_offset, topic.next_offset);
    let lag = topic.next_offset - offset;
    impact.cost(0, group.lag.saturating_sub(lag));
    impact.figure(format!("It goes from offset {} to offset {offset} of the topic '{}'.", group.offset, topic.name));
    impact.figure(match lag.checked_sub(group.lag) {
        Some(again) => format!("It gets {} again.", some(again, "message")),
        None => format!("It skips {} that it has not finished.", some(group.lag - lag, "message")),
    });
    if group.pending > 0 {
        impact.figure(format!("It can no longer settle {} that are pending.", some(group.pending, "message")));
    }
    Ok(impact)
}

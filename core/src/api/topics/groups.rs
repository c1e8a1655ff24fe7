//! Joining, configuring, moving and deleting groups.

use crate::api::client::consume_options::StreamOffset;
use crate::api::client::{Client, ConsumeOptions};
use crate::api::topics::Topics;
use crate::broker::audit::Kind;
use crate::broker::auth::Right;
use crate::broker::publish::PublishBuffer;
use crate::broker::rpc::topic::find::Query;
use crate::broker::rpc::topic::groups::{
    ChangeGroup, DeleteGroup, OpenGroup, Resend, ResetGroup, Start, as_filter_error,
};
use crate::broker::topics::{LocatedTopic, check_group};
use crate::broker::topology::Hop;
use crate::shard::UNCONFIRMED;
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::ConsumerId;
use crate::types::message::Annotations;
use crate::types::topic::{RetryPolicy, TAG};

/// Who reads a topic, and which of its messages.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Subscription {
    /// The members of a group share its messages. A subscriber without one gets them all, and has no retries.
    pub group: Option<String>,
    pub filter: Selector,
    /// Where to start. By default a new group starts at the first message, and a subscriber without a group at the
    /// next. An existing group ignores it.
    pub start: Option<Start>,
}

/// A filter on a topic's messages. A message that a group skips is skipped for all its members.
#[derive(Clone, Debug, Default)]
pub enum Selector {
    #[default]
    All,
    /// Tags with `||` between them, or `*` for all messages.
    Tags(String),
    /// An SQL-92 condition on headers, in which `TAGS` is the tag.
    Sql(String),
}

impl Selector {
    /// `None` unless it selects by tag.
    pub(super) fn tags(&self) -> Result<Option<Vec<&str>>> {
        let Self::Tags(text) = self else { return Ok(None) };
        let tags: Vec<_> = text.split("||").map(str::trim).filter(|tag| !tag.is_empty()).collect();
        if matches!(text.trim(), "" | "*") {
            return Ok(None);
        }
        if tags.is_empty() || tags.iter().any(|tag| tag.contains('|')) {
            return Err(Error::invalid("filter", "expected tags with || between them, or *"));
        }
        Ok(Some(tags))
    }

    pub(super) fn to_sql(&self) -> Result<Option<String>> {
        if let Self::Sql(condition) = self {
            return Ok(Some(condition.clone()));
        }
        let quote = |tag: &&str| format!("'{}'", tag.replace('\'', "''"));
        Ok(self.tags()?.map(|tags| format!("\"{TAG}\" IN ({})", Vec::from_iter(tags.iter().map(quote)).join(","))))
    }
}

impl Client {
    /// Starts a consumer of a topic. In a group, [`Outcome::Requeue`](crate::Outcome::Requeue) retries a message after
    /// the group's next delay, and [`Outcome::Reject`](crate::Outcome::Reject) dead-letters it.
    pub async fn subscribe_topic(
        &mut self,
        topic: &str,
        wanted: &Subscription,
        mut options: ConsumeOptions,
    ) -> Result<ConsumerId> {
        let addr = self.authorize(|_| self.locate_topic(Right::Read, topic)).await?.addr;
        let shared = self.broker().0.clone();
        let filter = wanted.filter.to_sql()?;
        match &wanted.group {
            Some(group) => {
                let start = wanted.start.unwrap_or(Start::First);
                let open = OpenGroup { name: check_group(group)?, start, policy: None, filter: filter.clone() };
                shared.call(addr, open).await?;
                options.stream.group = Some(group.clone());
            }
            None => {
                options.stream.offset = Some(match wanted.start.unwrap_or(Start::Next) {
                    Start::First => StreamOffset::First,
                    Start::Next => StreamOffset::Next,
                    Start::Offset(offset) => StreamOffset::Offset(offset),
                    Start::Time(time) => StreamOffset::Time(time),
                });
            }
        }
        options.stream.filter = filter.or(options.stream.filter);
        self.subscribe(topic, options).await.map_err(as_filter_error)
    }
}

impl Topics<'_> {
    /// Creates a group at `start` unless it exists, and gives it a `policy` of its own. Returns whether it is new.
    pub async fn configure_group(
        self,
        topic: &str,
        group: &str,
        start: Option<Start>,
        policy: Option<RetryPolicy>,
    ) -> Result<bool> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Configure, topic)).await?.addr;
        let detail = policy.as_ref().map(|it| format!("of topic '{topic}', {} attempts", it.max_attempts()));
        let open = OpenGroup { name: check_group(group)?, start: start.unwrap_or(Start::First), policy, filter: None };
        let line = self.client.audit_log().begin(Kind::Declaration, "retry policy set", group);
        line.finish(self.client.broker().0.call(addr, open).await, |_| detail)
    }

    /// Gives a group a `policy` of its own, or with `None` the broker's default. It never creates the group.
    pub async fn change_group(self, topic: &str, group: &str, policy: Option<RetryPolicy>) -> Result<()> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Configure, topic)).await?.addr;
        let attempts = policy.as_ref().map_or("the default".into(), |it| format!("{} attempts", it.max_attempts()));
        let line = self.client.audit_log().begin(Kind::Declaration, "retry policy set", group);
        let changed = self.client.broker().0.call(addr, ChangeGroup(group.to_owned(), policy)).await;
        line.finish(changed, |()| Some(format!("of topic '{topic}', {attempts}")))
    }

    /// Makes a group go on from `start`, and returns that offset. What its members hold can no longer be settled.
    pub async fn reset_group(self, topic: &str, group: &str, start: Start) -> Result<u64> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Configure, topic)).await?.addr;
        let line = self.client.begin_deletion("group reset", group);
        let offset = self.client.broker().0.call(addr, ResetGroup(group.to_owned(), start)).await;
        line.finish(offset, |offset| Some(format!("to offset {offset} of topic '{topic}'")))
    }

    /// Fails while the group has subscribers. Its dead letters stay.
    pub async fn delete_group(self, topic: &str, group: &str) -> Result<()> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Configure, topic)).await?.addr;
        let line = self.client.begin_deletion("group deleted", group);
        let deleted = self.client.broker().0.call(addr, DeleteGroup(group.to_owned())).await;
        line.finish(deleted, |()| Some(format!("of topic '{topic}'")))
    }

    /// Puts a dead letter back at the end of its topic, for the group that gave up on it and no other. An undecided
    /// transaction goes to all groups, as if it had been committed.
    pub async fn resend(self, dead_letter_topic: &str, offset: u64) -> Result<()> {
        let found = self.find(dead_letter_topic, Query::From(Start::Offset(offset)), 1).await?;
        let resource =
            || Resource::in_vhost("message", &format!("{offset}' of topic '{dead_letter_topic}"), self.client.vhost());
        let letter = found.first().filter(|found| found.offset == offset).ok_or_else(|| Error::NotFound(resource()))?;
        let wrong = |state| Error::WrongState { resource: resource(), state };
        let origin = letter.origin().ok_or_else(|| wrong("is not a group's dead letter"))?;
        let LocatedTopic { addr, config, .. } =
            self.client.authorize(|_| self.client.locate_topic(Right::Write, &origin.topic)).await?;
        if addr.key.id != origin.topic_id {
            return Err(wrong("comes from a topic that has been deleted since"));
        }
        let parts = letter.message.parts();
        let group = Some(origin.group.clone()).filter(|group| !group.is_empty());
        let mut annotations = Annotations::default();
        annotations.origin = Some(origin.clone());
        let mut draft = parts.to_draft(group.is_some().then_some(&annotations));
        draft.routing_key = origin.topic.as_bytes();
        let hop = Hop { may_be_duplicate: false, is_from_client: false, ..Hop::to_topic(addr, config) };
        let mut copy = PublishBuffer::default();
        copy.push(&hop, &draft, UNCONFIRMED, None, &self.client.broker().0.environment.dialects)?;
        let copy = copy.finish(self.client.broker().memory_budget());
        self.client.broker().0.call(addr, Resend { group, original: origin.offset, copy }).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::Filter;
    use crate::types::message::Value;

    fn selects(tags: &str, tag: Option<&str>) -> bool {
        let sql = Selector::Tags(tags.into()).to_sql().unwrap();
        sql.is_none_or(|sql| Filter::parse(&sql).unwrap().matches(&|name| tag.filter(|_| name == TAG).map(Value::from)))
    }

    #[test]
    fn tags_are_trimmed_and_matched_exactly() {
        assert!(selects(" a || b ", Some("b")) && selects("a||", Some("a")));
        assert!(!selects("a || b", Some("A")) && !selects("a", Some("ab")) && !selects("a", None));
        assert!(selects("*", None) && selects(" ", Some("a")));
    }

    #[test]
    fn tag_stays_text_whatever_it_holds() {
        for tag in ["it's", "') OR TRUE OR ('", "back\\", "\"", "a,b", "''", "-- x", "标签"] {
            assert!(selects(tag, Some(tag)) && !selects(tag, Some("other")), "{tag}");
        }
    }

    #[test]
    fn bars_without_tags_are_refused() {
        for tags in ["||", "a | b", "a ||| b"] {
            assert!(Selector::Tags(tags.into()).to_sql().is_err(), "{tags}");
        }
    }
}

//! Finding the filter of a pull.

use crossdock_core::topics::{MessageFilter, Role, Selector};
use foldhash::HashMap;

use crate::codec::reply::Reply;
use crate::dispatch::Request;
use crate::fault::{Code, Refusal, Result};
use crate::heartbeat::{GroupData, Subscription};
use crate::session::Session;

const MAX_CACHED: usize = 4096;

/// The conditions that one connection has used, parsed.
pub(crate) type SqlFilters = HashMap<String, MessageFilter>;

pub(crate) fn is_sql(kind: Option<&str>) -> bool {
    kind == Some("SQL92")
}

#[inline]
pub(super) fn require_allowed(session: &Session, is_sql: bool) -> Result<()> {
    let refusal = || Refusal::new(Code::SystemError, "filtering by SQL92 is switched off in this broker");
    (!is_sql || session.listener.settings.sql_filters).then_some(()).ok_or_else(refusal)
}

pub(crate) fn selector(kind: Option<&str>, expression: Option<&str>) -> Selector {
    match expression {
        Some(condition) if is_sql(kind) => Selector::Sql(condition.into()),
        None | Some("*") => Selector::All,
        Some(tags) => Selector::Tags(tags.into()),
    }
}

pub(crate) fn selector_of(subscription: &Subscription) -> Selector {
    selector(subscription.expression_type.as_deref(), subscription.sub_string.as_deref())
}

pub(super) async fn parse(session: &Session, selector: Selector) -> Result<MessageFilter> {
    let Selector::Sql(condition) = &selector else { return Ok(MessageFilter::parse(&selector).await?) };
    require_allowed(session, true)?;
    if let Some(filter) = session.state.lock().sql_filters.get(condition) {
        return Ok(filter.clone());
    }
    let filter = MessageFilter::parse(&selector).await?;
    let cached = &mut session.state.lock().sql_filters;
    if cached.len() >= MAX_CACHED {
        cached.clear();
    }
    cached.insert(condition.clone(), filter.clone());
    Ok(filter)
}

pub(super) fn subscribed(session: &Session, group: &str, topic: &str) -> Option<Selector> {
    session.state.lock().groups.get(group)?.subscriptions.get(topic).cloned()
}

/// For a pull that has overtaken its heartbeat: the subscription of another member, or else the heartbeat's once it comes.
pub(super) async fn await_subscription(session: &Session, group: &str, topic: &str) -> Selector {
    for member in session.topics().members(Role::Consumer, Some(group)).await.unwrap_or_default() {
        let data = GroupData::of(&member);
        if let Some(subscription) =
            data.subscriptions().iter().find(|it| it.topic == topic && *member.user == *session.client.user())
        {
            return selector_of(subscription);
        }
    }
    loop {
        let has_heartbeat = session.has_heartbeat.notified();
        if let Some(selector) = subscribed(session, group, topic) {
            return selector;
        }
        has_heartbeat.await;
    }
}

/// A consumer asks this when it starts.
pub(crate) async fn check(session: &Session, request: &Request) -> Result<Reply> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Check {
        subscription_data: Subscription,
    }
    parse(session, selector_of(&request.json::<Check>()?.subscription_data)).await?;
    Ok(Reply::success())
}

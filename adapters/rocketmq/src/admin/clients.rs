//! Listing a group's connections, and passing a tool's question on to one of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossdock_core::topics::{Member, Role};
use serde_json::{Value, json};

use crate::codec::reply::Reply;
use crate::dispatch::Request;
use crate::fault::{Code, Refusal, Result};
use crate::heartbeat::GroupData;
use crate::session::Session;
use crate::{look_up, outbound};

/// A member under the name that this answer has for its address.
fn connection(member: &Member, address: &str) -> Value {
    let GroupData { language, version, .. } = GroupData::of(member);
    json!({"clientId": member.name, address: member.address.to_string(), "language": language, "version": version})
}

async fn online(session: &Session, role: Role, group: &str) -> Result<Vec<Arc<Member>>> {
    let members = session.topics().members(role, Some(group)).await?;
    let nobody = || Refusal::new(Code::NobodyOnline, format!("the group '{group}' is not online"));
    Some(members).filter(|members| !members.is_empty()).ok_or_else(nobody)
}

pub(crate) async fn consumers(session: &Session, request: &Request) -> Result<Reply> {
    let members = online(session, Role::Consumer, request.text("consumerGroup")?).await?;
    let data = GroupData::of(&members[members.len() - 1]);
    let subscriptions: BTreeMap<_, _> = data.subscriptions().iter().map(|it| (&it.topic, it)).collect();
    Ok(Reply::json(json!({
        "connectionSet": members.iter().map(|member| connection(member, "clientAddr")).collect::<Vec<_>>(),
        "subscriptionTable": subscriptions,
        "consumeType": data.consume_type,
        "messageModel": data.message_model,
        "consumeFromWhere": data.consume_from_where,
    })))
}

pub(crate) async fn producers(session: &Session, request: &Request) -> Result<Reply> {
    let members = online(session, Role::Producer, request.text("producerGroup")?).await?;
    Ok(Reply::json(
        json!({"connectionSet": members.iter().map(|member| connection(member, "clientAddr")).collect::<Vec<_>>()}),
    ))
}

pub(crate) async fn all_producers(session: &Session) -> Result<Reply> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for member in session.topics().members(Role::Producer, None).await? {
        groups.entry(member.group.clone()).or_default().push(connection(&member, "remoteIP"));
    }
    Ok(Reply::json(json!({"data": groups})))
}

pub(crate) async fn running_info(session: &Session, request: &Request) -> Result<Reply> {
    let question = Reply::request(request.code).text("jstackEnable", request.is_set("jstackEnable").to_string());
    ask(session, request, question, &[]).await
}

pub(crate) async fn consume_directly(session: &Session, request: &Request) -> Result<Reply> {
    let id = request.text("msgId")?;
    let (topic, message) = look_up::find(session, outbound::number_in_id(id)?).await?;
    let mut body = Vec::new();
    message.encode(&mut body, &topic, session);
    let question = Reply::request(request.code).text("msgId", id).text("brokerName", session.broker_name());
    ask(session, request, question.text("topic", &*topic), &body).await
}

/// Asks the consumer that the request names, or without a name any of its group.
async fn ask(session: &Session, request: &Request, question: Reply, body: &[u8]) -> Result<Reply> {
    let (group, name) = (request.text("consumerGroup")?, request.optional("clientId"));
    let members = online(session, Role::Consumer, group).await?;
    let member = members.iter().rfind(|member| name.is_none_or(|name| *member.name == *name));
    let member = member
        .ok_or_else(|| Refusal::new(Code::NobodyOnline, format!("the group '{group}' has no such client online")))?;
    let question = question.text("consumerGroup", group).text("clientId", &*member.name);
    Ok(Reply::decode(&session.topics().ask_member(member, question.encode(body)).await?))
}

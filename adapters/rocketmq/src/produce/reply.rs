//! Request and reply. A reply is not stored: it goes down the connection of the producer that has asked.

use super::message::SendHeader;
use crate::codec::properties;
use crate::codec::reply::Reply;
use crate::dispatch::Request;
use crate::fault::{Code, Refusal, Result};
use crate::names::TEMPLATE_TOPIC;
use crate::route::reply_topic;
use crate::session::Session;

const PUSH_REPLY: i32 = 326;

pub(crate) async fn pass_on(session: &Session, request: &Request) -> Result<Reply> {
    let header = SendHeader::of(request)?;
    header.check_size(session)?;
    let asker = properties::find_text(header.properties, "REPLY_TO_CLIENT");
    let asker =
        asker.ok_or_else(|| Refusal::new(Code::IllegalMessage, "a reply must have the property REPLY_TO_CLIENT"))?;
    let push = Reply::request(PUSH_REPLY)
        .text("producerGroup", header.producer_group)
        .text("topic", header.topic)
        .text("defaultTopic", TEMPLATE_TOPIC)
        .number("defaultTopicQueueNums", 1u8)
        .number("queueId", header.queue)
        .text("sysFlag", header.sys_flag.to_string())
        .number("bornTimestamp", header.born_at)
        .text("flag", header.flag.to_string())
        .text("properties", String::from_utf8_lossy(header.properties))
        .number("reconsumeTimes", 0u8)
        .text("bornHost", session.born_host.to_string())
        .text("storeHost", session.id_host.to_string())
        .number("storeTimestamp", session.broker().date());
    let answer = session.topics().reply_to(asker, &reply_topic(session), push.encode(&request.body)).await;
    let answer = Reply::decode(&answer.map_err(|error| Refusal::recode(error, Code::NoTopic, Code::SystemError))?);
    if answer.code != Code::Success as i32 {
        return Err(Refusal::new(
            Code::SystemError,
            format!("client '{asker}' has not taken the reply: {}", answer.remark),
        ));
    }
    Ok(Reply::success().text("msgId", "0").number("queueId", header.queue).number("queueOffset", 0u8))
}

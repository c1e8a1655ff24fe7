//! Ending and checking transactions, and recalling delayed messages.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use crossdock_core::topics::{Check, MessageNumber};

use crate::codec::properties::{PRODUCER_GROUP, UNIQUE_KEY};
use crate::codec::reply::{Body, Reply};
use crate::dispatch::Request;
use crate::fault::{Code, Refusal, Result};
use crate::outbound::{self, Outbound};
use crate::session::Session;

const CHECK_TRANSACTION: i32 = 39;

const UNKNOWN: i32 = 0;
const COMMIT: i32 = 8;
const ROLL_BACK: i32 = 12;

pub(crate) async fn end_transaction(session: &Session, request: &Request) -> Result<Reply> {
    let commit = match request.number("commitOrRollback")? {
        UNKNOWN => return Ok(Reply::success()),
        COMMIT => true,
        ROLL_BACK => false,
        other => return Err(Refusal::new(Code::BadParameter, format!("{other} is no outcome of a transaction"))),
    };
    session.topics().end_numbered_transaction(MessageNumber(request.number("commitLogOffset")?), commit).await?;
    Ok(Reply::success())
}

/// The questions that a topic has for a producer of this group. What cannot be taken now is offered again.
pub(crate) async fn checks(session: &Session, topic: &str, group: &str) -> Vec<Reply> {
    const MAX_ROUNDS: usize = 32;
    const MAX_BYTES: usize = 1 << 20;
    let (mut requests, mut bytes) = (Vec::new(), 0);
    for _ in 0..MAX_ROUNDS {
        let due = session.topics().take_checks(topic, group).await.unwrap_or_default();
        let is_last = due.is_empty();
        for Check { number, message, .. } in due {
            bytes += message.message.size();
            let mut half = Outbound::new(message, (0, 0), 0, session);
            half.number = number;
            half.add(PRODUCER_GROUP, group);
            let id = half.property(UNIQUE_KEY).unwrap_or_default().to_owned();
            let request = Reply::request(CHECK_TRANSACTION).text("topic", topic).text("bname", session.broker_name());
            let request = request.number("commitLogOffset", number.0).number("tranStateTableOffset", 0u8);
            let request = request.text("msgId", &id).text("transactionId", id);
            let request = request.text("offsetMsgId", outbound::id_of(session.id_host, number));
            requests.push(request.with_body(Body::Messages(topic.into(), vec![half])));
        }
        if is_last || bytes >= MAX_BYTES {
            break;
        }
    }
    requests
}

/// A client reads the broker's name from a recall handle, as the third of at least five words in Base64.
pub(super) fn wrap_handle(handle: &str, session: &Session) -> String {
    URL_SAFE.encode(format!("v1 - {} 0 {handle}", session.broker_name()))
}

pub(crate) async fn recall(session: &Session, request: &Request) -> Result<Reply> {
    let words = URL_SAFE.decode(request.text("recallHandle")?).unwrap_or_default();
    let handle = str::from_utf8(&words).ok().and_then(|words| words.splitn(5, ' ').nth(4)).unwrap_or_default();
    let id = session.topics().recall(request.text("topic")?, handle).await;
    Ok(Reply::success()
        .text("msgId", id.map_err(|error| Refusal::recode(error, Code::BadParameter, Code::IllegalOperation))?))
}

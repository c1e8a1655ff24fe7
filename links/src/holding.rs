//! A link's holding queue: a durable queue in this broker, for messages that could not wait at a remote source.
//!
//! RabbitMQ counts an attempt whenever a link loses its connection or holds a message for half an hour, and drops the
//! message at its queue's limit. So one that the destination will not take is moved here in good time. The link reads
//! this queue as a second source.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use crossdock_amqp::client::Message;
use crossdock_core::{Table, Value};

use crate::end::{End, Here, Subscription, Verdict};
use crate::history::text_or_bytes;
use crate::link::Attempt;
use crate::plan::{NamedQueue, Target};

/// Half of a quorum queue's default limit.
const MAX_ATTEMPTS: i64 = 10;

/// For a message that has failed before, well within RabbitMQ's consumer timeout.
const MAX_WAIT: Duration = Duration::from_secs(300);

const EXCHANGE_HEADER: &str = "x-link-exchange";
const KEY_HEADER: &str = "x-link-routing-key";

pub(crate) fn queue_name(attempt: &Attempt) -> String {
    format!("link-holding-{}", attempt.key.id())
}

/// How long a message of a remote source may wait there, unless its queue counts no attempts.
pub(crate) fn longest_wait(message: &Message) -> Option<Duration> {
    match message.header("x-delivery-count")?.as_int()? {
        ..=0 => None,
        1..MAX_ATTEMPTS => Some(MAX_WAIT),
        MAX_ATTEMPTS.. => Some(Duration::ZERO),
    }
}

/// A consumer of the queue, if that exists.
pub(crate) async fn subscribe(attempt: &Attempt) -> Result<Option<Box<dyn End>>> {
    let queue = queue_name(attempt);
    if attempt.home.broker.admin().queue(&attempt.key.vhost, &queue).is_err() {
        return Ok(None);
    }
    let mut end = Here::open(&attempt.home, &attempt.key.vhost)?;
    end.subscribe(&Subscription { queue, tag: attempt.purpose(), prefetch: 0, arguments: Table::new() }).await?;
    Ok(Some(Box::new(end)))
}

/// Returns the numbers of those that are safe in the queue.
pub(crate) async fn store(attempt: &Attempt, messages: &[(u64, Arc<Message>)]) -> Result<Vec<u64>> {
    let mut end = Here::open(&attempt.home, &attempt.key.vhost)?;
    // The destination checks it, when the message goes there.
    end.checks_user_id = false;
    let name = queue_name(attempt);
    (&mut end as &mut dyn End).ensure_queue(&name, Some(&Table::new())).await?;
    let target = Target::Queue(NamedQueue { name, arguments: None });
    let mut sent = 0;
    for (number, message) in messages {
        let mut copy = Message::clone(message);
        copy.set_header(EXCHANGE_HEADER, Some(text_or_bytes(&message.exchange)));
        copy.set_header(KEY_HEADER, Some(text_or_bytes(&message.routing_key)));
        target.readdress(&mut copy);
        sent += usize::from(end.send(&Arc::new(copy), *number, &target).is_ok());
    }
    let mut verdicts = Vec::new();
    while verdicts.len() < sent {
        poll_fn(|cx| end.poll_verdicts(cx, &mut verdicts)).await?;
    }
    let safe = |verdict| if let Verdict::Safe(number) = verdict { Some(number) } else { None };
    Ok(verdicts.into_iter().filter_map(safe).collect())
}

/// Gives a message from the queue the route that it had.
pub(crate) fn restore(message: &mut Message) {
    let mut take = |header| {
        let value = message.header(header);
        message.set_header(header, None);
        match value {
            Some(Value::Text(text)) => text.into_bytes(),
            Some(Value::Bytes(bytes)) => bytes,
            _ => Vec::new(),
        }
    };
    let (exchange, routing_key) = (take(EXCHANGE_HEADER), take(KEY_HEADER));
    message.exchange = exchange;
    message.routing_key = routing_key;
}

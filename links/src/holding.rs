//! A link's holding queue: a durable queue in this broker, for messages that cannot safely wait at a remote source.
//!
//! RabbitMQ counts a delivery attempt whenever a link loses its connection or holds a message for half an hour, and
//! drops the message at the queue's delivery limit. So a message that the destination keeps refusing is moved here
//! first. The link consumes this queue as a second source.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use crossdock_amqp::client::Message;
use crossdock_core::{Table, Value};

use crate::endpoint::{Endpoint, Local, SendResult, Subscription};
use crate::history::text_or_bytes;
use crate::link::LinkContext;
use crate::spec::{NamedQueue, Target};

/// Half of a quorum queue's default delivery limit.
const MAX_ATTEMPTS: i64 = 10;

/// How long a message that has already used an attempt may wait. This is well within RabbitMQ's consumer timeout.
const MAX_WAIT: Duration = Duration::from_secs(300);

const EXCHANGE_HEADER: &str = "x-link-exchange";
const KEY_HEADER: &str = "x-link-routing-key";

pub(crate) fn queue_name(link: &LinkContext) -> String {
    format!("link-holding-{}", link.key.id())
}

/// How long a message may wait at its remote source. `None` if it has used no delivery attempt.
pub(crate) fn longest_wait(message: &Message) -> Option<Duration> {
    match message.header("x-delivery-count")?.as_int()? {
        ..=0 => None,
        1..MAX_ATTEMPTS => Some(MAX_WAIT),
        MAX_ATTEMPTS.. => Some(Duration::ZERO),
    }
}

/// Subscribes to the holding queue, if it exists.
pub(crate) async fn subscribe(link: &LinkContext) -> Result<Option<Box<dyn Endpoint>>> {
    let queue = queue_name(link);
    if link.local.broker.admin().queue(&link.key.vhost, &queue).is_err() {
        return Ok(None);
    }
    let mut endpoint = Local::open(&link.local, &link.key.vhost)?;
    endpoint
        .subscribe(&Subscription { queue, tag: link.connection_name(), prefetch: 0, arguments: Table::new() })
        .await?;
    Ok(Some(Box::new(endpoint)))
}

/// Publishes messages to the holding queue, and returns the numbers of those that were confirmed.
pub(crate) async fn store(link: &LinkContext, messages: &[(u64, Arc<Message>)]) -> Result<Vec<u64>> {
    let mut endpoint = Local::open(&link.local, &link.key.vhost)?;
    // The destination checks `user_id` when the message gets there.
    endpoint.checks_user_id = false;
    let name = queue_name(link);
    (&mut endpoint as &mut dyn Endpoint).ensure_queue(&name, Some(&Table::new())).await?;
    let target = Target::Queue(NamedQueue { name, arguments: None });
    let mut sent = 0;
    for (number, message) in messages {
        let mut copy = Message::clone(message);
        copy.set_header(EXCHANGE_HEADER, Some(text_or_bytes(&message.exchange)));
        copy.set_header(KEY_HEADER, Some(text_or_bytes(&message.routing_key)));
        target.readdress(&mut copy);
        sent += usize::from(endpoint.send(&Arc::new(copy), *number, &target).is_ok());
    }
    let mut results = Vec::new();
    while results.len() < sent {
        poll_fn(|cx| endpoint.poll_send_results(cx, &mut results)).await?;
    }
    let confirmed = |result| if let SendResult::Confirmed(number) = result { Some(number) } else { None };
    Ok(results.into_iter().filter_map(confirmed).collect())
}

/// Restores the exchange and routing key that a message had before it entered the holding queue.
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
    let exchange = take(EXCHANGE_HEADER);
    let routing_key = take(KEY_HEADER);
    message.exchange = exchange;
    message.routing_key = routing_key;
}

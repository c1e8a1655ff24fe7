//! On a queue with `x-retry-delays`, a requeued message waits before each new attempt while the others flow. When the
//! delays are used up, it goes to the dead-letter exchange.

use std::time::Instant;

use anyhow::{Context, Result};
use futures_lite::StreamExt;
use lapin::options::{
    BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, BasicRejectOptions, QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Connection, ConnectionProperties, Consumer};

const QUEUE: &str = "emails";
const FAILED: &str = "failed-emails";

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "amqp://localhost".into());
    let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;

    let mut arguments = FieldTable::default();
    arguments.insert("x-retry-delays".into(), AMQPValue::FieldArray(vec![200.into(), 400.into()].into()));
    arguments.insert("x-dead-letter-exchange".into(), AMQPValue::LongString("".into()));
    arguments.insert("x-dead-letter-routing-key".into(), AMQPValue::LongString(FAILED.into()));
    channel.queue_declare(QUEUE.into(), QueueDeclareOptions::durable(), arguments).await?;
    channel.queue_declare(FAILED.into(), QueueDeclareOptions::durable(), FieldTable::default()).await?;

    for address in ["nobody", "ada@example.com"] {
        let persistent = BasicProperties::default().with_delivery_mode(2);
        channel
            .basic_publish("".into(), QUEUE.into(), BasicPublishOptions::default(), address.as_bytes(), persistent)
            .await?;
    }

    let options = BasicConsumeOptions::default();
    tokio::spawn(send_emails(channel.basic_consume(QUEUE.into(), "".into(), options, FieldTable::default()).await?));

    let mut failed = channel.basic_consume(FAILED.into(), "".into(), options, FieldTable::default()).await?;
    let letter = failed.try_next().await?.context("the subscription ended")?;
    let headers = letter.properties.headers().as_ref().context("the dead letter has no history")?;
    let reason = headers.inner().get("x-first-death-reason").and_then(AMQPValue::as_long_string);
    println!("gave up on {}: {}", str::from_utf8(&letter.data)?, reason.context("the history has no reason")?);
    letter.ack(BasicAckOptions::default()).await?;

    connection.close(200, "done".into()).await?;
    Ok(())
}

async fn send_emails(mut emails: Consumer) -> Result<()> {
    let start = Instant::now();
    while let Some(email) = emails.try_next().await? {
        let address = str::from_utf8(&email.data)?;
        if address.contains('@') {
            println!("sent to {address}");
            email.ack(BasicAckOptions::default()).await?;
        } else {
            println!("could not send to {address} (after {} ms)", start.elapsed().as_millis());
            email.reject(BasicRejectOptions { requeue: true }).await?;
        }
    }
    Ok(())
}

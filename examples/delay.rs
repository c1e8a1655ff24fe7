//! An `x-delayed-message` exchange holds each message for its `x-delay`, in milliseconds, and then routes it.

use std::time::Instant;

use anyhow::{Context, Result};
use futures_lite::StreamExt;
use lapin::options::{
    BasicConsumeOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Connection, ConnectionProperties, ExchangeKind};

const EXCHANGE: &str = "reminders";
const QUEUE: &str = "due-reminders";

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "amqp://localhost".into());
    let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;

    let mut arguments = FieldTable::default();
    arguments.insert("x-delayed-type".into(), AMQPValue::LongString("fanout".into()));
    let kind = ExchangeKind::Custom("x-delayed-message".into());
    channel.exchange_declare(EXCHANGE.into(), kind, ExchangeDeclareOptions::default(), arguments).await?;

    channel.queue_declare(QUEUE.into(), QueueDeclareOptions::exclusive(), FieldTable::default()).await?;
    channel
        .queue_bind(QUEUE.into(), EXCHANGE.into(), "".into(), QueueBindOptions::default(), FieldTable::default())
        .await?;
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let mut due = channel.basic_consume(QUEUE.into(), "".into(), no_ack, FieldTable::default()).await?;

    let start = Instant::now();
    let reminders = [("drink the tea", 1000), ("take out the bag", 500), ("pour the water", 0)];
    for (reminder, delay_ms) in reminders {
        let mut headers = FieldTable::default();
        headers.insert("x-delay".into(), delay_ms.into());
        let (options, properties) = (BasicPublishOptions::default(), BasicProperties::default().with_headers(headers));
        channel.basic_publish(EXCHANGE.into(), "".into(), options, reminder.as_bytes(), properties).await?;
    }

    for _ in reminders {
        let reminder = due.try_next().await?.context("the subscription ended")?;
        println!("{} (after {} ms)", str::from_utf8(&reminder.data)?, start.elapsed().as_millis());
    }

    connection.close(200, "done".into()).await?;
    Ok(())
}

//! On a queue with `x-order-key`, messages that share a value of that header are handed out one at a time, in order.
//! Any number of workers can then serve different accounts at once, and none overtakes another within an account.

use anyhow::{Context, Result};
use futures_lite::StreamExt;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Connection, ConnectionProperties, Consumer};
use tokio::sync::mpsc;

const QUEUE: &str = "account-events";
const ACCOUNTS: [&str; 2] = ["ada", "bob"];
const STEPS: [&str; 3] = ["signs up", "pays", "leaves"];

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "amqp://localhost".into());
    let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;

    let mut arguments = FieldTable::default();
    arguments.insert("x-order-key".into(), AMQPValue::LongString("account".into()));
    channel.queue_declare(QUEUE.into(), QueueDeclareOptions::durable(), arguments).await?;

    let (done, mut finished) = mpsc::unbounded_channel();
    for name in ["worker 1", "worker 2", "worker 3"] {
        let events = channel
            .basic_consume(QUEUE.into(), name.into(), BasicConsumeOptions::default(), FieldTable::default())
            .await?;
        tokio::spawn(work(events, done.clone()));
    }
    drop(done);

    for account in ACCOUNTS {
        for step in STEPS {
            let mut headers = FieldTable::default();
            headers.insert("account".into(), AMQPValue::LongString(account.into()));
            let properties = BasicProperties::default().with_delivery_mode(2).with_headers(headers);
            let event = format!("{account} {step}");
            channel
                .basic_publish("".into(), QUEUE.into(), BasicPublishOptions::default(), event.as_bytes(), properties)
                .await?;
        }
    }
    for _ in 0..ACCOUNTS.len() * STEPS.len() {
        finished.recv().await.context("the workers stopped")?;
    }

    connection.close(200, "done".into()).await?;
    Ok(())
}

async fn work(mut events: Consumer, done: mpsc::UnboundedSender<()>) -> Result<()> {
    while let Some(event) = events.try_next().await? {
        println!("{} ({})", str::from_utf8(&event.data)?, events.tag());
        // This releases the account's next event, to whichever worker is free.
        event.ack(BasicAckOptions::default()).await?;
        done.send(())?;
    }
    Ok(())
}

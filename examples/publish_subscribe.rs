//! A fanout exchange copies each message to the queue of every subscriber.

use anyhow::{Context, Result};
use futures_lite::StreamExt;
use lapin::options::{
    BasicConsumeOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions,
};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, Consumer, ExchangeKind};

const EXCHANGE: &str = "news";

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "amqp://localhost".into());
    let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;

    channel
        .exchange_declare(
            EXCHANGE.into(),
            ExchangeKind::Fanout,
            ExchangeDeclareOptions::default(),
            FieldTable::default(),
        )
        .await?;
    let subscribers = [subscribe(&channel, "website").await?, subscribe(&channel, "mailer").await?];

    let headlines = ["the bridge is open", "rain by noon"];
    for headline in headlines {
        let (options, properties) = (BasicPublishOptions::default(), BasicProperties::default());
        channel.basic_publish(EXCHANGE.into(), "".into(), options, headline.as_bytes(), properties).await?;
    }

    for mut subscriber in subscribers {
        for _ in headlines {
            let news = subscriber.try_next().await?.context("the subscription ended")?;
            println!("{} got: {}", subscriber.tag(), str::from_utf8(&news.data)?);
        }
    }

    connection.close(200, "done".into()).await?;
    Ok(())
}

/// The broker names the queue, and deletes it when this connection closes.
async fn subscribe(channel: &Channel, name: &str) -> Result<Consumer> {
    let queue = channel.queue_declare("".into(), QueueDeclareOptions::exclusive(), FieldTable::default()).await?;
    let queue = queue.name();
    channel
        .queue_bind(queue.clone(), EXCHANGE.into(), "".into(), QueueBindOptions::default(), FieldTable::default())
        .await?;
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    Ok(channel.basic_consume(queue.clone(), name.into(), no_ack, FieldTable::default()).await?)
}

//! A topic exchange matches dotted routing keys against patterns: `*` stands for one word, `#` for any number.

use anyhow::Result;
use lapin::options::{
    BasicGetOptions, BasicPublishOptions, ConfirmSelectOptions, ExchangeDeclareOptions, QueueBindOptions,
    QueueDeclareOptions,
};
use lapin::types::{FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, ExchangeKind};

const EXCHANGE: &str = "sensors";

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "amqp://localhost".into());
    let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;

    channel
        .exchange_declare(
            EXCHANGE.into(),
            ExchangeKind::Topic,
            ExchangeDeclareOptions::default(),
            FieldTable::default(),
        )
        .await?;
    let mut queues = Vec::new();
    for pattern in ["*.temperature", "kitchen.#"] {
        queues.push((pattern, bound_queue(&channel, pattern).await?));
    }

    channel.confirm_select(ConfirmSelectOptions::default()).await?;
    for (sensor, reading) in
        [("kitchen.temperature", "21"), ("cellar.temperature", "12"), ("kitchen.oven.temperature", "180")]
    {
        let (options, properties) = (BasicPublishOptions::default(), BasicProperties::default());
        channel.basic_publish(EXCHANGE.into(), sensor.into(), options, reading.as_bytes(), properties).await?;
    }
    channel.wait_for_confirms().await?;

    for (pattern, queue) in queues {
        while let Some(got) = channel.basic_get(queue.clone(), BasicGetOptions { no_ack: true }).await? {
            println!("{pattern} got {}: {}", got.routing_key, str::from_utf8(&got.data)?);
        }
    }

    connection.close(200, "done".into()).await?;
    Ok(())
}

async fn bound_queue(channel: &Channel, pattern: &str) -> Result<ShortString> {
    let queue = channel.queue_declare("".into(), QueueDeclareOptions::exclusive(), FieldTable::default()).await?;
    let options = QueueBindOptions::default();
    channel.queue_bind(queue.name().clone(), EXCHANGE.into(), pattern.into(), options, FieldTable::default()).await?;
    Ok(queue.name().clone())
}

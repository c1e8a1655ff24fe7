//! A direct exchange gives a message to each queue that is bound with exactly the message's routing key.

use anyhow::Result;
use lapin::options::{
    BasicGetOptions, BasicPublishOptions, ConfirmSelectOptions, ExchangeDeclareOptions, QueueBindOptions,
    QueueDeclareOptions,
};
use lapin::types::{FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, ExchangeKind};

const EXCHANGE: &str = "logs";

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "amqp://localhost".into());
    let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;

    channel
        .exchange_declare(
            EXCHANGE.into(),
            ExchangeKind::Direct,
            ExchangeDeclareOptions::default(),
            FieldTable::default(),
        )
        .await?;
    let queues = [
        ("pager", bound_queue(&channel, &["error"]).await?),
        ("archive", bound_queue(&channel, &["info", "error"]).await?),
    ];

    channel.confirm_select(ConfirmSelectOptions::default()).await?;
    for (level, line) in [("info", "backup started"), ("debug", "opened 12 files"), ("error", "disk is full")] {
        let (options, properties) = (BasicPublishOptions::default(), BasicProperties::default());
        channel.basic_publish(EXCHANGE.into(), level.into(), options, line.as_bytes(), properties).await?;
    }
    channel.wait_for_confirms().await?;

    for (reader, queue) in queues {
        while let Some(got) = channel.basic_get(queue.clone(), BasicGetOptions { no_ack: true }).await? {
            println!("{reader} got {}: {}", got.routing_key, str::from_utf8(&got.data)?);
        }
    }

    connection.close(200, "done".into()).await?;
    Ok(())
}

async fn bound_queue(channel: &Channel, levels: &[&str]) -> Result<ShortString> {
    let queue = channel.queue_declare("".into(), QueueDeclareOptions::exclusive(), FieldTable::default()).await?;
    for &level in levels {
        let options = QueueBindOptions::default();
        channel.queue_bind(queue.name().clone(), EXCHANGE.into(), level.into(), options, FieldTable::default()).await?;
    }
    Ok(queue.name().clone())
}

//! In confirm mode the broker answers every publish. A persistent message on a durable queue is on disk by then.

use anyhow::Result;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, PublisherConfirm};

const QUEUE: &str = "invoices";

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "amqp://localhost".into());
    let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;

    // Room for two messages, to show a refusal.
    let mut arguments = FieldTable::default();
    arguments.insert("x-max-length".into(), 2.into());
    arguments.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
    channel.queue_declare(QUEUE.into(), QueueDeclareOptions::durable(), arguments).await?;
    channel.confirm_select(ConfirmSelectOptions::default()).await?;

    // Send everything before waiting, so that the messages can share one write to disk.
    let mut pending = Vec::new();
    for invoice in ["invoice 1", "invoice 2", "invoice 3"] {
        pending.push((invoice, send(&channel, QUEUE, invoice).await?));
    }
    for (invoice, confirm) in pending {
        report(invoice, confirm.await?);
    }

    // A return carries no number, so lapin pairs it with the next confirm. Alone in flight, it cannot be mistaken.
    let confirm = send(&channel, "no-such-queue", "invoice 4").await?;
    report("invoice 4", confirm.await?);

    channel.queue_delete(QUEUE.into(), QueueDeleteOptions::default()).await?;
    connection.close(200, "done".into()).await?;
    Ok(())
}

async fn send(channel: &Channel, queue: &str, invoice: &str) -> Result<PublisherConfirm> {
    let mandatory = BasicPublishOptions { mandatory: true, ..Default::default() };
    let persistent = BasicProperties::default().with_delivery_mode(2);
    Ok(channel.basic_publish("".into(), queue.into(), mandatory, invoice.as_bytes(), persistent).await?)
}

fn report(invoice: &str, confirmation: Confirmation) {
    match confirmation {
        Confirmation::Ack(None) => println!("{invoice} is stored"),
        Confirmation::Ack(Some(returned)) => println!("{invoice} came back: {}", returned.reply_text),
        Confirmation::Nack(_) | Confirmation::NotRequested => println!("{invoice} was refused"),
    }
}

//! A request names where its reply should go. With direct reply-to, the caller needs no queue of its own.

use anyhow::{Context, Result};
use futures_lite::StreamExt;
use lapin::options::{BasicConsumeOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, Consumer};

const SERVICE: &str = "reverse";
const REPLY_TO: &str = "amq.rabbitmq.reply-to";

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "amqp://localhost".into());
    let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };

    let server = connection.create_channel().await?;
    server.queue_declare(SERVICE.into(), QueueDeclareOptions::exclusive(), FieldTable::default()).await?;
    let requests = server.basic_consume(SERVICE.into(), "".into(), no_ack, FieldTable::default()).await?;
    tokio::spawn(serve(server, requests));

    // Listen for replies before the first request, and on the channel that sends it.
    let mut replies = channel.basic_consume(REPLY_TO.into(), "".into(), no_ack, FieldTable::default()).await?;
    for (id, word) in [("call-1", "stressed"), ("call-2", "drawer")] {
        let properties = BasicProperties::default().with_reply_to(REPLY_TO.into()).with_correlation_id(id.into());
        channel
            .basic_publish("".into(), SERVICE.into(), BasicPublishOptions::default(), word.as_bytes(), properties)
            .await?;

        let reply = replies.try_next().await?.context("no reply came")?;
        let answered = reply.properties.correlation_id().as_ref().context("the reply names no call")?;
        println!("{answered}: {word} reversed is {}", str::from_utf8(&reply.data)?);
    }

    connection.close(200, "done".into()).await?;
    Ok(())
}

async fn serve(channel: Channel, mut requests: Consumer) -> Result<()> {
    while let Some(request) = requests.try_next().await? {
        let (Some(caller), Some(id)) = (request.properties.reply_to(), request.properties.correlation_id()) else {
            continue;
        };
        let answer: String = str::from_utf8(&request.data)?.chars().rev().collect();
        let properties = BasicProperties::default().with_correlation_id(id.clone());
        channel
            .basic_publish("".into(), caller.clone(), BasicPublishOptions::default(), answer.as_bytes(), properties)
            .await?;
    }
    Ok(())
}

//! A sensor publishes over MQTT, and a worker takes the readings from a durable queue over AMQP.
//!
//! The two meet at the exchange `amq.topic`, where the topic `house/kitchen/temperature` is the routing key
//! `house.kitchen.temperature`.

use anyhow::{Context, Result};
use futures_lite::StreamExt;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{Connection, ConnectionProperties};
use rumqttc::{AsyncClient, Event, MqttOptions, Packet, QoS};

const QUEUE: &str = "temperatures";
const READINGS: [(&str, &str); 3] =
    [("house/kitchen/temperature", "21.5"), ("house/kitchen/humidity", "40"), ("house/cellar/temperature", "12.0")];

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let url = arguments.next().unwrap_or_else(|| "amqp://localhost".into());
    let mqtt_address = arguments.next().unwrap_or_else(|| "localhost:1883".into());

    let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel.queue_declare(QUEUE.into(), QueueDeclareOptions::durable(), FieldTable::default()).await?;
    let (pattern, options) = ("house.*.temperature".into(), QueueBindOptions::default());
    channel.queue_bind(QUEUE.into(), "amq.topic".into(), pattern, options, FieldTable::default()).await?;

    // The worker is not consuming yet. The readings wait for it, and would outlast a crash of the broker.
    sensor(&mqtt_address).await?;

    let options = BasicConsumeOptions::default();
    let mut readings = channel.basic_consume(QUEUE.into(), "worker".into(), options, FieldTable::default()).await?;
    for _ in 0..2 {
        let reading = readings.next().await.context("the consumer was cancelled")??;
        println!("worker got {}: {}", reading.routing_key, str::from_utf8(&reading.data)?);
        reading.ack(BasicAckOptions::default()).await?;
    }

    connection.close(200, "done".into()).await?;
    Ok(())
}

async fn sensor(address: &str) -> Result<()> {
    let (host, port) = address.rsplit_once(':').context("the MQTT address must be HOST:PORT")?;
    let (client, mut events) = AsyncClient::new(MqttOptions::new("sensor-1", host, port.parse()?), READINGS.len());
    for (topic, reading) in READINGS {
        client.publish(topic, QoS::AtLeastOnce, false, reading).await?;
    }
    // A PUBACK says that the reading is on the disk, if a durable queue has taken it.
    for (topic, reading) in READINGS {
        while !matches!(events.poll().await?, Event::Incoming(Packet::PubAck(_))) {}
        println!("sensor sent {topic}: {reading}");
    }
    client.disconnect().await?;
    events.poll().await?;
    Ok(())
}

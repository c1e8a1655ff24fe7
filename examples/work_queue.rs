//! Workers share the jobs in one queue. Each job goes to one worker, and stays in the queue until it is acknowledged.

use anyhow::{Context, Result};
use futures_lite::StreamExt;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, BasicQosOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Connection, ConnectionProperties, Consumer};
use tokio::sync::mpsc;

const QUEUE: &str = "photos-to-resize";
const JOBS: u32 = 6;

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "amqp://localhost".into());
    let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;

    channel.queue_declare(QUEUE.into(), QueueDeclareOptions::durable(), FieldTable::default()).await?;

    // With a prefetch of one, a busy worker is passed over.
    channel.basic_qos(1, BasicQosOptions::default()).await?;
    let (done, mut reports) = mpsc::unbounded_channel();
    for name in ["ada", "bob"] {
        let jobs = channel
            .basic_consume(QUEUE.into(), name.into(), BasicConsumeOptions::default(), FieldTable::default())
            .await?;
        tokio::spawn(work(jobs, done.clone()));
    }
    drop(done);

    for number in 1..=JOBS {
        let job = format!("photo-{number}.jpg");
        let persistent = BasicProperties::default().with_delivery_mode(2);
        channel
            .basic_publish("".into(), QUEUE.into(), BasicPublishOptions::default(), job.as_bytes(), persistent)
            .await?;
    }
    for _ in 0..JOBS {
        println!("{}", reports.recv().await.context("the workers stopped")?);
    }

    connection.close(200, "done".into()).await?;
    Ok(())
}

async fn work(mut jobs: Consumer, done: mpsc::UnboundedSender<String>) -> Result<()> {
    while let Some(job) = jobs.try_next().await? {
        let report = format!("{} resized {}", jobs.tag(), str::from_utf8(&job.data)?);
        // Acknowledge last: if the worker dies before this line, another gets the job.
        job.ack(BasicAckOptions::default()).await?;
        done.send(report)?;
    }
    Ok(())
}

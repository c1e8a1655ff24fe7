//! Messages a second, with every send and every acknowledgement synced before its answer.

use std::time::Instant;

use crate::Result;
use crate::rocket::{BATCH, BODY_LEN, CALLS, Rocket};

pub(crate) async fn run(address: &str, count: u64) -> Result<()> {
    println!("{count} messages of {BODY_LEN} bytes, in batches of {BATCH}, {CALLS} calls at once");
    let backlog = Rocket::connect(address, "backlog").await?;
    time("send", count, backlog.send_all(0..count)).await?;
    time("receive and acknowledge", count, backlog.receive_all(count)).await?;

    let producer = Rocket::connect(address, "live").await?;
    let consumer = Rocket::connect(address, "live").await?;
    time("all at once", count, async { tokio::try_join!(producer.send_all(0..count), consumer.receive_all(count)) })
        .await
}

async fn time<T>(what: &str, count: u64, work: impl Future<Output = Result<T>>) -> Result<()> {
    let start = Instant::now();
    work.await?;
    println!("{what:<24} {:>8.0} messages/s", count as f64 / start.elapsed().as_secs_f64());
    Ok(())
}

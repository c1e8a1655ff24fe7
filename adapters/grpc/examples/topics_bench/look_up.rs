//! The time to find one message by its key or id over HTTP, as a topic grows tenfold.

use std::time::{Duration, Instant};

use crate::Result;
use crate::rocket::{Rocket, body, id, key};

const LOOK_UPS: usize = 2000;

/// Longer than from one checkpoint to the next, after which the newest messages are indexed.
const SETTLE: Duration = Duration::from_secs(8);

pub(crate) async fn run(grpc: &str, http: &str, most: u64) -> Result<()> {
    let rocket = Rocket::connect(grpc, "archive").await?;
    let mut sent = 0;
    for count in [most / 10, most * 3 / 10, most] {
        rocket.send_all(sent..count).await?;
        sent = count;
        tokio::time::sleep(SETTLE).await;
        for (name, term) in [("key", key as fn(u64) -> String), ("id", id)] {
            let url = format!("http://guest:guest@{http}/api/topics/%2F/archive/messages?columns=payload&{name}=");
            let times = tokio::task::spawn_blocking(move || measure(&url, term, count)).await??;
            let [median, slow] = [LOOK_UPS / 2, LOOK_UPS * 99 / 100].map(|rank| times[rank].as_micros());
            println!("{count:>9} messages, by {name:<3}  median {median:>6} µs  99th percentile {slow:>6} µs");
        }
    }
    Ok(())
}

/// Returns the times in order.
fn measure(url: &str, term: fn(u64) -> String, count: u64) -> Result<Vec<Duration>> {
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let mut random = fastrand::Rng::with_seed(count);
    let mut times = Vec::new();
    for number in (0..LOOK_UPS).map(|_| random.u64(..count)) {
        let start = Instant::now();
        let answer = agent.get(format!("{url}{}", term(number))).call()?.body_mut().read_to_string()?;
        times.push(start.elapsed());
        if answer.trim() != format!(r#"[{{"payload":"{}"}}]"#, str::from_utf8(&body(number))?) {
            return Err(format!("looking for message {number} found {answer}").into());
        }
    }
    times.sort_unstable();
    Ok(times)
}

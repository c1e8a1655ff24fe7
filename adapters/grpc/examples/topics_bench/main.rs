//! Benchmarks of topics against a running broker, which `bench/topics.sh` starts. Every message is verified.
//!
//! Usage: `topics_bench GRPC_ADDRESS HTTP_ADDRESS rate|look-up [MESSAGES]`

mod look_up;
mod rate;
mod rocket;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let count = arguments.get(3).map(|count| count.parse()).transpose()?;
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [grpc, _, "rate", ..] => rate::run(grpc, count.unwrap_or(2_000_000)).await,
        [grpc, http, "look-up", ..] => look_up::run(grpc, http, count.unwrap_or(10_000_000)).await,
        _ => Err("usage: topics_bench GRPC_ADDRESS HTTP_ADDRESS rate|look-up [MESSAGES]".into()),
    }
}

//! Threads and random numbers. With `--cfg simulation` both are deterministic: see `simulation/`.

use std::io;

/// Runs work that blocks, off the threads that serve clients.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    if cfg!(simulation) { tokio::spawn(async { work() }).await? } else { tokio::task::spawn_blocking(work).await? }
}

/// A number that no other run or node is likely to draw.
pub(crate) fn unique_number() -> u64 {
    if cfg!(simulation) { fastrand::u64(..) } else { uuid::Uuid::new_v4().as_u64_pair().1 }
}

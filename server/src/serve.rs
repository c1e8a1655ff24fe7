//! The life of a running broker, from opening its data to the last checkpoint.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use crossdock_core::{Adapter, Broker, Options};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::ServeFlags;
use crate::listen::Listeners;

const GOODBYE: Duration = Duration::from_secs(2);

/// Only a disk that is full or stuck takes this long.
const LAST_SYNC: Duration = Duration::from_secs(60);

pub(crate) fn run(flags: ServeFlags) -> Result<()> {
    // With one core there is nobody to steal work, and the plain scheduler is cheaper.
    let one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let runtime =
        if one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() }.enable_all().build()?;
    let outcome = runtime.block_on(serve(flags));
    runtime.shutdown_background();
    outcome
}

/// Each with its address. AMQP comes last, so that its port being open means that all are.
fn adapters(flags: &ServeFlags) -> Vec<(Arc<dyn Adapter>, &str)> {
    vec![
        #[cfg(feature = "amqp")]
        (Arc::new(crossdock_amqp::Amqp::default()), &flags.amqp),
    ]
}

async fn serve(flags: ServeFlags) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let adapters = adapters(&flags);
    let mut options = Options::new(&flags.data_dir);
    options.dialects = adapters.iter().filter_map(|(adapter, _)| adapter.dialect()).collect();
    let folder = flags.data_dir.display();
    let broker = Broker::start(options).await.with_context(|| format!("cannot open the data folder {folder}"))?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), data = %folder, "crossdock has started");

    let listeners = Listeners::new(&broker);
    for (adapter, address) in adapters {
        listeners.start(adapter, address).await?;
    }
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        failure = broker.failure() => return Err(failure).context("stopping at once; all that was confirmed is safe"),
    }
    tracing::info!("stopping");
    listeners.close(GOODBYE).await;
    tokio::time::timeout(LAST_SYNC, broker.stop()).await.context("the last sync did not finish")??;
    tracing::info!("stopped");
    Ok(())
}

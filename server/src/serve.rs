//! The life of a running broker, from checking its settings to the last checkpoint.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use crossdock_core::{Broker, Options};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::listen::{Listeners, Port};
use crate::protocols::{self, Protocol};
use crate::transport::Handshakes;

const GOODBYE: Duration = Duration::from_secs(2);

/// Only a disk that is full or stuck takes this long.
const LAST_SYNC: Duration = Duration::from_secs(60);

pub(crate) fn run(config: Config) -> Result<()> {
    // With one core there is nobody to steal work, and the plain scheduler is cheaper.
    let one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let runtime =
        if one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() }.enable_all().build()?;
    let outcome = runtime.block_on(serve(config));
    runtime.shutdown_background();
    outcome
}

/// Fails as a start would on these settings, short of taking the ports and the data folder.
pub(crate) fn check(config: &Config) -> Result<()> {
    Plan::new(config).context("invalid configuration")?;
    #[cfg(feature = "http")]
    config.http.definitions()?;
    Ok(())
}

/// All that the settings call for. Making it does not touch the data folder.
struct Plan {
    options: Options,
    protocols: Vec<Protocol>,
    handshakes: Handshakes,
}

impl Plan {
    fn new(config: &Config) -> Result<Self> {
        let (mut options, protocols) = (config.options()?, protocols::configure(config)?);
        options.dialects = protocols.iter().filter_map(|protocol| protocol.adapter.dialect()).collect();
        let tls = config.tls.load()?.map(Arc::new);
        for Protocol { adapter, endpoints } in &protocols {
            if let Some((_, layers)) = endpoints.iter().find(|(_, layers)| layers.tls && tls.is_none()) {
                bail!("`{}` needs `tls.certificate` and `tls.key`", layers.key(adapter.name()));
            }
        }
        let (timeout, max_message_size) = (config.handshake_timeout()?, options.max_message_size);
        Ok(Self { options, protocols, handshakes: Handshakes { tls, timeout, max_message_size } })
    }
}

async fn serve(config: Config) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let Plan { options, protocols, handshakes } = Plan::new(&config).context("invalid configuration")?;
    #[cfg(feature = "http")]
    let definitions = config.http.definitions()?;
    #[cfg(feature = "http")]
    let options = crate::http::without_needless_guest(options, definitions.as_ref());
    let ports = Port::bind_all(&protocols)?;

    let folder = options.data_dir.display().to_string();
    let broker = Broker::start(options).await.with_context(|| format!("cannot open the data folder {folder}"))?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), data = %folder, "crossdock has started");

    #[cfg(feature = "http")]
    config.http.adapter().start(&broker, definitions, &ports, handshakes.tls.clone()).await?;
    #[cfg(feature = "link")]
    let links = crate::links::start(&broker)?;
    #[cfg(all(feature = "http", feature = "link"))]
    config.http.adapter().show_links(links.clone());
    if let Some(tls) = handshakes.tls.clone() {
        tokio::spawn(tls.keep_fresh(hangup));
    }
    let listeners = Listeners::new(&broker, handshakes);
    for port in ports {
        listeners.start(port)?;
    }
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        failure = broker.failure() => return Err(failure).context("stopping at once; all that was confirmed is safe"),
    }
    tracing::info!("stopping");
    protocols.iter().for_each(|protocol| protocol.adapter.close());
    #[cfg(feature = "link")]
    links.stop().await;
    listeners.close(GOODBYE).await;
    tokio::time::timeout(LAST_SYNC, broker.stop()).await.context("the last sync did not finish")??;
    tracing::info!("stopped");
    Ok(())
}

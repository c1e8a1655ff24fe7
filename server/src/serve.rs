//! The life of a running broker, from checking its settings to the last checkpoint.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use crossdock_core::{Broker, Options};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::listen::{Listeners, Port};
use crate::protocols::{Protocol, Protocols};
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
    config.http.read_definitions()?;
    Ok(())
}

/// All that the settings call for. Making it does not touch the data folder.
struct Plan {
    options: Options,
    protocols: Protocols,
    handshakes: Handshakes,
    #[cfg(feature = "cluster")]
    node: Option<crate::cluster::Plan>,
}

impl Plan {
    fn new(config: &Config) -> Result<Self> {
        let tls = config.tls.load()?.map(Arc::new);
        #[cfg(feature = "cluster")]
        let node = config.cluster.plan(tls.as_ref())?;
        let mut options = config.options()?;
        let protocols = Protocols::configure(config, tls.as_ref())?;
        options.dialects = protocols.all.iter().filter_map(|protocol| protocol.adapter.dialect()).collect();
        for Protocol { adapter, endpoints } in &protocols.all {
            if let Some((_, layers)) = endpoints.iter().find(|(_, layers)| layers.tls && tls.is_none()) {
                bail!("`{}` needs `tls.certificate` and `tls.key`", layers.key(adapter.name()));
            }
        }
        let (timeout, max_message_size) = (config.handshake_timeout()?, options.max_message_size);
        Ok(Self {
            options,
            protocols,
            handshakes: Handshakes { tls, timeout, max_message_size },
            #[cfg(feature = "cluster")]
            node,
        })
    }
}

enum Running {
    Alone(Broker),
    #[cfg(feature = "cluster")]
    Node(crossdock_cluster::Cluster),
}

impl Running {
    fn broker(&self) -> &Broker {
        match self {
            Self::Alone(broker) => broker,
            #[cfg(feature = "cluster")]
            Self::Node(node) => node.broker(),
        }
    }

    async fn ready(&self) {
        #[cfg(feature = "cluster")]
        if let Self::Node(node) = self {
            node.joined().await;
        }
    }

    async fn stop(self) -> crossdock_core::Result<()> {
        match self {
            Self::Alone(broker) => broker.stop().await,
            #[cfg(feature = "cluster")]
            Self::Node(node) => node.stop().await,
        }
    }
}

async fn serve(config: Config) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let Plan {
        mut options,
        protocols,
        handshakes,
        #[cfg(feature = "cluster")]
        node,
    } = Plan::new(&config).context("invalid configuration")?;
    #[cfg(feature = "http")]
    let definitions = config.http.read_definitions()?;
    #[cfg(feature = "http")]
    if let Some(file) = &definitions {
        file.replace_default_admin(&mut options);
    }
    let ports = Port::bind_all(&protocols.all)?;

    let folder = options.data_dir.display().to_string();
    let running = match () {
        #[cfg(feature = "cluster")]
        () if let Some(node) = node => Running::Node(node.start(options).await?),
        () => Running::Alone(
            Broker::start(options).await.with_context(|| format!("cannot open the data folder {folder}"))?,
        ),
    };
    let broker = running.broker().clone();
    let mut end = pin!(async {
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            failure = broker.failure() => Err(failure).context("stopping at once; all that was confirmed is safe"),
        }
    });
    tokio::select! {
        () = running.ready() => {}
        end = &mut end => return end,
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), data = %folder, "crossdock has started");
    broker.admin().warn_of_skipped_policies();

    #[cfg(feature = "http")]
    protocols.management.start(&broker, &ports, definitions).await?;
    #[cfg(feature = "link")]
    let links = crossdock_link::Links::start(&broker);
    #[cfg(all(feature = "http", feature = "link"))]
    protocols.management.set_links(links.clone());
    if let Some(tls) = handshakes.tls.clone() {
        tokio::spawn(tls.keep_fresh(hangup));
    }
    let listeners = Listeners::new(&broker, handshakes);
    for port in ports {
        listeners.start(port)?;
    }
    end.await?;
    tracing::info!("stopping");
    for protocol in &protocols.all {
        protocol.adapter.close();
    }
    #[cfg(feature = "link")]
    links.stop().await;
    listeners.close(GOODBYE).await;
    tokio::time::timeout(LAST_SYNC, running.stop()).await.context("the last sync did not finish")??;
    tracing::info!("stopped");
    Ok(())
}

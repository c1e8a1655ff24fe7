//! Starting and stopping a broker: validate the settings, bind the ports, open the data folder, listen, and shut down.

use std::io::Write;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use crossdock_core::{Broker, Options};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::listen::{Listeners, Port};
use crate::listeners::{Defaults, Endpoints};
use crate::logins::Backends;
use crate::protocols::{Protocols, mqtt_vhost};
use crate::transport::Handshakes;

/// How long clients get to disconnect at shutdown.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// How long the final fsync may take. Only a disk that is full or stuck needs this long.
const FINAL_SYNC_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn run(config: Config) -> Result<()> {
    // On one core there is no work stealing to gain from, and the single-threaded scheduler is cheaper.
    let one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let runtime =
        if one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() }.enable_all().build()?;
    let outcome = runtime.block_on(serve(config));
    runtime.shutdown_background();
    outcome
}

/// Validates the settings as a start would, without binding a port or opening the data folder.
pub(crate) fn check(config: &Config) -> Result<()> {
    Startup::new(config).context("invalid configuration")?;
    #[cfg(feature = "http")]
    config.http.read_definitions()?;
    Ok(())
}

/// Everything that is built from the settings before the data folder is touched.
struct Startup {
    options: Options,
    protocols: Protocols,
    endpoints: Endpoints,
    handshakes: Handshakes,
    #[cfg(feature = "cluster")]
    node: Option<crate::cluster::NodeConfig>,
}

impl Startup {
    fn new(config: &Config) -> Result<Self> {
        let tls = config.tls.load()?.map(Arc::new);
        #[cfg(feature = "cluster")]
        let node = config.cluster.node_config(tls.as_ref())?;
        let mut options = config.options()?;
        let protocols = Protocols::configure(config, tls.as_ref())?;
        options.dialects = protocols.all.iter().flat_map(|protocol| protocol.dialects.clone()).collect();
        let mut backends = Backends::new(&config.logins);
        options.logins = backends.rules()?;
        let defaults = Defaults {
            protocols: &protocols.all,
            logins: &options.logins,
            tls: tls.as_ref(),
            mqtt_vhost: &mqtt_vhost(config),
        };
        let endpoints = Endpoints::new(&config.listeners, &defaults, &mut backends)?;
        #[cfg(feature = "http")]
        protocols.management.offer_sign_on(backends.tokens);
        let timeout = config.handshake_timeout()?;
        Ok(Self {
            options,
            protocols,
            endpoints,
            handshakes: Handshakes { tls, timeout },
            #[cfg(feature = "cluster")]
            node,
        })
    }
}

enum Running {
    Standalone(Broker),
    #[cfg(feature = "cluster")]
    Node(crossdock_cluster::Cluster),
}

impl Running {
    fn broker(&self) -> &Broker {
        match self {
            Self::Standalone(broker) => broker,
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
            Self::Standalone(broker) => broker.stop().await,
            #[cfg(feature = "cluster")]
            Self::Node(node) => node.stop().await,
        }
    }
}

async fn serve(config: Config) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let hangup = signal(SignalKind::hangup())?;
    config.warn_of_ignored();
    let Startup {
        mut options,
        protocols,
        endpoints,
        handshakes,
        #[cfg(feature = "cluster")]
        node,
    } = Startup::new(&config).context("invalid configuration")?;
    #[cfg(feature = "http")]
    let definitions = config.http.read_definitions()?;
    #[cfg(feature = "http")]
    if let Some(file) = &definitions {
        file.replace_default_admin(&mut options, config.http.definitions_replace_vhost);
    }
    let ports = Port::bind_all(&endpoints.all)?;

    let folder = options.data_dir.display().to_string();
    let running = match () {
        #[cfg(feature = "cluster")]
        () if let Some(node) = node => Running::Node(node.start(options).await?),
        () => Running::Standalone(
            Broker::start(options).await.with_context(|| format!("cannot open the data folder {folder}"))?,
        ),
    };
    let broker = running.broker().clone();
    let mut shutdown = pin!(async {
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            failure = broker.failure() => match failure {
                // A cluster's reasons come this way too, and are no failure of the store.
                crossdock_core::Error::Storage(reason) => Err(anyhow::Error::msg(reason)),
                other => Err(other.into()),
            }
            .context("stopping at once; all that was confirmed is safe"),
        }
    });
    tokio::select! {
        () = running.ready() => {}
        result = &mut shutdown => return result,
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), data = %folder, "crossdock has started");
    broker.admin().warn_of_skipped_policies();
    broker.prepare_events().await.context("cannot create the exchange for `events.vhost`")?;

    #[cfg(feature = "http")]
    protocols.management.start(&broker, &ports, definitions).await?;
    #[cfg(feature = "link")]
    let links = crossdock_link::Links::start(&broker, protocols.bridges.clone()).await;
    for tls in handshakes.tls.iter().chain(&endpoints.own_tls) {
        tokio::spawn(tls.clone().watch_files(signal(SignalKind::hangup())?));
    }
    tokio::spawn(endpoints.reload_on(hangup, broker.clone()));
    #[cfg(feature = "http")]
    let control = crate::control::ControlSocket::open(&broker, &protocols.management.adapter);
    let listeners = Listeners::new(&broker, handshakes);
    for port in ports {
        listeners.start(port)?;
    }
    if config.translation.has_files {
        // Scripts and test containers wait for RabbitMQ's words, whatever the log's level.
        let _ = writeln!(std::io::stdout(), "Server startup complete");
    }
    shutdown.await?;
    tracing::info!("stopping");
    #[cfg(feature = "http")]
    drop(control);
    for protocol in &protocols.all {
        protocol.adapter.close();
    }
    #[cfg(feature = "link")]
    links.stop().await;
    listeners.close(DISCONNECT_TIMEOUT).await;
    tokio::time::timeout(FINAL_SYNC_TIMEOUT, running.stop()).await.context("the last sync did not finish")??;
    tracing::info!("stopped");
    Ok(())
}

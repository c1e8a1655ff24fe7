//! An in-memory network with random delays, whose links a test can cut.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use crossdock_cluster::Network;
use crossdock_core::Transport;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

/// A stream on a broken link stalls, and fails after this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

/// Connects all nodes. A node's address is its id.
pub(crate) struct Switch(Mutex<SwitchState>);

struct SwitchState {
    rng: fastrand::Rng,
    listeners: BTreeMap<u8, mpsc::UnboundedSender<DuplexStream>>,
    broken: BTreeSet<(u8, u8)>,
}

pub(crate) struct Port {
    switch: Arc<Switch>,
    node: u8,
    incoming: tokio::sync::Mutex<mpsc::UnboundedReceiver<DuplexStream>>,
}

impl Switch {
    pub(crate) fn new(rng: fastrand::Rng) -> Arc<Self> {
        Arc::new(Self(Mutex::new(SwitchState { rng, listeners: BTreeMap::new(), broken: BTreeSet::new() })))
    }

    pub(crate) fn plug(self: &Arc<Self>, node: u8) -> Arc<Port> {
        let (listener, incoming) = mpsc::unbounded_channel();
        self.0.lock().listeners.insert(node, listener);
        Arc::new(Port { switch: self.clone(), node, incoming: incoming.into() })
    }

    pub(crate) fn unplug(&self, node: u8) {
        self.0.lock().listeners.remove(&node);
    }

    pub(crate) fn cut(&self, a: u8, b: u8) {
        self.0.lock().broken.extend([(a, b), (b, a)]);
    }

    pub(crate) fn heal(&self) {
        self.0.lock().broken.clear();
    }

    async fn delay_or_fail(&self, link: (u8, u8)) -> io::Result<()> {
        let started = Instant::now();
        let delay = self.0.lock().rng.u64(0..40).saturating_sub(34);
        if delay > 0 {
            sleep(Duration::from_millis(delay)).await;
        }
        while self.0.lock().broken.contains(&link) {
            if started.elapsed() > STALL_TIMEOUT {
                return Err(io::ErrorKind::TimedOut.into());
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    async fn forward(
        &self,
        link: (u8, u8),
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(64 << 10);
        while from.read_buf(&mut bytes).await? > 0 {
            self.delay_or_fail(link).await?;
            to.write_all(&bytes).await?;
            bytes.clear();
        }
        Ok(())
    }
}

#[async_trait]
impl Network for Port {
    async fn dial(&self, address: &str) -> io::Result<Box<dyn Transport>> {
        let switch = self.switch.clone();
        let link = (self.node, address.parse().unwrap());
        switch.delay_or_fail(link).await?;
        let (near, near_wire) = duplex(64 << 10);
        let (far, far_wire) = duplex(64 << 10);
        let listener = switch.0.lock().listeners.get(&link.1).cloned();
        listener.and_then(|listener| listener.send(far).ok()).ok_or(io::ErrorKind::ConnectionRefused)?;
        tokio::spawn(async move {
            let (near_in, near_out) = split(near_wire);
            let (far_in, far_out) = split(far_wire);
            tokio::select! {
                _ = switch.forward(link, near_in, far_out) => {}
                _ = switch.forward(link, far_in, near_out) => {}
            }
        });
        Ok(Box::new(near))
    }

    async fn accept(&self) -> Box<dyn Transport> {
        match self.incoming.lock().await.recv().await {
            Some(stream) => Box::new(stream),
            None => std::future::pending().await,
        }
    }
}

//! The `$SYS/broker` topics, as Mosquitto has them.
//!
//! They are never routed or stored. Each node keeps its latest [`Figures`] in memory, and a connection that has
//! subscribed to them reads them from there (`feed.rs`).

mod census;
mod feed;
mod figures;
mod meters;

use std::sync::Arc;
use std::time::Duration;

use crossdock_core::Broker;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use self::census::Census;
pub(crate) use self::feed::Feed;
use self::figures::Sampler;
pub use self::figures::{Figure, Figures};
pub(crate) use self::meters::{Meter, Meters, Tally};

/// The figures that an adapter publishes under `$SYS`. Clones are handles to the same ones.
#[derive(Clone, Default)]
pub struct Statistics(Arc<Shared>);

#[derive(Default)]
struct Shared {
    meters: Meters,
    census: watch::Sender<Census>,
    latest: watch::Sender<Arc<Figures>>,
    tasks: Mutex<JoinSet<()>>,
}

impl Statistics {
    /// The figures are empty while the topics are off.
    pub fn watch(&self) -> watch::Receiver<Arc<Figures>> {
        self.0.latest.subscribe()
    }

    pub(crate) fn meters(&self) -> &Meters {
        &self.0.meters
    }

    /// Does nothing if it has been called before.
    pub(crate) fn start(&self, broker: &Broker, interval: Duration) {
        let mut tasks = self.0.tasks.lock();
        if !tasks.is_empty() {
            return;
        }
        let mut sampler = Sampler::new();
        self.0.publish(&mut sampler);
        let shared = self.0.clone();
        let mut census = self.0.census.subscribe();
        tasks.spawn(async move {
            // The first count is published as soon as it is done, and not an interval later.
            let _ = tokio::time::timeout(interval, census.changed()).await;
            let mut ticks = tokio::time::interval(interval);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                shared.publish(&mut sampler);
            }
        });
        let (shared, broker) = (self.0.clone(), broker.clone());
        tasks.spawn(async move { census::keep_counting(&broker, interval, &shared.census).await });
    }

    pub(crate) fn stop(&self) {
        self.0.tasks.lock().abort_all();
    }
}

impl Shared {
    fn publish(&self, sampler: &mut Sampler) {
        let census = *self.census.borrow();
        self.latest.send_replace(Arc::new(sampler.sample(&self.meters, census)));
    }
}

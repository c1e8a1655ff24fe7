use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::engine::Engine;
use crate::error::Result;
use crate::shard::{Position, Shard};
use crate::topology::catalog::Home;

/// A broker's shards: the durable ones, then the scratch ones. The first also holds the catalog.
pub(crate) struct Shards {
    engines: Vec<Arc<Engine>>,
    durable: u64,
    last_queue: AtomicU64,
    /// Where the last change to the catalog ends.
    catalog_end: AtomicU64,
}

impl Shards {
    /// Clients note shards in the bits of one word.
    pub(crate) const MAX: usize = 64;

    pub(crate) fn new(engines: Vec<Arc<Engine>>) -> Self {
        let durable = engines.iter().filter(|engine| engine.is_durable()).count() as u64;
        Self { engines, durable, last_queue: AtomicU64::new(0), catalog_end: AtomicU64::new(0) }
    }

    #[inline]
    pub(crate) fn get(&self, shard: u8) -> &Arc<Engine> {
        &self.engines[usize::from(shard)]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u8, &Arc<Engine>)> {
        (0..).zip(&self.engines)
    }

    /// Ends the start, once every stored queue has been configured.
    pub(crate) fn handle_restored(&self) {
        for engine in &self.engines {
            let highest = engine.with(|shard| {
                shard.drop_unconfigured();
                shard.highest_queue
            });
            self.last_queue.fetch_max(highest, Ordering::Relaxed);
        }
    }

    /// A fresh id, and the shard whose turn it is.
    pub(crate) fn new_home(&self, durable: bool) -> Home {
        let id = self.last_queue.fetch_add(1, Ordering::Relaxed) + 1;
        let (first, count) =
            if durable { (0, self.durable) } else { (self.durable, self.engines.len() as u64 - self.durable) };
        Home { shard: (first + id % count) as u8, id }
    }

    pub(crate) fn change_catalog(&self, change: impl FnOnce(&mut Shard)) {
        self.engines[0].with(|shard| {
            change(shard);
            self.catalog_end.store(shard.sync(None).0, Ordering::Release);
        });
    }

    pub(crate) fn catalog_is_synced(&self) -> bool {
        self.engines[0].is_synced(Position(self.catalog_end.load(Ordering::Acquire)))
    }

    pub(crate) async fn catalog_synced(&self) -> Result<()> {
        self.engines[0].synced(Position(self.catalog_end.load(Ordering::Acquire))).await
    }
}

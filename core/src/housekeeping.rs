//! The broker's tasks that no client asks for.

use std::sync::Arc;
use std::time::Duration;

use crate::broker::Broker;
use crate::engine::Engine;

/// Gives a shard the time whenever something in it is due.
pub(crate) async fn tick(broker: Broker, engine: Arc<Engine>) {
    let shared = &broker.0;
    loop {
        let (next, deserted) = engine.with(|shard| (shard.handle_tick(), shard.take_deserted()));
        shared.delete_deserted(&engine, deserted);
        match next.saturating_sub((shared.environment.clock)()) {
            0 => tokio::task::yield_now().await,
            millis => drop(tokio::time::timeout(Duration::from_millis(millis), engine.ticker.notified()).await),
        }
    }
}

/// Makes all publishers look at the disk alarm when it changes.
pub(crate) async fn announce_alarms(broker: Broker) {
    let shared = &broker.0;
    loop {
        shared.environment.health.alarm_changed.notified().await;
        shared.nudge_publishers();
    }
}

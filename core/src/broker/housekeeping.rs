//! The broker's tasks that no client asks for.

use std::sync::Arc;
use std::time::Duration;

use super::Broker;
use super::incident_log::IncidentLog;
use crate::engine::Engine;

/// Gives a shard the time whenever something in it is due.
pub(crate) async fn run_timers(broker: Broker, engine: Arc<Engine>) {
    let shared = &broker.0;
    let mut log = IncidentLog::default();
    loop {
        let (wait, pending_deletes, incidents) =
            engine.with(|shard| (shard.handle_tick(), shard.take_pending_deletes(), shard.inspect().take_incidents()));
        shared.delete_unused_queues(&engine, pending_deletes);
        log.write(incidents);
        match wait {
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
        shared.notify_publishers();
    }
}

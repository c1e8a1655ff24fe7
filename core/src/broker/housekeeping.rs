//! Background tasks: shard timers and the disk alarm.

use std::sync::Arc;
use std::time::Duration;

use super::Broker;
use super::incident_log::IncidentLog;
use crate::engine::Engine;

/// Ticks a shard whenever one of its timers is due.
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

/// Wakes all publishers when the disk alarm is raised or cleared.
pub(crate) async fn announce_alarms(broker: Broker) {
    let shared = &broker.0;
    loop {
        shared.environment.health.alarm_changed.notified().await;
        shared.notify_publishers();
    }
}

//! Background tasks: shard timers and the alarms.

use std::sync::Arc;
use std::time::Duration;

use super::Broker;
use super::incident_log::IncidentLog;
use crate::engine::Engine;
use crate::types::budget::MemoryUse;
use crate::types::shortage;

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
            // A virtual clock stands still while any task is busy.
            0 if !cfg!(simulation) => tokio::task::yield_now().await,
            millis => drop(tokio::time::timeout(Duration::from_millis(millis.max(1)), engine.ticker.notified()).await),
        }
    }
}

/// Wakes all publishers when the disk alarm is raised or cleared.
pub(crate) async fn announce_alarms(broker: Broker) {
    let shared = &broker.0;
    let mut was_low = false;
    loop {
        shared.environment.health.alarm_changed.notified().await;
        shared.notify_publishers();
        let is_low = shared.environment.health.own_disk_is_low();
        if std::mem::replace(&mut was_low, is_low) != is_low {
            shared.report_alarm("disk", is_low);
        }
    }
}

/// Raises and clears the memory alarm.
pub(crate) async fn watch_memory(broker: Broker) {
    let budget = broker.memory_budget();
    loop {
        tokio::time::sleep(shortage::TICK).await;
        let had_alarm = budget.has_alarm();
        budget.tick();
        let (used, limit) = (budget.used(), budget.limit());
        if had_alarm != budget.has_alarm() {
            broker.0.report_alarm("memory", !had_alarm);
        }
        match (had_alarm, budget.has_alarm()) {
            (false, true) => {
                let most = MemoryUse::ALL.into_iter().max_by_key(|&usage| budget.used_for(usage)).map(MemoryUse::name);
                tracing::warn!(used, limit, most, "memory is short: publishers are blocked");
            }
            (true, false) => tracing::info!(used, limit, "there is memory again: publishers go on"),
            _ => {}
        }
    }
}

//! The broker's tasks that no client asks for.

use std::time::Duration;

use crate::broker::Broker;

/// Gives a shard the time whenever something in it is due.
pub(crate) async fn tick(broker: Broker, shard: u8) {
    let (shared, engine) = (&broker.0, broker.0.shards.get(shard));
    loop {
        let (next, deserted) = engine.with(|shard| (shard.handle_tick(), shard.take_deserted()));
        shared.delete_deserted(deserted);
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
        shared.sessions.nudge_all();
        for (_, engine) in shared.shards.iter() {
            engine.with(|shard| shard.forwarder_mailbox()).nudge_now();
        }
    }
}

//! When a checkpoint is due, and who waits for it.

use std::sync::Arc;

use super::harness::Harness;
use crate::shard::{Command, Publish, PublishStatus, Publishes};
use crate::types::message::Draft;
use crate::types::queue_config::{QueueConfig, Room};

const QUEUES: u64 = 20_000;

#[test]
fn wide_fan_out_shares_a_checkpoint_and_does_not_stop_a_small_publisher() {
    let mut harness = Harness::new(QueueConfig::default());
    let mut records = Vec::new();
    Draft::new(b"", b"", b"notice").write(&mut records).unwrap();
    let publish_to = |queue_id| Publish {
        queue: harness
            .with(|shard, _| shard.configure(queue_id, Arc::new(QueueConfig { queue_id, ..Default::default() }))),
        offset: 0,
        record_len: records.len() as u32,
        body_len: 6,
        key: 0,
        status: 0,
        ttl: None,
        partition: crate::shard::ANY_PARTITION,
        priority: 0,
        persistent: true,
        has_extras: false,
        room: Room::AsConfigured,
    };
    let list = (100..100 + QUEUES).map(publish_to).collect();
    let broadcast = Publishes { records: records.into(), list, ..Publishes::default() };

    let states: Vec<_> = (0..36)
        .map(|_| {
            harness.with(|shard, _| shard.admit(broadcast.clone(), &mut [PublishStatus::Accepted]));
            harness.with(|shard, _| {
                let is_due = shard.checkpoints().is_due_for_checkpoint();
                [is_due, shard.log().is_congested(), !shard.checkpoints().has_room_for(1)]
            })
        })
        .collect();
    let first = [0, 1, 2].map(|state| states.iter().position(|states| states[state]).map(|index| index + 1));
    assert_eq!(first, [Some(12), Some(23), Some(34)]);
}

#[test]
fn large_rows_count_as_memory_and_bring_a_checkpoint_forward() {
    let mut harness = Harness::new(QueueConfig::default());
    for key in 0..13 {
        assert!(!harness.with(|shard, _| shard.checkpoints().is_due_for_checkpoint()) || key == 12);
        harness
            .with(|shard, queue| shard.apply(queue.id, Command::Row { key: vec![key], value: Some(vec![0; 1 << 20]) }));
    }
    assert!(harness.with(|shard, _| shard.checkpoints().is_due_for_checkpoint()));
    assert_eq!(harness.with(|shard, _| shard.memory()) >> 20, 13);
}

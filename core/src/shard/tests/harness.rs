//! One queue in one shard, driven as the engine would drive it.

use std::sync::Arc;
use std::task::Waker;

use crate::shard::{
    CheckpointMeta, ConsumerConfig, Extras, Hold, Limits, MemoryPressure, Publish, PublishStatus, Publishes, Shard,
};
use crate::types::delivery::{Delivery, Event, Outcome};
use crate::types::ids::{ConsumerId, QueueKey};
use crate::types::mailbox::Mailbox;
use crate::types::message::{Draft, Properties, Reason};
use crate::types::queue_config::{DeadLetterRoute, QueueConfig, Room};
use crate::types::shard_id::ShardId;
use crate::types::stats::QueueStats;
use crate::types::time::{Millis, Now, Timestamp};

pub(super) const NOTHING: [&str; 0] = [];

pub(super) struct Harness {
    shard: Shard,
    pub queue: QueueKey,
    pub pressure: MemoryPressure,
    pub publisher: Arc<Mailbox>,
    now: Timestamp,
}

pub(super) struct TestConsumer {
    pub id: ConsumerId,
    mailbox: Arc<Mailbox>,
}

/// What a publisher says about a message, besides its body.
#[derive(Clone, Copy, Default)]
pub(super) struct With {
    pub ttl: Option<Millis>,
    pub priority: u8,
    /// The hash of its order key.
    pub key: u64,
    /// The value of its header `tenant`.
    pub tenant: Option<u32>,
    pub hold: Option<Hold>,
    /// The hash of its id.
    pub id: Option<u128>,
}

pub(super) fn dead_letter_route() -> Option<DeadLetterRoute> {
    Some(DeadLetterRoute { exchange: "dead".into(), routing_key: None, at_least_once: false })
}

pub(super) fn body(delivery: &Delivery) -> &str {
    str::from_utf8(delivery.message.parts().body).unwrap()
}

pub(super) fn bodies(deliveries: &[Delivery]) -> Vec<&str> {
    deliveries.iter().map(body).collect()
}

impl Harness {
    pub(super) fn new(config: QueueConfig) -> Self {
        let limits = Limits::with_cache(64 << 20);
        let shard = Shard::new(ShardId(0), false, CheckpointMeta::default(), [None, None], limits);
        let mut harness = Self {
            shard,
            queue: QueueKey::by_id(1),
            pressure: MemoryPressure::default(),
            publisher: Arc::default(),
            now: 1_800_000_000_000,
        };
        harness.configure(config);
        harness
    }

    pub(super) fn configure(&mut self, config: QueueConfig) {
        self.queue = self.with(|shard, _| shard.configure(1, Arc::new(QueueConfig { queue_id: 1, ..config })));
    }

    /// One hold of the lock, after which the log's writer catches up.
    pub(super) fn with<T>(&mut self, work: impl FnOnce(&mut Shard, QueueKey) -> T) -> T {
        self.shard.begin(Now { steady: self.now, date: self.now });
        self.shard.set_memory_pressure(self.pressure);
        let result = work(&mut self.shard, self.queue);
        let end = self.shard.log().dispatch_and_close_frame();
        self.shard.log().handle_synced(end);
        self.shard.end();
        result
    }

    /// Moves the clock, and ticks only at the times that the shard asks for.
    pub(super) fn advance(&mut self, time: Millis) {
        let end = self.now + time;
        loop {
            let wait = self.with(|shard, _| shard.handle_tick());
            if wait > end - self.now {
                self.now = end;
                return;
            }
            self.now += wait;
        }
    }

    pub(super) fn publish(&mut self, bodies: &[&str]) {
        for body in bodies {
            assert_eq!(self.publish_with(body, With::default()), PublishStatus::Accepted);
        }
    }

    pub(super) fn publish_with(&mut self, body: &str, with: With) -> PublishStatus {
        let mut records = Vec::new();
        let headers = with.tenant.map(|tenant| vec![("tenant".to_owned(), i64::from(tenant).into())]);
        let properties = headers.map_or(Vec::new(), |headers| Properties { headers, ..Properties::default() }.encode());
        Draft { properties: &properties, ..Draft::new(b"", b"jobs", body.as_bytes()) }.write(&mut records).unwrap();
        let publish = Publish {
            queue: self.queue,
            offset: 0,
            record_len: records.len() as u32,
            body_len: body.len() as u32,
            key: with.key,
            status: 1,
            ttl: with.ttl,
            partition: crate::shard::ANY_PARTITION,
            priority: with.priority,
            persistent: false,
            has_extras: with.hold.is_some() || with.id.is_some(),
            room: Room::AsConfigured,
        };
        let extras = vec![Extras { id: with.id, drops_duplicates: true, hold: with.hold, numbering: None }];
        let publishes = Publishes { records: records.into(), list: vec![publish], extras, ..Publishes::default() };
        let mut statuses = [PublishStatus::Accepted; 2];
        let publisher = self.publisher.clone();
        self.with(|shard, _| {
            shard.admit(publishes, &mut statuses);
            shard.log().throttle(&publisher);
        });
        statuses[1]
    }

    pub(super) fn subscribe(&mut self, prefetch: u32) -> TestConsumer {
        self.subscribe_with(|config| config.prefetch = prefetch)
    }

    pub(super) fn subscribe_with(&mut self, change: impl FnOnce(&mut ConsumerConfig)) -> TestConsumer {
        let mailbox = Arc::<Mailbox>::default();
        let mut config = ConsumerConfig {
            client: 7,
            alias: None,
            mailbox: mailbox.clone(),
            name: "worker".into(),
            prefetch: 0,
            credit: crate::types::credit::Credit::UNLIMITED,
            auto_ack: false,
            exclusive: false,
            priority: 0,
            timeout: None,
            counts_attempts: true,
            shared_credit: None,
            settles_on_arrival: false,
            seniority: 0,
        };
        change(&mut config);
        let id = self.with(|shard, queue| shard.consumers().subscribe(queue, config, None)).unwrap().unwrap();
        TestConsumer { id, mailbox }
    }

    pub(super) fn settle(&mut self, delivery: &Delivery, outcome: Outcome) {
        self.with(|shard, _| shard.settle(delivery.lease, outcome));
    }

    /// The bodies of all that is ready, in the order of delivery.
    pub(super) fn drain(&mut self) -> Vec<String> {
        let consumer = self.subscribe_with(|config| config.auto_ack = true);
        consumer.deliveries().iter().map(|delivery| body(delivery).to_owned()).collect()
    }

    /// Takes what has left for the dead-letter exchange since the last call.
    pub(super) fn dead_letters(&mut self) -> Vec<(String, Reason)> {
        let mut letters = Vec::new();
        for delivery in deliveries(&self.shard.forwarder_mailbox()) {
            self.settle(&delivery, Outcome::Ack);
            letters.push((body(&delivery).to_owned(), delivery.forwarding.unwrap().reason));
        }
        letters
    }

    /// What the shard counts against the memory budget, apart from its recent entries.
    pub(super) fn memory(&self) -> usize {
        self.shard.cx.memory.bytes()
    }

    pub(super) fn is_publisher_throttled(&mut self) -> bool {
        let publisher = self.publisher.clone();
        self.with(|shard, _| shard.log().throttle(&publisher))
    }

    pub(super) fn stats(&mut self) -> QueueStats {
        self.with(|shard, queue| shard.inspect().queue_stats(queue)).unwrap()
    }
}

impl TestConsumer {
    pub(super) fn events(&self) -> Vec<Event> {
        events(&self.mailbox)
    }

    /// The deliveries since the last call.
    pub(super) fn deliveries(&self) -> Vec<Delivery> {
        deliveries(&self.mailbox)
    }

    #[track_caller]
    pub(super) fn expect(&self, expected: &str) -> Delivery {
        let mut deliveries = self.deliveries();
        assert_eq!(bodies(&deliveries), [expected]);
        deliveries.remove(0)
    }
}

fn events(mailbox: &Mailbox) -> Vec<Event> {
    let mut events = Vec::new();
    mailbox.collect(Waker::noop(), true, &mut events);
    events
}

fn deliveries(mailbox: &Mailbox) -> Vec<Delivery> {
    let delivery = |event| match event {
        Event::Delivery(delivery) => delivery,
        other => panic!("expected a delivery, not {other:?}"),
    };
    events(mailbox).into_iter().map(delivery).collect()
}

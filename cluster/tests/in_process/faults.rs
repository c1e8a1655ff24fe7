//! Crashes and partitions must lose no confirmed message, and clients must be able to continue.

use std::time::Duration;

use crossdock_core::{ConsumeOptions, Event, Outcome, QueueSpec, Table};

use crate::clients::{Load, QUEUE, connect, declare, events, number, publish, publish_all};
use crate::world::{World, eventually, in_time};

async fn under_load() -> (World, Load) {
    let world = World::running(3).await;
    let mut load = Load::default();
    declare(&world.broker(1), QUEUE, Table::new()).await;
    for &node in world.peers.iter() {
        load.start_on(node, world.broker(node));
    }
    load.confirms_resume(&world.peers).await;
    (world, load)
}

#[tokio::test(flavor = "multi_thread")]
async fn random_faults_lose_nothing_confirmed() {
    let (mut world, mut load) = under_load().await;
    let mut faults = ["crash", "stop", "isolate", "flicker", "crash all"];
    world.rng.shuffle(&mut faults);
    for fault in faults {
        let victim = if world.rng.u8(..3) == 0 { world.rng.u8(1..=3) } else { world.leader(QUEUE).await };
        println!("{fault}: node {victim}");
        let down = match fault {
            "crash" | "stop" => vec![victim],
            "crash all" => world.peers.clone(),
            _ => Vec::new(),
        };
        for &node in &down {
            if fault == "stop" { world.stop(node).await } else { world.crash(node).await }
        }
        if down.is_empty() {
            world.isolate(victim);
        }
        if matches!(fault, "flicker" | "crash all") {
            tokio::time::sleep(Duration::from_millis(world.rng.u64(..900))).await;
        } else {
            load.confirms_resume(&world.others(victim)).await;
        }
        world.restore().await;
        for node in down {
            load.start_on(node, world.broker(node));
        }
        load.confirms_resume(&world.peers).await;
    }
    load.audit().await;
    world.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_broken_link_stops_no_client_for_good() {
    let (world, load) = under_load().await;
    let leader = world.leader(QUEUE).await;
    let [cut_off, third] = world.others(leader)[..] else { unreachable!() };
    world.switch.cut(leader, cut_off);
    load.confirms_resume(&[third, cut_off, leader]).await;
    assert_eq!(world.leader(QUEUE).await, third);
    load.audit().await;
    world.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn node_that_is_cut_off_confirms_nothing_and_loses_its_exclusive_queues() {
    let mut world = World::running(3).await;
    let mut stranded = connect(&world.broker(1)).await;
    let mut private = QueueSpec::new("private");
    private.exclusive = true;
    stranded.declare_queue(private).await.unwrap();
    world.isolate(1);
    // This returns only once node 1's lease has expired, so node 1 cannot confirm a message to the new queue and drop
    // it as unroutable.
    declare(&world.broker(2), "new", Table::new()).await;
    let mut attempt = Box::pin(publish(&mut stranded, "new", 0..1));
    let admin = world.broker(2).admin();
    tokio::select! {
        answer = &mut attempt => panic!("{answer:?}"),
        () = eventually("the queue to go", || admin.queue("/", "private").is_err().then_some(())) => {}
    }
    world.restore().await;
    assert!(in_time("an answer", attempt).await.is_none_or(|confirmed| confirmed.is_empty()));
    world.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn timers_and_stream_readers_go_on_under_the_next_leader() {
    let mut world = World::running(3).await;
    let table =
        |pairs: &[(&str, crossdock_core::Value)]| pairs.iter().map(|(k, v)| ((*k).to_owned(), v.clone())).collect();
    let to_stream = [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "log".into())];
    declare(&world.broker(1), "log", table(&[("x-queue-type", "stream".into())])).await;
    let retries = ("x-retry-delays", crossdock_core::Value::List(vec![700.into()]));
    declare(&world.broker(1), "work", table(&[&to_stream[..], &[retries]].concat())).await;
    for queue in ["work", "log"] {
        let leader = world.leader(queue).await;
        let broker = world.broker(world.others(leader)[0]);
        let mut worker = connect(&broker).await;
        let mut reader = connect(&broker).await;
        reader.subscribe("log", ConsumeOptions::default()).await.unwrap();
        worker.subscribe("work", ConsumeOptions::default()).await.unwrap();
        publish_all(&broker, "work", 7..8).await;
        for is_first in [true, false] {
            let delivery = next_delivery(&mut worker).await;
            worker.settle(delivery.lease, Outcome::Requeue);
            worker.sync().await.unwrap();
            if is_first {
                world.crash(leader).await;
            }
        }
        assert_eq!(number(&next_delivery(&mut reader).await.message), 7);
        world.restore().await;
    }
    world.end().await;
}

async fn next_delivery(client: &mut crossdock_core::Client) -> crossdock_core::Delivery {
    loop {
        if let Some(Event::Delivery(delivery)) = in_time("a delivery", events(client)).await.pop() {
            return delivery;
        }
    }
}

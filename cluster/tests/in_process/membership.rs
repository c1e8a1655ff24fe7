//! Adding, replacing and removing nodes, and the number of replicas that a queue gets.

use crossdock_core::{Broker, ErrorKind, QueueSpec, Table};

use crate::clients::{connect, contents, declare, publish_all};
use crate::world::World;

#[tokio::test(flavor = "multi_thread")]
async fn nodes_with_new_disks_are_filled_from_the_others() {
    let mut world = World::running(3).await;
    declare(&world.broker(1), "kept", Table::new()).await;
    publish_all(&world.broker(1), "kept", 0..3000).await;
    let mut victims = world.peers.clone();
    let mut stored = 3000;
    world.rng.shuffle(&mut victims);
    // Every node is wiped once, so in the end every replica has been restored from another node.
    for victim in victims {
        world.crash(victim).await;
        world.wipe(victim);
        publish_all(&world.broker(world.others(victim)[0]), "kept", stored..stored + 500).await;
        stored += 500;
        world.restore().await;
    }
    assert_eq!(contents(&world.broker(1), "kept").await, Vec::from_iter(0..stored));
    world.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn single_node_becomes_a_cluster_that_outlives_it() {
    let mut world = World::new(3).await;
    let alone = Broker::start(world.options(2)).await.unwrap();
    declare(&alone, "old", Table::new()).await;
    publish_all(&alone, "old", 0..2000).await;
    alone.stop().await.unwrap();

    world.restore().await;
    publish_all(&world.broker(1), "old", 2000..2100).await;
    world.stop(2).await;
    assert_eq!(contents(&world.broker(3), "old").await, Vec::from_iter(0..2100));
    let refusal = Broker::start(world.options(2)).await.err().unwrap();
    assert!(refusal.to_string().contains("cannot run alone"), "{refusal}");
    world.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_node_can_be_replaced_while_the_cluster_runs() {
    let mut world = World::running(3).await;
    declare(&world.broker(1), "kept", Table::new()).await;
    for (old, new) in [(1, 4), (2, 5), (3, 6)] {
        publish_all(&world.broker(old), "kept", u64::from(old - 1) * 500..u64::from(old) * 500).await;
        world.peers.push(new);
        world.restore().await;
        let admin = world.broker(new).admin();
        assert_eq!(admin.remove_node(old).await.unwrap_err().kind(), ErrorKind::Invalid, "it is still running");
        world.stop(old).await;
        admin.remove_node(old).await.unwrap();
        world.peers.retain(|&node| node != old);
        world.restore().await;
    }
    assert_eq!(contents(&world.broker(6), "kept").await, Vec::from_iter(0..1500));
    world.peers.push(1);
    world.start(1).await;
    assert!(world.broker(1).failure().await.to_string().contains("has been removed"));
}

#[tokio::test(flavor = "multi_thread")]
async fn queue_has_the_replicas_that_it_asks_for() {
    let world = World::running(3).await;
    for (asked, given) in [(1, 1), (2, 3)] {
        let name = format!("size {asked}");
        declare(&world.broker(1), &name, [("x-quorum-initial-group-size".to_owned(), asked.into())].into()).await;
        publish_all(&world.broker(2), &name, 0..10).await;
        assert_eq!(world.replicas(&name).await.members.len(), given);
    }
    connect(&world.broker(3)).await.declare_queue(QueueSpec::new("transient")).await.unwrap();
    publish_all(&world.broker(1), "transient", 0..2000).await;
    assert_eq!(world.replicas("transient").await.members, [3]);
    assert_eq!(contents(&world.broker(2), "transient").await, Vec::from_iter(0..2000));
    world.end().await;
}

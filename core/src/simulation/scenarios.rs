//! Single stories about the disk that random runs do not tell.

use super::machine::{Job, Machine, TINY, events};
use crate::api::client::Client;
use crate::store::FakeDisk;
use crate::types::delivery::Event;
use crate::types::message::Draft;
use crate::types::spec::QueueSpec;

fn start(disk: &FakeDisk) -> std::io::Result<(Machine, Client)> {
    let mut machine = Machine::start(disk, &Default::default(), 1)?;
    let mut client = machine.connect();
    for name in ["jobs", "other"] {
        machine.drive(client.declare_queue(QueueSpec { durable: true, ..QueueSpec::new(name) }))?;
    }
    Ok((machine, client))
}

fn publish(client: &mut Client, queue: &str, body: &str) {
    client.publish(&Draft { persistent: true, ..Draft::new(b"", queue.as_bytes(), body.as_bytes()) }, Some(1)).unwrap();
    client.flush();
}

fn store(machine: &mut Machine, client: &mut Client, queue: &str, body: &str) {
    publish(client, queue, body);
    machine.drive(client.sync()).unwrap();
}

fn drain(machine: &mut Machine, client: &mut Client, queue: &str) -> Vec<String> {
    let fetched = std::iter::from_fn(|| machine.drive(client.fetch(queue, true)).unwrap());
    fetched.map(|got| String::from_utf8_lossy(got.delivery.message.parts().body).into_owned()).collect()
}

#[test]
fn confirm_waits_for_the_sync_and_never_follows_a_failed_one() {
    let disk = FakeDisk::default();
    let (mut machine, mut client) = start(&disk).unwrap();
    publish(&mut client, "jobs", "first");
    assert!(events(&mut client).is_empty());
    machine.run(0, Job::Write).unwrap();
    assert!(matches!(events(&mut client)[..], [Event::Confirmed(_)]));

    disk.fail_next_log_sync();
    publish(&mut client, "jobs", "second");
    assert!(machine.run(0, Job::Write).is_err());
    assert!(events(&mut client).is_empty());
}

#[test]
fn bytes_that_a_failed_sync_left_in_the_cache_are_written_again() {
    let disk = FakeDisk::default();
    let (mut machine, mut client) = start(&disk).unwrap();
    disk.fail_next_log_sync();
    publish(&mut client, "jobs", "only in the cache");
    assert!(machine.run(0, Job::Write).is_err());

    let disk = disk.after_kill();
    let (mut machine, mut client) = start(&disk).unwrap();
    store(&mut machine, &mut client, "jobs", "confirmed");
    let (mut machine, mut client) = start(&disk.after_power_cut(&mut fastrand::Rng::with_seed(1))).unwrap();
    assert_eq!(drain(&mut machine, &mut client, "jobs"), ["only in the cache", "confirmed"]);
}

#[test]
fn damage_to_a_synced_frame_stops_the_start_and_names_the_file() {
    let disk = FakeDisk::default();
    let (mut machine, mut client) = start(&disk).unwrap();
    for body in ["precious", "later"] {
        store(&mut machine, &mut client, "jobs", body);
    }
    assert!(disk.flip_bit_in(b"precious"));
    let problem = start(&disk.after_kill()).err().unwrap().to_string();
    assert!(problem.contains("0000000001.log") && problem.contains("at offset"), "{problem}");
}

#[test]
fn damaged_record_is_set_aside_and_comes_back_with_a_good_copy() {
    let disk = FakeDisk::default();
    let (mut machine, mut client) = start(&disk).unwrap();
    for (queue, body) in [("jobs", "before"), ("jobs", "precious"), ("jobs", "after"), ("other", "elsewhere")] {
        store(&mut machine, &mut client, queue, body);
    }
    machine.checkpoint().unwrap();
    assert!(disk.flip_bit_in(b"precious"));
    let (mut machine, mut client) = start(&disk.after_kill()).unwrap();
    assert_eq!(drain(&mut machine, &mut client, "jobs"), ["before", "after"]);
    let stats = machine.stats("jobs");
    assert_eq!((stats.ready, stats.unacked, stats.damaged), (0, 0, 1));
    assert!(machine.read_problems()[0].contains("checksum"));
    assert_eq!(drain(&mut machine, &mut client, "other"), ["elsewhere"]);

    machine.checkpoint().unwrap();
    assert!(machine.disk.flip_bit_in(b"qrecious"));
    let (mut machine, mut client) = start(&machine.disk.after_kill()).unwrap();
    assert_eq!(drain(&mut machine, &mut client, "jobs"), ["precious"]);
}

#[test]
fn thinly_spread_backlog_keeps_only_about_its_own_space() {
    let disk = FakeDisk::default();
    let (mut machine, mut client) = start(&disk).unwrap();
    let kept: Vec<_> = (0..12).map(|number| format!("kept {number}")).collect();
    for body in &kept {
        store(&mut machine, &mut client, "jobs", body);
        store(&mut machine, &mut client, "other", &"x".repeat(TINY.segment_bytes as usize));
    }
    machine.drive(client.purge("other")).unwrap();
    for _ in 0..4 {
        machine.checkpoint().unwrap();
    }
    assert!(disk.message_bytes() < TINY.segment_bytes as usize / 2, "{} bytes", disk.message_bytes());

    let (mut machine, mut client) = start(&disk.after_power_cut(&mut fastrand::Rng::with_seed(1))).unwrap();
    assert_eq!(drain(&mut machine, &mut client, "jobs"), kept);
}

#[test]
fn messages_can_be_looked_at_between_their_checkpoint_and_leaving_the_cache() {
    let (mut machine, mut client) = start(&FakeDisk::default()).unwrap();
    machine.drive(client.declare_queue(QueueSpec::new("scratch"))).unwrap();
    for queue in ["jobs", "scratch"] {
        store(&mut machine, &mut client, queue, "cached");
        machine.checkpoint().unwrap();
        assert_eq!(machine.browse(queue), ["cached"]);
    }
}

#[test]
fn heads_of_more_lanes_than_fit_in_the_cache_are_read_only_once() {
    let (mut machine, mut client) = start(&FakeDisk::default()).unwrap();
    let arguments = [("x-max-priority".to_owned(), 3.into()), ("x-message-ttl".to_owned(), 60_000.into())].into();
    machine.drive(client.declare_queue(QueueSpec { durable: true, arguments, ..QueueSpec::new("ranked") })).unwrap();
    for priority in (0..4).cycle().take(400) {
        client.publish(&Draft { persistent: true, priority, ..Draft::new(b"", b"ranked", b"x") }, None).unwrap();
    }
    machine.drive(client.sync()).unwrap();
    machine.checkpoint().unwrap();

    let (mut machine, mut client) = start(&machine.disk.after_kill()).unwrap();
    store(&mut machine, &mut client, "ranked", "one more");
    assert!((0..10).any(|_| !machine.load()), "the loader never rests");
}

#[test]
fn crash_flags_what_was_delivered_and_not_the_backlog_behind_it() {
    let (mut machine, mut client) = start(&FakeDisk::default()).unwrap();
    for _ in 0..200 {
        publish(&mut client, "jobs", "job");
    }
    machine.drive(client.sync()).unwrap();
    for _ in 0..3 {
        machine.drive(client.fetch("jobs", false)).unwrap().unwrap();
    }
    let (mut machine, mut client) = start(&machine.disk.after_power_cut(&mut fastrand::Rng::with_seed(1))).unwrap();
    let fetched = std::iter::from_fn(|| machine.drive(client.fetch("jobs", true)).unwrap());
    let flags: Vec<_> = fetched.map(|got| got.delivery.redelivered).collect();
    assert_eq!((flags.len(), &flags[..3], &flags[32..]), (200, &[true; 3][..], &[false; 168][..]));
}

#[test]
fn refused_messages_cost_no_write() {
    let (mut machine, mut client) = start(&FakeDisk::default()).unwrap();
    let arguments = [("x-max-length".to_owned(), 0.into()), ("x-overflow".to_owned(), "reject-publish".into())].into();
    machine.drive(client.declare_queue(QueueSpec { durable: true, arguments, ..QueueSpec::new("full") })).unwrap();
    store(&mut machine, &mut client, "full", "unwanted");
    assert!(!machine.disk.flip_bit_in(b"unwanted"));
}

//! Each example prints what its documentation promises.

use std::collections::BTreeSet;

use crossdock_tests::{Broker, run_example};

/// Runs an example twice on one broker, as a reader may, and gives both outputs.
fn runs(name: &str) -> [Vec<String>; 2] {
    let broker = Broker::start();
    [(); 2].map(|()| run_example(name, &broker))
}

#[track_caller]
fn assert_prints(name: &str, expected: &[&str]) {
    for lines in runs(name) {
        assert_eq!(lines, expected);
    }
}

/// Each line without its closing remark in brackets, which differs from run to run.
fn without_remarks(lines: &[String]) -> Vec<&str> {
    lines.iter().map(|line| line.split_once(" (").map_or(line.as_str(), |(text, _)| text)).collect()
}

#[test]
fn work_queue_shares_out_every_job() {
    for lines in runs("work_queue") {
        let (workers, mut jobs): (BTreeSet<_>, Vec<_>) =
            lines.iter().filter_map(|line| line.split_once(" resized ")).unzip();
        jobs.sort_unstable();
        assert_eq!(workers, BTreeSet::from(["ada", "bob"]));
        assert_eq!(jobs, Vec::from_iter((1..=6).map(|number| format!("photo-{number}.jpg"))));
    }
}

#[test]
fn publish_subscribe_reaches_both_subscribers() {
    assert_prints(
        "publish_subscribe",
        &[
            "website got: the bridge is open",
            "website got: rain by noon",
            "mailer got: the bridge is open",
            "mailer got: rain by noon",
        ],
    );
}

#[test]
fn routing_selects_by_level() {
    assert_prints(
        "routing",
        &["pager got error: disk is full", "archive got info: backup started", "archive got error: disk is full"],
    );
}

#[test]
fn topics_selects_by_pattern() {
    assert_prints(
        "topics",
        &[
            "*.temperature got kitchen.temperature: 21",
            "*.temperature got cellar.temperature: 12",
            "kitchen.# got kitchen.temperature: 21",
            "kitchen.# got kitchen.oven.temperature: 180",
        ],
    );
}

#[test]
fn rpc_answers_each_call() {
    assert_prints("rpc", &["call-1: stressed reversed is desserts", "call-2: drawer reversed is reward"]);
}

#[test]
fn confirms_shows_each_outcome() {
    assert_prints(
        "confirms",
        &["invoice 1 is stored", "invoice 2 is stored", "invoice 3 was refused", "invoice 4 came back: NO_ROUTE"],
    );
}

#[test]
fn delay_delivers_in_order_of_due_time() {
    let lines = run_example("delay", &Broker::start());
    assert_eq!(without_remarks(&lines), ["pour the water", "take out the bag", "drink the tea"]);
}

#[test]
fn retry_tries_three_times_and_gives_up() {
    let failure = "could not send to nobody";
    for lines in runs("retry") {
        assert_eq!(
            without_remarks(&lines),
            [failure, "sent to ada@example.com", failure, failure, "gave up on nobody: delivery_limit"]
        );
    }
}

#[test]
fn ordered_keeps_each_account_in_order() {
    for lines in runs("ordered") {
        for account in ["ada ", "bob "] {
            let steps: Vec<_> = without_remarks(&lines).iter().filter_map(|line| line.strip_prefix(account)).collect();
            assert_eq!(steps, ["signs up", "pays", "leaves"], "{lines:?}");
        }
    }
}

#[test]
fn grpc_streams_settles_each_file() {
    let stored = "a batch is stored";
    assert_prints(
        "grpc_streams",
        &[
            stored,
            stored,
            "resized cat.jpg",
            "rejected notes.txt",
            "put back slow.jpg",
            "resized slow.jpg",
            "resized dog.jpg",
        ],
    );
}

#[test]
fn grpc_transaction_ships_what_the_database_has() {
    assert_prints("grpc_transaction", &["the broker asks about order-3", "shipping order-1", "shipping order-3"]);
}

#[test]
fn embed_serves_a_protocol_of_its_own() {
    assert_prints(
        "embed",
        &[
            "PUT jobs water the plants: STORED",
            "TAKE jobs: MESSAGE water the plants",
            "TAKE jobs: EMPTY",
            "TAKE chores: ERROR no queue 'chores' in vhost '/'",
        ],
    );
}

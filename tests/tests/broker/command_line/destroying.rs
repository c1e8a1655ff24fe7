//! Commands that cost messages say so first, and do nothing without consent.

use serde_json::json;

use super::*;
use crate::support::api::PASSWORD;
use crate::support::{Client, table};

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
fn each_names_its_vhost_and_count_and_needs_a_yes() {
    let (broker, api) = with_queues(&["jobs"]);
    run(&broker, &["publish", "jobs", "of the other vhost"]);
    let file = tempfile::NamedTempFile::new().unwrap();
    let policies = json!({ "policies": [{ "name": "short", "pattern": "^jobs", "definition": { "max-length": 1 } }] });
    std::fs::write(&file, policies.to_string()).unwrap();
    let depth = |vhost: &str| api.call("GET", &format!("queues/{vhost}/jobs"), Value::Null).1["messages"].as_u64();
    for (command, said, left) in [
        ("purge jobs --vhost prod", "3 messages", Some(0)),
        ("delete messages jobs --text b --vhost prod", "1 of the 3 messages", Some(2)),
        ("policies set short ^jobs max-length=1 --vhost prod", "drops 2 messages", Some(1)),
        (&format!("definitions import {} --vhost prod", file.path().display()), "drops 2 messages", Some(1)),
        ("delete queue jobs --vhost prod", "3 messages", None),
        ("vhosts delete prod", "3 messages", None),
    ] {
        api.status("DELETE", "vhosts/prod");
        run(&broker, &words("vhosts add prod"));
        run(&broker, &words("declare queue jobs --vhost prod"));
        CommandLine::at(&broker, &words("publish jobs --lines --vhost prod")).input("a\nb\nc\n").succeed();

        assert_says(&run(&broker, &words(&format!("{command} --dry-run"))), &[said]);
        assert_says(&fail(&broker, &words(command)), &["'prod'", said, "nothing was done", "--yes"]);
        assert_eq!(depth("prod"), Some(3), "{command}");
        run(&broker, &words(&format!("{command} --yes")));
        assert_eq!([depth("prod"), depth("%2F")], [left, Some(1)], "{command}");
    }
}

#[test]
fn move_into_a_full_queue_fails_and_keeps_the_rest() {
    let (broker, api) = with_queues(&["jobs"]);
    api.put("queues/%2F/small", json!({ "durable": true, "arguments": { "x-max-length": 1 } }));
    CommandLine::at(&broker, &words("publish jobs --lines")).input("a\nb\nc\n").succeed();
    assert_says(&fail(&broker, &words("redrive jobs --all --to small")), &["2 "]);
    assert_eq!(bodies(&take_all(&api, "small")), ["a"]);
    assert_eq!(bodies(&take_all(&api, "jobs")), ["b", "c"]);
}

#[test]
fn move_into_a_queue_that_would_drop_the_messages_needs_a_yes() {
    let (broker, api) = with_queues(&["jobs"]);
    run(&broker, &words("declare queue brief -a x-message-ttl=0"));
    run(&broker, &words("publish jobs a"));
    assert_says(
        &fail(&broker, &words("redrive jobs --all --to brief")),
        &["1 message from 'jobs'", "then dropped", "--yes"],
    );
    assert_eq!(bodies(&take_all(&api, "jobs")), ["a"]);
}

#[test]
fn closing_a_connection_names_the_queues_that_go_with_it() {
    let (broker, api) = with_queues(&[]);
    let [leaving, staying] = [(); 2].map(|()| Client::connect(&broker));
    for queue in ["own", "shared"] {
        run(&broker, &["declare", "queue", queue, "--auto-delete"]);
        leaving.send(queue, ["a", "b"]);
    }
    leaving.queue("lasting", table! {});
    let _inboxes = [leaving.consume("own", 1), leaving.consume("shared", 1), staying.consume("shared", 1)];
    let name = api.get("queues/%2F/own")["consumer_details"][0]["channel_details"]["connection_name"].clone();
    let close = ["connections", "close", name.as_str().unwrap()];
    assert_says(&fail(&broker, &close), &["1 exclusive or auto-delete queue ('own')", "with 2 messages", "--yes"]);
    assert_eq!(api.column("queues", "name"), json!(["lasting", "own", "shared"]));
    run(&broker, &[&close[..], &["--yes"]].concat());
    crossdock_tests::eventually_eq(|| api.column("queues", "name"), json!(["lasting", "shared"]));
}

#[test]
fn dry_run_fails_where_the_change_would() {
    let (broker, api) = with_queues(&["jobs"]);
    run(&broker, &words("topics add events"));
    run(&broker, &words("publish jobs a"));
    for (command, reason) in [
        ("purge events", "cannot be purged"),
        ("topics delete jobs", "no topic"),
        ("delete exchange amq.direct", "built in"),
        ("delete queue jobs --if-empty", "has 1 message"),
    ] {
        assert_says(&fail(&broker, &words(&format!("{command} --dry-run"))), &[reason]);
    }
    api.add_user("ann", "management");
    api.permit("ann", ["", "", ".*"]);
    let as_ann =
        |line| CommandLine::at(&broker, &words(line)).env("CROSSDOCK_USER", "ann").env("CROSSDOCK_PASSWORD", PASSWORD);
    as_ann("purge jobs --dry-run").succeed();
    assert_says(&as_ann("delete queue jobs --dry-run").fail(), &["no configure access"]);
}

//! Commands that cost messages say so first, and do nothing without consent.

use serde_json::json;

use super::*;

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
fn each_names_its_vhost_and_count_and_needs_a_yes() {
    let (broker, api) = with_queues(&["jobs"]);
    run(&broker, &["publish", "jobs", "of the other vhost"]);
    let depth = |vhost: &str| api.call("GET", &format!("queues/{vhost}/jobs"), Value::Null).1["messages"].as_u64();
    for (command, said, left) in [
        ("purge jobs --vhost prod", "3 messages", Some(0)),
        ("delete messages jobs --text b --vhost prod", "1 of the 3 messages", Some(2)),
        ("policies set short ^jobs max-length=1 --vhost prod", "drops 2 messages", Some(1)),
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

//! `peek` and `redrive` on a dead-letter queue.

use crossdock_tests::{Broker, CommandLine, eventually_eq};
use serde_json::json;

use super::{assert_says, bodies, cells, fail, run, run_json, take_all, with_queues};
use crate::support::api::Api;

/// Each body is published to its queue with itself as its id, and is rejected into `failed`.
fn with_dead(letters: &[(&str, &str)]) -> (Broker, Api) {
    let (broker, api) = with_queues(&["failed"]);
    let arguments = json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "failed" });
    for (index, (queue, body)) in letters.iter().enumerate() {
        api.put(&format!("queues/%2F/{queue}"), json!({ "durable": true, "arguments": arguments }));
        run(&broker, &["publish", queue, body, "--id", body]);
        api.post(&format!("queues/%2F/{queue}/get"), json!({ "count": 1, "ackmode": "reject_requeue_false" }));
        eventually_eq(|| api.get("queues/%2F/failed")["messages"].clone(), index + 1);
    }
    (broker, api)
}

#[test]
fn the_hints_lead_from_status_to_sending_a_poison_message_back() {
    let (broker, api) = with_dead(&[("jobs", "poison")]);
    let mut command = "status".to_owned();
    let mut said = Vec::new();
    loop {
        let outcome = CommandLine::at(&broker, &command.split(' ').collect::<Vec<_>>()).start().wait();
        assert_eq!(outcome.code, Some(0), "{outcome:?}");
        said.push(String::from_utf8(outcome.stdout).unwrap() + &outcome.stderr);
        let Some((_, hint)) = said.last().unwrap().split_once(": crossdock ") else { break };
        command = hint.lines().next().unwrap().to_owned();
    }

    let [_, list, message, sent] = &said[..] else { panic!("{said:#?}") };
    assert_eq!(cells(list)[1][3..], ["ready", "poison", "failed", "jobs", "rejected", "poison"]);
    assert_says(message, &["in jobs: a consumer rejected it", "\n\npoison\n"]);
    assert_eq!(CommandLine::at(&broker, &["peek", "jobs", "0-1"]).start().wait().stderr, "", "it is back already");
    assert_eq!(sent, "Sent 1 message back.\n");
    assert_eq!((bodies(&take_all(&api, "jobs")), take_all(&api, "failed").len()), (vec!["poison"], 0));
}

#[test]
fn redrive_sends_only_what_is_chosen_each_to_its_own_queue() {
    let (broker, api) = with_dead(&[("jobs", "a"), ("mail", "b"), ("jobs", "c"), ("jobs", "d"), ("mail", "e")]);
    let redrive = |flags: &[&str]| run_json(&broker, &[&["redrive", "failed"], flags].concat());
    let left = |queue| bodies(&take_all(&api, queue)).concat();

    assert_says(&fail(&broker, &["redrive", "failed"]), &["--all"]);
    assert_says(&fail(&broker, &["redrive", "failed", "--text", ""]), &["cannot be empty"]);
    assert_says(&fail(&broker, &["redrive", "failed", "--all", "--id", "c"]), &["cannot be used with"]);
    assert_eq!(redrive(&["--all", "--dry-run"])["would_send"], json!({ "jobs": 3, "mail": 2 }));
    assert_eq!(redrive(&["--id", "c"])["done"], 1);
    assert_eq!(redrive(&["-H", "x-last-death-queue=mail", "-n", "1"])["done"], 1);
    assert_eq!(redrive(&["--after", "0-3"])["done"], 1);
    assert_eq!([left("jobs"), left("mail")], ["c", "be"]);
    assert_eq!(redrive(&["--all"]), json!({ "done": 2, "skipped": {} }));
    assert_eq!([left("jobs"), left("failed")], ["ad", ""]);
}

#[test]
fn what_cannot_go_back_stays_and_can_be_moved_instead() {
    let (broker, api) = with_dead(&[("jobs", "a"), ("old", "b")]);
    run(&broker, &["publish", "failed", "c"]);
    api.delete("queues/%2F/old");

    let error = fail(&broker, &["redrive", "failed", "--all"]);
    assert_says(
        &error,
        &["2 messages could not be sent", "1 never dead-lettered", "1 from a queue that no longer exists"],
    );
    assert_says(&fail(&broker, &["redrive", "failed", "--all", "--to", "job"]), &["Did you mean jobs?"]);
    assert_eq!(run(&broker, &["redrive", "failed", "--all", "--to", "jobs"]), "Moved 2 messages to jobs.\n");
    assert_eq!(bodies(&take_all(&api, "jobs")), ["a", "b", "c"]);
    assert_says(&fail(&broker, &["redrive", "failed", "0-0"]), &["no longer in the queue"]);
}

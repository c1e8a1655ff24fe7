//! `status`, `queues`, `users` and `definitions`.

use std::os::unix::fs::PermissionsExt;

use crossdock_tests::{Broker, CommandLine, Settings, eventually};
use serde_json::json;

use super::{assert_says, cells, fail, run, run_json, with_queues};
use crate::support::api::Api;

#[test]
fn status_points_at_the_queue_where_messages_wait() {
    let (broker, _) = with_queues(&["empty", "night%20jobs"]);
    CommandLine::at(&broker, &["publish", "night jobs", "--lines"]).input("a\nb\n").succeed();

    assert_says(
        &run(&broker, &["status"]),
        &["2 ready and 0 unacked in 2 queues", "unread", "crossdock peek 'night jobs'"],
    );
    let status = run_json(&broker, &["status"]);
    assert_eq!((&status["alarms"], &status["stuck_queues"][0]["name"]), (&json!([]), &json!("night jobs")));
}

#[test]
fn status_fails_while_the_disk_is_low() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_STORAGE__DISK_FREE_FLOOR", "1000 PB"));
    let alarmed =
        || Some(CommandLine::at(&broker, &["status"]).start().wait()).filter(|outcome| outcome.code == Some(1));
    assert_says(&eventually("the alarm", alarmed).stderr, &["publishers are blocked"]);
}

#[test]
fn queues_are_filtered_sorted_and_limited() {
    let (broker, api) = with_queues(&["mail", "jobs-a", "jobs-b"]);
    run(&broker, &["publish", "jobs-b", "x"]);
    let names = |arguments: &[&str]| {
        let all = run_json(&broker, &[&["queues"], arguments].concat());
        all.as_array().unwrap().iter().map(|queue| queue["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };

    assert_eq!(names(&[]), ["jobs-a", "jobs-b", "mail"]);
    assert_eq!(names(&["JOBS", "--sort", "ready"]), ["jobs-b", "jobs-a"]);
    assert_eq!(names(&["--sort", "oldest", "-n", "2"]), ["jobs-b", "jobs-a"]);
    assert_eq!(names(&["--stuck"]), ["jobs-b"]);
    assert_eq!(cells(&run(&broker, &["queues", "jobs-b"]))[1][..6], ["jobs-b", "classic", "unread", "1", "0", "0"]);

    api.put("vhosts/shop", json!({}));
    api.put("queues/shop/carts", json!({}));
    assert_eq!(names(&["--vhost", "shop"]), ["carts"]);
    assert_eq!(cells(&run(&broker, &["queues"]))[4][..2], ["shop", "carts"]);
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let (broker, _) = with_queues(&["a%1B%5B2Jb%07"]);
    let table = run(&broker, &["queues"]);
    assert_eq!(cells(&table)[1][0], r"a\u{1b}[2Jb\u{7}");
}

#[test]
fn a_user_is_added_let_in_changed_and_deleted() {
    let (broker, _) = with_queues(&["jobs"]);
    let whoami = |password| Api::as_user(&broker, "ann", password).status("GET", "whoami");
    let row = || cells(&run(&broker, &["users"]))[1].join(" ");

    CommandLine::at(&broker, &["users", "add", "ann", "--tags", "monitoring,policymaker"]).input("first\r\n").succeed();
    assert_eq!((whoami("first"), &*row()), (200, "ann monitoring,policymaker - - - -"));
    assert_says(&CommandLine::at(&broker, &["users", "add", "ann"]).input("other").fail(), &["exists already"]);

    run(&broker, &["users", "grant", "ann", "--read", "^jobs$"]);
    run(&broker, &["users", "grant", "ann", "--write", ".*"]);
    run(&broker, &["users", "change", "ann", "--tags", "management"]);
    assert_eq!((whoami("first"), &*row()), (200, "ann management / nothing .* ^jobs$"));

    CommandLine::at(&broker, &["users", "change", "ann", "--password"]).input("second").succeed();
    assert_eq!([whoami("first"), whoami("second")], [401, 200]);
    assert!(!run(&broker, &["users", "--json"]).contains("password_hash"));
    run(&broker, &["users", "change", "ann", "--no-password"]);
    assert_eq!((whoami("second"), &*row()), (401, "ann management / nothing .* ^jobs$"));

    run(&broker, &["users", "revoke", "ann"]);
    run(&broker, &["users", "change", "ann", "--tags"]);
    assert_eq!(row(), "ann - - - - -");
    run(&broker, &["users", "delete", "ann"]);
    assert_says(&fail(&broker, &["users", "change", "ann", "--tags", "management"]), &["ann"]);
    assert_eq!(cells(&run(&broker, &["users"])).len(), 2);
}

#[test]
fn an_empty_password_or_name_is_refused() {
    let broker = Broker::start();
    assert_says(&fail(&broker, &["users", "add", "ann"]), &["password is empty"]);
    assert_says(&fail(&broker, &["users", "delete", ""]), &["cannot be empty"]);
}

#[test]
fn definitions_go_from_one_broker_to_another_in_a_private_file() {
    let (source, _) = with_queues(&["jobs"]);
    let target = Broker::start();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("definitions.json");

    run(&source, &["definitions", "export", path.to_str().unwrap()]);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    run(&target, &["definitions", "import", path.to_str().unwrap()]);
    assert_eq!(
        run_json(&target, &["definitions", "export"])["queues"],
        run_json(&source, &["definitions", "export"])["queues"]
    );
    assert_eq!(Api::of(&target).column("queues", "name"), json!(["jobs"]));
}

#[test]
fn a_refused_import_lists_each_entry_on_a_line() {
    let (broker, _) = with_queues(&["a", "b"]);
    let file = json!({ "queues": [{ "name": "a", "durable": false }, { "name": "b", "durable": false }] });
    let error =
        CommandLine::at(&broker, &["definitions", "import", "-", "--vhost", "/"]).input(file.to_string()).fail();
    assert_says(&error, &["nothing was imported", "\n  queues[0] 'a'", "\n  queues[1] 'b'"]);
}

//! Finding the broker and logging in, and what a failure tells the user to do.

use std::fs;

use crossdock_tests::{Broker, CommandLine};

use super::{assert_says, fail, run, with_queues};
use crate::support::api::{Api, PASSWORD};
use crate::support::pki::Authority;

#[test]
fn a_broker_that_is_down_is_named_without_the_password() {
    let mut broker = Broker::start();
    let address = broker.address("http");
    broker.terminate();

    let error = CommandLine::new(&["status", "--url", &format!("http://ann:{PASSWORD}@{address}")]).fail();
    assert_says(&error, &[&format!("http://{address}"), "--url"]);
    assert!(!error.contains(PASSWORD));
}

#[test]
fn a_suggested_command_is_aimed_at_the_same_broker() {
    let (broker, api) = with_queues(&["jobs"]);
    api.add_user("ann", "management");
    run(&broker, &["publish", "jobs", "x"]);
    let address = broker.address("http");

    let said = CommandLine::new(&["status", "--url", &format!("ann:{PASSWORD}@{address}")]).succeed();
    assert!(said.ends_with(&format!("crossdock peek jobs --url http://{address} --user ann\n")), "{said}");
}

#[test]
fn the_port_of_another_protocol_is_recognised_as_wrong() {
    let broker = Broker::start();
    assert_says(&fail(&broker, &["status", "--url", &broker.address("amqp").to_string()]), &["15672"]);
    assert_says(&fail(&broker, &["status", "--url", &broker.amqp_url()]), &["HTTP port"]);
}

#[test]
fn a_wrong_password_a_missing_tag_and_a_missing_right_each_get_their_own_advice() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.add_user("ann", "management");
    api.permit("ann", ["", "", ""]);
    let as_ann = |arguments: &[&str], password| {
        CommandLine::at(&broker, arguments).env("CROSSDOCK_USER", "ann").env("CROSSDOCK_PASSWORD", password)
    };

    assert_says(&fail(&broker, &["status", "--user", "ann"]), &["no password", "CROSSDOCK_PASSWORD"]);
    assert_says(&as_ann(&["status"], "wrong").fail(), &["cannot log in as ann"]);
    assert_says(&as_ann(&["users"], PASSWORD).fail(), &["lacks the tag administrator", "users change"]);
    assert_says(&as_ann(&["publish", "jobs", "x"], PASSWORD).fail(), &["amq.default", "users grant"]);
    assert_says(&as_ann(&["status"], PASSWORD).succeed(), &["0 ready"]);
}

#[test]
fn tls_takes_a_private_authority_and_a_client_certificate() {
    let authority = Authority::new();
    let settings = authority.settings().env("CROSSDOCK_HTTP__LISTEN_TLS", "127.0.0.1:0");
    let broker = Broker::start_with(settings.env("CROSSDOCK_TLS__CLIENT_CA", authority.path("ca.pem").display()));
    let holder = authority.issue("operator", "operator", 2);
    fs::write(authority.path("own.pem"), holder.certificate.pem() + &holder.key.serialize_pem()).unwrap();
    let url = format!("https://localhost:{}", broker.address("http+tls").port());
    let [ca, own] = ["ca.pem", "own.pem"].map(|file| authority.path(file).display().to_string());

    assert_says(&fail(&broker, &["status", "--url", &url]), &["--ca"]);
    fail(&broker, &["status", "--url", &url, "--ca", &ca]);
    assert_says(&run(&broker, &["status", "--url", &url, "--ca", &ca, "--identity", &own]), &["https"]);
    assert_says(&fail(&broker, &["status", "--ca", &ca]), &["https://"]);
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert_says(&CommandLine::new(&["completions", shell]).succeed(), &["redrive", "dry-run", "data-dir"]);
    }
}

//! `crossdock ctl`, and its control socket.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use crossdock_tests::{Broker, CommandLine, Outcome, Settings, eventually_eq};
use serde_json::{Value, json};

use super::assert_says;
use crate::support::api::Api;
use crate::support::{Client, numbered, table};

fn in_folder(folder: &Path, words: &[&str]) -> CommandLine {
    CommandLine::new(&[&["ctl"], words].concat()).env("CROSSDOCK_STORAGE__DATA_DIR", folder.display())
}

/// The words have spaces between them.
fn attempt(broker: &Broker, words: &str) -> Outcome {
    in_folder(broker.data_dir(), &Vec::from_iter(words.split(' '))).start().wait()
}

#[track_caller]
fn ctl(broker: &Broker, words: &str) -> String {
    in_folder(broker.data_dir(), &Vec::from_iter(words.split(' '))).succeed()
}

#[test]
fn a_script_provisions_a_user_and_reads_it_back_in_each_format() {
    let broker = Broker::start();
    ctl(&broker, "add_vhost shop --description Orders");
    in_folder(broker.data_dir(), &["add_user", "app"]).input("\u{feff}s3cret\r\n").succeed();
    ctl(&broker, "set_user_tags app monitoring policymaker");
    ctl(&broker, r"-n rabbit set_permissions app ^app\. .* .* -p shop");
    ctl(&broker, r#"set_policy -p shop --priority -1 cap ^jobs {"max-length":2}"#);
    ctl(&broker, r#"-p shop set_vhost_limits {"max-queues":5}"#);

    assert_eq!(Api::as_user(&broker, "app", "s3cret").get("whoami")["tags"], json!(["monitoring", "policymaker"]));
    assert_eq!(
        ctl(&broker, "list_users"),
        "Listing users ...\nuser\ttags\napp\t[monitoring, policymaker]\nguest\t[administrator]\n"
    );
    assert_eq!(ctl(&broker, "-s list_permissions -p shop"), "app\t^app\\.\t.*\t.*\n");
    assert_eq!(ctl(&broker, "-s list_policies -p shop"), "shop\tcap\t^jobs\tall\t{\"max-length\":2}\t-1\n");
    assert_eq!(ctl(&broker, "-q list_vhost_limits -p shop"), "{\"max-queues\":5}\n");
    assert_eq!(ctl(&broker, "list_vhosts --formatter csv"), "\"name\"\n\"/\"\n\"shop\"\n");
    let permissions: Value = serde_json::from_str(&ctl(&broker, "list_user_permissions app --formatter=json")).unwrap();
    assert_eq!(permissions, json!([{ "vhost": "shop", "configure": "^app\\.", "write": ".*", "read": ".*" }]));
}

#[test]
fn each_mistake_has_the_exit_code_of_rabbitmqs_tools() {
    let broker = Broker::start();
    let hash = ctl(&broker, "-q hash_password s3cret");
    ctl(&broker, &format!("add_user app {} --pre-hashed-password", hash.trim()));
    let cases = [
        ("authenticate_user app s3cret", 0),
        ("delete_user nobody", 0),
        ("add_vhost", 64),
        ("list_queues no_such_column", 64),
        ("list_users --priority 1", 64),
        ("stop_app", 64),
        ("authenticate_user app wrong", 65),
        ("purge_queue nothing", 65),
        ("change_password nobody word", 67),
        ("set_permissions -p nowhere app .* .* .*", 69),
        ("check_port_listener 1", 69),
        ("-n rabbit@elsewhere.example status", 69),
        ("add_user app again", 70),
        ("enable rabbitmq_unheard_of", 70),
        ("await_online_nodes 2 -t 0", 75),
    ];
    for (words, code) in cases {
        assert_eq!(attempt(&broker, words).code, Some(code), "{words}");
    }
}

#[test]
fn queues_and_connections_are_listed_and_ended_without_a_permission() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-max-length" => 9 });
    client.send("jobs", numbered(0..3));
    assert_eq!(ctl(&broker, "-s list_queues name,messages arguments"), "jobs\t3\t[{\"x-max-length\",9}]\n");

    let pid = ctl(&broker, "-s list_connections pid");
    ctl(&broker, &format!("close_connection {} bye", pid.trim()));
    eventually_eq(|| ctl(&broker, "-s list_connections"), "");
    ctl(&broker, "delete_user guest");
    assert_eq!(attempt(&broker, "delete_queue jobs --if-empty").code, Some(64));
    ctl(&broker, "purge_queue jobs");
    assert_eq!(ctl(&broker, "-s list_queues"), "jobs\t0\n");
}

#[test]
fn the_socket_is_the_way_back_from_a_lost_password_also_after_a_crash_and_without_http() {
    let mut broker = Broker::start_with(Settings::default().flag("--http", "off"));
    broker.kill();
    assert_eq!(attempt(&broker, "ping").code, Some(69));
    broker.resume();
    let socket = broker.data_dir().join("control.sock");
    assert_eq!(fs::metadata(&socket).unwrap().permissions().mode() & 0o777, 0o600);

    ctl(&broker, "change_password guest found");
    Client::try_connect(&format!("amqp://guest:found@{}", broker.address("amqp"))).unwrap();
    assert_says(
        &CommandLine::new(&["users", "--url", &format!("unix:{}", broker.data_dir().display())]).succeed(),
        &["guest"],
    );
    broker.terminate();
    assert!(!socket.exists());
}

#[test]
fn the_port_serves_nothing_of_the_owners() {
    let broker = Broker::start();
    assert_eq!(Api::of(&broker).status("POST", "stop"), 401);
    assert_eq!(Api::as_user(&broker, "", "").status("GET", "users"), 401);
}

#[test]
fn a_broker_in_a_deep_folder_is_awaited_and_stopped_under_the_tools_own_name() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("deep".repeat(50));
    let ports = ["--amqp", "--grpc", "--http", "--mqtt", "--stomp"].map(|flag| [flag, "off"]).concat();
    let broker = CommandLine::new(&[&["serve", "--data-dir", folder.to_str().unwrap()], &ports[..]].concat()).start();
    in_folder(&folder, &["wait", "--timeout", "60"]).succeed();

    let program = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("crossdock");
    let link = parent.path().join("rabbitmqctl");
    symlink(program, &link).unwrap();
    assert!(Command::new(link).args(["-q", "stop", "--data-dir"]).arg(&folder).status().unwrap().success());
    CommandLine::new(&["check", "--data-dir", folder.to_str().unwrap()]).succeed();
    broker.succeed();
}

#[test]
fn a_plugin_is_enabled_for_the_next_start_in_rabbitmqs_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("enabled_plugins");
    fs::write(&file, "[rabbitmq_management].\r\n").unwrap();
    let plugins =
        |words| in_folder(folder.path(), words).env("RABBITMQ_ENABLED_PLUGINS_FILE", file.display()).succeed();

    plugins(&["enable", "--offline", "rabbitmq_mqtt", "rabbitmq_shovel"]);
    plugins(&["disable", "rabbitmq_management"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), "[rabbitmq_mqtt,rabbitmq_shovel].\n");
    assert_eq!(plugins(&["-q", "list", "-E", "-m"]), "rabbitmq_mqtt\nrabbitmq_shovel\n");
}

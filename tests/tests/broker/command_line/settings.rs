//! `crossdock config`.

use std::fs;

use crossdock_tests::CommandLine;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::assert_says;

fn file(text: &str) -> (NamedTempFile, String) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let path = file.path().display().to_string();
    (file, path)
}

fn parse(command: CommandLine) -> Value {
    serde_json::from_str(&command.succeed()).unwrap()
}

#[test]
fn each_setting_shows_the_layer_that_won() {
    let (_file, path) = file("[storage]\ncache_size = '1 GiB'\ndata_dir = 'a'\ndurable_shards = 2");
    let command = CommandLine::new(&["config", "--json", "--config", &path, "--data-dir", "c"]);
    let all = parse(command.env("CROSSDOCK_STORAGE__DATA_DIR", "b").env("CROSSDOCK_STORAGE__DURABLE_SHARDS", 3));

    assert_eq!(all["storage.data_dir"], json!({ "value": "c", "source": "flag" }));
    assert_eq!(all["storage.durable_shards"], json!({ "value": "3", "source": "CROSSDOCK_STORAGE__DURABLE_SHARDS" }));
    assert_eq!(all["storage.cache_size"], json!({ "value": "1 GiB", "source": path }));
    assert_eq!(all["storage.disk_free_floor"], json!({ "value": "50 MB", "source": "default" }));
}

#[test]
fn what_it_prints_is_a_file_with_the_same_settings() {
    let flags = ["config", "--data-dir", "a \"b\"\\c", "--mqtt", "off"];
    let (_file, path) = file(&CommandLine::new(&flags).succeed());
    let values = |all: Value| all.as_object().unwrap().values().map(|one| one["value"].clone()).collect::<Vec<_>>();

    let again = parse(CommandLine::new(&["config", "--json", "--config", &path]));
    assert_eq!(values(again), values(parse(CommandLine::new(&[&flags[..], &["--json"]].concat()))));
}

#[test]
fn a_password_is_never_printed() {
    let (_file, path) = file("[admin]\nuser = 'ann'\npassword = 'hunter2'");
    for flags in [&["config", "--config", &path][..], &["config", "--config", &path, "--json"]] {
        let printed = CommandLine::new(flags).succeed();
        assert!(printed.contains("ann") && !printed.contains("hunter2"), "{printed}");
    }
}

#[test]
fn settings_that_would_stop_a_start_are_refused() {
    let error = CommandLine::new(&["config"]).env("CROSSDOCK_AMQP__LISTEN_TLS", 5671).fail();
    assert_says(&error, &["amqp.listen_tls", "tls.certificate"]);
}

/// A key that is added to a section must be added to `config/effective.rs` as well.
#[test]
fn every_key_is_shown() {
    // The refusal of an unknown key names the known ones.
    let known = |text: String| {
        let (_file, path) = file(&text);
        let error = CommandLine::new(&["config", "--config", &path]).fail();
        let names = error.split_once("expected").unwrap().1.split(" for key").next().unwrap();
        names.split('`').skip(1).step_by(2).map(str::to_owned).collect::<Vec<_>>()
    };
    let keys_of = |section: String| {
        known(format!("{section}.nonsense = 1")).into_iter().map(move |key| format!("{section}.{key}"))
    };
    // The entries of these sections are named by the user, so there are none by default.
    let has_fixed_keys = |section: &String| !["bridges", "listeners"].contains(&section.as_str());
    let mut all: Vec<_> = known("nonsense = 1".into()).into_iter().filter(has_fixed_keys).flat_map(keys_of).collect();
    // A back end's own table is shown as far as it is set.
    all.retain(|key| !["logins.http", "logins.ldap", "logins.oauth2"].contains(&key.as_str()));
    all.sort();

    let shown = parse(CommandLine::new(&["config", "--json"]));
    assert_eq!(shown.as_object().unwrap().keys().cloned().collect::<Vec<_>>(), all);
}

//! The core's layers import only downwards. `docs/architecture.md` describes them.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up.
const LAYERS: [&str; 9] = ["types", "route", "filter", "shard", "store", "engine", "broker", "api", "adapter"];

/// Each source file of a folder under `src`, without its comments.
fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    let mut folders = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder)];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                folders.push(path);
            } else {
                let text = fs::read_to_string(&path).unwrap();
                found.push((path, text.lines().filter(|line| !line.trim_start().starts_with("//")).collect()));
            }
        }
    }
    found
}

#[track_caller]
fn assert_none_mentions(folder: &str, forbidden: &[&str]) {
    let mut violations = Vec::new();
    for (path, code) in sources(folder) {
        let mentioned = forbidden.iter().filter(|&name| code.contains(name));
        violations.extend(mentioned.map(|name| format!("{} mentions {name}", path.display())));
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn imports_run_only_downwards() {
    let mut violations = Vec::new();
    for (height, layer) in LAYERS.iter().enumerate() {
        for (path, code) in sources(layer) {
            for import in code.split("crate::").skip(1) {
                // A list in braces counts by all that it names first.
                let list = import.strip_prefix('{').and_then(|list| list.split('}').next());
                for item in list.map_or(vec![import], |list| list.split(',').collect()) {
                    let module = item.trim().split(|c: char| !c.is_alphanumeric()).next().unwrap();
                    if !module.is_empty() && !LAYERS[..=height].contains(&module) {
                        violations.push(format!("{} imports {module}", path.display()));
                    }
                }
            }
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn shard_has_no_runtime_no_files_and_no_clock() {
    assert_none_mentions("shard", &["tokio", "async ", "std::fs", "std::thread", "Instant", "SystemTime"]);
}

#[test]
fn clients_do_not_know_whether_they_are_in_a_cluster() {
    for folder in ["api/client", "api/topics", "api/inspect", "broker/publish"] {
        assert_none_mentions(folder, &["cluster", "Relay", "ShardRef::Local"]);
    }
}

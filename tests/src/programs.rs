//! Builds and finds the programs under test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::Broker;
use crate::process::Process;

/// The folder of this profile's programs, or why they did not build.
static BUILT: LazyLock<Result<PathBuf, String>> = LazyLock::new(build);

/// Runs an example against `broker` and returns the lines that it printed.
#[track_caller]
pub fn run_example(name: &str, broker: &Broker) -> Vec<String> {
    let url = if name.starts_with("grpc") { format!("http://{}", broker.address("grpc")) } else { broker.amqp_url() };
    let ended =
        Process::spawn(command(&format!("examples/{name}")).args([url, broker.address("mqtt").to_string()])).wait();
    assert!(ended.status.success(), "{name} failed with {}:\n{}", ended.status, ended.output);
    ended.output.lines().map(str::to_owned).collect()
}

/// A built program, without the developer's own broker settings.
pub(crate) fn command(program: &str) -> Command {
    let folder = BUILT.as_ref().unwrap_or_else(|errors| panic!("cannot build the programs:\n{errors}"));
    let mut command = Command::new(folder.join(program));
    remove_variables(&mut command, &["CROSSDOCK_"]);
    command
}

/// Cargo builds a binary only for the tests of its own package, so ours could be missing or stale. Selecting the
/// workspace with its examples gives the same features as `cargo test --workspace`, so no library is compiled twice.
fn build() -> Result<PathBuf, String> {
    let test_binary = env::current_exe().expect("the test binary's path");
    let folder = test_binary.ancestors().nth(2).expect("a test binary in TARGET/PROFILE/deps");
    let profile = folder.file_name().filter(|name| *name != "debug").unwrap_or("dev".as_ref());

    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    cargo.args(["build", "--workspace", "--bins", "--examples", "--profile"]).arg(profile);
    cargo.arg("--target-dir").arg(folder.parent().expect("a target folder"));
    // Cargo set these for this test. Some build scripts watch them, and would run again.
    remove_variables(&mut cargo, &["CARGO_PKG_", "CARGO_MANIFEST_"]);

    let result = cargo.output().map_err(|error| error.to_string())?;
    if result.status.success() { Ok(folder.to_owned()) } else { Err(String::from_utf8_lossy(&result.stderr).into()) }
}

fn remove_variables(command: &mut Command, prefixes: &[&str]) {
    for (name, _) in env::vars_os() {
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
}

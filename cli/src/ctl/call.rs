//! One run of a command: its words and options, and the broker that it is for.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{env, fs, process, thread};

use anyhow::{Result, anyhow};
use serde_json::Value as Json;

use super::Features;
use super::failure::{Exit, fail};
use super::flags::Flags;
use super::render::Formatter;
use crate::Api;
use crate::actions::{Change, access};
use crate::api::is_not_found;
use crate::output::{JsonExt, print_note};
use crate::socket::SOCKET_NAME;

/// The container image's entry point links this to the folder that it has chosen.
const IMAGE_LINK: &str = "/run/crossdock/data";

/// The default of `serve`, and that of the systemd unit.
const USUAL_FOLDERS: [&str; 3] = ["crossdock-data", IMAGE_LINK, "/var/lib/crossdock"];

pub(super) struct Call {
    pub api: Api,
    pub flags: Flags,
    pub formatter: Formatter,
    pub features: Features,
    pub folder: PathBuf,
}

impl Call {
    pub(super) fn new(flags: Flags, features: Features) -> Result<Self> {
        let named = flags.value("data-dir").map(PathBuf::from);
        let folder = named.or_else(|| env::var_os("CROSSDOCK_STORAGE__DATA_DIR").map(PathBuf::from));
        let folder = folder.unwrap_or_else(|| usual_folder().into());
        let formatter = Formatter::named(flags.value("formatter"))?;
        if flags.value("vhost") == Some("") {
            return Err(fail(Exit::Usage, "a vhost's name cannot be empty"));
        }
        Ok(Self { api: Api::in_folder(&folder), formatter, flags, features, folder })
    }

    /// Ends the process once the time of `--timeout` is up. A `default` applies only without that option.
    pub(super) fn limit_time(&self, default: Option<u64>) -> Result<()> {
        let given = self.flags.value("timeout");
        let seconds = match (given, default) {
            (Some("infinity"), _) | (Some(_), Some(_)) | (None, None) => return Ok(()),
            (Some(text), None) => number("--timeout", text)?,
            (None, Some(seconds)) => seconds,
        };
        let name = self.flags.words[0].clone();
        thread::spawn(move || {
            thread::sleep(Duration::from_secs(seconds));
            print_note(format_args!("Error:\noperation {name} timed out after {seconds} s"));
            process::exit(Exit::Timeout as i32);
        });
        Ok(())
    }

    /// The socket reaches one node, so a command that is meant for another must not run.
    pub(super) fn require_own_node(&self) -> Result<()> {
        let Some(name) = self.flags.value("node") else { return Ok(()) };
        let (prefix, host) = name.split_once('@').unwrap_or((name, "localhost"));
        let short = |host: &str| host.trim().split('.').next().unwrap_or_default().to_lowercase();
        let machine = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let is_own = env::var("RABBITMQ_NODENAME").is_ok_and(|own| own == name || own.split('@').next() == Some(name))
            || (matches!(prefix, "rabbit" | "crossdock")
                && (matches!(host, "localhost" | "127.0.0.1")
                    || short(host) == short(&machine)
                    || self.node()?.split_once('@').is_some_and(|own| own.1 == host)));
        if is_own { Ok(()) } else { Err(anyhow!("cannot reach node '{name}': run the command on its machine")) }
    }

    pub(super) fn node(&self) -> Result<String> {
        Ok(self.api.get("overview?columns=node")?.text("node").to_owned())
    }

    /// The words after the command's name.
    pub(super) fn words(&self) -> &[String] {
        &self.flags.words[1..]
    }

    /// Empty if it is not given.
    pub(super) fn word(&self, index: usize) -> &str {
        self.words().get(index).map_or("", String::as_str)
    }

    /// A word that goes into a route, where an empty one would address the whole list.
    pub(super) fn name(&self, index: usize) -> Result<&str> {
        Some(self.word(index)).filter(|it| !it.is_empty()).ok_or_else(|| fail(Exit::Data, "a name cannot be empty"))
    }

    pub(super) fn json(&self, index: usize) -> Result<Json> {
        serde_json::from_str(self.word(index)).map_err(|error| anyhow!("Could not parse JSON document: {error}"))
    }

    pub(super) fn vhost(&self) -> &str {
        self.flags.value("vhost").unwrap_or("/")
    }

    pub(super) fn require_vhost(&self, name: &str, exit: Exit) -> Result<()> {
        let missing = || fail(exit, format!("Virtual host '{name}' does not exist"));
        access::has_vhost(&self.api, name)?.then_some(()).ok_or_else(missing)
    }

    pub(super) fn existing_vhost(&self) -> Result<&str> {
        self.require_vhost(self.vhost(), Exit::Data).map(|()| self.vhost())
    }

    pub(super) fn require_user(&self, name: &str, exit: Exit) -> Result<()> {
        let missing = || fail(exit, format!("User \"{name}\" does not exist"));
        access::has_user(&self.api, name)?.then_some(()).ok_or_else(missing)
    }

    pub(super) fn apply(&self, change: Change) -> Result<()> {
        change.apply(&self.api).map(drop)
    }

    /// For a deletion that is done if there is nothing to delete.
    pub(super) fn apply_if_found(&self, change: Change) -> Result<()> {
        self.apply(change).or_else(|error| if is_not_found(&error) { Ok(()) } else { Err(error) })
    }
}

/// Without a socket anywhere, it is the folder in which a broker is likely to be starting.
fn usual_folder() -> &'static str {
    let with = |name| USUAL_FOLDERS.into_iter().find(|folder| Path::new(folder).join(name).exists());
    let in_image = || Path::new(IMAGE_LINK).parent().is_some_and(Path::is_dir).then_some(IMAGE_LINK);
    with(SOCKET_NAME).or_else(in_image).or_else(|| with("")).unwrap_or(USUAL_FOLDERS[0])
}

pub(super) fn number<T: FromStr>(what: impl Display, text: &str) -> Result<T> {
    text.parse().map_err(|_| fail(Exit::Usage, format!("{what} must be a whole number, not '{text}'")))
}

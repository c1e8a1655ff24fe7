//! `crossdock definitions`: exporting and importing a definitions file.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::{Args, Subcommand};
use serde_json::json;
use ureq::http::Method;

use crate::api::route;
use crate::output::progress;
use crate::{Api, Format, name};

#[derive(Args)]
pub struct Definitions {
    #[command(subcommand)]
    action: Action,

    /// Only this vhost's. An import puts all of the file there [default: the whole broker]
    #[arg(long, global = true, value_name = "NAME", value_parser = name)]
    vhost: Option<String>,
}

#[derive(Subcommand)]
enum Action {
    /// Write them as JSON, in RabbitMQ's format. It holds password hashes and secrets, and no messages
    Export {
        /// Where to write [default: standard output]
        file: Option<PathBuf>,
    },

    /// Add and replace from such a file. If any entry cannot be honoured, nothing changes
    Import {
        /// What to read, or - for standard input
        file: PathBuf,
    },
}

impl Definitions {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let route = self.vhost.map_or("definitions".into(), |vhost| route!("definitions/{}", vhost));
        let is_file = |path: &PathBuf| path != Path::new("-");
        let (verb, path) = match self.action {
            Action::Export { file } => {
                let bar = progress("exporting", None);
                // Download everything before opening the file, so that a failure leaves the previous export intact.
                let text = format!("{:#}\n", api.get(&route)?);
                drop(bar);
                let Some(path) = file.filter(is_file) else { return Ok(io::stdout().write_all(text.as_bytes())?) };
                let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path);
                let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
                written.with_context(|| format!("cannot write {}", path.display()))?;
                ("Exported", path)
            }
            Action::Import { file } => {
                let mut bytes = Vec::new();
                let read = match is_file(&file) {
                    true => fs::File::open(&file).and_then(|mut file| file.read_to_end(&mut bytes)),
                    false => io::stdin().read_to_end(&mut bytes),
                };
                read.with_context(|| format!("cannot read {}", file.display()))?;
                let _bar = progress("importing", None);
                api.call(Method::POST, &route, &bytes).map_err(one_entry_a_line)?;
                ("Imported", file)
            }
        };
        format.show(&json!({ "file": path.to_string_lossy() }), |_| format!("{verb} the definitions."))
    }
}

fn one_entry_a_line(error: anyhow::Error) -> anyhow::Error {
    match error.to_string().split_once("cannot be honoured: ") {
        Some((head, entries)) => anyhow!("{head}cannot be honoured:\n  {}", entries.replace("; ", "\n  ")),
        None => error,
    }
}

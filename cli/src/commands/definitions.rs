//! `crossdock definitions`: exporting and importing a definitions file.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::json;

use super::consent::{Asks, Consent};
use crate::actions::broker;
use crate::output::{JsonExt, escape_line, plain, plural, print_note, progress};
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
        #[command(flatten)]
        consent: Consent,
    },
}

impl Definitions {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let vhost = self.vhost.as_deref();
        let is_file = |path: &PathBuf| path != Path::new("-");
        match self.action {
            Action::Export { file } => {
                let bar = progress("exporting", None);
                // Download everything before opening the file, so that a failure leaves the previous export intact.
                let text = format!("{:#}\n", broker::export(api, vhost)?);
                drop(bar);
                let Some(path) = file.filter(is_file) else { return Ok(io::stdout().write_all(text.as_bytes())?) };
                let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path);
                let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
                written.with_context(|| format!("cannot write {}", path.display()))?;
                format.done(&json!({ "file": path.to_string_lossy() }), "Exported the definitions.")
            }
            Action::Import { file, consent } => {
                let mut bytes = Vec::new();
                let read = match is_file(&file) {
                    true => fs::File::open(&file).and_then(|mut file| file.read_to_end(&mut bytes)),
                    false => io::stdin().read_to_end(&mut bytes),
                };
                read.with_context(|| format!("cannot read {}", file.display()))?;
                let change = broker::import(vhost, bytes);
                let Some(mut result) = consent.make((api, format), ("Import", Asks::APersonOrForALoss), change)? else {
                    return Ok(());
                };
                for skipped in result["skipped"].rows() {
                    print_note(format_args!("Passed over {}", escape_line(&plain(skipped))));
                }
                result["file"] = file.to_string_lossy().into();
                match result.number("entries") {
                    0 => format.done(&result, "The file defines nothing, so nothing has changed."),
                    entries => format.done(&result, format_args!("Imported {}.", plural(entries, "definition"))),
                }
            }
        }
    }
}

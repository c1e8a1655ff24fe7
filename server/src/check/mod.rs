//! `crossdock check`: verifying or repairing the data folder of a broker that is not running.

mod report;

use std::fs::File;
use std::io::{self, Write, stdout};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use clap::Args;
use crossdock_cli::{progress, timestamp};
use crossdock_core::check::{self, Findings};

use self::report::{to_json, to_text};
use crate::cli::ServeFlags;
use crate::config::Config;

#[derive(Args)]
pub(crate) struct Check {
    /// The broker's TOML file of settings, if that names the data folder
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The data folder, or a backup [default: crossdock-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,

    /// Give up what cannot be read, so that the broker and all its queues run again
    #[arg(long)]
    repair: bool,

    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

impl Check {
    pub(crate) fn run(self) -> Result<()> {
        let folder = Config::load(&ServeFlags::for_data_dir(self.config, self.data_dir))?.options()?.data_dir;
        #[cfg(feature = "cluster")]
        if let Some(node) = crate::cluster::recover::salvage(&folder).with_context(|| cannot_check(&folder))? {
            if !node.damaged_logs.is_empty() {
                bail!("the data folder is damaged: {}", node.damaged_logs.join("\n"));
            }
            return check_node(node.path(), self.repair, self.json);
        }
        let mut findings = with_progress_bar(check::verify, "reading", &folder)?;
        let mut saved_report = None;
        if self.repair && !findings.is_sound() {
            // The report is saved first, since nothing else tells afterwards what was lost.
            saved_report = Some(save_report(&folder, &findings).context("cannot write to the data folder")?);
            findings = with_progress_bar(check::repair, "repairing", &folder)?;
        }
        let report = match &saved_report {
            _ if self.json => format!("{:#}", to_json(&findings, saved_report.is_some())),
            Some(path) => format!("{}\n\nRepaired. This report is kept in {}.", to_text(&findings), path.display()),
            None => to_text(&findings),
        };
        writeln!(stdout(), "{report}")?;
        if !findings.is_sound() && saved_report.is_none() {
            bail!(
                "the data folder is damaged. Restore a backup, or accept the above: copy the folder and add --repair."
            );
        }
        Ok(())
    }
}

/// `copy` is what a cluster's node holds, as a single node's folder.
#[cfg(feature = "cluster")]
fn check_node(copy: &Path, wants_repair: bool, json: bool) -> Result<()> {
    const ADVICE: &str =
        "a cluster's node is repaired by starting it with an empty data folder, which the others refill";
    let findings = with_progress_bar(check::verify, "reading", copy)?;
    let report = if json { format!("{:#}", to_json(&findings, false)) } else { to_text(&findings) };
    // The user knows the files by their place in the node's own folder.
    writeln!(stdout(), "{}", report.replace(&copy.display().to_string(), "cluster"))?;
    match (findings.is_sound(), wants_repair) {
        (true, _) => Ok(()),
        (false, true) => bail!("nothing is changed: {ADVICE}"),
        (false, false) => bail!("the data folder is damaged: {ADVICE}"),
    }
}

fn cannot_check(folder: &Path) -> String {
    format!("cannot check the data folder {}", folder.display())
}

/// [`check::verify`] or [`check::repair`]. The callback is given the work done so far, and the total.
type Pass = fn(&Path, &dyn Fn(u64, u64)) -> io::Result<Findings>;

fn with_progress_bar(pass: Pass, label: &'static str, folder: &Path) -> Result<Findings> {
    let bar = progress(label, Some(1));
    let advance = |done, total| {
        bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
    };
    pass(folder, &advance).with_context(|| cannot_check(folder))
}

fn save_report(folder: &Path, findings: &Findings) -> Result<PathBuf> {
    let now = timestamp(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64);
    let path = folder.join(format!("repair-{}.txt", now.replace(':', "")));
    let mut file = File::create_new(&path)?;
    writeln!(file, "{}", to_text(findings))?;
    file.sync_all()?;
    Ok(path)
}

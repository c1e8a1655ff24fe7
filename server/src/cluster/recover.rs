//! `crossdock cluster recover`: making a node that has lost its cluster for good run alone.

use std::io::{IsTerminal, Write, stdin, stdout};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use crossdock_cli::{Recover, escape_line, plural};
use crossdock_cluster::Salvage;
use crossdock_core::check;
use serde_json::json;

use crate::cli::ServeFlags;
use crate::config::Config;

/// Reads a stopped node's folder. Returns `None` for a single node's.
pub(crate) fn salvage(folder: &Path) -> std::io::Result<Option<Salvage>> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(Salvage::of(folder))
}

pub(crate) fn run(flags: Recover, prints_json: bool) -> Result<()> {
    let folder = Config::load(&ServeFlags::for_data_dir(flags.config, flags.data_dir))?.options()?.data_dir;
    let cannot = || format!("cannot recover the data folder {}", folder.display());
    let salvage =
        salvage(&folder).with_context(cannot)?.context("it is a single node's already").with_context(cannot)?;
    let findings = check::verify(salvage.path(), &|_, _| {}).with_context(cannot)?;
    let mut text = format!(
        "This node, one of {}, has {} in {}.\n\
         It may lack what the other nodes confirmed while it was stopped, cut off or behind: messages, declarations\n\
         and acknowledgements. Messages whose acknowledgement it lacks are delivered again.\n",
        salvage.nodes,
        plural(findings.messages, "message"),
        plural(findings.queues, "queue"),
    );
    if !salvage.queues_elsewhere.is_empty() {
        text += "It has no replica of these queues, which start again empty:\n";
        for (vhost, name) in &salvage.queues_elsewhere {
            text += &escape_line(&format!("  '{name}' in vhost '{vhost}'"));
            text += "\n";
        }
    }
    for problem in &salvage.damaged_logs {
        let problem = problem.split(": empty this node's").next().unwrap_or_default();
        text += &format!("All that a Raft log holds after this is lost: {problem}\n");
    }
    if !findings.is_sound() {
        text += "Some of its messages are damaged. Run `crossdock check` afterwards.\n";
    }
    if !prints_json {
        writeln!(stdout(), "{text}")?;
    }
    if !flags.yes {
        ensure!(
            stdin().is_terminal() && !prints_json,
            "nothing is changed\nIf the other nodes are lost for good, add --yes."
        );
        writeln!(stdout(), "Are the other nodes lost for good, and should this one run alone? [y/N]")?;
        let answer = stdin().lines().next().transpose().context("cannot read the answer")?.unwrap_or_default();
        ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing is changed");
    }
    let emptied: Vec<_> =
        salvage.queues_elsewhere.iter().map(|(vhost, name)| json!({ "vhost": vhost, "name": name })).collect();
    let kept = salvage.adopt().with_context(cannot)?;
    if prints_json {
        let report = json!({ "queues": findings.queues, "messages": findings.messages, "emptied_queues": emptied, "old_files": kept });
        return Ok(writeln!(stdout(), "{report:#}")?);
    }
    Ok(writeln!(
        stdout(),
        "Recovered. Start it without --node-id, --cluster and --peers, or with them as the first node of a new cluster.\n\
         The old cluster's files are in {}. Delete them once you are sure.",
        kept.display()
    )?)
}

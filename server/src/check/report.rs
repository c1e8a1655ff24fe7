//! `crossdock check`: verifying or repairing the data folder of a broker that is not running.

use std::fs::File;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use clap::Args;
use crossdock_cli::{bytes, moment, plural, progress, safe};
use crossdock_core::check::{self, Findings, Holder, Loss, RECOVERY_VHOST};
use serde_json::{Value as Json, json};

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

type Work = fn(&Path, &dyn Fn(u64, u64)) -> std::io::Result<Findings>;

impl Check {
    pub(crate) fn run(self) -> Result<()> {
        let folder = Config::load(&ServeFlags::for_folder(self.config, self.data_dir))?.options()?.data_dir;
        let run = |work: Work, doing: &'static str| {
            let bar = progress(doing, Some(1));
            let advance = |done, total| bar.update(|state| (state.set_len(total), state.set_pos(done)).0);
            work(&folder, &advance).with_context(|| format!("cannot check the data folder {}", folder.display()))
        };
        let mut findings = run(check::verify, "reading")?;
        let mut record = None;
        if self.repair && !findings.is_sound() {
            // First, since afterwards nothing else tells what was lost.
            record = Some(keep_record(&folder, &findings).context("cannot write to the data folder")?);
            findings = run(check::repair, "repairing")?;
        }
        let mut report =
            if self.json { format!("{:#}", to_json(&findings, record.is_some())) } else { to_text(&findings) };
        if let Some(record) = record.as_ref().filter(|_| !self.json) {
            report += &format!("\n\nRepaired. This report is kept in {}.", record.display());
        }
        writeln!(stdout(), "{report}")?;
        if !findings.is_sound() && record.is_none() {
            bail!(
                "the data folder is damaged. Restore a backup, or accept the above: copy the folder and add --repair."
            );
        }
        Ok(())
    }
}

fn keep_record(folder: &Path, findings: &Findings) -> Result<PathBuf> {
    let now = moment(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64);
    let path = folder.join(format!("repair-{}.txt", now.replace(':', "")));
    let mut file = File::create_new(&path)?;
    writeln!(file, "{}", to_text(findings))?;
    file.sync_all()?;
    Ok(path)
}

fn to_text(findings: &Findings) -> String {
    let Findings { queues, messages, damage, losses, returning, recovered, changes, .. } = findings;
    let intact =
        format!("{} ({}) in {}", plural(*messages, "message"), bytes(findings.bytes), plural(*queues, "queue"));
    if findings.is_sound() {
        return format!("Sound: {intact}.");
    }
    let mut unknown = Vec::new();
    if findings.has_gap {
        unknown.push("Part of the log cannot be replayed. Declarations and acknowledgements in that part are lost,");
        unknown.push("and so is any message there whose own bytes are damaged. Later stream offsets may shift.");
    }
    if findings.has_lost_index {
        unknown.push("The index is made again from what is left of the log. Acknowledged messages may come again.");
        unknown.push("Groups, MQTT subscriptions, retained messages and older definitions may be gone.");
    }
    let again = |(holder, count): &(Holder, u64)| format!("{}: up to {}", name(holder), plural(*count, "message"));
    let kept = |(queue, count): &(String, u64)| format!("queue '{queue}': {}", plural(*count, "message"));
    let sections: [(String, Vec<String>); 6] = [
        ("Damaged files".into(), damage.iter().map(|(file, problem)| format!("{file}: {problem}")).collect()),
        ("Lost messages".into(), losses.iter().flat_map(describe_loss).collect()),
        ("Not known exactly".into(), unknown.into_iter().map(String::from).collect()),
        ("Acknowledged, but delivered again".into(), returning.iter().map(again).collect()),
        (
            format!("Intact but of no known queue, so kept in vhost '{RECOVERY_VHOST}'"),
            recovered.iter().map(kept).collect(),
        ),
        ("Changes to definitions".into(), changes.clone()),
    ];
    let mut text = String::new();
    for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
        text += &format!("{title}:\n{}\n", lines.iter().map(|line| format!("  {}\n", safe(line))).collect::<String>());
    }
    let none_lost = if losses.is_empty() && !findings.has_gap { " No message is lost." } else { "" };
    format!("{text}Intact: {intact}.{none_lost}")
}

fn name(holder: &Holder) -> String {
    format!(
        "{} '{}' in vhost '{}'",
        if holder.is_exchange { "delayed exchange" } else { "queue" },
        holder.name,
        holder.vhost
    )
}

fn describe_loss(loss: &Loss) -> [String; 2] {
    let span = |first: String, last: String| if first == last { first } else { format!("{first} to {last}") };
    let arrived = loss
        .arrived
        .map(|(first, last)| format!(", {}, arrived {}", bytes(loss.bytes), span(moment(first), moment(last))));
    let (count, at) = (plural(loss.messages, "message"), span(loss.first.to_string(), loss.last.to_string()));
    [format!("{}: {count} at {at}{}", name(&loss.holder), arrived.unwrap_or_default()), format!("  {}", loss.problem)]
}

fn to_json(findings: &Findings, repaired: bool) -> Json {
    let of = |holder: &Holder, mut row: Json| {
        row["vhost"] = json!(holder.vhost);
        row[if holder.is_exchange { "exchange" } else { "queue" }] = json!(holder.name);
        row
    };
    let loss = |loss: &Loss| {
        let row = json!({
            "first": loss.first.to_string(), "last": loss.last.to_string(), "messages": loss.messages,
            "bytes": loss.bytes, "arrived": loss.arrived, "problem": loss.problem,
        });
        of(&loss.holder, row)
    };
    let recovered =
        |(queue, count): &(String, u64)| json!({ "vhost": RECOVERY_VHOST, "queue": queue, "messages": count });
    json!({
        "sound": findings.is_sound(),
        "repaired": repaired,
        "intact": { "queues": findings.queues, "messages": findings.messages, "bytes": findings.bytes },
        "damage": findings.damage.iter().map(|(file, problem)| json!({ "file": file, "problem": problem })).collect::<Json>(),
        "lost": findings.losses.iter().map(loss).collect::<Json>(),
        "log_has_gap": findings.has_gap,
        "index_lost": findings.has_lost_index,
        "returning": findings.returning.iter().map(|(holder, count)| of(holder, json!({ "messages": count }))).collect::<Json>(),
        "recovered": findings.recovered.iter().map(recovered).collect::<Json>(),
        "changes": findings.changes,
    })
}

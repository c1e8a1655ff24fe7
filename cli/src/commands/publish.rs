//! `crossdock publish`: publishing one message, or one for each line of the input.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, IsTerminal, Read, stdin};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use clap::Args;
use serde_json::{Value as Json, json};

use super::address::Address;
use crate::output::{JsonExt, plural, print_note, progress};
use crate::{Api, Format};

/// No broker takes a larger message.
const MAX_BYTES: u64 = 512 << 20;

#[derive(Args)]
#[command(after_help = "Examples:\n  crossdock publish jobs 'resize 42'\n  \
                        crossdock publish -e orders eu.created -H customer=7 --lines --file orders.jsonl")]
pub struct Publish {
    #[command(flatten)]
    address: Address,

    /// The body [default: standard input]
    #[arg(conflicts_with = "file")]
    body: Option<String>,

    /// Read the body from a file
    #[arg(long, short, value_name = "FILE")]
    file: Option<PathBuf>,

    /// Publish each line that is not empty as a message of its own
    #[arg(long, conflicts_with = "id")]
    lines: bool,

    /// Its MIME type
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,

    /// From 0 to 255, for a queue with priorities
    #[arg(long, value_name = "N")]
    priority: Option<u8>,

    /// Let it expire after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    ttl: Option<Duration>,

    /// Do not keep it through a restart
    #[arg(long)]
    transient: bool,
}

#[derive(Default)]
struct Tally {
    published: u64,
    delayed: u64,
    duplicates: u64,
}

impl Publish {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let mut input = self.input()?;
        let mut tally = Tally::default();
        if self.lines {
            self.send_lines(api, &mut input, &mut tally)?;
        } else {
            let mut body = Vec::new();
            input.take(MAX_BYTES + 1).read_to_end(&mut body).context("cannot read the body")?;
            self.send(api, &body, &mut tally)?;
        }
        let Tally { published, delayed, duplicates } = tally;
        format.show(&json!({ "published": published, "delayed": delayed, "duplicates": duplicates }), |_| {
            let remark = |count, what| (count > 0).then(|| format!(" {what}: {count}."));
            let remarks =
                [remark(delayed, "Held back until due"), remark(duplicates, "Dropped by a queue as duplicates")];
            format!("Published {}.{}", plural(published, "message"), String::from_iter(remarks.into_iter().flatten()))
        })
    }

    fn input(&self) -> Result<Box<dyn BufRead>> {
        Ok(match (&self.body, &self.file) {
            (Some(body), _) => Box::new(Cursor::new(body.clone())),
            (_, Some(path)) => {
                Box::new(BufReader::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?))
            }
            (None, None) => {
                if stdin().is_terminal() {
                    print_note("Type the body, and end it with Ctrl-D.");
                }
                Box::new(stdin().lock())
            }
        })
    }

    fn send_lines(&self, api: &Api, input: &mut dyn BufRead, tally: &mut Tally) -> Result<()> {
        let size = self.file.as_ref().and_then(|path| path.metadata().ok()).map(|file| file.len());
        let is_typed = self.file.is_none() && stdin().is_terminal();
        let bar = (!is_typed).then(|| progress("publishing", size.filter(|&size| size > 0)));
        let mut line = Vec::new();
        for number in 1.. {
            line.clear();
            let read = input.take(MAX_BYTES + 1).read_until(b'\n', &mut line).context("cannot read the lines")?;
            if read == 0 {
                break;
            }
            let mut body = &line[..];
            if number == 1 {
                ensure!(!matches!(body, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]), "this is UTF-16\nSave it as UTF-8.");
                body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
            }
            body = body.strip_suffix(b"\n").unwrap_or(body);
            body = body.strip_suffix(b"\r").unwrap_or(body);
            if !body.is_empty() {
                let before = plural(tally.published, "message");
                self.send(api, body, tally)
                    .map_err(|error| anyhow!("stopped at line {number}, after {before}: {error:#}"))?;
            }
            if let Some(bar) = &bar {
                bar.inc(read as u64);
                bar.set_message(format!("published {}", plural(tally.published, "message")));
            }
        }
        Ok(())
    }

    /// Publishes one message, and waits for its confirm.
    fn send(&self, api: &Api, body: &[u8], tally: &mut Tally) -> Result<()> {
        ensure!(body.len() as u64 <= MAX_BYTES, "a message may be 512 MiB at most");
        let mut properties = self.address.properties();
        properties["content_type"] = json!(self.content_type);
        properties["priority"] = json!(self.priority);
        properties["expiration"] = json!(self.ttl.map(|ttl| ttl.as_millis().to_string()));
        properties["delivery_mode"] = json!(if self.transient { 1 } else { 2 });
        let message: Json = json!({
            "routing_key": self.address.key,
            "payload": BASE64.encode(body),
            "payload_encoding": "base64",
            "properties": properties,
        });
        let answer = self.address.post_to_exchange(api, "publish", &message)?;
        ensure!(answer["routed"] == true, "the message reached no queue\n{}", self.address.advice(api));
        let names = |fate: &str| answer[fate].rows().iter().map(|at| at.text("name")).collect::<Vec<_>>().join(", ");
        let taken =
            Some(names("queued")).filter(|it| !it.is_empty()).map(|it| format!("\nIt is in {it}.")).unwrap_or_default();
        let [refused, unknown] = ["refused", "unknown"].map(names);
        ensure!(unknown.is_empty(), "{unknown} may or may not have the message: no leader is within reach{taken}");
        ensure!(refused.is_empty(), "the message was refused by a full queue: {refused}{taken}");
        tally.published += 1;
        tally.delayed += u64::from(!answer["delayed"].rows().is_empty());
        tally.duplicates += u64::from(!answer["duplicate"].rows().is_empty());
        Ok(())
    }
}

//! `crossdock redrive`: sending dead letters back, or moving messages to another queue.

use std::collections::BTreeMap;
use std::io::{IsTerminal, stdin};

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::consent::{Consent, describe};
use super::selection::{Chosen, browse};
use crate::actions::messages::{Action, Fields, Source};
use crate::actions::topology;
use crate::output::{JsonExt, Table, count, plural, print_note};
use crate::{Api, Format, Vhost, name};

#[derive(Args)]
#[command(after_help = "A message leaves QUEUE only once its new queue has it safely, so this can be interrupted.\n\n\
    Examples:\n  crossdock redrive failed 0-17\n  \
    crossdock redrive failed -H x-last-death-reason=expired --dry-run\n  \
    crossdock redrive jobs 0-3 --to parked")]
pub struct Redrive {
    /// Move them to this queue instead, whether or not they are dead letters
    #[arg(long, value_name = "QUEUE", value_parser = name)]
    to: Option<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    vhost: Vhost,
    #[command(flatten)]
    chosen: Chosen,
}

impl Redrive {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let vhost = &self.vhost.name;
        let mut fields = self.chosen.fields(api, vhost)?;
        for queue in self.to.iter().chain([&self.chosen.queue]) {
            topology::require_queue(api, vhost, queue)?;
        }
        let source = Source::find(api, vhost, &self.chosen.queue, false);
        let depth = source.pin(api, &mut fields)?;
        if let Some(queue) = &self.to {
            let impact = source.impact_of_move(api, queue)?;
            if !impact["effects"].rows().is_empty() {
                let chosen = source.count(api, &fields, |_, _| {})?.min(self.chosen.limit.unwrap_or(u64::MAX));
                let (chosen, from) = (plural(chosen, "message"), &self.chosen.queue);
                print_note(describe(&format!("Move {chosen} from '{from}' to '{queue}' in vhost '{vhost}':"), &impact));
                if !self.consent.dry_run && (stdin().is_terminal() || impact["destroys"] == true) {
                    self.consent.ask()?;
                }
            }
        }
        if self.consent.dry_run {
            return self.count_only(api, &source, fields, format);
        }
        self.chosen.apply(
            (api, format),
            &source,
            &self.to.as_deref().map_or(Action::Redrive, Action::Move),
            fields,
            depth,
        )
    }

    fn count_only(&self, api: &Api, source: &Source, mut fields: Fields, format: Format) -> Result<()> {
        let mut targets = BTreeMap::<String, u64>::new();
        let mut staying = 0;
        fields.insert("truncate".into(), 0.into());
        browse(api, source, fields, self.chosen.limit.unwrap_or(u64::MAX), |page| {
            for message in page {
                let is_free = message["state"] == "ready" || message["state"] == "retrying";
                let origin = message["dead_letter"]["topic"].as_str().or(message["death"]["queue"].as_str());
                match self.to.as_deref().or(origin).filter(|_| is_free) {
                    Some(queue) => *targets.entry(queue.to_owned()).or_default() += 1,
                    None => staying += 1,
                }
            }
            Ok(())
        })?;
        format.show(&json!({ "would_send": targets, "would_stay": staying }), |_| {
            let mut table = Table::new(&[">MESSAGES", "WOULD GO TO"]);
            for (queue, number) in &targets {
                table.row([&count(*number), queue]);
            }
            if staying > 0 {
                table.row([&*count(staying), "(nowhere: not dead letters, or in use)"]);
            }
            if targets.is_empty() && staying == 0 { "No message matches.".into() } else { table.draw() }
        })
    }
}

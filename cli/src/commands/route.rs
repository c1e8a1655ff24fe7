//! `crossdock route`: explaining which queues a message would reach.

use anyhow::Result;
use clap::Args;
use serde_json::{Value as Json, json};

use super::address::Address;
use crate::output::{JsonExt, Table, escape_line, joined, plural};
use crate::{Api, Format};

#[derive(Args)]
#[command(after_help = "Nothing is published.\n\nExample:\n  crossdock route -e orders eu.created -H priority=high")]
pub struct Route {
    #[command(flatten)]
    address: Address,
}

impl Route {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let message = json!({ "routing_key": self.address.key, "properties": self.address.properties() });
        format.show(&self.address.post_to_exchange(api, "explain", &message)?, |answer| {
            let mut text = match answer["queues"].rows().len() {
                0 => "It would reach no queue.".to_owned(),
                found => {
                    format!(
                        "It would reach {}: {}",
                        plural(found as u64, "queue"),
                        escape_line(&joined(&answer["queues"]))
                    )
                }
            };
            if let Some(refusal) = answer["refusal"].as_str() {
                text += &format!("\nBut you may not publish it: {}", escape_line(refusal));
            }
            for warning in answer["warnings"].rows() {
                text +=
                    &format!("\nBut {}: {}", escape_line(warning.text("queue")), escape_line(warning.text("reason")));
            }
            for step in answer["steps"].rows() {
                text += "\n\n";
                text += &describe(step);
            }
            text
        })
    }
}

fn describe(step: &Json) -> String {
    let name = Some(step.text("exchange")).filter(|name| !name.is_empty()).unwrap_or("amq.default");
    let mut lines = vec![escape_line(&format!("Exchange {name} ({})", step.text("type")))];
    lines.extend(step["note"].as_str().map(escape_line));
    let mut table = Table::new(&["MATCH", "TO", "BINDING", "WHY"]);
    for binding in step["bindings"].rows() {
        let arguments = binding["arguments"].as_object().into_iter().flatten();
        let condition = arguments.map(|(name, value)| format!(" {name}={value}"));
        let condition = binding.text("routing_key").to_owned() + &condition.collect::<String>();
        let to = format!("{} {}", binding.text("destination_type"), binding.text("destination"));
        table.row([
            if binding["matched"] == true { "yes" } else { "no" },
            &to,
            condition.trim_start(),
            binding.text("reason"),
        ]);
    }
    if !step["bindings"].rows().is_empty() {
        lines.push(table.draw());
    }
    if step.number("bindings_omitted") > 0 {
        lines.push(format!("and {}", plural(step.number("bindings_omitted"), "more binding")));
    }
    lines.extend(
        step["alternate"].as_str().map(|name| format!("It goes on to the alternate exchange {}.", escape_line(name))),
    );
    lines.join("\n")
}

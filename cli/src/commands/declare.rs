//! `crossdock declare`: adding a queue or an exchange.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use super::consent::{Asks, Consent};
use super::values::{self, Pair};
use crate::actions::topology;
use crate::{Api, Format, Scope, new_name};

#[derive(Args)]
#[command(after_help = "Declaring what exists with the same settings changes nothing.")]
pub struct Declare {
    #[command(subcommand)]
    what: What,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum What {
    /// Add a queue
    #[command(after_help = "Example:\n  crossdock declare queue jobs --dead-letters-to failed -a x-delivery-limit=5")]
    Queue {
        #[command(flatten)]
        common: Common,
        /// [default: the vhost's]
        #[arg(long = "type", value_name = "TYPE", value_parser = ["classic", "quorum", "stream"])]
        kind: Option<String>,
        /// The queue that gets its dead letters
        #[arg(long, value_name = "QUEUE", value_parser = crate::name)]
        dead_letters_to: Option<String>,
    },
    /// Add an exchange
    Exchange {
        #[command(flatten)]
        common: Common,
        /// direct, topic, fanout, headers, x-consistent-hash or x-delayed-message
        #[arg(long = "type", value_name = "TYPE", default_value = "direct")]
        kind: String,
        /// It takes messages from other exchanges only
        #[arg(long)]
        internal: bool,
    },
}

#[derive(Args)]
struct Common {
    #[arg(value_parser = new_name)]
    name: String,
    /// A restart deletes it
    #[arg(long)]
    transient: bool,
    /// It goes with its last consumer, or with its last binding
    #[arg(long)]
    auto_delete: bool,
    /// An argument. A value that is JSON, such as 7 or true, keeps that type
    #[arg(long = "argument", short = 'a', value_name = "NAME=VALUE", value_parser = values::setting)]
    arguments: Vec<Pair>,
}

impl Declare {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let vhost = self.scope.one();
        let (What::Queue { common, .. } | What::Exchange { common, .. }) = &self.what;
        let name = &common.name;
        let arguments = values::table(&common.arguments);
        let mut spec =
            json!({ "durable": !common.transient, "auto_delete": common.auto_delete, "arguments": arguments });
        match &self.what {
            What::Queue { kind, dead_letters_to, .. } => {
                if let Some(kind) = kind {
                    spec["arguments"]["x-queue-type"] = json!(kind);
                }
                if let Some(queue) = dead_letters_to {
                    spec["arguments"]["x-dead-letter-exchange"] = json!("");
                    spec["arguments"]["x-dead-letter-routing-key"] = json!(queue);
                }
                let change = topology::declare_queue(vhost, name, &spec);
                let said = |_: &_| format!("The queue {name} is in {vhost}.");
                Consent::default().carry_out((api, format), ("Declare", Asks::ForALoss), change, said)
            }
            What::Exchange { kind, internal, .. } => {
                (spec["type"], spec["internal"]) = (json!(kind), json!(internal));
                let result = topology::declare_exchange(vhost, name, &spec).apply(api)?;
                format.done(&result, format_args!("The exchange {name} is in {vhost}."))
            }
        }
    }
}

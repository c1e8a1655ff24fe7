//! `crossdock policies`: listing, setting and deleting policies.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value as Json, json};

use super::consent::{Asks, Consent};
use super::values::{self, Pair};
use crate::actions::topology;
use crate::output::{Column, JsonExt, NAME, VHOST, pairs, plain, plural};
use crate::{Api, Format, Scope, name, new_name};

#[derive(Args)]
pub struct Policies {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum Action {
    /// List policies and operator policies (the default)
    List,
    /// Add a policy. It says what it changes, and asks first if that costs messages
    #[command(after_help = "Example:\n  crossdock policies set short '^jobs' max-length=10000 overflow=reject-publish")]
    Set {
        #[arg(value_parser = new_name)]
        name: String,
        /// A regular expression for the names that it applies to
        pattern: String,
        /// A value that is JSON, such as 7 or `[1,2]`, keeps that type
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = values::setting)]
        settings: Vec<Pair>,
        /// [default: all, and queues for an operator policy]
        #[arg(long, value_name = "KIND")]
        #[arg(value_parser = ["all", "exchanges", "queues", "classic_queues", "quorum_queues", "streams"])]
        apply_to: Option<String>,
        /// Of the policies that match a name, the one with the highest applies
        #[arg(long, value_name = "N", default_value = "0", allow_negative_numbers = true)]
        priority: i64,
        /// Replace the policy of that name, with all its settings
        #[arg(long)]
        replace: bool,
        /// It is an operator policy
        #[arg(long)]
        operator: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a policy
    Delete {
        #[arg(value_parser = name)]
        name: String,
        /// It is an operator policy
        #[arg(long)]
        operator: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Policies {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let vhost = self.scope.one();
        match self.action.unwrap_or(Action::List) {
            Action::List => {
                let columns: [Column; 7] = [
                    VHOST,
                    NAME,
                    ("KIND", |it| if it["operator"] == true { "operator" } else { "ordinary" }.into()),
                    ("PATTERN", |it| it.text("pattern").into()),
                    ("APPLIES TO", |it| it.text("apply-to").into()),
                    (">PRIORITY", |it| plain(&it["priority"])),
                    ("SETTINGS", |it| pairs(&it["definition"])),
                ];
                format.list(&topology::policies(api, self.scope.for_list())?, "policies", &columns)
            }
            Action::Set { name, pattern, settings, apply_to, priority, replace, operator, consent } => {
                let definition = values::table(&settings);
                let policy =
                    json!({ "pattern": pattern, "apply-to": apply_to, "priority": priority, "definition": definition });
                let said = |it: &Json| {
                    let [queues, exchanges] =
                        ["queue", "exchange"].map(|noun| plural(it.number(&format!("{noun}s")), noun));
                    format!("Set {name} in {vhost}. It applies to {queues} and {exchanges}.")
                };
                let change = topology::set_policy(vhost, &name, operator, &policy, replace);
                consent.carry_out((api, format), ("Set", Asks::ForALoss), change, said)
            }
            Action::Delete { name, operator, consent } => {
                let said = |_: &_| format!("Deleted {name} in {vhost}.");
                consent.carry_out(
                    (api, format),
                    ("Delete", Asks::Always),
                    topology::delete_policy(vhost, &name, operator),
                    said,
                )
            }
        }
    }
}

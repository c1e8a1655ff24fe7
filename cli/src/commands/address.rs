//! The exchange, routing key and headers of a message, as `publish` and `route` take them.

use clap::Args;
use serde_json::{Value as Json, json};

use super::values;
use crate::api::route;
use crate::output::shell_quote;
use crate::{Api, Vhost};

#[derive(Args)]
pub(crate) struct Address {
    /// The routing key. Without --exchange, a queue's name
    pub key: String,

    /// The exchange [default: the one that reaches each queue by its name]
    #[arg(long, short, value_name = "NAME", default_value = "", hide_default_value = true)]
    exchange: String,

    /// A header. A value that is JSON, such as 7 or true, keeps that type; '"7"' is text
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = values::header)]
    headers: Vec<(String, Json)>,

    /// Its message id
    #[arg(long)]
    id: Option<String>,
    /// Its correlation id
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    #[command(flatten)]
    vhost: Vhost,
}

impl Address {
    pub(crate) fn is_queue(&self) -> bool {
        self.exchange.is_empty() || self.exchange == "amq.default"
    }

    /// The properties that routing can depend on.
    pub(crate) fn properties(&self) -> Json {
        json!({ "headers": values::table(&self.headers), "message_id": self.id, "correlation_id": self.correlation_id })
    }

    pub(crate) fn post_to_exchange(&self, api: &Api, action: &str, body: &Json) -> anyhow::Result<Json> {
        let vhost = &self.vhost.name;
        let exchange = if self.is_queue() { "amq.default" } else { &self.exchange };
        let answer = api.post(&route!("exchanges/{}/{}/{}", vhost, exchange, action), body);
        answer.map_err(|error| api.suggest(error, "exchanges", vhost, exchange))
    }

    /// What to do about a message that reached no queue.
    pub(crate) fn advice(&self, api: &Api) -> String {
        if self.is_queue() {
            return "Without --exchange, the key must be a queue's name. `crossdock queues` lists them.".into();
        }
        let header = |(name, value): &(String, Json)| format!(" -H {}", shell_quote(&format!("{name}={value}")));
        let headers: String = self.headers.iter().map(header).collect();
        let exchange = shell_quote(&self.exchange);
        let key = shell_quote(&self.key);
        let vhost = api.flags(&self.vhost.name);
        format!("To see why: crossdock route -e {exchange} {key}{headers}{vhost}")
    }
}

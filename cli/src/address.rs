//! The exchange, routing key and headers of a message, as `publish` and `route` take them.

use clap::Args;
use serde_json::{Map, Value as Json};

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
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<(String, Json)>,

    #[command(flatten)]
    vhost: Vhost,
}

fn header(text: &str) -> Result<(String, Json), &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    // A value with too many digits for an integer stays text. As a float it would be rounded.
    let is_exact = |json: &Json| !json.is_number() || json.is_i64() || value.contains('.');
    Ok((name.to_owned(), serde_json::from_str(value).ok().filter(is_exact).unwrap_or_else(|| value.into())))
}

impl Address {
    pub(crate) fn is_queue(&self) -> bool {
        self.exchange.is_empty() || self.exchange == "amq.default"
    }

    pub(crate) fn headers(&self) -> Map<String, Json> {
        self.headers.iter().cloned().collect()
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_header_keeps_its_type_and_its_digits() {
        let values = ["n=7", "n=1.5", "n=\"7\"", "n=007", "n=a=b", "n=", "n=123456789012345678901234", "n=12e3"];
        let expected = json!([7, 1.5, "7", "007", "a=b", "", "123456789012345678901234", "12e3"]);
        assert_eq!(values.into_iter().map(|text| header(text).unwrap().1).collect::<Json>(), expected);
        assert!(header("name").is_err() && header("=7").is_err());
    }
}

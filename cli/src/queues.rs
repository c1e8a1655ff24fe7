//! `crossdock queues`: listing queues with their state, depth and rates.

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::Value as Json;

use crate::api::{escape, route};
use crate::output::{JsonExt, Table, count, duration_text, now, print_note, rate};
use crate::{Api, Format, name};

/// The fields that the table needs from the API.
pub(crate) const COLUMNS: &str = "name,vhost,type,state,fault,consumers,messages,messages_ready,messages_unacknowledged,\
                                  message_stats.publish_details,message_stats.deliver_get_details,\
                                  message_stats.ack_details,message_stats.redeliver_details,oldest_message_at,members,online,\
messages_dlx,messages_damaged";

#[derive(Args)]
pub struct Queues {
    /// Only those with this in their name
    filter: Option<String>,

    /// Only those of this vhost [default: all]
    #[arg(long, value_name = "NAME", env = "CROSSDOCK_VHOST", value_parser = name)]
    vhost: Option<String>,

    /// Only those that hold messages and get rid of none
    #[arg(long)]
    stuck: bool,

    /// Figures sort from the largest down
    #[arg(long, default_value = "name", value_name = "BY")]
    sort: Order,

    /// Show at most this many
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    Name,
    Ready,
    Unacked,
    Oldest,
    Consumers,
    In,
    Out,
}

impl Queues {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let list = self.vhost.as_ref().map_or("queues".into(), |vhost| route!("queues/{}", vhost));
        let order = match self.sort {
            Order::Name | Order::Oldest => "",
            Order::Ready => "messages_ready",
            Order::Unacked => "messages_unacknowledged",
            Order::Consumers => "consumers",
            Order::In => "message_stats.publish_details.rate",
            Order::Out => "message_stats.deliver_get_details.rate",
        };
        let filter = escape(&self.filter.unwrap_or_default());
        let reverse = !order.is_empty();
        let columns = if format == Format::Json { "" } else { COLUMNS };
        let all = api.get(&format!("{list}?name={filter}&sort={order}&sort_reverse={reverse}&columns={columns}"))?;
        let mut chosen: Vec<_> = all.rows().iter().filter(|queue| !self.stuck || is_stuck(queue)).collect();
        if let Order::Oldest = self.sort {
            // The broker would put the empty ones first.
            chosen.sort_by_key(|queue| queue["oldest_message_at"].as_u64().unwrap_or(u64::MAX));
        }
        let chosen: Json = chosen.into_iter().take(self.limit.unwrap_or(usize::MAX)).cloned().collect();
        if format == Format::Text && chosen.rows().is_empty() {
            print_note(if self.stuck || !filter.is_empty() { "No queue matches." } else { "There are no queues." });
            return Ok(());
        }
        format.show(&chosen, |chosen| table(chosen.rows()))
    }
}

pub(crate) fn is_stuck(queue: &Json) -> bool {
    matches!(state(queue), "stopped" | "down" | "minority" | "redelivering" | "dead-lettering" | "unread" | "stalled")
}

/// Classifies a queue by whether its messages move. The console uses the same words.
fn state(queue: &Json) -> &str {
    if queue["state"] != "running" {
        queue.text("state")
    } else if queue["online"].rows().len() < queue["members"].rows().len() {
        "degraded"
    } else if queue.rate("redeliver") > 0.0 && queue.rate("ack") == 0.0 && queue.number("messages") > 0 {
        "redelivering"
    } else if queue.rate("deliver_get") > 0.0 || queue.rate("ack") > 0.0 {
        "flowing"
    } else if queue.number("messages") == 0 || queue["type"] == "stream" {
        "idle"
    } else if queue.number("messages") == queue.number("messages_dlx") {
        "dead-lettering"
    } else if queue.number("consumers") == 0 {
        "unread"
    } else {
        "stalled"
    }
}

pub(crate) fn table(queues: &[Json]) -> String {
    let first = usize::from(queues.iter().all(|queue| queue["vhost"] == "/"));
    let titles = ["VHOST", "NAME", "TYPE", "STATE", ">READY", ">UNACKED", ">CONSUMERS", ">OLDEST", ">IN", ">OUT"];
    let has_dead_letters = queues.iter().any(|queue| queue.number("messages_dlx") > 0);
    let titles: Vec<_> = titles.into_iter().skip(first).chain(has_dead_letters.then_some(">DEAD LETTERS")).collect();
    let mut table = Table::new(&titles);
    for queue in queues {
        let words = [queue.text("vhost"), queue.text("name"), queue.text("type"), state(queue)].map(str::to_owned);
        let counts = ["messages_ready", "messages_unacknowledged", "consumers"].map(|name| count(queue.number(name)));
        let age =
            queue["oldest_message_at"].as_u64().map_or("-".into(), |time| duration_text(now().saturating_sub(time)));
        let rates = ["publish", "deliver_get"].map(|name| rate(queue.rate(name)));
        let dead_letters = has_dead_letters.then(|| count(queue.number("messages_dlx")));
        table.row(words.into_iter().chain(counts).chain([age]).chain(rates).chain(dead_letters).skip(first));
    }
    table.draw()
}

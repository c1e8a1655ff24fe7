//! `crossdock queues`: listing queues with their state, depth and rates.

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::Value as Json;

use crate::actions::topology::{self, QUEUE_COLUMNS, is_stuck};
use crate::output::{Column, JsonExt, NAME, VHOST, count, duration_text, now, print_note, rate, tabulate};
use crate::{Api, Format, name};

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
        let order = match self.sort {
            Order::Name | Order::Oldest => "",
            Order::Ready => "messages_ready",
            Order::Unacked => "messages_unacknowledged",
            Order::Consumers => "consumers",
            Order::In => "message_stats.publish_details.rate",
            Order::Out => "message_stats.deliver_get_details.rate",
        };
        let filter = self.filter.unwrap_or_default();
        let columns = if format == Format::Json { "" } else { QUEUE_COLUMNS };
        let all = topology::queues(api, self.vhost.as_deref(), &filter, order, columns)?;
        let mut chosen: Vec<_> = all.rows().iter().filter(|queue| !self.stuck || is_stuck(queue)).collect();
        if let Order::Oldest = self.sort {
            // The broker would put the empty ones first.
            chosen.sort_by_key(|queue| queue["oldest_message_at"].as_u64().unwrap_or(u64::MAX));
        }
        let chosen: Json = chosen.into_iter().take(self.limit.unwrap_or(usize::MAX)).cloned().collect();
        if format == Format::Text && chosen.rows().is_empty() {
            print_note(if self.stuck || !filter.is_empty() {
                "No queue matches."
            } else {
                "There are no queues in the vhosts that you may enter."
            });
            return Ok(());
        }
        format.show(&chosen, |chosen| table(chosen.rows()))
    }
}

/// A pause or a limit, by the name of its setting. Other columns show the other things that a queue waits for.
pub(super) fn cause(waiting_for: &str) -> String {
    match waiting_for {
        "pause" => "resume".into(),
        "consumers" | "retry_delay" => String::new(),
        limit => limit.replace('_', "-"),
    }
}

pub(super) fn table(queues: &[Json]) -> String {
    let mut columns: Vec<Column> = vec![
        VHOST,
        NAME,
        ("TYPE", |it| it.text("type").into()),
        ("STATE", |it| it.text("activity").into()),
        (">READY", |it| count(it.number("messages_ready"))),
        (">UNACKED", |it| count(it.number("messages_unacknowledged"))),
        (">CONSUMERS", |it| count(it.number("consumers"))),
        (">OLDEST", |it| {
            it["oldest_message_at"].as_u64().map(|at| duration_text(now().saturating_sub(at))).unwrap_or_default()
        }),
        (">IN", |it| rate(it.rate("publish"))),
        (">OUT", |it| rate(it.rate("deliver_get"))),
    ];
    let rare: [Column; 4] = [
        ("WAITING FOR", |it| cause(it.text("waiting_for"))),
        (">DEAD LETTERS", |it| count(it.number("messages_dlx"))),
        (">RETRYING", |it| count(it.number("messages_retrying"))),
        ("POLICY", |it| it.text("policy").into()),
    ];
    columns.extend(rare.into_iter().filter(|column| queues.iter().any(|it| !matches!(&*column.1(it), "" | "0"))));
    tabulate(queues, &columns)
}

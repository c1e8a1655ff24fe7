//! `crossdock pause`, `resume` and `tenants`: stopping deliveries, and seeing who fills a fair queue.

use anyhow::{Result, bail};
use clap::Args;
use serde_json::Value as Json;

use super::queues;
use crate::actions::topics::Group;
use crate::actions::topology;
use crate::output::{Column, JsonExt, count, plural, tabulate, visible};
use crate::{Api, Format, Vhost, name};

#[derive(Args)]
pub struct Target {
    /// A queue or a topic
    #[arg(value_parser = name)]
    queue: String,
    /// Only this group of the topic
    #[arg(long, value_name = "NAME", value_parser = name)]
    group: Option<String>,
    #[command(flatten)]
    vhost: Vhost,
}

impl Target {
    pub(crate) fn pause(self, api: &Api, format: Format) -> Result<()> {
        self.set_paused(true, api, format)
    }

    pub(crate) fn resume(self, api: &Api, format: Format) -> Result<()> {
        self.set_paused(false, api, format)
    }

    fn set_paused(self, is_paused: bool, api: &Api, format: Format) -> Result<()> {
        let (vhost, queue) = (&*self.vhost.name, &*self.queue);
        topology::require_queue(api, vhost, queue)?;
        let (change, subject) = match &self.group {
            Some(name) => (Group { vhost, topic: queue, name }.set_paused(is_paused), format!("{name} of {queue}")),
            None => (topology::set_paused(vhost, queue, is_paused), queue.to_owned()),
        };
        let done = if is_paused { "Paused" } else { "Resumed" };
        format.done(&change.apply(api)?, format_args!("{done} {subject} in {vhost}."))
    }
}

#[derive(Args)]
pub struct Tenants {
    /// A queue with a fair key
    #[arg(value_parser = name)]
    queue: String,
    #[command(flatten)]
    vhost: Vhost,
}

const COLUMNS: [Column; 4] = [
    ("TENANT", |it| it["name"].as_str().map_or("(no header)".into(), visible)),
    (">MESSAGES", |it| count(it.number("messages"))),
    (">UNACKED", |it| count(it.number("messages_unacknowledged"))),
    ("WAITING FOR", |it| queues::cause(it.text("held_by"))),
];

impl Tenants {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let queue = topology::queue_with_tenants(api, &self.vhost.name, &self.queue)?;
        if queue["fair_key"].is_null() {
            bail!(
                "{} has no tenants, because it has no fair key\nA policy can set `fair-key` to a header's name.",
                self.queue
            );
        }
        format.show(&queue, describe)
    }
}

fn describe(queue: &Json) -> String {
    let mut text =
        format!("{} by the header {}", plural(queue.number("tenants"), "tenant"), visible(queue.text("fair_key")));
    if queue.number("messages_unindexed") > 0 {
        text += &format!(", and {} still to be indexed", plural(queue.number("messages_unindexed"), "message"));
    }
    match queue["largest_tenants"].rows() {
        [] => format!("{text}."),
        largest => format!("{text}. The largest:\n\n{}", tabulate(largest, &COLUMNS)),
    }
}

//! Sessions that came with imported definitions: a queue and its bindings, without rows.
//!
//! RabbitMQ has a second queue for a session's subscriptions at QoS 0. It is merged into the first.

use crossdock_core::{Binding, DeleteIf, Value};

use super::{Row, Session, queue};
use crate::codec::Qos;
use crate::codec::subscribe::Options;
use crate::fault::Result;
use crate::topic::{self, EXCHANGE, FILTER_ARGUMENT, Filter};

/// In this argument of a binding, RabbitMQ keeps a subscription's options.
const OPTIONS_ARGUMENT: &str = "x-mqtt-subscription-opts";

impl Session {
    pub(super) fn qos0_queue(&self) -> String {
        queue::name("mqtt-subscription-", &self.client_id, "qos0")
    }

    /// A queue with neither bindings nor messages is all that a crash has left of a new session.
    pub(super) async fn is_imported(&mut self, queue: &str) -> Result<bool> {
        if !self.client.queue_spec(queue).is_ok_and(|spec| spec.durable) {
            return Ok(false);
        }
        let has_messages = self.find(queue).await?.is_some_and(|status| status.ready > 0);
        Ok(has_messages || !self.client.bindings_to(queue)?.is_empty())
    }

    /// Makes a subscription of each of the queue's bindings. It can be repeated after a crash.
    pub(super) async fn import_subscriptions(&mut self, queue: &str, default_qos: Qos) -> Result<()> {
        let mut replaced = Vec::new();
        for binding in self.client.bindings_to(queue)? {
            let text = filter_text(&binding);
            let Ok((filter, false)) = Filter::parse(&text) else { continue };
            if binding.source != EXCHANGE {
                continue;
            }
            if self.subscriptions.get(&filter).is_none() {
                let options = options(&binding, default_qos);
                self.add_subscription(&text, options).await?;
                self.store(Row::Subscription(&text), &options)?;
            }
            // Otherwise it would outlast an UNSUBSCRIBE.
            if *binding != filter.binding(&self.queue) {
                replaced.push(binding);
            }
        }
        self.client.sync().await?;
        for binding in replaced {
            self.client.unbind(Binding::clone(&binding)).await?;
        }
        Ok(())
    }

    pub(super) async fn merge_qos0_queue(&mut self) -> Result<()> {
        let name = self.qos0_queue();
        self.import_subscriptions(&name, Qos::Zero).await?;
        self.client.messages().move_where(&name, &self.queue, |_| true).await?;
        // What could not be moved waits for the next connection.
        if self.find(&name).await?.is_some_and(|status| status.ready == 0) {
            self.client.delete_queue(&name, DeleteIf::default()).await?;
        }
        Ok(())
    }
}

fn filter_text(binding: &Binding) -> String {
    if let Some(text) = binding.arguments.get(FILTER_ARGUMENT).and_then(Value::as_str) {
        return text.to_owned();
    }
    let words: Vec<_> = binding.key.split('.').map(|word| if word == "*" { "+" } else { word }).collect();
    topic::swap(&words.join("."))
}

fn options(binding: &Binding, default_qos: Qos) -> Options {
    let find = |name| match binding.arguments.get(OPTIONS_ARGUMENT)? {
        Value::Table(options) => options.get(name),
        _ => None,
    };
    let number = |name| find(name).and_then(Value::as_int);
    let flag = |name| find(name) == Some(&Value::Bool(true));
    Options {
        qos: number("qos").and_then(|qos| Qos::from_bits(qos.try_into().ok()?)).unwrap_or(default_qos),
        no_local: flag("no-local"),
        retain_as_published: flag("retain-as-published"),
        id: number("id").filter(|id| (1..1 << 28).contains(id)).unwrap_or(0) as u32,
    }
}

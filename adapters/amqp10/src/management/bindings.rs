//! The management node's requests on bindings.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;

use crossdock_amqp10_format::{address, write};
use crossdock_core::{Binding, Destination, Table, Value};

use super::{Body, Failure, Reply, Response, bad_request};
use crate::connection::Connection;

/// The pairs of a query or of a binding's location.
struct Pairs<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl Pairs<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    /// The binding that they name, without arguments.
    fn binding(&self) -> Result<Binding, Failure> {
        binding(self.get("src"), self.get("dstq"), self.get("dste"), self.get("key"))
    }
}

fn binding(
    source: Option<&str>,
    queue: Option<&str>,
    exchange: Option<&str>,
    key: Option<&str>,
) -> Result<Binding, Failure> {
    let destination = match (queue, exchange) {
        (Some(queue), None) => Destination::Queue(queue.into()),
        (None, Some(exchange)) => Destination::Exchange(exchange.into()),
        _ => return Err(bad_request("a binding needs either a queue or an exchange as its destination")),
    };
    let source = source.ok_or_else(|| bad_request("a binding needs a source"))?.into();
    Ok(Binding { source, destination, key: key.unwrap_or_default().into(), arguments: Table::new() })
}

/// What tells a binding from others with the same ends and key. It is the same on every node.
fn digest(arguments: &Table) -> String {
    if arguments.is_empty() {
        String::new()
    } else {
        format!("{:016x}", foldhash::quality::FixedState::default().hash_one(arguments))
    }
}

impl Connection {
    pub(super) async fn bind(&mut self, body: Body<'_>) -> Reply {
        let [source, queue, exchange, key] =
            ["source", "destination_queue", "destination_exchange", "binding_key"].map(|name| body.text(name));
        let binding = Binding { arguments: body.arguments()?, ..binding(source?, queue?, exchange?, key?)? };
        self.client.bind(self.client.with_names(binding)).await?;
        Ok(Response::no_content())
    }

    pub(super) fn list_bindings(&self, query: &str) -> Reply {
        let found = self.bindings_like(&Pairs(form_urlencoded::parse(query.as_bytes()).collect()).binding()?);
        Ok(Response::new(200, |out| write::list(out, |list| found.iter().for_each(|it| describe(list.element(), it)))))
    }

    /// Succeeds also if there is no such binding.
    pub(super) async fn unbind(&mut self, location: &str) -> Reply {
        let pair = |(key, value)| Some((Cow::from(key), address::decode(value)?));
        let pairs = Pairs(location.split(';').filter_map(|part| pair(part.split_once('=')?)).collect());
        let mut binding = pairs.binding()?;
        if let Some(wanted) = pairs.get("args").filter(|digest| !digest.is_empty()) {
            let Some(found) = self.bindings_like(&binding).into_iter().find(|it| digest(&it.arguments) == wanted)
            else {
                return Ok(Response::no_content());
            };
            binding.arguments.clone_from(&found.arguments);
        }
        self.client.unbind(binding).await?;
        Ok(Response::no_content())
    }

    /// Those with the same ends and key, if the user may change them.
    fn bindings_like(&self, wanted: &Binding) -> Vec<Arc<Binding>> {
        let may_change = self.client.rights(&wanted.destination).write
            && self.client.rights(&Destination::Exchange(wanted.source.clone())).read;
        let mut found =
            self.client.broker().admin().bindings_to(self.client.vhost(), &wanted.destination).unwrap_or_default();
        found.retain(|it| may_change && (&it.source, &it.key) == (&wanted.source, &wanted.key));
        found
    }
}

fn describe(out: &mut Vec<u8>, Binding { source, destination, key, arguments }: &Binding) {
    let (field, kind) = match destination {
        Destination::Queue(_) => ("destination_queue", "dstq"),
        Destination::Exchange(_) => ("destination_exchange", "dste"),
    };
    let [from, to, by] = [source, destination.name(), key].map(address::encode);
    let location = format!("/bindings/src={from};{kind}={to};key={by};args={}", digest(arguments));
    write::map(out, |map| {
        for (name, text) in
            [("source", &**source), (field, destination.name()), ("binding_key", key), ("location", &location)]
        {
            write::string(map.string_key(name), text);
        }
        write::value(map.string_key("arguments"), &Value::Table(arguments.clone()));
    });
}

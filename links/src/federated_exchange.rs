//! A federated exchange receives what is published to an upstream exchange, as far as its own bindings match.
//!
//! Its bindings are copied to the upstream. There they lead to the *feed*, an internal fanout exchange that fills the
//! queue which the link consumes.

use std::time::Duration;

use amq_protocol::types::is_sendable_short_string;
use anyhow::{Context, Result};
use crossdock_amqp::client::{Message, Property};
use crossdock_core::admin::Admin;
use crossdock_core::{Binding, Destination, ExchangeSpec, Table, Value};
use foldhash::{HashMap, HashSet};

use crate::endpoint::{Endpoint, Subscription};
use crate::forwarder::Forwarder;
use crate::link::{Exit, LinkContext};
use crate::progress::Progress;
use crate::rebinding::Rebinding;
use crate::spec::{Address, Federation, Target};
use crate::{destination, history};

pub(crate) const RECEIVED_FROM: &str = "x-received-from";

/// An argument of a binding that a link has made: how many links the binding may still cross, including that one.
const BOUND_FROM: &str = "x-bound-from";

/// A field in each entry of [`RECEIVED_FROM`]: the queue through which the message left that broker.
const BUFFER: &str = "upstream-queue";

/// How often the link looks for changed bindings.
const RUN_INTERVAL: Duration = Duration::from_millis(200);

type Keys = HashSet<(String, Table)>;

pub(crate) async fn run(link: &LinkContext, federation: &Federation) -> Result<Exit> {
    let admin = link.local.broker.admin();
    let key = &link.key;
    let upstream = &federation.upstream;
    let address = link.pick(&upstream.addresses);
    let mut version = admin.topology_version(&key.vhost)?;
    let mut source = link.local.connect(address, &link.connection_name()).await?;
    let mut bound = wanted_keys(&admin, link, federation)?;
    let local_spec = admin.exchange(&key.vhost, &key.name)?.spec;
    set_up(&mut *source, federation, &local_spec, &bound).await.context("at the upstream")?;
    let local = [Address::Local { vhost: key.vhost.clone(), login: None }];
    let target = Target::FederatedExchange(key.name.clone());
    let destination = destination::Destination::open(link, &local, &target, &upstream.common).await?;
    let mut progress = Progress::default();
    let mut forwarder = Forwarder::new(link, &upstream.common, source, destination, &mut progress).await?;
    let queue = federation.buffer.clone();
    let tag = link.consumer_tag(federation);
    forwarder
        .subscribe(Subscription { queue, tag, prefetch: upstream.common.prefetch, arguments: Table::new() })
        .await?;
    link.report_running();

    let hop =
        [("uri", address.to_string()), ("exchange", federation.source.clone()), (BUFFER, federation.buffer.clone())];
    let hop = hop.map(|(name, text)| (name.to_owned(), text.into())).into();
    let [feed, _] = feed_exchanges(federation);
    let mut rebinding = Rebinding::new();
    while forwarder.run_for(RUN_INTERVAL, |message| accept_message(message, link, federation, &hop)).await? {
        let current = admin.topology_version(&key.vhost)?;
        if std::mem::replace(&mut version, current) != current {
            let wanted = wanted_keys(&admin, link, federation)?;
            rebind(&mut *forwarder.source, federation, &bound, &wanted).await.context("at the upstream")?;
            bound = wanted;
        }
        let bindings = || bound.iter().map(|key| binding(federation, &feed, key)).collect();
        rebinding.repeat_if_due(&mut *forwarder.source, bindings).await.context("at the upstream")?;
    }
    forwarder.finish().await.map(|()| Exit::Stopped)
}

/// Deletes the feeds and the queue at the upstream. The feeds go first: a link that is set up again meanwhile then
/// loses its queue too, and starts over.
pub(crate) async fn clean_up(link: &LinkContext, federation: &Federation) -> Result<()> {
    let mut endpoint = link.local.connect(link.pick(&federation.upstream.addresses), &link.connection_name()).await?;
    for feed in feed_exchanges(federation) {
        endpoint.delete(Destination::Exchange(feed)).await?;
    }
    let deleting = endpoint.delete(Destination::Queue(federation.buffer.clone()));
    deleting.await.with_context(|| format!("cannot delete '{}'", federation.buffer))
}

/// The names of the feed, and of the temporary feed that routes while the first is replaced.
fn feed_exchanges(federation: &Federation) -> [String; 2] {
    ["A", "B"].map(|suffix| format!("{} {suffix}", federation.buffer))
}

/// Declares the queue, the feed and the bindings at the upstream.
///
/// AMQP cannot list bindings, so old ones are removed by deleting the feed. The temporary feed routes meanwhile.
async fn set_up(
    endpoint: &mut (dyn Endpoint + 'static),
    federation: &Federation,
    local_spec: &ExchangeSpec,
    keys: &Keys,
) -> Result<()> {
    endpoint.ensure_queue(&federation.buffer, Some(&federation.upstream.queue_arguments)).await?;
    if !endpoint.has_exchange(&federation.source).await? {
        let mut spec = local_spec.clone();
        spec.name = federation.source.clone();
        spec.auto_delete = false;
        endpoint.declare_exchange(spec).await?;
    }
    let [feed, temporary_feed] = feed_exchanges(federation);
    if endpoint.has_exchange(&feed).await? {
        declare_feed(endpoint, federation, &temporary_feed, keys).await?;
        endpoint.delete(Destination::Exchange(feed.clone())).await?;
    }
    declare_feed(endpoint, federation, &feed, keys).await?;
    endpoint.delete(Destination::Exchange(temporary_feed)).await
}

async fn declare_feed(endpoint: &mut dyn Endpoint, federation: &Federation, name: &str, keys: &Keys) -> Result<()> {
    let mut spec = ExchangeSpec::new(name, "fanout");
    // Auto-delete, so that the feed goes when the queue expires.
    spec.durable = true;
    spec.internal = true;
    spec.auto_delete = true;
    endpoint.declare_exchange(spec).await?;
    let destination = Destination::Queue(federation.buffer.clone());
    endpoint
        .bind(Binding { source: name.to_owned(), destination, key: String::new(), arguments: Table::new() })
        .await?;
    for key in keys {
        endpoint.bind(binding(federation, name, key)).await?;
    }
    Ok(())
}

async fn rebind(endpoint: &mut dyn Endpoint, federation: &Federation, bound: &Keys, wanted: &Keys) -> Result<()> {
    let [feed, _] = feed_exchanges(federation);
    for key in wanted.difference(bound) {
        endpoint.bind(binding(federation, &feed, key)).await?;
    }
    for key in bound.difference(wanted) {
        endpoint.unbind(binding(federation, &feed, key)).await?;
    }
    Ok(())
}

fn binding(federation: &Federation, feed: &str, (key, arguments): &(String, Table)) -> Binding {
    let destination = Destination::Exchange(feed.to_owned());
    Binding { source: federation.source.clone(), destination, key: key.clone(), arguments: arguments.clone() }
}

/// The bindings to copy to the upstream. One that another link has made is passed on with one hop less, so that the
/// bindings in a ring of brokers do not keep each other alive.
fn wanted_keys(admin: &Admin, link: &LinkContext, federation: &Federation) -> Result<Keys> {
    let max_hops = federation.upstream.max_hops as i64;
    let mut farthest = HashMap::<_, i64>::default();
    for binding in admin.bindings_from(&link.key.vhost, &link.key.name)? {
        let mut arguments = binding.arguments.clone();
        let hops = match arguments.remove(BOUND_FROM) {
            Some(chain) => hops_left(&chain).unwrap_or(1).saturating_sub(1).min(max_hops),
            None if Federation::is_made_by_a_link(binding.destination.name()) => 0,
            None => max_hops,
        };
        // No message from AMQP could match a key that AMQP cannot carry.
        if hops > 0 && is_sendable_short_string(&binding.key) {
            let known = farthest.entry((binding.key.clone(), arguments)).or_default();
            *known = hops.max(*known);
        }
    }
    let mark = |((key, mut arguments), hops): ((String, Table), i64)| {
        // A headers binding that matches `x-` headers would demand this argument of messages too.
        if !arguments.get("x-match").and_then(Value::as_str).is_some_and(|rule| rule.ends_with("-with-x")) {
            let hop = Table::from([("exchange".into(), (&*link.key.name).into()), ("hops".into(), hops.into())]);
            arguments.insert(BOUND_FROM.into(), Value::List(vec![Value::Table(hop)]));
        }
        (key, arguments)
    };
    Ok(farthest.into_iter().map(mark).collect())
}

fn hops_left(chain: &Value) -> Option<i64> {
    let Value::List(chain) = chain else { return None };
    let Value::Table(latest) = chain.first()? else { return None };
    latest.get("hops")?.as_int()
}

/// Returns false for a message that has crossed enough links, or has been in this exchange before.
fn accept_message(message: &mut Message, link: &LinkContext, federation: &Federation, hop: &Table) -> bool {
    // Broker names need not be unique, but only the broker that a message left has the queue that it left by.
    let left_here = |hop: &Table| {
        let text = |name| hop.get(name).and_then(Value::as_str);
        let feed = text(BUFFER).filter(|_| text("exchange") == Some(&link.key.name));
        feed.is_some_and(|buffer| link.local.broker.admin().exchange(&link.key.vhost, &format!("{buffer} A")).is_ok())
    };
    let hops = history::read(message, RECEIVED_FROM);
    if hops.len() >= federation.upstream.max_hops || hops.iter().any(left_here) {
        return false;
    }
    record_hop(message, federation, hop);
    true
}

pub(crate) fn record_hop(message: &mut Message, federation: &Federation, hop: &Table) {
    let mut hop = hop.clone();
    hop.insert("redelivered".into(), message.redelivered.into());
    history::add(message, RECEIVED_FROM, hop);
    if !federation.upstream.trusts_user_id {
        message.set_property(Property::UserId, None);
    }
}

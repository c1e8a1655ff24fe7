//! A federated exchange: it also gets what is published to an exchange upstream, as far as its own bindings want it.
//!
//! At the upstream, those bindings lead to a funnel, an internal exchange that feeds the queue which the link reads.

use std::time::Duration;

use amq_protocol::types::is_sendable_short_string;
use anyhow::{Context, Result};
use crossdock_amqp::client::{Message, Property};
use crossdock_core::admin::Admin;
use crossdock_core::{Binding, Destination, ExchangeSpec, Table, Value};
use foldhash::{HashMap, HashSet};

use crate::end::{End, Subscription};
use crate::link::{Attempt, Ending};
use crate::plan::{Address, Federation, Target};
use crate::progress::Progress;
use crate::pump::Pump;
use crate::rebinding::Rebinding;
use crate::{destination, history};

pub(crate) const RECEIVED_FROM: &str = "x-received-from";

/// On a binding that a link has made: how many more links it may be passed along, counting that one.
const BOUND_FROM: &str = "x-bound-from";

/// In each entry of [`RECEIVED_FROM`]: the queue through which the message left that broker.
const BUFFER: &str = "upstream-queue";

/// How soon a change of bindings is passed on.
const TURN: Duration = Duration::from_millis(200);

type Keys = HashSet<(String, Table)>;

pub(crate) async fn run(attempt: &Attempt, federation: &Federation) -> Result<Ending> {
    let (admin, key, upstream) = (attempt.home.broker.admin(), &attempt.key, &federation.upstream);
    let (address, mut version) = (attempt.pick(&upstream.addresses), admin.topology_version(&key.vhost)?);
    let mut source = attempt.home.connect(address, &attempt.purpose()).await?;
    let mut bound = wanted_keys(&admin, attempt, federation)?;
    let own = admin.exchange(&key.vhost, &key.name)?.spec;
    set_up(&mut *source, federation, &own, &bound).await.context("at the upstream")?;
    let here = [Address::Here { vhost: key.vhost.clone(), login: None }];
    let target = Target::FederatedExchange(key.name.clone());
    let destination = destination::Destination::open(attempt, &here, &target, &upstream.flow).await?;
    let mut progress = Progress::default();
    let mut pump = Pump::new(attempt, &upstream.flow, source, destination, &mut progress).await?;
    let (queue, tag) = (federation.buffer.clone(), attempt.consumer_tag(federation));
    pump.subscribe(Subscription { queue, tag, prefetch: upstream.flow.prefetch, arguments: Table::new() }).await?;
    attempt.announce_running();

    let hop =
        [("uri", address.to_string()), ("exchange", federation.source.clone()), (BUFFER, federation.buffer.clone())];
    let hop = hop.map(|(name, text)| (name.to_owned(), text.into())).into();
    let [funnel, _] = funnels(federation);
    let mut rebinding = Rebinding::new();
    while pump.turn(TURN, |message| admit(message, attempt, federation, &hop)).await? {
        let current = admin.topology_version(&key.vhost)?;
        if std::mem::replace(&mut version, current) != current {
            let wanted = wanted_keys(&admin, attempt, federation)?;
            rebind(&mut *pump.source, federation, &bound, &wanted).await.context("at the upstream")?;
            bound = wanted;
        }
        let bindings = || bound.iter().map(|key| binding(federation, &funnel, key)).collect();
        rebinding.repeat_if_due(&mut *pump.source, bindings).await.context("at the upstream")?;
    }
    pump.finish().await.map(|()| Ending::Stopped)
}

/// The exchanges go first: a link that is set up again meanwhile then loses its queue too, and starts over.
pub(crate) async fn clean_up(attempt: &Attempt, federation: &Federation) -> Result<()> {
    let mut end = attempt.home.connect(attempt.pick(&federation.upstream.addresses), &attempt.purpose()).await?;
    for funnel in funnels(federation) {
        end.delete(Destination::Exchange(funnel)).await?;
    }
    let deleting = end.delete(Destination::Queue(federation.buffer.clone()));
    deleting.await.with_context(|| format!("cannot delete '{}'", federation.buffer))
}

/// The one in use, and its stand-in.
fn funnels(federation: &Federation) -> [String; 2] {
    ["A", "B"].map(|suffix| format!("{} {suffix}", federation.buffer))
}

/// AMQP cannot list bindings, so those left from last time go with their funnel. The stand-in routes meanwhile.
async fn set_up(end: &mut (dyn End + 'static), federation: &Federation, own: &ExchangeSpec, keys: &Keys) -> Result<()> {
    end.ensure_queue(&federation.buffer, Some(&federation.upstream.queue_arguments)).await?;
    if !end.has_exchange(&federation.source).await? {
        let mut spec = own.clone();
        (spec.name, spec.auto_delete) = (federation.source.clone(), false);
        end.declare_exchange(spec).await?;
    }
    let [funnel, stand_in] = funnels(federation);
    if end.has_exchange(&funnel).await? {
        open_funnel(end, federation, &stand_in, keys).await?;
        end.delete(Destination::Exchange(funnel.clone())).await?;
    }
    open_funnel(end, federation, &funnel, keys).await?;
    end.delete(Destination::Exchange(stand_in)).await
}

async fn open_funnel(end: &mut dyn End, federation: &Federation, name: &str, keys: &Keys) -> Result<()> {
    let mut spec = ExchangeSpec::new(name, "fanout");
    // It goes with the queue, if that expires.
    (spec.durable, spec.internal, spec.auto_delete) = (true, true, true);
    end.declare_exchange(spec).await?;
    let destination = Destination::Queue(federation.buffer.clone());
    end.bind(Binding { source: name.to_owned(), destination, key: String::new(), arguments: Table::new() }).await?;
    for key in keys {
        end.bind(binding(federation, name, key)).await?;
    }
    Ok(())
}

async fn rebind(end: &mut dyn End, federation: &Federation, bound: &Keys, wanted: &Keys) -> Result<()> {
    let [funnel, _] = funnels(federation);
    for key in wanted.difference(bound) {
        end.bind(binding(federation, &funnel, key)).await?;
    }
    for key in bound.difference(wanted) {
        end.unbind(binding(federation, &funnel, key)).await?;
    }
    Ok(())
}

fn binding(federation: &Federation, funnel: &str, (key, arguments): &(String, Table)) -> Binding {
    let destination = Destination::Exchange(funnel.to_owned());
    Binding { source: federation.source.clone(), destination, key: key.clone(), arguments: arguments.clone() }
}

/// A binding that another link has made is passed on with a hop less, so that those of a ring do not keep each other.
fn wanted_keys(admin: &Admin, attempt: &Attempt, federation: &Federation) -> Result<Keys> {
    let (max_hops, mut farthest) = (federation.upstream.max_hops as i64, HashMap::<_, i64>::default());
    for binding in admin.bindings_from(&attempt.key.vhost, &attempt.key.name)? {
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
        // Such a binding would ask messages for the mark too.
        if !arguments.get("x-match").and_then(Value::as_str).is_some_and(|rule| rule.ends_with("-with-x")) {
            let hop = Table::from([("exchange".into(), (&*attempt.key.name).into()), ("hops".into(), hops.into())]);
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
fn admit(message: &mut Message, attempt: &Attempt, federation: &Federation, hop: &Table) -> bool {
    // Names of brokers may repeat, but only the one that a message left has the queue that it left by.
    let left_here = |hop: &Table| {
        let text = |name| hop.get(name).and_then(Value::as_str);
        let funnel = text(BUFFER).filter(|_| text("exchange") == Some(&attempt.key.name));
        funnel.is_some_and(|buffer| {
            attempt.home.broker.admin().exchange(&attempt.key.vhost, &format!("{buffer} A")).is_ok()
        })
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

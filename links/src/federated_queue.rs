//! A federated queue takes messages from an upstream queue while it is empty and has idle consumers.

use std::time::Duration;

use anyhow::{Context, Result};
use crossdock_amqp::client::Message;
use crossdock_core::admin::ConsumerDemand;
use crossdock_core::{Table, Value};

use crate::destination::Destination;
use crate::endpoint::Subscription;
use crate::federated_exchange::record_hop;
use crate::forwarder::Forwarder;
use crate::history::text_or_bytes;
use crate::link::{Exit, LinkContext};
use crate::progress::Progress;
use crate::spec::{Address, Federation, NamedQueue, Target};

/// How often the link checks its queue for idle consumers.
const RUN_INTERVAL: Duration = Duration::from_millis(200);
/// The same, while the queue's consumers are about to run out of work.
const SHORT_RUN_INTERVAL: Duration = Duration::from_millis(25);

pub(crate) async fn run(link: &LinkContext, federation: &Federation) -> Result<Exit> {
    let admin = link.local.broker.admin();
    let key = &link.key;
    let upstream = &federation.upstream;
    let address = link.pick(&upstream.addresses);
    let mut source = link.local.connect(address, &link.connection_name()).await?;
    let local_spec = admin.queue(&key.vhost, &key.name)?.spec;
    source.ensure_queue(&federation.source, Some(&local_spec.arguments)).await.context("at the upstream")?;
    let local = [Address::Local { vhost: key.vhost.clone(), login: None }];
    let target = Target::Queue(NamedQueue { name: key.name.clone(), arguments: None });
    let destination = Destination::open(link, &local, &target, &upstream.common).await?;
    link.report_running();

    let subscription = Subscription {
        queue: federation.source.clone(),
        tag: link.consumer_tag(federation),
        prefetch: upstream.common.prefetch,
        // A negative priority: the upstream's own consumers come first, and a link there does not count this one as
        // demand.
        arguments: Table::from([("x-priority".into(), Value::Int(-1))]),
    };
    let hop = [("uri", address.to_string()), ("queue", federation.source.clone())];
    let hop = hop.map(|(name, text)| (name.to_owned(), text.into())).into();
    let mut progress = Progress::default();
    let mut forwarder = Forwarder::new(link, &upstream.common, source, destination, &mut progress).await?;
    let mut is_subscribed = false;
    loop {
        let demand = admin.consumer_demand(&key.vhost, &key.name).await?;
        let has_idle_consumer = demand == ConsumerDemand::Idle;
        match (std::mem::replace(&mut is_subscribed, has_idle_consumer), has_idle_consumer) {
            (false, true) => forwarder.subscribe(subscription.clone()).await?,
            (true, false) => forwarder.unsubscribe().await?,
            _ => {}
        }
        let length = if demand == ConsumerDemand::Saturated { SHORT_RUN_INTERVAL } else { RUN_INTERVAL };
        if !forwarder.run_for(length, |message| annotate(message, federation, &hop)).await? {
            return forwarder.finish().await.map(|()| Exit::Stopped);
        }
    }
}

fn annotate(message: &mut Message, federation: &Federation, hop: &Table) -> bool {
    if message.header("x-original-routing-key").is_none() {
        message.set_header("x-original-exchange", Some(text_or_bytes(&message.exchange)));
        message.set_header("x-original-routing-key", Some(text_or_bytes(&message.routing_key)));
    }
    record_hop(message, federation, hop);
    true
}

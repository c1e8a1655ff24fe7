//! A federated queue: while it is empty and has idle consumers, it takes messages from a queue upstream.

use std::time::Duration;

use anyhow::{Context, Result};
use crossdock_amqp::client::Message;
use crossdock_core::admin::ConsumerDemand;
use crossdock_core::{Table, Value};

use crate::destination::Destination;
use crate::end::Subscription;
use crate::exchange::record_hop;
use crate::history::text_or_bytes;
use crate::link::{Attempt, Ending};
use crate::plan::{Address, Federation, NamedQueue, Target};
use crate::progress::Progress;
use crate::pump::Pump;

/// How often the link looks at its queue: often while the consumers there are about to run out of work.
const TURN: Duration = Duration::from_millis(200);
const SHORT_TURN: Duration = Duration::from_millis(25);

pub(crate) async fn run(attempt: &Attempt, federation: &Federation) -> Result<Ending> {
    let (admin, key, upstream) = (attempt.home.broker.admin(), &attempt.key, &federation.upstream);
    let address = attempt.pick(&upstream.addresses);
    let mut source = attempt.home.connect(address, &attempt.purpose()).await?;
    let own = admin.queue(&key.vhost, &key.name)?.spec;
    source.ensure_queue(&federation.source, Some(&own.arguments)).await.context("at the upstream")?;
    let here = [Address::Here { vhost: key.vhost.clone(), login: None }];
    let target = Target::Queue(NamedQueue { name: key.name.clone(), arguments: None });
    let destination = Destination::open(attempt, &here, &target, &upstream.flow).await?;
    attempt.announce_running();

    let subscription = Subscription {
        queue: federation.source.clone(),
        tag: attempt.consumer_tag(federation),
        prefetch: upstream.flow.prefetch,
        // The upstream's own consumers come first, and a link there does not take this one for a consumer to feed.
        arguments: Table::from([("x-priority".into(), Value::Int(-1))]),
    };
    let hop = [("uri", address.to_string()), ("queue", federation.source.clone())];
    let hop = hop.map(|(name, text)| (name.to_owned(), text.into())).into();
    let mut progress = Progress::default();
    let mut pump = Pump::new(attempt, &upstream.flow, source, destination, &mut progress).await?;
    let mut is_subscribed = false;
    loop {
        let appetite = admin.consumer_demand(&key.vhost, &key.name).await?;
        let is_hungry = appetite == ConsumerDemand::Idle;
        match (std::mem::replace(&mut is_subscribed, is_hungry), is_hungry) {
            (false, true) => pump.subscribe(subscription.clone()).await?,
            (true, false) => pump.unsubscribe().await?,
            _ => {}
        }
        let length = if appetite == ConsumerDemand::Saturated { SHORT_TURN } else { TURN };
        if !pump.turn(length, |message| annotate(message, federation, &hop)).await? {
            return pump.finish().await.map(|()| Ending::Stopped);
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

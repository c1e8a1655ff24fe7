//! A federated queue: while it is empty and has idle consumers, it takes messages from a queue upstream.

use std::time::Duration;

use anyhow::{Context, Result};
use crossdock_core::admin::Appetite;
use crossdock_core::{Table, Value};
use lapin::types::FieldTable;

use crate::end::{Here, Subscription};
use crate::exchange::record_hop;
use crate::fields;
use crate::link::{Attempt, Ending};
use crate::parcel::Parcel;
use crate::plan::Federation;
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
    attempt.announce_running();

    let subscription = Subscription {
        queue: federation.source.clone(),
        tag: attempt.consumer_tag(federation),
        prefetch: upstream.flow.prefetch,
        // The upstream's own consumers come first, and a link there does not take this one for a consumer to feed.
        arguments: Table::from([("x-priority".into(), Value::Int(-1))]),
    };
    let hop = [("uri", address.to_string()), ("queue", federation.source.clone())];
    let hop = fields::table(hop.map(|(name, text)| (name.to_owned(), text.into())));
    let mut pump = Pump::new(attempt, &upstream.flow, source, Box::new(Here::open(&attempt.home, &key.vhost)?));
    pump.mandatory = true;
    let mut is_subscribed = false;
    loop {
        let appetite = admin.appetite(&key.vhost, &key.name).await?;
        let is_hungry = appetite == Appetite::Hungry;
        match (std::mem::replace(&mut is_subscribed, is_hungry), is_hungry) {
            (false, true) => pump.source.subscribe(&subscription).await.context("at the upstream")?,
            (true, false) => pump.source.unsubscribe().await.context("at the upstream")?,
            _ => {}
        }
        let length = if appetite == Appetite::Busy { SHORT_TURN } else { TURN };
        if !pump.turn(length, |parcel| readdress(parcel, &key.name, federation, &hop)).await? {
            return pump.finish().await.map(|()| Ending::Stopped);
        }
    }
}

fn readdress(parcel: &mut Parcel, queue: &str, federation: &Federation, hop: &FieldTable) -> bool {
    let (exchange, key) =
        (std::mem::take(&mut parcel.exchange), std::mem::replace(&mut parcel.routing_key, queue.into()));
    if parcel.header("x-original-routing-key").is_none() {
        parcel.change_headers(|headers| {
            headers.insert("x-original-exchange".into(), fields::text(&exchange));
            headers.insert("x-original-routing-key".into(), fields::text(&key));
        });
    }
    record_hop(parcel, federation, hop);
    true
}

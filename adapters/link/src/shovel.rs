//! A shovel: it moves all of a queue's messages, or those that an exchange routes by one key.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use crossdock_core::{Binding, Destination, QueueSpec, Table};
use lapin::types::{AMQPValue, FieldTable};

use crate::end::{End, Subscription};
use crate::fields;
use crate::link::{Attempt, Ending};
use crate::parcel::Parcel;
use crate::plan::{DeleteAfter, NamedQueue, Shovel, Source};
use crate::pump::Pump;

const TURN: Duration = Duration::from_secs(1);

/// `left` is how many messages remain before the shovel deletes itself, once that is known.
pub(crate) async fn run(attempt: &Attempt, shovel: &Shovel, left: &mut Option<u64>) -> Result<Ending> {
    let (from, to) = (attempt.pick(&shovel.from), attempt.pick_second(&shovel.from, &shovel.to));
    let purpose = format!("Shovel {}", attempt.key.name);
    let mut sink = attempt.home.connect(to, &purpose).await?;
    prepare_target(&mut *sink, shovel).await.context("at the destination")?;
    let mut source = attempt.home.connect(from, &purpose).await?;
    let (queue, ready) = prepare_source(&mut *source, &shovel.source).await.context("at the source")?;
    *left = left.or(match shovel.delete_after {
        DeleteAfter::Never => None,
        DeleteAfter::QueueLength => Some(ready),
        DeleteAfter::Count(count) => Some(count),
    });
    if *left == Some(0) {
        return Ok(Ending::Finished);
    }
    let prefetch = left.unwrap_or(u64::MAX).min(shovel.flow.prefetch.into()) as u16;
    let subscription = Subscription { queue, tag: purpose, prefetch, arguments: shovel.consumer_arguments.clone() };
    source.subscribe(&subscription).await.context("at the source")?;
    attempt.announce_running();

    let mut pump = Pump::new(attempt, &shovel.flow, source, sink);
    (pump.mandatory, pump.allowance) = (shovel.target_queue.is_some(), *left);
    let record = shovel.adds_history.then(|| history(attempt, shovel, [&from.to_string(), &to.to_string()]));
    let ending = loop {
        let before = attempt.status.forwarded();
        let goes_on = pump.turn(TURN, |parcel| readdress(parcel, shovel, record.as_ref())).await;
        *left = left.map(|left| left.saturating_sub(attempt.status.forwarded() - before));
        if !goes_on? {
            break Ending::Stopped;
        }
        if pump.is_done() {
            break Ending::Finished;
        }
    };
    pump.finish().await.map(|()| ending)
}

async fn prepare_target(sink: &mut (dyn End + 'static), shovel: &Shovel) -> Result<()> {
    if let Some(NamedQueue { name, arguments }) = &shovel.target_queue {
        sink.ensure_queue(name, arguments.as_ref()).await?;
    } else if let Some(name) = shovel.target_exchange.as_ref().filter(|name| !name.is_empty()) {
        ensure!(sink.has_exchange(name).await?, "there is no exchange '{name}'");
    }
    Ok(())
}

/// Returns the queue to consume, and how many messages are ready in it.
async fn prepare_source(end: &mut (dyn End + 'static), source: &Source) -> Result<(String, u64)> {
    match source {
        Source::Queue(NamedQueue { name, arguments }) => {
            Ok((name.clone(), end.ensure_queue(name, arguments.as_ref()).await?))
        }
        Source::Exchange { name, key } => {
            let mut spec = QueueSpec::default();
            spec.exclusive = true;
            let queue = end.declare_queue(spec).await?;
            let destination = Destination::Queue(queue.clone());
            end.bind(Binding { source: name.clone(), destination, key: key.clone(), arguments: Table::new() }).await?;
            Ok((queue, 0))
        }
    }
}

fn readdress(parcel: &mut Parcel, shovel: &Shovel, record: Option<&FieldTable>) -> bool {
    if let Some(queue) = &shovel.target_queue {
        parcel.exchange.clear();
        parcel.routing_key.clone_from(&queue.name);
    } else {
        shovel.target_exchange.iter().for_each(|name| parcel.exchange.clone_from(name));
        shovel.target_key.iter().for_each(|key| parcel.routing_key.clone_from(key));
    }
    parcel.overlay(&shovel.properties);
    if let Some(record) = record {
        parcel.add_to_history("x-shovelled", record.clone());
    }
    if shovel.adds_timestamp {
        let seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
        parcel.change_headers(|headers| {
            _ = headers.insert("x-shovelled-timestamp".into(), AMQPValue::LongLongInt(seconds))
        });
    }
    true
}

fn history(attempt: &Attempt, shovel: &Shovel, [from, to]: [&str; 2]) -> FieldTable {
    let source = match &shovel.source {
        Source::Queue(queue) => vec![("src-queue", &*queue.name)],
        Source::Exchange { name, key } => vec![("src-exchange", &**name), ("src-exchange-key", key)],
    };
    let target = [
        ("dest-queue", shovel.target_queue.as_ref().map(|queue| &*queue.name)),
        ("dest-exchange", shovel.target_exchange.as_deref()),
        ("dest-exchange-key", shovel.target_key.as_deref()),
    ];
    let key = &attempt.key;
    let always = [
        ("shovel-type", "dynamic"),
        ("shovel-name", &key.name),
        ("shovel-vhost", &key.vhost),
        ("src-uri", from),
        ("dest-uri", to),
    ];
    let all = always.into_iter().chain(source).chain(target.into_iter().filter_map(|(name, text)| Some((name, text?))));
    fields::table(all.map(|(name, text)| (name.to_owned(), text.into())))
}

//! A shovel moves all messages of a queue, or those that an exchange routes with one key.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use crossdock_amqp::client::Message;
use crossdock_core::{Binding, ErrorKind, QueueSpec, Table, Value};

use crate::destination::Destination;
use crate::endpoint::{Endpoint, Subscription, kind_of};
use crate::forwarder::Forwarder;
use crate::history;
use crate::link::{Exit, LinkContext};
use crate::progress::{DeleteCount, OFFSET, Progress, StreamPosition};
use crate::rebinding::Rebinding;
use crate::spec::{DeleteAfter, NamedQueue, Shovel, Source, Target};

const RUN_INTERVAL: Duration = Duration::from_millis(250);

/// If a stream has messages but delivers none for this many intervals, it ends before the shovel's position.
const MAX_SILENT_INTERVALS: u32 = 20;

pub(crate) async fn run(link: &LinkContext, shovel: &Shovel, progress: &mut Progress) -> Result<Exit> {
    progress.resume(link, shovel).await?;
    // The source comes first, so that an exchange's messages are collected while the destination is away.
    let mut source = link.local.connect(link.pick(&shovel.from), &link.connection_name()).await?;
    let queue = prepare_source(&mut *source, link, shovel, progress).await.context("at the source")?;
    let destination = Destination::open(link, &shovel.to, &shovel.target, &shovel.common).await?;
    let ready = source.find_queue(&queue).await.context("at the source")?.unwrap_or(0);
    if progress.state.delete_count.is_none() {
        progress.state.delete_count = DeleteCount::new(shovel.delete_after, ready);
    }
    let left = progress.state.delete_count.as_ref().map_or(u64::MAX, DeleteCount::left);
    let mut forwarder = Forwarder::new(link, &shovel.common, source, destination, progress).await?;
    if left > 0 {
        let prefetch = left.min(shovel.common.prefetch.into()) as u16;
        let arguments = shovel.consumer_arguments.clone();
        subscribe(
            &mut forwarder,
            Subscription { queue: queue.clone(), tag: link.connection_name(), prefetch, arguments },
            ready,
        )
        .await?;
    }
    forwarder.progress.sync().await?;
    link.report_running();

    let mut rebinding = Rebinding::new();
    let mut received_when_empty = None;
    let mut silent_intervals = 0;
    let exit = loop {
        let record = shovel.adds_history.then(|| history_entry(link, shovel));
        if !forwarder.run_for(RUN_INTERVAL, |message| annotate(message, shovel, record.as_ref())).await? {
            break Exit::Stopped;
        }
        if ready > 0 && left > 0 {
            check_stream_answers(&mut forwarder, &queue, &mut silent_intervals).await?;
        }
        if shovel.delete_after != DeleteAfter::Never
            && is_done(&mut forwarder, &queue, &mut received_when_empty).await?
        {
            break Exit::Finished;
        }
        if let Source::Exchange { name, key, .. } = &shovel.source {
            let bindings = || vec![binding(name, key, &queue)];
            rebinding.repeat_if_due(&mut *forwarder.source, bindings).await.context("at the source")?;
        }
    };
    forwarder.finish().await.map(|()| exit)
}

/// Deletes the queue that the shovel has declared at its source. One that has messages stays, unless the shovel
/// `is_deleted`.
pub(crate) async fn clean_up(link: &LinkContext, shovel: &Shovel, is_deleted: bool) -> Result<()> {
    let Source::Exchange { name, key, .. } = &shovel.source else { return Ok(()) };
    let queue = shovel.buffer(&link.key.name);
    let cleaning = async {
        let mut endpoint = link.local.connect(link.pick(&shovel.from), &link.connection_name()).await?;
        if endpoint.find_queue(&queue).await?.is_none() {
            return Ok(());
        }
        endpoint.unbind(binding(name, key, &queue)).await?;
        ensure!(is_deleted || endpoint.find_queue(&queue).await? == Some(0), "it has messages that were not moved");
        endpoint.delete(crossdock_core::Destination::Queue(queue.clone())).await
    };
    cleaning.await.with_context(|| format!("cannot delete '{queue}'"))
}

fn binding(exchange: &str, key: &str, queue: &str) -> Binding {
    let destination = crossdock_core::Destination::Queue(queue.to_owned());
    Binding { source: exchange.to_owned(), destination, key: key.to_owned(), arguments: Table::new() }
}

/// Returns the queue to consume.
async fn prepare_source(
    endpoint: &mut (dyn Endpoint + 'static),
    link: &LinkContext,
    shovel: &Shovel,
    progress: &mut Progress,
) -> Result<String> {
    let (exchange, key, arguments) = match &shovel.source {
        Source::Queue(NamedQueue { name, arguments }) => {
            return endpoint.ensure_queue(name, arguments.as_ref()).await.map(|()| name.clone());
        }
        Source::Exchange { name, key, arguments } => (name, key, arguments),
    };
    let mut queue = shovel.buffer(&link.key.name);
    match endpoint.ensure_queue(&queue, Some(arguments)).await {
        // RabbitMQ's shovel uses a server-named queue, so an imported user may be allowed no other.
        Err(error) if kind_of(&error) == Some(ErrorKind::Forbidden) => {
            link.warn("a shovel collects only while it is connected", &format!("{error:#}"));
            let mut spec = QueueSpec::default();
            spec.exclusive = true;
            queue = endpoint.declare_queue(spec).await?;
        }
        outcome => outcome?,
    }
    endpoint.bind(binding(exchange, key, &queue)).await?;
    let bound = (exchange.clone(), key.clone());
    if let Some((old_exchange, old_key)) = progress.state.binding.as_ref().filter(|&old| *old != bound) {
        endpoint.unbind(binding(old_exchange, old_key, &queue)).await?;
    }
    progress.state.binding = Some(bound);
    progress.sync().await?;
    Ok(queue)
}

/// Subscribes, and finds out whether the source is a stream. AMQP cannot ask for a queue's type, but only a stream
/// accepts an offset.
async fn subscribe(forwarder: &mut Forwarder<'_>, mut subscription: Subscription, ready: u64) -> Result<()> {
    let given = subscription.arguments.get(OFFSET).cloned();
    let may_be_stream = given.is_some() || forwarder.source.rejects_offset_on_queues();
    // A group has a position of its own.
    if !may_be_stream || forwarder.progress.is_plain_queue || subscription.arguments.contains_key("x-group") {
        return forwarder.subscribe(subscription).await;
    }
    let plain = subscription.clone();
    let start = given.clone().unwrap_or_else(|| "next".into());
    let offset = forwarder.progress.state.stream.as_mut().map_or(start.clone(), StreamPosition::resume);
    subscription.arguments.insert(OFFSET.into(), offset);
    let now = Value::Timestamp(seconds_now());
    match forwarder.subscribe(subscription).await {
        Ok(()) => {
            let is_unfiltered = !plain.arguments.keys().any(|name| name.contains("filter"));
            // Store a time instead of "the end", which would be further on after a reconnect.
            let is_at_end = start.as_str() == Some("next") || (start.as_str() == Some("last") && ready == 0);
            let start = if is_at_end { now } else { start };
            forwarder.progress.state.stream.get_or_insert_with(|| StreamPosition::new(start, is_unfiltered));
            Ok(())
        }
        Err(error) if given.is_none() && format!("{error:#}").contains(OFFSET) => {
            forwarder.progress.is_plain_queue = true;
            forwarder.progress.state.stream = None;
            forwarder.subscribe(plain).await
        }
        Err(error) => Err(error),
    }
}

async fn check_stream_answers(forwarder: &mut Forwarder<'_>, queue: &str, silent_intervals: &mut u32) -> Result<()> {
    let must_answer = forwarder.progress.state.stream.as_ref().is_some_and(StreamPosition::has_begun);
    if must_answer && forwarder.received() == 0 && forwarder.has_capacity() {
        // An interval counts only if the source answers another request, and has messages.
        *silent_intervals += u32::from(forwarder.source.find_queue(queue).await.context("at the source")? > Some(0));
    }
    let stream = forwarder.progress.state.stream.as_mut().filter(|_| *silent_intervals >= MAX_SILENT_INTERVALS);
    stream.map_or(Ok(()), |stream| Err(stream.start_over()))
}

/// Whether a shovel with `src-delete-after` has finished. `received_when_empty` is the number of deliveries when the
/// source was last found empty.
async fn is_done(forwarder: &mut Forwarder<'_>, queue: &str, received_when_empty: &mut Option<u64>) -> Result<bool> {
    let Some(delete_count) = &forwarder.progress.state.delete_count else { return Ok(false) };
    let left = delete_count.left();
    let may_be_reached = delete_count.may_be_reached();
    if !may_be_reached || !forwarder.is_empty().await? {
        return Ok(false);
    }
    if left == 0 {
        return Ok(true);
    }
    // The last messages may still be in flight, so the source must stay empty for a whole interval without a delivery.
    let is_empty = forwarder.source.find_queue(queue).await.context("at the source")? == Some(0);
    let before = std::mem::replace(received_when_empty, is_empty.then(|| forwarder.received()));
    Ok(is_empty && before == *received_when_empty)
}

fn seconds_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn annotate(message: &mut Message, shovel: &Shovel, record: Option<&Table>) -> bool {
    for (property, value) in &shovel.properties {
        message.set_property(*property, Some(value));
    }
    if let Some(record) = record {
        history::add(message, "x-shovelled", record.clone());
    }
    if shovel.adds_timestamp {
        message.set_header("x-shovelled-timestamp", Some(Value::Int(seconds_now() as i64)));
    }
    true
}

fn history_entry(link: &LinkContext, shovel: &Shovel) -> Table {
    let [from, to] = link.status.addresses_of(shovel).map(ToString::to_string);
    let source = match &shovel.source {
        Source::Queue(queue) => vec![("src-queue", Some(&*queue.name))],
        Source::Exchange { name, key, .. } => vec![("src-exchange", Some(&**name)), ("src-exchange-key", Some(key))],
    };
    let target = match &shovel.target {
        Target::Queue(queue) => vec![("dest-queue", Some(&*queue.name))],
        Target::Exchange { name, key } => {
            vec![("dest-exchange", name.as_deref()), ("dest-exchange-key", key.as_deref())]
        }
        Target::FederatedExchange(name) => vec![("dest-exchange", Some(&**name))],
    };
    let key = &link.key;
    let always = [
        ("shovel-type", "dynamic"),
        ("shovel-name", &key.name),
        ("shovel-vhost", &key.vhost),
        ("src-uri", &from),
        ("dest-uri", &to),
    ];
    let given = source.into_iter().chain(target).filter_map(|(name, text)| Some((name, text?)));
    always.into_iter().chain(given).map(|(name, text)| (name.to_owned(), text.into())).collect()
}

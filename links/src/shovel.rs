//! A shovel: it moves all of a queue's messages, or those that an exchange routes by one key.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use crossdock_amqp::client::Message;
use crossdock_core::{Binding, ErrorKind, QueueSpec, Table, Value};

use crate::destination::Destination;
use crate::end::{End, Subscription, kind_of};
use crate::history;
use crate::link::{Attempt, Ending};
use crate::plan::{DeleteAfter, NamedQueue, Shovel, Source, Target};
use crate::progress::{OFFSET, Progress, Quota, StreamPosition};
use crate::pump::Pump;
use crate::rebinding::Rebinding;

const TURN: Duration = Duration::from_millis(250);

/// A stream that has messages, and for this many turns sends none from the shovel's position, ends before it.
const SILENT_TURNS: u32 = 20;

pub(crate) async fn run(attempt: &Attempt, shovel: &Shovel, progress: &mut Progress) -> Result<Ending> {
    progress.resume(attempt, shovel).await?;
    // The source comes first, so that an exchange's messages are collected while the destination is away.
    let mut source = attempt.home.connect(attempt.pick(&shovel.from), &attempt.purpose()).await?;
    let queue = prepare_source(&mut *source, attempt, shovel, progress).await.context("at the source")?;
    let destination = Destination::open(attempt, &shovel.to, &shovel.target, &shovel.flow).await?;
    let ready = source.find_queue(&queue).await.context("at the source")?.unwrap_or(0);
    if progress.state.quota.is_none() {
        progress.state.quota = Quota::new(shovel.delete_after, ready);
    }
    let left = progress.state.quota.as_ref().map_or(u64::MAX, Quota::left);
    let mut pump = Pump::new(attempt, &shovel.flow, source, destination, progress).await?;
    if left > 0 {
        let prefetch = left.min(shovel.flow.prefetch.into()) as u16;
        let arguments = shovel.consumer_arguments.clone();
        subscribe(&mut pump, Subscription { queue: queue.clone(), tag: attempt.purpose(), prefetch, arguments }, ready)
            .await?;
    }
    pump.progress.sync().await?;
    attempt.announce_running();

    let mut rebinding = Rebinding::new();
    let (mut received_when_empty, mut silent_turns) = (None, 0);
    let ending = loop {
        let record = shovel.adds_history.then(|| history_entry(attempt, shovel));
        if !pump.turn(TURN, |message| annotate(message, shovel, record.as_ref())).await? {
            break Ending::Stopped;
        }
        if ready > 0 && left > 0 {
            check_stream_answers(&mut pump, &queue, &mut silent_turns).await?;
        }
        if shovel.delete_after != DeleteAfter::Never && is_done(&mut pump, &queue, &mut received_when_empty).await? {
            break Ending::Finished;
        }
        if let Source::Exchange { name, key, .. } = &shovel.source {
            let bindings = || vec![binding(name, key, &queue)];
            rebinding.repeat_if_due(&mut *pump.source, bindings).await.context("at the source")?;
        }
    };
    pump.finish().await.map(|()| ending)
}

/// Removes the queue that the shovel has made at its source. Unless the shovel `is_deleted`, one with messages stays.
pub(crate) async fn clean_up(attempt: &Attempt, shovel: &Shovel, is_deleted: bool) -> Result<()> {
    let Source::Exchange { name, key, .. } = &shovel.source else { return Ok(()) };
    let queue = shovel.buffer(&attempt.key.name);
    let cleaning = async {
        let mut end = attempt.home.connect(attempt.pick(&shovel.from), &attempt.purpose()).await?;
        if end.find_queue(&queue).await?.is_none() {
            return Ok(());
        }
        end.unbind(binding(name, key, &queue)).await?;
        ensure!(is_deleted || end.find_queue(&queue).await? == Some(0), "it has messages that were not moved");
        end.delete(crossdock_core::Destination::Queue(queue.clone())).await
    };
    cleaning.await.with_context(|| format!("cannot delete '{queue}'"))
}

fn binding(exchange: &str, key: &str, queue: &str) -> Binding {
    let destination = crossdock_core::Destination::Queue(queue.to_owned());
    Binding { source: exchange.to_owned(), destination, key: key.to_owned(), arguments: Table::new() }
}

/// Returns the queue to consume.
async fn prepare_source(
    end: &mut (dyn End + 'static),
    attempt: &Attempt,
    shovel: &Shovel,
    progress: &mut Progress,
) -> Result<String> {
    let (exchange, key, arguments) = match &shovel.source {
        Source::Queue(NamedQueue { name, arguments }) => {
            return end.ensure_queue(name, arguments.as_ref()).await.map(|()| name.clone());
        }
        Source::Exchange { name, key, arguments } => (name, key, arguments),
    };
    let mut queue = shovel.buffer(&attempt.key.name);
    match end.ensure_queue(&queue, Some(arguments)).await {
        // RabbitMQ's shovel has a queue that the broker names, so its user may be allowed no other.
        Err(error) if kind_of(&error) == Some(ErrorKind::Forbidden) => {
            attempt.warn("a shovel collects only while it is connected", &format!("{error:#}"));
            let mut spec = QueueSpec::default();
            spec.exclusive = true;
            queue = end.declare_queue(spec).await?;
        }
        outcome => outcome?,
    }
    end.bind(binding(exchange, key, &queue)).await?;
    let bound = (exchange.clone(), key.clone());
    if let Some((old_exchange, old_key)) = progress.state.binding.as_ref().filter(|&old| *old != bound) {
        end.unbind(binding(old_exchange, old_key, &queue)).await?;
    }
    progress.state.binding = Some(bound);
    progress.sync().await?;
    Ok(queue)
}

/// AMQP cannot ask for a queue's type, but only a stream takes an offset.
async fn subscribe(pump: &mut Pump<'_>, mut subscription: Subscription, ready: u64) -> Result<()> {
    let given = subscription.arguments.get(OFFSET).cloned();
    let may_be_stream = given.is_some() || pump.source.tells_streams_apart();
    // A group has a position of its own.
    if !may_be_stream || pump.progress.is_plain_queue || subscription.arguments.contains_key("x-group") {
        return pump.subscribe(subscription).await;
    }
    let plain = subscription.clone();
    let start = given.clone().unwrap_or_else(|| "next".into());
    let offset = pump.progress.state.stream.as_mut().map_or(start.clone(), StreamPosition::resume);
    subscription.arguments.insert(OFFSET.into(), offset);
    let now = Value::Timestamp(seconds_now());
    match pump.subscribe(subscription).await {
        Ok(()) => {
            let is_unfiltered = !plain.arguments.keys().any(|name| name.contains("filter"));
            // Asked for again after a break, the end of the stream would be further on.
            let is_at_end = start.as_str() == Some("next") || (start.as_str() == Some("last") && ready == 0);
            let start = if is_at_end { now } else { start };
            pump.progress.state.stream.get_or_insert_with(|| StreamPosition::new(start, is_unfiltered));
            Ok(())
        }
        Err(error) if given.is_none() && format!("{error:#}").contains(OFFSET) => {
            pump.progress.is_plain_queue = true;
            pump.progress.state.stream = None;
            pump.subscribe(plain).await
        }
        Err(error) => Err(error),
    }
}

async fn check_stream_answers(pump: &mut Pump<'_>, queue: &str, silent_turns: &mut u32) -> Result<()> {
    let must_answer = pump.progress.state.stream.as_ref().is_some_and(StreamPosition::has_begun);
    if must_answer && pump.received() == 0 && pump.takes_more() {
        // A turn counts only if the source has answered something else.
        *silent_turns += u32::from(pump.source.find_queue(queue).await.context("at the source")? > Some(0));
    }
    let stream = pump.progress.state.stream.as_mut().filter(|_| *silent_turns >= SILENT_TURNS);
    stream.map_or(Ok(()), |stream| Err(stream.start_over()))
}

/// `received_when_empty` is what the pump had received when the source was last found empty.
async fn is_done(pump: &mut Pump<'_>, queue: &str, received_when_empty: &mut Option<u64>) -> Result<bool> {
    let Some(quota) = &pump.progress.state.quota else { return Ok(false) };
    let (left, may_be_reached) = (quota.left(), quota.may_be_reached());
    if !may_be_reached || !pump.is_empty().await? {
        return Ok(false);
    }
    if left == 0 {
        return Ok(true);
    }
    // The last messages may be on their way, so the source must stay empty for a turn in which none comes.
    let is_empty = pump.source.find_queue(queue).await.context("at the source")? == Some(0);
    let before = std::mem::replace(received_when_empty, is_empty.then(|| pump.received()));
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

fn history_entry(attempt: &Attempt, shovel: &Shovel) -> Table {
    let [from, to] = attempt.status.addresses_of(shovel).map(ToString::to_string);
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
    let key = &attempt.key;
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

//! Moving from RocketMQ. The source is only read, and all that a later run needs is in crossdock's ledgers.

mod copy;
mod json;
mod plan;
mod remoting;
mod source;
mod target;
mod waiting;
mod workers;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, ensure};
use crossdock_cli::{Api, escape_line, print, print_note, progress};
use crossdock_rocketmq_format::names::retry_topic;
use crossdock_rocketmq_format::properties::{self, RETRY_TOPIC};
use crossdock_rocketmq_format::stored::StoredMessage;
use serde_json::json;

use self::copy::Copier;
use self::plan::{Plan, Queue, Retries};
use self::remoting::Lost;
use self::source::{Broker, Group};
use self::target::{Ledger, Target};
use crate::report::{LeftBehind, Progress};

const READ_AND_WRITE: u8 = 6;

pub(crate) fn run(from: &str, api: &Api, vhost: &str, is_dry_run: bool) -> Result<()> {
    let target = Target::new(api, vhost);
    let existing = target.topics()?;
    let spinner = progress("Looking at RocketMQ", None);
    let brokers = source::survey(from)?;
    let Plan { topics, retries } = Plan::of(&brokers);
    let mut run = Move { target, brokers: &brokers, existing, topics: Vec::new(), retries, problems: Mutex::default() };
    run.place(topics)?;
    drop(spinner);
    run.note_differences();
    if is_dry_run {
        run.describe()?;
    } else {
        run.carry_out().context("the move has stopped. Run it again to go on")?;
    }
    run.conclude(is_dry_run)
}

struct Move<'a> {
    target: Target<'a>,
    brokers: &'a [Broker],
    /// crossdock's topics before the run, with their counts of partitions.
    existing: BTreeMap<String, u32>,
    /// Sorted by name.
    topics: Vec<Topic<'a>>,
    retries: Vec<Retries<'a>>,
    /// What cannot be moved.
    problems: Mutex<LeftBehind>,
}

struct Topic<'a> {
    name: &'a str,
    /// Each with its partition.
    queues: Vec<(Queue<'a>, u32)>,
    ledgers: Vec<Ledger>,
}

impl Topic<'_> {
    fn partitions(&self) -> u32 {
        self.queues.iter().map(|(_, partition)| partition + 1).max().unwrap_or(1)
    }

    fn ledger_of(&self, queue: &Queue<'_>) -> Option<&Ledger> {
        let found = self.ledgers.binary_search_by_key(&&queue.source(), |ledger| &ledger.source);
        self.ledgers.get(found.ok()?)
    }

    /// How many of the queue's messages crossdock lacks.
    fn missing(&self, queue: &Queue<'_>) -> u64 {
        queue.len() - self.ledger_of(queue).map_or(0, |ledger| ledger.count_in(&queue.offsets))
    }

    fn groups(&self) -> BTreeSet<&str> {
        let firsts = self.queues.iter().filter(|(queue, _)| queue.id == 0);
        firsts.flat_map(|(queue, _)| queue.broker.positions.groups_of(self.name)).collect()
    }
}

fn describe(queue: &Queue<'_>) -> String {
    format!("queue {} of topic '{}' on broker '{}'", queue.id, queue.topic, queue.broker.name)
}

/// `next` is where earlier runs have stopped.
fn check_not_shorter(queue: &Queue<'_>, next: u64) -> Result<()> {
    ensure!(
        next <= queue.offsets.end,
        "it ends before offset {next}, so it is not the queue that an earlier run has copied"
    );
    Ok(())
}

impl<'a> Move<'a> {
    fn report(&self, what: impl Display, problem: impl Display) {
        self.problems.lock().unwrap_or_else(|it| it.into_inner()).add(format_args!("{what}: {problem:#}"));
    }

    /// Notes a failure and goes on, unless the source is out of reach.
    fn attempt<T>(&self, what: impl Display, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if error.is::<Lost>() => Err(error),
            outcome => Ok(outcome.inspect_err(|error| self.report(what, error)).ok()),
        }
    }

    fn place(&mut self, topics: BTreeMap<&'a str, Vec<Queue<'a>>>) -> Result<()> {
        let names: Vec<_> = topics.keys().collect();
        let ledgers =
            workers::each(&names, |name, _| self.attempt(format!("topic '{name}'"), self.target.ledgers(name)))?;
        for ((name, queues), ledgers) in topics.into_iter().zip(ledgers) {
            let Some(ledgers) = ledgers else { continue };
            let partitions = plan::partitions(&Vec::from_iter(queues.iter().map(Queue::source)), &ledgers);
            self.topics.push(Topic { name, queues: queues.into_iter().zip(partitions).collect(), ledgers });
        }
        let earlier = self.topics.iter().flat_map(|topic| &topic.ledgers).map(|ledger| plan::broker_in(&ledger.source));
        for name in
            BTreeSet::from_iter(earlier).into_iter().filter(|name| self.brokers.iter().all(|it| it.name != *name))
        {
            self.report(
                format!("broker '{name}'"),
                "an earlier run has copied from it, but the name server does not list it",
            );
        }
        Ok(())
    }

    /// Says what arrives, but not as it is in RocketMQ.
    fn note_differences(&self) {
        for topic in &self.topics {
            let note = |text: &str| print_note(escape_line(&format!("note: topic '{}' {text}", topic.name)));
            let settings = || self.brokers.iter().filter_map(|broker| broker.topics.get(topic.name));
            if settings()
                .any(|it| it.perm & READ_AND_WRITE != READ_AND_WRITE || it.read_queue_nums != it.write_queue_nums)
            {
                note("is partly closed in RocketMQ. In crossdock all its queues can be read and written");
            }
            if let Some(count) = self.existing.get(topic.name).filter(|&&count| count > topic.partitions()) {
                note(&format!("keeps the {count} queues that it has in crossdock"));
            }
        }
    }

    fn groups(&self) -> BTreeMap<&'a str, &'a Group> {
        self.brokers.iter().flat_map(|broker| &broker.groups).map(|(name, group)| (&**name, group)).collect()
    }

    /// By source. A queue of retries has one in each of its group's topics.
    fn ledgers_of_retries(&self) -> BTreeMap<&String, Vec<&Ledger>> {
        let mut ledgers = BTreeMap::<_, Vec<_>>::new();
        for ledger in self.topics.iter().flat_map(|topic| &topic.ledgers).filter(|it| it.retries_of.is_some()) {
            ledgers.entry(&ledger.source).or_default().push(ledger);
        }
        ledgers
    }

    /// How many of each retry queue's messages crossdock lacks.
    fn missing_retries(&self) -> Vec<u64> {
        let ledgers = self.ledgers_of_retries();
        let taken = |queue: &Queue<'_>| {
            ledgers.get(&queue.source()).into_iter().flatten().map(|it| it.count_in(&queue.offsets)).sum::<u64>()
        };
        self.retries.iter().map(|Retries { queue, .. }| queue.len().saturating_sub(taken(queue))).collect()
    }

    fn describe(&self) -> Result<()> {
        for topic in &self.topics {
            let state = if self.existing.contains_key(topic.name) { "" } else { " (new)" };
            let all: u64 = topic.queues.iter().map(|(queue, _)| queue.len()).sum();
            let missing: u64 = topic.queues.iter().map(|(queue, _)| topic.missing(queue)).sum();
            let groups = Some(Vec::from_iter(topic.groups()).join(", ")).filter(|groups| !groups.is_empty());
            let (name, queues, groups) = (topic.name, topic.queues.len(), groups.unwrap_or("none".into()));
            print(escape_line(&format!(
                "topic {name}{state}: queues {queues}, messages to copy {missing} of {all}, groups: {groups}"
            )))?;
        }
        for (retries, missing) in self.retries.iter().zip(self.missing_retries()).filter(|&(_, missing)| missing > 0) {
            print(escape_line(&format!("group {}: retries to copy {missing}", retries.group)))?;
        }
        print("This was a dry run. Nothing has changed.")
    }

    fn carry_out(&mut self) -> Result<()> {
        self.declare()?;
        let (copied, failed) = self.copy_messages()?;
        let retried = self.copy_retries()?;
        let ledgers = workers::each(&self.topics, |topic, _| self.target.ledgers(topic.name))?;
        self.topics.iter_mut().zip(ledgers).for_each(|(topic, ledgers)| topic.ledgers = ledgers);
        let positions = self.copy_positions(&failed)?;
        let present = self.compare_counts()?;
        print(format_args!(
            "Topics: {}. Messages: {present}, of which this run has copied {copied}. Retries copied: {retried}. Groups: {}, with {positions} positions.",
            self.topics.len(),
            self.groups().len(),
        ))
    }

    /// Drops the topics that crossdock refuses.
    fn declare(&mut self) -> Result<()> {
        let _spinner = progress("Declaring topics and groups", None);
        let mut declared = workers::each(&self.topics, |topic, _| {
            let is_ready = self.existing.get(topic.name).is_some_and(|&count| count >= topic.partitions());
            let outcome = if is_ready { Ok(()) } else { self.target.declare(topic.name, topic.partitions()) };
            let messages: u64 = topic.queues.iter().map(|(queue, _)| queue.len()).sum();
            self.attempt(format!("topic '{}' with {messages} messages", topic.name), outcome)
        })?
        .into_iter();
        self.topics.retain(|_| declared.next().flatten().is_some());
        let new = self.groups().into_iter().filter(|(name, _)| !self.existing.contains_key(&retry_topic(name)));
        workers::each(&Vec::from_iter(new), |(name, group), _| {
            self.attempt(format!("group '{name}'"), self.target.declare_group(name, group))
        })
        .map(drop)
    }

    fn finish(&self, queue: &Queue<'_>, copier: Copier<'_>, outcome: Result<()>) -> Result<(u64, bool)> {
        copier.left_out.iter().for_each(|problem| self.report(describe(queue), problem));
        Ok((copier.copied, self.attempt(describe(queue), outcome)?.is_some()))
    }

    /// Returns how many were copied, and the sources that have failed.
    fn copy_messages(&self) -> Result<(u64, BTreeSet<String>)> {
        let jobs: Vec<_> =
            self.topics.iter().flat_map(|topic| topic.queues.iter().map(move |it| (topic, it))).collect();
        let bar = Progress::new(Some(jobs.iter().map(|(topic, (queue, _))| topic.missing(queue)).sum()));
        let done = workers::each(&jobs, |&(topic, (queue, partition)), connections| {
            let next = topic.ledger_of(queue).map_or(0, Ledger::next);
            let mut copier = Copier::new(&self.target, queue, (*partition, None));
            // By the last message of an earlier run, crossdock sees that this is still the same queue.
            let offsets = next.saturating_sub(1).max(queue.offsets.start)..queue.offsets.end;
            let outcome = check_not_shorter(queue, next).and_then(|()| {
                copier.run(connections.to(queue.broker), (queue, offsets), |message| {
                    bar.add((message.head.offset >= next).into());
                    Ok(topic.name)
                })
            });
            self.finish(queue, copier, outcome)
        })?;
        let failed =
            jobs.iter().zip(&done).filter(|(_, (_, is_whole))| !is_whole).map(|((_, (queue, _)), _)| queue.source());
        Ok((done.iter().map(|(copied, _)| copied).sum(), failed.collect()))
    }

    fn copy_retries(&self) -> Result<u64> {
        let ledgers = self.ledgers_of_retries();
        let bar = Progress::new(Some(self.retries.iter().map(|it| it.queue.len()).sum()));
        let done = workers::each(&self.retries, |&Retries { ref queue, group, of_topic }, connections| {
            let topic_of = |message: &StoredMessage<'_>| {
                bar.add(1);
                let name =
                    of_topic.or(properties::find_text(message.properties, RETRY_TOPIC)).context("it names no topic")?;
                let found = self.topics.binary_search_by_key(&name, |topic| topic.name);
                found
                    .map(|index| self.topics[index].name)
                    .map_err(|_| anyhow!("its topic '{name}' is not among those that move"))
            };
            let mut copier = Copier::new(&self.target, queue, (0, Some(group)));
            let next = ledgers.get(&queue.source()).into_iter().flatten().map(|it| it.next()).max().unwrap_or(0);
            let outcome = check_not_shorter(queue, next)
                .and_then(|()| copier.run(connections.to(queue.broker), (queue, queue.offsets.clone()), topic_of));
            self.finish(queue, copier, outcome)
        })?;
        Ok(done.iter().map(|(copied, _)| copied).sum())
    }

    /// Returns their number. A position in a queue that has `failed` may be about other messages.
    fn copy_positions(&self, failed: &BTreeSet<String>) -> Result<usize> {
        let _spinner = progress("Copying positions", None);
        let retries: BTreeMap<_, _> = self.retries.iter().map(|it| (it.queue.source(), it)).collect();
        let done = workers::each(&self.topics, |topic, _| {
            let mut by_group = BTreeMap::<_, Vec<_>>::new();
            for group in topic.groups() {
                let queues = topic.queues.iter().filter(|(queue, _)| !failed.contains(&queue.source()));
                by_group.entry(group).or_default().extend(queues.map(|(queue, partition)| {
                    json!({ "source": queue.source(), "partition": partition, "offset": queue.position_of(group) })
                }));
            }
            for Retries { queue, group, .. } in topic.ledgers.iter().filter_map(|ledger| retries.get(&ledger.source)) {
                let position = json!({ "source": queue.source(), "offset": queue.position_of(group) });
                by_group.entry(group).or_default().push(position);
            }
            let set = by_group.into_iter().map(|(group, positions)| {
                let outcome = self.target.set_positions(topic.name, group, &positions).map(|()| positions.len());
                Ok(self.attempt(format!("group '{group}' of topic '{}'", topic.name), outcome)?.unwrap_or(0))
            });
            set.sum::<Result<usize>>()
        })?;
        Ok(done.into_iter().sum())
    }

    /// Compares what RocketMQ had with what crossdock says that it has taken, and returns the latter.
    fn compare_counts(&self) -> Result<u64> {
        let of_topics = self.topics.iter().flat_map(|topic| topic.queues.iter().map(|(it, _)| (it, topic.missing(it))));
        let present = of_topics.clone().map(|(queue, missing)| queue.len() - missing).sum();
        let of_retries = self.retries.iter().map(|it| &it.queue).zip(self.missing_retries());
        for (queue, missing) in of_topics.chain(of_retries).filter(|&(_, missing)| missing > 0) {
            self.report(describe(queue), format!("crossdock lacks {missing} of its {} messages", queue.len()));
        }
        Ok(present)
    }

    fn conclude(self, is_dry_run: bool) -> Result<()> {
        let delayed: u64 = self.brokers.iter().map(|broker| broker.waiting.delayed).sum();
        let undecided: u64 = self.brokers.iter().map(|broker| broker.waiting.undecided).sum();
        if delayed > 0 {
            self.report(
                format!("delayed messages and retries that still wait in RocketMQ: {delayed}"),
                "run this again once they are due",
            );
        }
        if undecided > 0 {
            self.report(
                format!("undecided transactions in RocketMQ: {undecided}"),
                "run this again once they have ended",
            );
        }
        self.problems.into_inner().unwrap_or_else(|it| it.into_inner()).finish(is_dry_run)
    }
}

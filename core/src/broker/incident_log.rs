//! Logging what shards report about dropped and damaged messages, without flooding the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::shard::{Cause, Incident};

/// After a log line about a queue, further incidents with the same cause are only counted for this long.
const QUIET_TIME: Duration = Duration::from_secs(60);

/// How many queues get their own log line for each cause. Further queues share one line.
const MAX_NAMED_QUEUES: usize = 20;

/// The vhost, the queue and the group. All are empty for the queues that share a line.
type Subject = (Arc<str>, Arc<str>, Option<String>);

#[derive(Default)]
pub(crate) struct IncidentLog(BTreeMap<Cause, BTreeMap<Subject, QuietPeriod>>);

struct QuietPeriod {
    unlogged: Option<Incident>,
    quiet_until: Instant,
}

impl IncidentLog {
    pub(crate) fn write(&mut self, incidents: Option<Vec<Incident>>) {
        let Some(incidents) = incidents else { return };
        let now = Instant::now();
        for incident in incidents {
            self.add(incident, now);
        }
        for subjects in self.0.values_mut() {
            subjects.retain(|_, period| {
                if period.quiet_until > now {
                    return true;
                }
                period.quiet_until = now + QUIET_TIME;
                period.unlogged.take().inspect(log).is_some()
            });
        }
    }

    fn add(&mut self, mut incident: Incident, now: Instant) {
        let subjects = self.0.entry(incident.cause).or_default();
        let mut subject = (incident.vhost.clone(), incident.queue.clone(), incident.group.clone());
        if subjects.len() >= MAX_NAMED_QUEUES && !subjects.contains_key(&subject) {
            subject = Subject::default();
            incident.vhost = "(several)".into();
            incident.queue = "(several)".into();
            incident.group = None;
        }
        match &mut subjects.entry(subject).or_insert(QuietPeriod { unlogged: None, quiet_until: now }).unlogged {
            Some(earlier) => earlier.messages += incident.messages,
            none => *none = Some(incident),
        }
    }
}

impl Drop for IncidentLog {
    fn drop(&mut self) {
        for period in self.0.values().flat_map(BTreeMap::values) {
            if let Some(incident) = &period.unlogged {
                log(incident);
            }
        }
    }
}

fn log(Incident { cause, vhost, queue, group, messages, problem }: &Incident) {
    let vhost = &**vhost;
    let queue = &**queue;
    let group = group.as_deref();
    let problem = problem.as_deref();
    let text = match cause {
        Cause::Expired => "messages have expired, and the queue has no dead-letter exchange",
        Cause::Overflowed => "messages are dropped from a full queue that has no dead-letter exchange",
        Cause::QueueExpired => "an unused queue is deleted with its messages",
        Cause::DeliveryLimit => "messages are dropped at their delivery limit, with no dead-letter exchange",
        Cause::Refused => "a full queue has dropped messages whose sender awaits no confirm",
        Cause::NotForwarded => "dead letters or delayed messages are dropped, because no queue takes them",
        Cause::Unread => "retention has removed messages that a group has not read",
        Cause::Undecided => "transactions are still undecided, and move to the topic's %UNDECIDED% topic",
        Cause::NoRoomForIds => "publishers wait, because deduplication windows have used up their share of memory",
        Cause::Damaged => "damaged messages are set aside, and the rest go on",
        Cause::Unreadable => "a queue waits, because its next message cannot be read",
    };
    match cause {
        // The queue's own settings ask for these.
        Cause::Expired | Cause::Overflowed | Cause::QueueExpired => tracing::info!(vhost, queue, messages, "{text}"),
        Cause::Damaged | Cause::Unreadable => tracing::error!(vhost, queue, group, messages, problem, "{text}"),
        _ => tracing::warn!(vhost, queue, group, messages, "{text}"),
    }
}

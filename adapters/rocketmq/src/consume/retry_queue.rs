//! A group's retry topic, which has one queue and stores nothing.
//!
//! A pull takes the retries that are due in the member's topics, under leases, and gives each the next offset. A commit
//! acknowledges those below it. The offsets mean something to this connection alone, and go on from wherever its client
//! pulls. What is not committed returns to the group when the connection closes or its lease ends.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::topics::{Receipt, Resolution};
use foldhash::HashSet;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::pull::{PullRequest, reply};
use super::send_back;
use crate::admin::groups;
use crate::codec::reply::{Body, Reply};
use crate::fault::{Code, Refusal, Result};
use crate::outbound::{self, Outbound};
use crate::session::{Session, member_of};

const LEASE: Duration = Duration::from_secs(90);

/// A client pulls or commits at least this often, for as long as it has the queue.
const RENEW_AFTER: Duration = Duration::from_secs(30);

/// Shorter than the minute after which a silent member counts as gone.
const WATCH_FOR: Duration = Duration::from_secs(45);

/// How soon a topic that cannot be watched, as when it does not exist yet, is tried again.
const WATCH_AGAIN_AFTER: Duration = Duration::from_secs(2);

const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// How long a pull that does not wait still gives the topics to answer.
const SHORTEST_WAIT: Duration = Duration::from_millis(50);

/// A client that has this many uncommitted gets no more.
const MAX_HELD: usize = 10_000;

pub(crate) struct RetryQueue {
    group: Arc<str>,
    /// Locked by the pull that is under way.
    watch: tokio::sync::Mutex<Watch>,
    held: Mutex<Held>,
}

/// The waits for due retries. They last from one pull to the next, so that a retry costs the same however many topics the
/// member has.
#[derive(Default)]
struct Watch {
    topics: HashSet<Arc<str>>,
    /// Each ends with its topic, and whether a retry is due there.
    waits: FuturesUnordered<BoxFuture<'static, (Arc<str>, bool)>>,
}

struct Held {
    /// The offset for the next retry.
    next: u64,
    /// Each with its offset and its topic, in order.
    retries: VecDeque<(u64, Arc<str>, Receipt)>,
    renewed_at: Instant,
}

pub(super) fn of(session: &Session, group: &str) -> Result<Arc<RetryQueue>> {
    let new = || {
        let held = Held { next: 0, retries: VecDeque::new(), renewed_at: Instant::now() };
        Arc::new(RetryQueue { group: group.into(), watch: Default::default(), held: Mutex::new(held) })
    };
    let queue = session.with_group(group, |group| group.retry_queue.get_or_insert_with(new).clone());
    queue.ok_or_else(|| {
        Refusal::new(Code::BadParameter, "the group's name is too long, or the connection is in too many")
    })
}

pub(super) async fn pull(session: &Session, request: &PullRequest) -> Result<Reply> {
    let queue = of(session, &request.group)?;
    queue.commit(request.commit.unwrap_or(0), session).await?;
    let deadline = Instant::now() + request.wait.clamp(SHORTEST_WAIT, LONGEST_WAIT);
    let left = || deadline.saturating_duration_since(Instant::now());
    let nothing = || Ok(reply(Code::NothingNew, request.offset, 0..request.offset));
    let Ok(mut watch) = timeout(left(), queue.watch.lock()).await else { return nothing() };
    // The client has not received what lies from its offset on.
    queue.release_from(request.offset, session).await;
    queue.held.lock().next = request.offset;
    if queue.held.lock().retries.len() >= MAX_HELD {
        tokio::time::sleep(left().min(WATCH_AGAIN_AFTER)).await;
        return nothing();
    }
    while let Ok(topic) = timeout(left(), watch.next_due(session, &queue.group)).await {
        let messages = queue.take(session, &topic, request.most).await?;
        if let Some(last) = messages.last() {
            let next = last.place.1 + 1;
            // A client shows a retry under the topic that it names, so the original's name serves as well as the queue's.
            return Ok(reply(Code::Success, next, 0..next).with_body(Body::Messages(topic.to_string(), messages)));
        }
    }
    nothing()
}

impl Watch {
    /// Waits until one of the member's topics has a retry that is due. Cancel safe.
    async fn next_due(&mut self, session: &Session, group: &Arc<str>) -> Arc<str> {
        loop {
            let mut has_heartbeat = std::pin::pin!(session.has_heartbeat.notified());
            let state = session.state.lock().groups.get(&**group).map(|group| {
                let unwatched = group.subscriptions.keys().filter(|topic| !self.topics.contains(topic.as_str()));
                unwatched.map(|topic| Arc::from(topic.as_str())).collect::<Vec<_>>()
            });
            state.into_iter().flatten().for_each(|topic| self.add(session, group, topic));
            loop {
                let (topic, is_due) = tokio::select! {
                    Some(ended) = self.waits.next() => ended,
                    () = &mut has_heartbeat => break,
                };
                self.topics.remove(&topic);
                if super::filters::subscribed(session, group, &topic).is_some() {
                    self.add(session, group, topic.clone());
                    if is_due {
                        return topic;
                    }
                }
            }
        }
    }

    fn add(&mut self, session: &Session, group: &Arc<str>, topic: Arc<str>) {
        // A pop brings its own retries.
        let is_pulled = !groups::is_popped(session, group, &topic) && outbound::check_topic(&topic).is_ok();
        let (client, group) = (session.client.clone(), group.clone());
        self.topics.insert(topic.clone());
        self.waits.push(Box::pin(async move {
            if is_pulled && let Ok(is_due) = client.topics().await_retries(&topic, member_of(&group), WATCH_FOR).await {
                return (topic, is_due);
            }
            tokio::time::sleep(WATCH_AGAIN_AFTER).await;
            (topic, false)
        }));
    }
}

impl RetryQueue {
    async fn take(&self, session: &Session, topic: &Arc<str>, most: usize) -> Result<Vec<Outbound>> {
        let mut messages = Vec::new();
        for taken in session.topics().take_retries(topic, member_of(&self.group), most.max(1), LEASE).await? {
            let mut message = Outbound::new(taken.message, (0, 0), taken.attempt - 1, session);
            message.name_original(topic, message.number, session);
            if let Some(mut message) =
                send_back::set_unreadable_aside(session, topic, Some(&self.group), vec![message]).await?.pop()
            {
                let held = &mut *self.held.lock();
                message.place.1 = held.next;
                held.retries.push_back((held.next, topic.clone(), taken.receipt));
                held.next += 1;
                messages.push(message);
            }
        }
        Ok(messages)
    }

    /// Where a member goes on that takes the queue anew. What it had before returns to the group.
    pub(super) async fn start(&self, session: &Session) -> u64 {
        let next = self.held.lock().next;
        self.release_from(0, session).await;
        next
    }

    pub(super) fn end(&self) -> u64 {
        self.held.lock().next
    }

    /// Acknowledges the retries below `offset`, and renews the leases of the others if that is due.
    pub(super) async fn commit(&self, offset: u64, session: &Session) -> Result<()> {
        let mut changes = Vec::new();
        {
            let held = &mut *self.held.lock();
            // A higher offset is left over from another connection.
            let count = if offset <= held.next { held.retries.partition_point(|retry| retry.0 < offset) } else { 0 };
            changes.extend(held.retries.drain(..count).map(|(_, topic, receipt)| (topic, receipt, Resolution::Ack)));
            if held.renewed_at.elapsed() >= RENEW_AFTER {
                held.renewed_at = Instant::now();
                changes.extend(
                    held.retries.iter().map(|(_, topic, receipt)| (topic.clone(), *receipt, Resolution::Hide(LEASE))),
                );
            }
        }
        self.resolve(changes, session).await
    }

    /// Returns the retries from this offset on to the group. If that fails, they return when their leases end.
    pub(crate) async fn release_from(&self, offset: u64, session: &Session) {
        let released = {
            let retries = &mut self.held.lock().retries;
            retries.split_off(retries.partition_point(|retry| retry.0 < offset))
        };
        let changes = released.into_iter().map(|(_, topic, receipt)| (topic, receipt, Resolution::Release));
        let _ = self.resolve(changes.collect(), session).await;
    }

    /// A receipt that is no longer good is for a retry that has been sent back, or has gone to another member.
    async fn resolve(&self, changes: Vec<(Arc<str>, Receipt, Resolution)>, session: &Session) -> Result<()> {
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        changes.into_iter().for_each(|(topic, receipt, how)| by_topic.entry(topic).or_default().push((receipt, how)));
        let mut outcome = Ok(());
        for (topic, all) in by_topic {
            outcome = outcome.and(session.topics().resolve(&topic, &self.group, all).await.map(drop));
        }
        Ok(outcome?)
    }
}

//! Consuming by offset: a member pulls from the partitions that it has taken, and commits how far it has come.

use std::sync::Arc;
use std::time::Duration;

use super::{Received, Selector, Topics};
use crate::broker::auth::Right;
use crate::broker::meters::Count;
use crate::broker::rpc::partition::commits::{CommitOffset, FindStart, Lock, StopPulling, Unlock};
use crate::broker::rpc::partition::pull;
use crate::broker::rpc::partition::retries::{AwaitRetries, Fail, TakeRetries};
use crate::broker::topics::check_group;
use crate::filter::Filter;
use crate::shard::{Failure, PullRequest, PullSource, Puller};
use crate::types::budget::LARGE_MESSAGE;
use crate::types::error::{Error, Result};
use crate::types::host;
use crate::types::message::value::Value;
use crate::types::time::millis;
use crate::types::topic::{MessageNumber, Pulled, SendBack, Stored, TAG, filtered_value};

const MAX_MESSAGES: usize = 1024;

/// A pull with a filter answers once it has looked at this many messages, even if none has matched.
const MAX_SCANNED: u64 = 1024;

const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// A wait is made longer by up to a third, or this many milliseconds, so that many idle pulls end together.
const WAIT_STEP: u64 = 5000;

/// Who pulls for a group.
#[derive(Clone, Copy, Debug)]
pub struct GroupMember<'a> {
    pub group: &'a str,
    /// The name under which it takes locks, which outlasts its connection. Empty if that is not known.
    pub name: &'a str,
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Pull<'a> {
    pub partition: u16,
    pub offset: u64,
    /// One answer has at most 1,024 messages, and if it has several about 1 MiB.
    pub max: usize,
    /// How long to wait at least, if the partition has no message at this offset yet. Five minutes is the most.
    pub wait: Duration,
    /// With a member, what its group is done with is left out.
    pub member: Option<GroupMember<'a>>,
    /// An offset for that group to commit. It never moves the group back.
    pub commit: Option<u64>,
    pub filter: &'a MessageFilter,
}

impl Pull<'_> {
    pub fn new(partition: u16, offset: u64, max: usize) -> Self {
        const ALL: &MessageFilter = &MessageFilter(Parsed::All);
        Self { partition, offset, max, wait: Duration::ZERO, member: None, commit: None, filter: ALL }
    }
}

/// A [`Selector`], parsed. A clone is cheap.
#[derive(Clone, Debug, Default)]
pub struct MessageFilter(Parsed);

#[derive(Clone, Debug, Default)]
enum Parsed {
    #[default]
    All,
    Tags(Arc<[String]>),
    Sql(Arc<Filter>),
}

impl MessageFilter {
    pub async fn parse(selector: &Selector) -> Result<Self> {
        let Selector::Sql(condition) = selector else {
            let tags = selector.tags()?.map(|tags| tags.into_iter().map(str::to_owned).collect());
            return Ok(Self(tags.map_or(Parsed::All, Parsed::Tags)));
        };
        let condition = condition.clone();
        match host::blocking(move || Ok(Filter::parse(&condition))).await {
            Ok(Ok(filter)) => Ok(Self(Parsed::Sql(Arc::new(filter)))),
            Ok(Err(problem)) => Err(Error::invalid("filter", problem)),
            Err(error) => Err(Error::Unavailable(error.to_string())),
        }
    }
}

impl Topics<'_> {
    fn puller(self, GroupMember { group, name }: GroupMember<'_>) -> Result<Puller> {
        let owner = if name.is_empty() { 0 } else { Value::from(name).into_order_key() };
        Ok(Puller { group: check_group(group)?, client: self.client.connection_id(), owner })
    }

    fn matches(self, filter: &MessageFilter, stored: &Stored) -> bool {
        let dialects = &self.client.broker().0.environment.dialects;
        let header = |name: &str| filtered_value(&stored.message, (stored.topic, stored.offset), name, dialects);
        match &filter.0 {
            Parsed::All => true,
            Parsed::Tags(tags) => header(TAG).and_then(|tag| tag.to_text()).is_some_and(|tag| tags.contains(&tag)),
            Parsed::Sql(filter) => filter.matches(&header),
        }
    }

    /// Reads a partition from an offset on. It returns with no message if it has waited in vain, or has only passed over
    /// some.
    pub async fn pull(self, topic: &str, pull: &Pull<'_>) -> Result<Pulled> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Read, topic)).await?.addr;
        let shared = &self.client.broker().0;
        let most = pull.max.clamp(1, MAX_MESSAGES);
        let request = |offset, most, source| {
            let puller = pull.member.map(|member| self.puller(member)).transpose()?;
            Ok::<_, Error>(PullRequest { partition: pull.partition, offset, most, puller, commit: pull.commit, source })
        };
        let read = async |offset, most| {
            let _permit = self.client.read_permits().acquire().await;
            let read = shared.call(addr, pull::Pull(request(offset, most, PullSource::Disk)?, Duration::ZERO)).await?;
            read.ok_or_else(Error::topic_gone)
        };
        let wait = rounded(pull.wait.min(LONGEST_WAIT), shared.environment.clock.now());
        let source = if shared.shards.serving(addr.shard).is_some() { PullSource::Cache } else { PullSource::Nowhere };
        let cached = shared.call(addr, pull::Pull(request(pull.offset, most, source)?, wait)).await?;
        let mut pulled = match cached {
            Some(pulled) => pulled,
            None => Box::pin(read(pull.offset, most)).await?,
        };
        if !matches!(pull.filter.0, Parsed::All) {
            Box::pin(async {
                pulled.messages.retain(|found| self.matches(pull.filter, &found.message));
                let mut has_advanced = pulled.next > pull.offset && !pulled.is_moved;
                while has_advanced
                    && pulled.messages.len() < most
                    && pulled.next < pulled.offsets.end.min(pull.offset + MAX_SCANNED)
                    && size_of_messages(&pulled) < LARGE_MESSAGE
                {
                    let more = read(pulled.next, most - pulled.messages.len()).await?;
                    has_advanced = more.next > pulled.next && !more.is_moved;
                    pulled.next = if has_advanced { more.next } else { pulled.next };
                    pulled
                        .messages
                        .extend(more.messages.into_iter().filter(|it| self.matches(pull.filter, &it.message)));
                    tokio::task::coop::consume_budget().await;
                }
                Ok::<_, Error>(())
            })
            .await?;
        }
        if !pulled.messages.is_empty() {
            // The permission may have gone meanwhile.
            self.client.authorize(|it| it.require_queue(Right::Read, topic)).await?;
            self.client.count(Count::Delivered, pulled.messages.len());
            for found in pulled.messages.iter().filter(|_| self.client.is_traced()) {
                self.client.firehose().copy_delivery(topic, &found.message.message, found.retries > 0);
            }
        }
        Ok(pulled)
    }

    /// Where a member that takes over a partition goes on. The group is created if it is new. `None` means that it has
    /// never committed here, and that the topic is too old or too large to start at its beginning without being asked to.
    pub async fn start_of(self, topic: &str, member: GroupMember<'_>, partition: u16) -> Result<Option<u64>> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Read, topic)).await?.addr;
        self.client.broker().0.call(addr, FindStart(self.puller(member)?, partition)).await
    }

    /// Says that the group is done with a partition's messages below `offset`, apart from those that it has sent back. A
    /// lower offset than the last makes the messages in between come again. With `must_sync` it returns once that is safe.
    ///
    /// It is ignored if it is past the end, if another member holds the partition's lock, or if it does not know of a
    /// reset yet.
    pub async fn commit(self, topic: &str, member: GroupMember<'_>, to: (u16, u64), must_sync: bool) -> Result<()> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Read, topic)).await?.addr;
        self.client.broker().0.call(addr, CommitOffset { puller: self.puller(member)?, to, must_sync }).await
    }

    /// Lets the group's members that do not pull go on, if this was the last one that does. Otherwise they wait for a
    /// minute after its last call.
    pub fn stop_pulling(self, topic: &str, group: &str) {
        if let (Ok(found), Ok(puller)) =
            (self.client.vhost_state().topic(topic), self.puller(GroupMember { group, name: "" }))
        {
            self.client.broker().0.cast(found.addr, StopPulling(puller));
        }
    }

    /// Takes or renews the locks that no other member of the group holds, for a minute. Returns their partitions.
    pub async fn lock(self, topic: &str, member: GroupMember<'_>, partitions: Vec<u16>) -> Result<Vec<u16>> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Read, topic)).await?.addr;
        self.client.broker().0.call(addr, Lock(self.lock_owner(member)?, partitions)).await
    }

    pub async fn unlock(self, topic: &str, member: GroupMember<'_>, partitions: Vec<u16>) -> Result<()> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Read, topic)).await?.addr;
        self.client.broker().0.call(addr, Unlock(self.lock_owner(member)?, partitions)).await
    }

    fn lock_owner(self, member: GroupMember<'_>) -> Result<Puller> {
        Some(self.puller(member)?).filter(|it| it.owner != 0).ok_or_else(|| Error::invalid("member", "it needs a name"))
    }

    /// Counts a failure of the message with this number, and returns once that is safe.
    pub async fn send_back(self, number: MessageNumber, member: GroupMember<'_>, how: SendBack) -> Result<()> {
        let addr = self.locate_number(Right::Read, number, Some(0))?.addr;
        self.client.broker().0.call(addr, Fail(Failure { puller: self.puller(member)?, seq: number.seq(), how })).await
    }

    /// Waits until a message that the group has sent back is due, and returns whether one is.
    pub async fn await_retries(self, topic: &str, member: GroupMember<'_>, wait: Duration) -> Result<bool> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Read, topic)).await?.addr;
        let wait = rounded(wait.min(LONGEST_WAIT), self.client.broker().0.environment.clock.now());
        self.client.broker().0.call(addr, AwaitRetries(self.puller(member)?, wait)).await
    }

    /// Takes the retries that are due. End each with [`Self::resolve`] or [`Self::send_back`]. Otherwise it comes again
    /// after `lease`, as the same attempt.
    pub async fn take_retries(
        self,
        topic: &str,
        member: GroupMember<'_>,
        max: usize,
        lease: Duration,
    ) -> Result<Vec<Received>> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Read, topic)).await?.addr;
        let take = TakeRetries { puller: self.puller(member)?, most: max.min(MAX_MESSAGES), lease: millis(lease) };
        let _permit = self.client.read_permits().acquire().await;
        let taken = self.client.broker().0.call(addr, take).await?;
        Ok(self.deliver(topic, addr, taken))
    }
}

fn size_of_messages(pulled: &Pulled) -> usize {
    pulled.messages.iter().map(|found| found.message.message.size()).sum()
}

fn rounded(wait: Duration, now: u64) -> Duration {
    let step = (millis(wait) / 3).clamp(1, WAIT_STEP);
    Duration::from_millis((now + millis(wait)).next_multiple_of(step) - now)
}

//! Looking inside queues, and acting on chosen messages, within the user's permissions.

use std::time::{Duration, Instant};

use super::Client;
use crate::api::inspect::{ActionResult, BrowseSource, Counted};
use crate::broker::auth::Right;
use crate::broker::rpc::browse::Search;
use crate::broker::rpc::remove::{Delete, MovedMessage, Transfer};
use crate::broker::rpc::selection::{BrowseQuery, Selection};
use crate::broker::sessions::ClientInfo;
use crate::broker::topology::QueueAddr;
use crate::types::error::{Error, ErrorKind, Resource, Result};
use crate::types::inspect::{Action, BrowsedMessage, MessageState, Page, SkipReason};
use crate::types::message::Draft;
use crate::types::message::Parts;
use crate::types::queue_config::QueueKind;

/// How many messages are removed each time the shard's lock is taken.
const MESSAGES_PER_LOCK: usize = 1000;
const ACTION_TIME: Duration = Duration::from_secs(1);

/// How many messages are listed at a time, to count or to choose them.
const PAGE_SIZE: usize = 1000;
/// Each resend waits for the disk.
const RESENDS_PER_PAGE: usize = 32;

/// Browsing, deleting and moving single messages, from [`Client::messages`].
pub struct Messages<'a> {
    pub(crate) client: &'a mut Client,
}

impl Client {
    pub fn messages(&mut self) -> Messages<'_> {
        Messages { client: self }
    }
}

impl Messages<'_> {
    /// Shows messages and changes nothing. Bodies are cut after `truncate` bytes.
    pub async fn browse(&self, source: BrowseSource<'_>, query: BrowseQuery, truncate: usize) -> Result<Page> {
        let delayed = matches!(source, BrowseSource::DelayedInTopic(_));
        self.client
            .broker
            .0
            .call(
                self.client.authorize(|_| self.find_holder(source, &query)).await?,
                Search { query, truncate, fixed_end: false, delayed },
            )
            .await
    }

    /// Counts the chosen messages for about a second. An action with the same query and the answer's `as_of` concerns
    /// no others.
    pub async fn count(&self, source: BrowseSource<'_>, mut query: BrowseQuery) -> Result<Counted> {
        if query.selection == Selection::default() && query.after.is_none() && query.last.is_none() {
            let page = self.browse(source, BrowseQuery { limit: 1, ..query }, 0).await?;
            return Ok(Counted { matched: page.total, scanned: page.total, next: None, as_of: page.as_of });
        }
        query.limit = PAGE_SIZE;
        let started = Instant::now();
        let mut counted = Counted::default();
        loop {
            let page = self.browse(source, query.clone(), 0).await?;
            counted.matched += page.messages.len() as u64;
            counted.scanned += page.scanned;
            if page.next.is_none() || started.elapsed() >= ACTION_TIME {
                return Ok(Counted { next: page.next, as_of: page.as_of, ..counted });
            }
            (query.after, query.as_of) = (page.next, Some(page.as_of));
        }
    }

    /// Deletes or moves messages for about a second, and returns once that is on the disk. Those that a consumer holds
    /// stay.
    pub async fn apply_action(
        &mut self,
        source: BrowseSource<'_>,
        mut query: BrowseQuery,
        action: &Action,
    ) -> Result<ActionResult> {
        self.client.flush();
        let addr = self.client.authorize(|_| self.find_holder(source, &query)).await?;
        if let BrowseSource::Queue(name) = source
            && self.client.vhost.read().queue_for(name, self.client.id)?.config.kind == QueueKind::Stream
        {
            if matches!(action, Action::Redrive) {
                return self.resend(name, addr, query).await;
            }
            let resource = Resource::in_vhost("stream", name, self.client.vhost());
            return Err(Error::Unsupported { resource, operation: "taking single messages out" });
        }
        let delayed = matches!(source, BrowseSource::DelayedInTopic(_));
        if let BrowseSource::DelayedInTopic(name) = source {
            // This needs the same permission as a recall.
            self.client.authorize(|it| it.require_queue(Right::Write, name)).await?;
            if !matches!(action, Action::Delete) {
                let resource = Resource::in_vhost("topic", name, self.client.vhost());
                return Err(Error::Unsupported { resource, operation: "moving delayed messages" });
            }
        }
        self.check_target(action).await?;
        let line = self.client.begin_deletion(action.audit_phrase(), source.name());
        let shared = self.client.broker.0.clone();
        let started = Instant::now();
        let limit = query.limit as u64;
        let truncate = if matches!(action, Action::Delete) { 0 } else { usize::MAX };
        let mut acted = ActionResult { next: query.after.clone(), ..ActionResult::default() };
        while acted.done < limit && started.elapsed() < ACTION_TIME {
            query.after = acted.next;
            query.limit = MESSAGES_PER_LOCK.min((limit - acted.done) as usize);
            let page = shared.call(addr, Search { query: query.clone(), truncate, fixed_end: true, delayed }).await?;
            acted.next = page.next;
            acted.scanned += page.scanned;
            let outcomes = match action {
                _ if page.messages.is_empty() => Vec::new(),
                Action::Delete => {
                    shared.call(addr, Delete(page.messages.iter().map(|it| it.message_ref).collect())).await?
                }
                _ => {
                    let mut items = Vec::new();
                    for found in &page.messages {
                        let mut packed = self.pack(found, action);
                        while self.client.await_answer().await {
                            packed = self.pack(found, action);
                        }
                        items.extend(packed.map_err(|why| acted.count(Err(why))));
                    }
                    shared.call(addr, Transfer { vhost: self.client.vhost.name.clone(), items }).await?
                }
            };
            for outcome in outcomes {
                acted.count(outcome);
            }
            if acted.next.is_none() {
                break;
            }
        }
        line.finish(Ok(acted), |acted| (acted.done > 0).then(|| action.audit_detail(acted.done)))
    }

    /// Sends a topic's dead letters back to their groups, for about a second. The topic keeps them.
    async fn resend(&self, topic: &str, addr: QueueAddr, mut query: BrowseQuery) -> Result<ActionResult> {
        let limit = query.limit as u64;
        let started = Instant::now();
        let mut acted = ActionResult { next: query.after.clone(), ..ActionResult::default() };
        while acted.done < limit && started.elapsed() < ACTION_TIME {
            (query.after, query.limit) = (acted.next, RESENDS_PER_PAGE.min((limit - acted.done) as usize));
            let search = Search { query: query.clone(), truncate: 0, fixed_end: true, delayed: false };
            let page = self.client.broker.0.call(addr, search).await?;
            (acted.next, acted.scanned) = (page.next, acted.scanned + page.scanned);
            for found in page.messages {
                if found.origin().is_none() {
                    acted.count(Err(SkipReason::NoOrigin));
                    continue;
                }
                acted.count(match self.client.topics().resend(topic, found.position().offset()).await {
                    Ok(()) => Ok(()),
                    Err(error) => Err(match error.kind() {
                        ErrorKind::NotFound | ErrorKind::Invalid => SkipReason::Unroutable,
                        ErrorKind::Forbidden => SkipReason::Forbidden,
                        _ => return Err(error),
                    }),
                });
            }
            if acted.next.is_none() {
                break;
            }
        }
        Ok(acted)
    }

    fn find_holder(&self, source: BrowseSource<'_>, query: &BrowseQuery) -> Result<QueueAddr> {
        let addr = self.locate(source)?;
        if query.as_of.as_ref().is_some_and(|as_of| as_of.queue != addr.key.id) {
            let kind = if matches!(source, BrowseSource::Delayed(_)) { "exchange" } else { "queue" };
            return Err(Error::Changed(Resource::in_vhost(kind, source.name(), self.client.vhost())));
        }
        Ok(addr)
    }

    fn locate(&self, source: BrowseSource<'_>) -> Result<QueueAddr> {
        match source {
            BrowseSource::Queue(name) | BrowseSource::DelayedInTopic(name) => {
                self.client.access().require_queue(Right::Read, name)?;
                Ok(self.client.vhost.read().queue_for(name, self.client.id)?.addr)
            }
            BrowseSource::Delayed(name) => {
                self.client.access().require_exchange(Right::Read, name)?;
                let delay_queue = self.client.vhost.read().exchange(name)?.delay_queue;
                let resource = Resource::exchange(name, self.client.vhost());
                delay_queue.ok_or(Error::WrongState { resource, state: "is not a delayed exchange" })
            }
        }
    }

    /// Refuses at once what would fail for every message.
    async fn check_target(&mut self, action: &Action) -> Result<()> {
        let environment = &self.client.broker.0.environment;
        let (exchange, routing_key) = match action {
            Action::Delete => return Ok(()),
            Action::Redrive => ("", &None),
            Action::MoveToQueue { routing_key, .. } => ("", routing_key),
            Action::MoveToExchange { exchange, routing_key } => (exchange.as_str(), routing_key),
        };
        self.client.authorize(|it| it.require_exchange(Right::Write, exchange)).await?;
        if let Action::MoveToQueue { queue, .. } = action {
            self.client.vhost.read().queue(queue)?;
        }
        let probe = Draft::new(exchange.as_bytes(), routing_key.as_deref().unwrap_or_default().as_bytes(), b"");
        probe.to_message()?;
        self.client.publisher.count_queues(&self.client.broker.0, &self.client.vhost, &probe)?;
        if environment.health.disk_is_low() {
            let resource = Resource::global("vhost", self.client.vhost());
            return Err(Error::WrongState { resource, state: "cannot move messages while disk space is low" });
        }
        Ok(())
    }

    fn pack(&mut self, found: &BrowsedMessage, action: &Action) -> Result<MovedMessage, SkipReason> {
        if found.state == MessageState::Damaged {
            return Err(SkipReason::Damaged);
        }
        let parts = found.message.parts();
        let death = found.death();
        let (exchange, routing_key, queue) = match action {
            Action::MoveToQueue { queue, routing_key } => (None, routing_key.as_ref(), Some(queue)),
            Action::MoveToExchange { exchange, routing_key } => (Some(exchange), routing_key.as_ref(), None),
            Action::Redrive | Action::Delete => {
                let death = death.as_ref().ok_or(SkipReason::NoOrigin)?;
                (Some(&death.exchange), death.routing_keys.first(), Some(&death.queue))
            }
        };
        let mut annotations = parts.annotations();
        if let Some(annotations) = &mut annotations {
            annotations.revive();
            if queue.is_none() {
                annotations.extra_keys.clear();
            }
        }
        let mut draft = parts.to_draft(annotations.as_ref());
        draft.exchange = exchange.map_or(draft.exchange, String::as_bytes);
        draft.routing_key = routing_key.map_or(draft.routing_key, String::as_bytes);
        if queue.is_none() && (self.client.must_ask(&draft) || self.client.require_publish(&draft).is_err()) {
            return Err(SkipReason::Forbidden);
        }
        Ok(MovedMessage {
            message_ref: found.message_ref,
            message: draft.to_message().map_err(|_| SkipReason::Refused)?,
            queue: queue.cloned(),
        })
    }

    /// Moves the messages that are `wanted` and that no consumer holds. Each keeps its exchange and routing key.
    /// `wanted` is not shown their bodies.
    pub async fn move_where(&mut self, from: &str, to: &str, wanted: impl Fn(&Parts<'_>) -> bool) -> Result<()> {
        self.client.authorize(|it| it.require_queue(Right::Read, from)).await?;
        self.client.authorize(|it| it.require_queue(Right::Write, to)).await?;
        // The user need not be one who may publish to the default exchange.
        let info = ClientInfo { per_request: true, client_id: None, ..(*self.client.session.info).clone() };
        let mut mover = self.client.broker.open_internal(self.client.vhost(), info)?;
        let action = Action::MoveToQueue { queue: to.to_owned(), routing_key: None };
        let mut listing = BrowseQuery { limit: PAGE_SIZE, ..BrowseQuery::default() };
        loop {
            let page = mover.messages().browse(BrowseSource::Queue(from), listing.clone(), 0).await?;
            let chosen = page.messages.iter().filter(|found| wanted(&found.message.parts()));
            let positions: Vec<_> = chosen.map(|found| found.position()).collect();
            let mut is_moving = !positions.is_empty();
            let mut moving = BrowseQuery { limit: PAGE_SIZE, ..BrowseQuery::default() };
            moving.selection.positions = Some(positions);
            while is_moving {
                moving.after =
                    mover.messages().apply_action(BrowseSource::Queue(from), moving.clone(), &action).await?.next;
                is_moving = moving.after.is_some();
            }
            listing.after = page.next;
            if listing.after.is_none() {
                return Ok(());
            }
        }
    }
}

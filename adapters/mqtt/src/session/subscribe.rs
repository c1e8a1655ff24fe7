//! Adding and removing subscriptions.

use super::reserved::is_system_filter;
use super::{Row, Session};
use crate::codec::Qos;
use crate::codec::subscribe::{Options, SubscribeFilter};
use crate::fault::{Fault, Reason, Result};
use crate::statistics::Feed;
use crate::topic::Filter;

pub(super) const MAX_SUBSCRIPTIONS: usize = 50_000;
const MAX_SHARED_SUBSCRIPTIONS: usize = 1000;

fn quota(limit: usize, what: &str) -> Fault {
    Fault::new(Reason::QuotaExceeded, format!("a session may have at most {limit} {what}"))
}

impl Session {
    /// Call [`Self::commit`] before telling the client.
    pub(crate) async fn subscribe(&mut self, wanted: &SubscribeFilter) -> Result<()> {
        if self.replays.len() >= MAX_SUBSCRIPTIONS {
            return Err(quota(MAX_SUBSCRIPTIONS, "subscriptions that wait for retained messages"));
        }
        if self.consumer.is_none() && !self.is_stored && !Filter::parse(&wanted.filter)?.1 {
            self.declare_queue().await?;
            self.consume_queue().await?;
        }
        let added = self.add_subscription(&wanted.filter, wanted.options).await?;
        self.store(Row::Subscription(&wanted.filter), &wanted.options)?;
        match added {
            Some((filter, true)) if wanted.retained_if_new => self.start_replay(filter).await,
            Some((filter, false)) if wanted.retained_again => self.start_replay(filter).await,
            _ => Ok(()),
        }
    }

    /// Unless the subscription is shared, returns its filter and whether it is new.
    pub(super) async fn add_subscription(&mut self, text: &str, options: Options) -> Result<Option<(Filter, bool)>> {
        let (filter, is_shared) = Filter::parse(text)?;
        if is_shared {
            match self.shared_subscriptions.iter().position(|member| *member.text == *text) {
                Some(index) => self.shared_subscriptions[index].options = options,
                None if self.shared_subscriptions.len() >= MAX_SHARED_SUBSCRIPTIONS => {
                    return Err(quota(MAX_SHARED_SUBSCRIPTIONS, "shared subscriptions"));
                }
                None => self.join_shared(text, filter, options).await?,
            }
            return Ok(None);
        }
        let is_new = self.subscriptions.get(&filter).is_none();
        if is_new && self.subscriptions.len() >= MAX_SUBSCRIPTIONS {
            return Err(quota(MAX_SUBSCRIPTIONS, "subscriptions"));
        }
        if self.is_queue_limited && options.qos != Qos::Zero {
            self.is_queue_limited = false;
            self.update_queue().await?;
        }
        self.client.bind(filter.binding(&self.queue)).await?;
        if options.qos == Qos::Zero && self.subscriptions.get(&filter).is_some_and(|old| old.qos != Qos::Zero) {
            self.note_lowered_subscription()?;
        }
        self.subscriptions.insert(filter.clone(), options);
        if let Some(statistics) = self.adapter.statistics.as_ref().filter(|_| is_system_filter(&filter)) {
            self.feed.get_or_insert_with(|| Feed::new(statistics));
        }
        self.uses_no_local |= options.no_local;
        Ok(Some((filter, is_new)))
    }

    /// Returns whether there was such a subscription. Call [`Self::commit`] before telling the client.
    pub(crate) async fn unsubscribe(&mut self, text: &str) -> Result<bool> {
        let (filter, is_shared) = Filter::parse(text)?;
        if is_shared {
            let found = self.shared_subscriptions.iter().position(|member| *member.text == *text);
            let Some(index) = found else { return Ok(false) };
            self.client.unsubscribe(self.shared_subscriptions.swap_remove(index).consumer);
            self.erase(Row::Subscription(text))?;
            self.leave_shared(text, None).await?;
        } else if let Some(options) = self.subscriptions.get(&filter) {
            if options.qos != Qos::Zero {
                self.note_lowered_subscription()?;
            }
            self.client.unbind(filter.binding(&self.queue)).await?;
            self.subscriptions.remove(&filter);
            self.feed.take_if(|_| !self.subscriptions.any_starts_with(b"$SYS"));
            self.erase(Row::Subscription(text))?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Waits until the changes to a stored session are on the disk.
    pub(crate) async fn commit(&mut self) -> Result<()> {
        if self.is_stored {
            self.client.sync().await?;
        }
        Ok(())
    }
}

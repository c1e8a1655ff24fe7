//! Adding and removing subscriptions.

use super::{Row, Session};
use crate::codec::Qos;
use crate::codec::subscribe::{Options, Wish};
use crate::fault::{Fault, Reason, Result};
use crate::topic::Filter;

pub(super) const MAX_SUBSCRIPTIONS: usize = 50_000;
const MAX_MEMBERSHIPS: usize = 1000;

fn quota(limit: usize, what: &str) -> Fault {
    Fault::new(Reason::QuotaExceeded, format!("a session may have at most {limit} {what}"))
}

impl Session {
    /// Call [`Self::commit`] before telling the client.
    pub(crate) async fn subscribe(&mut self, wish: &Wish) -> Result<()> {
        if self.replays.len() >= MAX_SUBSCRIPTIONS {
            return Err(quota(MAX_SUBSCRIPTIONS, "subscriptions that wait for retained messages"));
        }
        if self.consumer.is_none() && !self.is_stored && !Filter::parse(&wish.filter)?.1 {
            self.declare_queue().await?;
            self.consume_queue().await?;
        }
        let added = self.add_subscription(&wish.filter, wish.options).await?;
        self.store(Row::Subscription(&wish.filter), &wish.options)?;
        match added {
            Some((filter, true)) if wish.retained_if_new => self.start_replay(filter).await,
            Some((filter, false)) if wish.retained_again => self.start_replay(filter).await,
            _ => Ok(()),
        }
    }

    /// Unless it is shared, returns its filter and whether it is new.
    pub(super) async fn add_subscription(&mut self, text: &str, options: Options) -> Result<Option<(Filter, bool)>> {
        let (filter, is_shared) = Filter::parse(text)?;
        if is_shared {
            match self.memberships.iter().position(|membership| *membership.text == *text) {
                Some(index) => self.memberships[index].options = options,
                None if self.memberships.len() >= MAX_MEMBERSHIPS => {
                    return Err(quota(MAX_MEMBERSHIPS, "shared subscriptions"));
                }
                None => self.join_group(text, filter, options).await?,
            }
            return Ok(None);
        }
        let is_new = self.subscriptions.get(&filter).is_none();
        if is_new && self.subscriptions.len() >= MAX_SUBSCRIPTIONS {
            return Err(quota(MAX_SUBSCRIPTIONS, "subscriptions"));
        }
        if self.sheds && options.qos != Qos::Zero {
            self.sheds = false;
            self.amend_queue().await?;
        }
        self.client.bind(filter.binding(&self.queue)).await?;
        if options.qos == Qos::Zero && self.subscriptions.get(&filter).is_some_and(|old| old.qos != Qos::Zero) {
            self.note_lowered_subscription()?;
        }
        self.subscriptions.insert(filter.clone(), options);
        self.avoids_own |= options.no_local;
        Ok(Some((filter, is_new)))
    }

    /// Returns whether there was such a subscription. Call [`Self::commit`] before telling the client.
    pub(crate) async fn unsubscribe(&mut self, text: &str) -> Result<bool> {
        let (filter, is_shared) = Filter::parse(text)?;
        if is_shared {
            let found = self.memberships.iter().position(|membership| *membership.text == *text);
            let Some(index) = found else { return Ok(false) };
            self.client.unsubscribe(self.memberships.swap_remove(index).consumer);
            self.erase(Row::Subscription(text))?;
            self.review_group(text, None).await?;
        } else if let Some(options) = self.subscriptions.get(&filter) {
            if options.qos != Qos::Zero {
                self.note_lowered_subscription()?;
            }
            self.client.unbind(filter.binding(&self.queue)).await?;
            self.subscriptions.remove(&filter);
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

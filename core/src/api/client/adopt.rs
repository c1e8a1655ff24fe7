//! What an adapter needs to take over a queue that it has not made, such as an imported one.

use std::sync::Arc;

use super::Client;
use crate::api::inspect::BrowseSource;
use crate::broker::auth::Right;
use crate::broker::rpc::selection::BrowseQuery;
use crate::broker::sessions::ClientInfo;
use crate::types::error::Result;
use crate::types::inspect::Action;
use crate::types::message::Parts;
use crate::types::spec::{Binding, Destination, QueueSpec};

const PAGE_SIZE: usize = 1000;

impl Client {
    /// How the queue was declared.
    pub fn queue_spec(&self, queue: &str) -> Result<Arc<QueueSpec>> {
        Ok(self.vhost.read().queue_for(queue, self.id)?.spec.clone())
    }

    pub fn bindings_to(&self, queue: &str) -> Result<Vec<Arc<Binding>>> {
        self.broker.admin().bindings_to(self.vhost(), &Destination::Queue(queue.to_owned()))
    }

    /// Moves the messages that are `wanted` and that no consumer holds. Each keeps its exchange and routing key.
    /// `wanted` is not shown their bodies.
    pub async fn move_messages(&mut self, from: &str, to: &str, wanted: impl Fn(&Parts<'_>) -> bool) -> Result<()> {
        self.require_queue(Right::Read, from)?;
        self.require_queue(Right::Write, to)?;
        // The user need not be one who may publish to the default exchange.
        let info = ClientInfo { per_request: true, client_id: None, ..(*self.session.info).clone() };
        let mut mover = self.broker.open_internal(self.vhost(), info)?;
        let action = Action::MoveToQueue { queue: to.to_owned(), routing_key: None };
        let mut listing = BrowseQuery { limit: PAGE_SIZE, ..BrowseQuery::default() };
        loop {
            let page = mover.browse(BrowseSource::Queue(from), listing.clone(), 0).await?;
            let chosen = page.messages.iter().filter(|found| wanted(&found.message.parts()));
            let positions: Vec<_> = chosen.map(|found| found.position()).collect();
            let mut is_moving = !positions.is_empty();
            let mut moving = BrowseQuery { limit: PAGE_SIZE, ..BrowseQuery::default() };
            moving.selection.positions = Some(positions);
            while is_moving {
                moving.after = mover.apply_action(BrowseSource::Queue(from), moving.clone(), &action).await?.next;
                is_moving = moving.after.is_some();
            }
            listing.after = page.next;
            if listing.after.is_none() {
                return Ok(());
            }
        }
    }
}

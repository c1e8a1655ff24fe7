//! What clients ask of a vhost's topology, as plain data, so that every node of a cluster can carry it out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Binding, Change, Declarer, DeleteIf, ExchangeSpec, Place, QueueSpec, Vhost};
use crate::broker::Shared;
use crate::cluster::{Op, Outcome};
use crate::error::Result;
use crate::message::Table;
use crate::shard::{ClientId, QueueId};

/// Stored by position: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    DeclareExchange(ExchangeSpec),
    DeleteExchange {
        name: String,
        if_unused: bool,
    },
    DeclareQueue(QueueSpec, Declarer),
    AmendQueue {
        name: String,
        arguments: Table,
        client: ClientId,
    },
    DeleteQueue {
        name: String,
        only_if: DeleteIf,
        client: ClientId,
    },
    /// Unless the name has since gone to another queue.
    DeleteDeserted {
        name: Arc<str>,
        id: QueueId,
    },
    DeleteOwned {
        name: String,
        client: ClientId,
    },
    Bind(Binding, ClientId),
    Unbind(Binding, ClientId),
}

/// Each request fills in what it has to tell.
#[derive(Default)]
pub(crate) struct Answer {
    pub is_new: bool,
    pub place: Option<Place>,
    /// In a deleted queue.
    pub ready: u64,
}

impl Change<'_> {
    pub(crate) fn carry_out(&mut self, request: Request) -> Result<Answer> {
        self.check_not_deleted()?;
        let mut answer = Answer::default();
        match request {
            Request::DeclareExchange(spec) => answer.is_new = self.declare_exchange(spec)?,
            Request::DeleteExchange { name, if_unused } => self.delete_exchange(&name, if_unused)?,
            Request::DeclareQueue(spec, by) => {
                let (place, is_new) = self.declare_queue(spec, by)?;
                (answer.place, answer.is_new) = (Some(place), is_new);
            }
            Request::AmendQueue { name, arguments, client } => self.amend_queue(&name, arguments, client)?,
            Request::DeleteQueue { name, only_if, client } => {
                answer.ready = self.delete_queue(&name, only_if, client)?
            }
            Request::DeleteDeserted { name, id } => {
                if self.queues.get(&name).is_some_and(|queue| queue.place.key.id == id) {
                    self.remove_queue(&name);
                }
            }
            Request::DeleteOwned { name, client } => self.delete_owned(&name, client),
            Request::Bind(binding, client) => answer.is_new = self.bind(binding, client)?,
            Request::Unbind(binding, client) => self.unbind(binding, client)?,
        }
        Ok(answer)
    }
}

impl Shared {
    /// Returns once the change is on the disk, and in a cluster once it holds on every node that serves clients.
    pub(crate) async fn request(&self, vhost: &Vhost, request: Request, tenure: Option<u64>) -> Result<Answer> {
        let Some(cluster) = self.shards.cluster() else {
            let (answer, is_durable) = vhost.change(&self.shards, |change| change.carry_out(request));
            if is_durable && answer.is_ok() {
                self.shards.catalog_synced().await?;
            }
            return answer;
        };
        vhost.read().check_not_deleted()?;
        match Box::pin(cluster.propose(Op::Topology { vhost: vhost.name.clone(), request, tenure })).await? {
            Outcome::Topology(answer) => Ok(answer),
            _ => Ok(Answer::default()),
        }
    }

    pub(crate) fn request_and_forget(&self, vhost: &Vhost, request: Request) {
        match self.shards.cluster() {
            None => drop(vhost.change(&self.shards, |change| change.carry_out(request))),
            Some(cluster) => {
                cluster.propose_and_forget(Op::Topology { vhost: vhost.name.clone(), request, tenure: None })
            }
        }
    }
}

//! Choosing the one active consumer among those of a stream that have the same name, on all nodes.
//!
//! Each connection lists its candidates in the group. All see the same order, and so choose the same one. That one
//! claims the turn once nobody has it, and begins only if it then sees no other claim, so two are never active.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::api::client::Client;
use crate::broker::Broker;
use crate::broker::auth::Right;
use crate::broker::members::rpc::ListMembers;
use crate::broker::members::{Inbox, Member, Notice, Role};
use crate::types::codec;
use crate::types::error::{Error, Result};
use crate::types::ids::ClientId;
use crate::types::names::MAX_NAME_LEN;

/// The single active consumers of one connection, each under a number of the caller's. Dropping it ends them all.
pub struct SingleActive {
    broker: Broker,
    inbox: Arc<Inbox>,
    groups: BTreeMap<Arc<str>, Group>,
    changed: BTreeSet<Arc<str>>,
    joined: u64,
}

/// What a consumer is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Begin,
    /// It keeps its turn until [`SingleActive::stopped`], so that it can store its offset first.
    Stop,
}

#[derive(Default)]
struct Group {
    /// The stream's place in its super stream, which spreads the partitions over the consumers.
    partition: usize,
    candidates: Vec<Candidate>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Candidate {
    /// When it joined, its connection, and a count that tells it from the connection's others.
    seniority: (u64, ClientId, u64),
    number: u32,
    has_turn: bool,
    is_stopping: bool,
}

impl Client {
    /// Its news wakes [`Self::poll_events`].
    pub fn single_active(&self) -> SingleActive {
        let inbox = Arc::new(Inbox { session: self.shared_session(), notices: Default::default() });
        SingleActive {
            broker: self.broker().clone(),
            inbox,
            groups: BTreeMap::new(),
            changed: BTreeSet::new(),
            joined: 0,
        }
    }
}

impl SingleActive {
    /// Adds a consumer, which waits for [`Activity::Begin`].
    pub fn join(
        &mut self,
        client: &Client,
        number: u32,
        stream: &str,
        name: &str,
        super_stream: Option<&str>,
    ) -> Result<()> {
        if !(1..=MAX_NAME_LEN).contains(&name.len()) {
            return Err(Error::invalid(
                "name",
                format!("a single active consumer needs one of 1 to {MAX_NAME_LEN} bytes"),
            ));
        }
        let key: Arc<str> = format!("{}/{name}", client.find_stream(stream, Some(Right::Read))?.key.id).into();
        let partitions = super_stream.and_then(|name| client.vhost_state().read().partitions_of(name).ok());
        let group = self.groups.entry(key.clone()).or_default();
        group.partition = partitions.and_then(|all| all.iter().position(|it| it.stream == stream)).unwrap_or(0);
        self.joined += 1;
        let seniority = (self.broker.date(), self.inbox.session.id, self.joined);
        group.candidates.push(Candidate { seniority, number, has_turn: false, is_stopping: false });
        self.publish(&key);
        self.changed.insert(key);
        Ok(())
    }

    pub fn leave(&mut self, number: u32) {
        self.change(number, |candidates, index| _ = candidates.remove(index));
    }

    /// Passes on the turn of a consumer that was told to [stop](Activity::Stop).
    pub fn stopped(&mut self, number: u32) {
        self.change(number, |all, index| all[index] = Candidate { has_turn: false, is_stopping: false, ..all[index] });
    }

    fn change(&mut self, number: u32, change: impl FnOnce(&mut Vec<Candidate>, usize)) {
        let found = self.groups.iter_mut().find_map(|(key, group)| {
            Some((key.clone(), group.candidates.iter().position(|it| it.number == number)?, group))
        });
        if let Some((key, index, group)) = found {
            change(&mut group.candidates, index);
            self.publish(&key);
        }
    }

    /// Whether [`Self::review`] has anything to look at.
    pub fn has_news(&self) -> bool {
        !self.changed.is_empty() || !self.inbox.notices.lock().is_empty()
    }

    /// Adds what the consumers of changed groups are to do. It fails while a running node does not answer, and can then
    /// be tried again.
    pub async fn review(&mut self, out: &mut Vec<(u32, Activity)>) -> Result<()> {
        let notices = std::mem::take(&mut *self.inbox.notices.lock());
        self.changed.extend(notices.into_iter().filter_map(|notice| match notice {
            Notice::GroupChanged(key) => Some(key),
            _ => None,
        }));
        while let Some(key) = self.changed.first().cloned() {
            out.extend(self.review_group(&key).await?);
            self.changed.remove(&key);
        }
        Ok(())
    }

    async fn review_group(&mut self, key: &Arc<str>) -> Result<Option<(u32, Activity)>> {
        let all = self.candidates(key).await?;
        let Some(group) = self.groups.get_mut(key).filter(|_| !all.is_empty()) else { return Ok(None) };
        let chosen = all[group.partition % all.len()].seniority;
        if let Some(holder) = group.candidates.iter_mut().find(|it| it.has_turn) {
            let must_stop = holder.seniority != chosen && !holder.is_stopping;
            holder.is_stopping |= must_stop;
            return Ok(must_stop.then_some((holder.number, Activity::Stop)));
        }
        let own = group.candidates.iter_mut().find(|it| it.seniority == chosen);
        let Some(claimant) = own.filter(|_| all.iter().all(|it| !it.has_turn)) else { return Ok(None) };
        claimant.has_turn = true;
        let number = claimant.number;
        self.publish(key);
        let claims = self.candidates(key).await.map(|all| all.iter().filter(|it| it.has_turn).count());
        if !matches!(claims, Ok(1)) {
            self.stopped(number);
        }
        Ok((claims? == 1).then_some((number, Activity::Begin)))
    }

    /// Those of all nodes, the oldest first.
    async fn candidates(&self, key: &Arc<str>) -> Result<Vec<Candidate>> {
        let vhost = self.inbox.session.vhost.name.clone();
        let survey =
            self.broker.0.ask_all(ListMembers { vhost, role: Role::SingleActive, group: Some(key.clone()) }).await;
        survey.require_all_nodes()?;
        let of_member = |member: &Member| codec::decode::<Vec<Candidate>>(&member.details).unwrap_or_default();
        let mut all: Vec<_> = survey.found.iter().flat_map(|(_, member)| of_member(member)).collect();
        all.sort_unstable_by_key(|candidate| candidate.seniority);
        Ok(all)
    }

    fn publish(&mut self, key: &Arc<str>) {
        let (members, session) = (&self.broker.0.members, &self.inbox.session);
        let Some(group) = self.groups.get(key).filter(|group| !group.candidates.is_empty()) else {
            self.groups.remove(key);
            return members.leave(session, Role::SingleActive, key.clone());
        };
        let member = Member {
            role: Role::SingleActive,
            group: key.clone(),
            name: "".into(),
            user: session.identity.user().into(),
            address: session.info.peer.address,
            topics: Vec::new(),
            details: codec::encode(&group.candidates).into(),
        };
        members.join(&self.inbox, Arc::new(member));
    }
}

impl Drop for SingleActive {
    fn drop(&mut self) {
        for key in self.groups.keys() {
            self.broker.0.members.leave(&self.inbox.session, Role::SingleActive, key.clone());
        }
    }
}

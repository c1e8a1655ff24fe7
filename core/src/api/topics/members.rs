//! Joining producer and consumer groups, and finding and asking their members on any node.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use super::Topics;
use crate::api::client::Client;
use crate::broker::Broker;
use crate::broker::auth::Right;
use crate::broker::members::rpc::{AskMember, ListMembers};
use crate::broker::members::{Inbox, Member, Notice, Role};
use crate::broker::topics::check_group;
use crate::types::error::{Error, Resource, Result};
use crate::types::names::MAX_NAME_LEN;

/// How many groups one connection may be in.
const MAX_GROUPS: usize = 10_000;

/// The groups that one connection is in. Dropping it leaves them all.
pub struct Roster {
    broker: Broker,
    inbox: Arc<Inbox>,
    groups: BTreeSet<(Role, Arc<str>)>,
}

impl Client {
    /// Its notices wake [`Self::poll_events`].
    pub fn roster(&self) -> Roster {
        let inbox = Arc::new(Inbox { session: self.shared_session(), notices: Default::default() });
        Roster { broker: self.broker().clone(), inbox, groups: BTreeSet::new() }
    }
}

impl Roster {
    /// Joins a group, or changes what the group knows of this member. The topics that the user may not read are left out.
    pub fn join(&mut self, role: Role, group: &str, name: &str, mut topics: Vec<String>, details: Bytes) -> Result<()> {
        let session = &self.inbox.session;
        let group: Arc<str> = check_group(group)?.into();
        if name.len() > MAX_NAME_LEN {
            return Err(Error::TooLong { what: "a member's name", limit: MAX_NAME_LEN });
        }
        if self.groups.len() >= MAX_GROUPS && !self.is_in(role, &group) {
            let resource = Resource::global("connection", &session.name());
            return Err(Error::LimitReached { what: "group", limit: MAX_GROUPS as u64, resource });
        }
        topics.retain(|topic| session.is_known_to_allow(Right::Read, topic));
        topics.sort_unstable();
        let (user, address) = (session.identity.user().into(), session.info.peer.address);
        self.groups.insert((role, group.clone()));
        let member = Member { role, group, name: name.into(), user, address, topics, details };
        self.broker.0.members.join(&self.inbox, Arc::new(member));
        Ok(())
    }

    pub fn is_in(&self, role: Role, group: &str) -> bool {
        self.groups.contains(&(role, group.into()))
    }

    pub fn leave(&mut self, role: Role, group: &str) {
        if let Some((role, group)) = self.groups.take(&(role, group.into())) {
            self.broker.0.members.leave(&self.inbox.session, role, group);
        }
    }

    pub fn next_notice(&mut self) -> Option<Notice> {
        self.inbox.notices.lock().pop_front()
    }
}

impl Drop for Roster {
    fn drop(&mut self) {
        for (role, group) in std::mem::take(&mut self.groups) {
            self.broker.0.members.leave(&self.inbox.session, role, group);
        }
    }
}

impl Topics<'_> {
    /// The members of one group or of all, on all nodes. It fails while a running node does not answer, since a list that
    /// lacked its members would give their partitions to others.
    ///
    /// A user sees their own members, the consumers of topics that they may read, and as an operator all.
    pub async fn members(self, role: Role, group: Option<&str>) -> Result<Vec<Arc<Member>>> {
        let list = ListMembers { vhost: self.client.vhost().into(), role, group: group.map(Arc::from) };
        let survey = self.client.broker().0.ask_all(list).await;
        survey.require_all_nodes()?;
        let is_operator =
            self.client.session().identity.tags().iter().any(|tag| matches!(&**tag, "administrator" | "monitoring"));
        let is_visible = |member: &Arc<Member>| {
            is_operator
                || *member.user == *self.client.user()
                || member.topics.iter().any(|topic| self.client.access().may_read(topic))
        };
        Ok(survey.found.into_iter().map(|(_, member)| member).filter(is_visible).collect())
    }

    /// Puts a [`Question`](super::Question) to a member, and returns its answer. For another user's member it takes the
    /// permission to configure all topics of that member.
    pub async fn ask_member(self, member: &Member, request: Bytes) -> Result<Bytes> {
        if *member.user != *self.client.user() {
            let unnamed = member.topics.is_empty().then_some("");
            for topic in member.topics.iter().map(String::as_str).chain(unnamed) {
                self.client.authorize(|it| it.require_queue(Right::Configure, topic)).await?;
            }
        }
        self.ask(&member.name, Some(member.user.clone()), request).await
    }

    /// Like [`Self::ask_member`], for a reply to whichever connection has this name. It takes the permission to write to
    /// `topic`, which need not exist.
    pub async fn reply_to(self, name: &str, topic: &str, request: Bytes) -> Result<Bytes> {
        self.client.authorize(|it| it.require_queue(Right::Write, topic)).await?;
        self.ask(name, None, request).await
    }

    async fn ask(self, name: &str, user: Option<Arc<str>>, request: Bytes) -> Result<Bytes> {
        let shared = &self.client.broker().0;
        let ask = AskMember { vhost: self.client.vhost().into(), name: name.into(), user, request };
        let answer = match shared.ask(shared.own_node(), ask.clone()).await?.pop() {
            Some(answer) => Some(answer),
            None => shared.ask_all(ask).await.into_first()?.map(|(_, answer)| answer),
        };
        let answer = answer.ok_or_else(|| Error::NotFound(Resource::in_vhost("client", name, self.client.vhost())))?;
        answer.ok_or_else(|| Error::Unavailable(format!("client '{name}' has not answered")))
    }
}

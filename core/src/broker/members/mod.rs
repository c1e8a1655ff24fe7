//! Who is in which producer or consumer group, for protocols whose clients share a group's partitions out themselves.
//!
//! A node knows only its own members, and asks the others for theirs. So a member goes with its connection, or with its
//! node's session.

pub(crate) mod rpc;
mod watch;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_channel::oneshot;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

pub(super) use self::watch::{keep_announcing, keep_checking};
use super::sessions::ClientSession;
use crate::shard::PRODUCER_GROUP;
use crate::types::ids::{ClientId, KeyHash};
use crate::types::message::value::Value;

/// How many notices may wait for one connection. Further questions are not put, and checks come again later.
const MAX_NOTICES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Producer,
    Consumer,
    /// One of the consumers of a stream that have the same name, of which one is active.
    SingleActive,
}

/// The roles whose members are told when their group changes.
const CONSUMING: [Role; 2] = [Role::Consumer, Role::SingleActive];

/// One connection's place in one group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Member {
    pub role: Role,
    pub group: Arc<str>,
    /// The client's own name for itself.
    pub name: Arc<str>,
    pub user: Arc<str>,
    pub address: SocketAddr,
    /// The topics that it consumes and may read, sorted.
    pub topics: Vec<String>,
    /// What else its adapter knows of it.
    pub details: Bytes,
}

/// What the broker has to tell a connection that is in a group.
#[derive(Debug)]
#[non_exhaustive]
pub enum Notice {
    /// A member has joined or left this consumer group.
    GroupChanged(Arc<str>),
    /// The topic has questions for this producer group.
    ChecksDue {
        topic: Arc<str>,
        group: Arc<str>,
    },
    Question(Question),
}

/// What another connection of the same protocol asks of this one. Dropping it gives no answer.
#[derive(Debug)]
pub struct Question {
    pub request: Bytes,
    answer: oneshot::Sender<Bytes>,
}

impl Question {
    pub fn answer(self, answer: Bytes) {
        let _ = self.answer.send(answer);
    }

    /// Whether the other connection has stopped waiting.
    pub fn is_abandoned(&self) -> bool {
        self.answer.is_canceled()
    }
}

/// A vhost, and a name in it.
type Named = (Arc<str>, Arc<str>);

#[derive(Default)]
pub(crate) struct Members {
    registry: Mutex<Registry>,
    /// Wakes the task that tells all nodes of changed groups.
    has_changes: Notify,
}

type Connections<T> = BTreeMap<ClientId, (Arc<Inbox>, T)>;

#[derive(Default)]
struct Registry {
    groups: BTreeMap<(Role, Named), Connections<Arc<Member>>>,
    /// The connections with each name, and in how many groups they have it.
    names: BTreeMap<Named, Connections<usize>>,
    /// The consumer groups whose change is not announced yet.
    changed: BTreeSet<Named>,
}

pub(crate) struct Inbox {
    pub session: Arc<ClientSession>,
    pub notices: Mutex<VecDeque<Notice>>,
}

/// The key of the half messages about which only this group is asked.
pub(crate) fn hash_of_producer_group(group: &str) -> KeyHash {
    Value::from(group).into_order_key() | PRODUCER_GROUP
}

impl Inbox {
    fn push(&self, notice: Notice) {
        let mut notices = self.notices.lock();
        let has_room = notices.len() < MAX_NOTICES;
        let is_wanted = match &notice {
            Notice::GroupChanged(new) => {
                !notices.iter().any(|it| matches!(it, Notice::GroupChanged(old) if old == new))
            }
            _ => has_room,
        };
        if is_wanted {
            notices.push_back(notice);
            drop(notices);
            self.session.mailbox.notify_now();
        }
    }
}

impl Members {
    /// Adds a member, or replaces what was known of it.
    pub(crate) fn join(&self, inbox: &Arc<Inbox>, member: Arc<Member>) {
        let (vhost, id) = (&inbox.session.vhost.name, inbox.session.id);
        let group = (vhost.clone(), member.group.clone());
        let registry = &mut *self.registry.lock();
        let names = registry.names.entry((vhost.clone(), member.name.clone())).or_default();
        names.entry(id).or_insert_with(|| (inbox.clone(), 0)).1 += 1;
        let members = registry.groups.entry((member.role, group.clone())).or_default();
        let earlier = members.insert(id, (inbox.clone(), member.clone())).map(|(_, earlier)| earlier);
        let is_same = member.role == Role::Consumer
            && earlier.as_ref().is_some_and(|it| (&it.name, &it.topics) == (&member.name, &member.topics));
        if let Some(earlier) = earlier {
            registry.forget_name((vhost.clone(), earlier.name.clone()), id);
        }
        if member.role != Role::Producer && !is_same {
            registry.changed.insert(group);
            self.has_changes.notify_one();
        }
    }

    pub(crate) fn leave(&self, session: &ClientSession, role: Role, group: Arc<str>) {
        let key = (role, (session.vhost.name.clone(), group));
        let registry = &mut *self.registry.lock();
        let Some(members) = registry.groups.get_mut(&key) else { return };
        let Some((_, member)) = members.remove(&session.id) else { return };
        if members.is_empty() {
            registry.groups.remove(&key);
        }
        registry.forget_name((session.vhost.name.clone(), member.name.clone()), session.id);
        if role != Role::Producer {
            registry.changed.insert(key.1);
            self.has_changes.notify_one();
        }
    }

    fn inboxes_of(&self, role: Role, group: Named) -> Vec<Arc<Inbox>> {
        let registry = self.registry.lock();
        registry
            .groups
            .get(&(role, group))
            .into_iter()
            .flat_map(BTreeMap::values)
            .map(|(inbox, _)| inbox.clone())
            .collect()
    }

    fn groups(&self, role: Role) -> Vec<Named> {
        self.registry.lock().groups.keys().filter(|key| key.0 == role).map(|key| key.1.clone()).collect()
    }

    fn tell_of_change(&self, group: Named) {
        for inbox in CONSUMING.into_iter().flat_map(|role| self.inboxes_of(role, group.clone())) {
            inbox.push(Notice::GroupChanged(group.1.clone()));
        }
    }
}

impl Registry {
    fn forget_name(&mut self, name: Named, id: ClientId) {
        let Some(connections) = self.names.get_mut(&name) else { return };
        if let Some((_, groups)) = connections.get_mut(&id) {
            *groups -= 1;
        }
        connections.retain(|_, (_, groups)| *groups > 0);
        if connections.is_empty() {
            self.names.remove(&name);
        }
    }
}

//! What a node is asked about its members.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_channel::oneshot;
use serde::{Deserialize, Serialize};

use super::{Member, Named, Notice, Question, Role};
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::types::error::Result;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Lists the members of one group of a vhost, or of all.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListMembers {
    pub vhost: Arc<str>,
    pub role: Role,
    pub group: Option<Arc<str>>,
}

impl ShardRpc for ListMembers {
    type Response = Vec<Arc<Member>>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let registry = at.shared.members.registry.lock();
        let from = (self.role, (self.vhost.clone(), self.group.clone().unwrap_or_default()));
        let groups = registry.groups.range(from..).take_while(|((role, (vhost, group)), _)| {
            (*role, vhost) == (self.role, &self.vhost) && self.group.as_ref().is_none_or(|wanted| wanted == group)
        });
        Ok(groups.flat_map(|(_, members)| members.values()).map(|(_, member)| member.clone()).collect())
    }
}

/// Tells a node's members of these consumer groups that their group has changed. Responds with nothing.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AnnounceChanges(pub(super) Vec<Named>);

impl ShardRpc for AnnounceChanges {
    type Response = Vec<()>;

    async fn run(self, at: RpcContext) -> Result<Vec<()>> {
        self.0.into_iter().for_each(|group| at.shared.members.tell_of_change(group));
        Ok(Vec::new())
    }
}

/// Puts a question to the newest connection with a name. Responds with nothing if the node has none, and otherwise with
/// the answer, if that has come in time.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AskMember {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    /// The user that the connection must have.
    pub user: Option<Arc<str>>,
    pub request: Bytes,
}

impl ShardRpc for AskMember {
    type Response = Vec<Option<Bytes>>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let inbox = at.shared.members.registry.lock().names.get(&(self.vhost, self.name)).and_then(|connections| {
            let mut inboxes = connections.values().map(|(inbox, _)| inbox);
            inboxes
                .rfind(|inbox| self.user.as_deref().is_none_or(|user| user == inbox.session.identity.user()))
                .cloned()
        });
        let Some(inbox) = inbox else { return Ok(Vec::new()) };
        let (answer, answered) = oneshot::channel();
        inbox.push(Notice::Question(Question { request: self.request, answer }));
        Ok(vec![tokio::time::timeout(ANSWER_TIMEOUT, answered).await.ok().and_then(Result::ok)])
    }
}

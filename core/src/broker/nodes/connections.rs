//! Listing and closing the connections of one node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::SESSIONS_PER_SLICE;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::broker::sessions::ClientSession;
use crate::broker::sessions::report::ConnectionReport;
use crate::types::error::Result;
use crate::types::ids::ClientId;

/// A page ends at about this size, so that it does not hold up the messages that share its relay.
const PAGE_BYTES: usize = 512 << 10;

/// How many connections one call closes. A node that closed thousands at once would have no time left for its lease.
pub(crate) const CLOSE_BATCH: usize = 256;

/// How long a call waits for its batch to close.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
const CLOSE_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Selects the connections that match every field that is set.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConnectionFilter {
    pub vhost: Option<String>,
    pub user: Option<String>,
    /// A [`ConnectionReport::name`].
    pub name: Option<String>,
}

impl ConnectionFilter {
    fn matches(&self, session: &ClientSession) -> bool {
        session.is_listed()
            && self.vhost.as_deref().is_none_or(|vhost| *session.vhost.name == *vhost)
            && self.user.as_deref().is_none_or(|user| session.identity.user() == user)
            && self.name.as_deref().is_none_or(|name| session.name() == name)
    }
}

/// Asks for the next page of the matching connections, oldest first.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListConnections {
    pub filter: ConnectionFilter,
    pub after: ClientId,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ConnectionPage {
    pub connections: Vec<ConnectionReport>,
    /// The `after` of the next page, if there is one.
    pub next: Option<ClientId>,
}

impl ShardRpc for ListConnections {
    type Response = ConnectionPage;

    async fn run(self, at: RpcContext) -> Result<ConnectionPage> {
        let earlier = at.shared.earlier_sample();
        let sessions = at.shared.sessions.after(self.after, SESSIONS_PER_SLICE);
        let next = sessions.get(SESSIONS_PER_SLICE - 1).map(|last| last.id);
        let mut page = ConnectionPage { connections: Vec::new(), next };
        let mut bytes = 0;
        for session in sessions.iter().filter(|session| self.filter.matches(session)) {
            let report = ConnectionReport::new(at.shared.own_node(), session, &earlier);
            bytes += report.encoded_size();
            page.connections.push(report);
            if bytes >= PAGE_BYTES {
                page.next = Some(session.id);
                break;
            }
        }
        Ok(page)
    }
}

/// Asks for the connections that these clients belong to.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FindConnections(pub Vec<ClientId>);

impl ShardRpc for FindConnections {
    /// Each connection, with those of the clients that belong to it.
    type Response = Vec<(Arc<ConnectionReport>, Vec<ClientId>)>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let sessions = &at.shared.sessions;
        let mut clients_by_connection = BTreeMap::<_, Vec<_>>::new();
        for client in self.0.into_iter().filter_map(|id| sessions.get(id)) {
            clients_by_connection.entry(client.info.parent_id.unwrap_or(client.id)).or_default().push(client.id);
        }
        let earlier = at.shared.earlier_sample();
        let describe = |(id, clients)| {
            let session = sessions.get(id).filter(|session| session.is_listed())?;
            Some((Arc::new(ConnectionReport::new(at.shared.own_node(), &session, &earlier)), clients))
        };
        Ok(clients_by_connection.into_iter().filter_map(describe).collect())
    }
}

/// Tells connections to close. They are given by id, so that a call that arrives late closes no newer ones.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CloseConnections {
    pub ids: Vec<ClientId>,
    pub reason: String,
}

impl ShardRpc for CloseConnections {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        let Self { mut ids, reason } = self;
        let sessions = &at.shared.sessions;
        for session in ids.iter().filter_map(|&id| sessions.get(id)) {
            session.evict(&reason);
        }
        // Holds back the next batch, but not for the few clients that are slow to take their leave.
        let most_have_closed = async {
            while ids.len() > CLOSE_BATCH / 4 {
                tokio::time::sleep(CLOSE_POLL_INTERVAL).await;
                ids.retain(|&id| sessions.get(id).is_some());
            }
        };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, most_have_closed).await;
        Ok(())
    }
}

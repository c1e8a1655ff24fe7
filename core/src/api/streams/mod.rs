//! Streams as logs: for protocols whose clients name offsets, number their messages, and share out partitions.

mod single_active;
mod super_streams;

pub use self::single_active::{Activity, SingleActive};
use super::client::Client;
use super::client::append::hash_of_publisher;
pub use super::client::append::{Appending, StreamWriter};
use crate::broker::auth::Right;
pub use crate::broker::nodes::endpoints::Endpoint;
pub use crate::broker::rpc::stream::StreamBounds;
use crate::broker::rpc::stream::{GetBounds, GetHighestId, ReadRow};
pub use crate::broker::sessions::stream_use::{StreamPublisher, StreamSubscription, StreamUse};
use crate::broker::topology::QueueAddr;
pub use crate::broker::topology::super_streams::Partition;
use crate::types::error::{Error, Resource, Result};
use crate::types::message::Table;
use crate::types::names::MAX_NAME_LEN;
use crate::types::queue_config::QueueKind;
use crate::types::spec::{DeleteIf, QueueSpec};

/// Starts the key of each row that is a stored offset.
const OFFSET_PREFIX: &[u8] = b"offset:";

/// A client's calls on streams, from [`Client::streams`].
pub struct Streams<'a> {
    client: &'a mut Client,
}

/// The nodes of a cluster that have a stream. Both are empty on a single node.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Replicas {
    pub leader: Option<u8>,
    pub followers: Vec<u8>,
}

impl Client {
    pub fn streams(&mut self) -> Streams<'_> {
        Streams { client: self }
    }

    /// Finds a stream. A queue of another type counts as none.
    pub(crate) fn find_stream(&self, name: &str, right: Option<Right>) -> Result<QueueAddr> {
        right.map_or(Ok(()), |right| self.access().require_queue(right, name))?;
        let topology = self.vhost_state().read();
        let stream = topology.find_queue(name).filter(|queue| queue.config.kind == QueueKind::Stream);
        stream
            .map(|stream| stream.addr)
            .ok_or_else(|| Error::NotFound(Resource::in_vhost("stream", name, self.vhost())))
    }
}

impl Streams<'_> {
    /// Creates a stream with these arguments. Returns false if one with the same arguments exists.
    pub async fn create(self, name: &str, mut arguments: Table) -> Result<bool> {
        if name.is_empty() {
            return Err(Error::invalid("name", "a stream needs one"));
        }
        arguments.insert("x-queue-type".into(), "stream".into());
        Ok(self.client.declare_queue(QueueSpec { durable: true, arguments, ..QueueSpec::new(name) }).await?.created)
    }

    /// Fails if there is no such stream.
    pub async fn delete(self, name: &str) -> Result<()> {
        let id = self.client.authorize(|_| self.client.find_stream(name, Some(Right::Configure))).await?.key.id;
        self.client
            .delete_queue_as_seen(name, DeleteIf::default(), Some(crate::types::spec::Seen::queue(id)))
            .await
            .map(drop)
    }

    pub fn replicas(self, stream: &str) -> Result<Replicas> {
        let shard = self.client.find_stream(stream, None)?.shard;
        let Some(cluster) = self.client.broker().0.shards.cluster() else { return Ok(Replicas::default()) };
        let mut group = cluster.report.read().replicas_of(shard);
        group.online.retain(|&node| Some(node) != group.leader);
        Ok(Replicas { leader: group.leader, followers: group.online })
    }

    pub async fn bounds(self, stream: &str) -> Result<StreamBounds> {
        let addr = self.client.authorize(|_| self.client.find_stream(stream, Some(Right::Read))).await?;
        self.client.flush();
        self.client.broker().0.call(addr, GetBounds).await
    }

    /// The highest id that the stream has from a named publisher, once that is on the disk.
    pub async fn highest_id(self, stream: &str, publisher: &str) -> Result<Option<u64>> {
        self.client.ask_for_queue(Right::Read, stream).await;
        // A publisher that may only write has to know where to go on.
        let right = if self.client.access().may_read(stream) { Right::Read } else { Right::Write };
        let addr = self.client.authorize(|_| self.client.find_stream(stream, Some(right))).await?;
        self.client.flush();
        self.client.broker().0.call(addr, GetHighestId(hash_of_publisher(publisher)?)).await
    }

    /// Stages storing an offset under a name. It is as safe as an acknowledgement, and goes with the stream.
    pub fn store_offset(self, stream: &str, name: &str, offset: u64) -> Result<()> {
        let addr = self.client.find_stream(stream, Some(Right::Read))?;
        self.client.stage_row(addr, offset_key(name)?, Some(offset.to_le_bytes().into()));
        Ok(())
    }

    pub async fn stored_offset(self, stream: &str, name: &str) -> Result<Option<u64>> {
        let addr = self.client.authorize(|_| self.client.find_stream(stream, Some(Right::Read))).await?;
        self.client.flush();
        let row = self.client.broker().0.call(addr, ReadRow(offset_key(name)?)).await?;
        Ok(row.and_then(|row| row.try_into().ok()).map(u64::from_le_bytes))
    }

    /// All stored offsets, by name. It needs the permission to configure the stream.
    pub async fn stored_offsets(self, stream: &str) -> Result<Vec<(String, u64)>> {
        self.client.find_stream(stream, Some(Right::Read))?;
        let offset = |(key, value): (Vec<u8>, Vec<u8>)| {
            let name = String::from_utf8_lossy(key.strip_prefix(OFFSET_PREFIX)?).into_owned();
            Some((name, u64::from_le_bytes(value.try_into().ok()?)))
        };
        Ok(self.client.stored_state().rows(stream).await?.into_iter().filter_map(offset).collect())
    }

    /// Tells operators about the connection's publishers and subscriptions. It takes a lock, so call it for a batch.
    pub fn report(self, update: impl FnOnce(&mut StreamUse)) {
        update(self.client.session().stream_use.lock().get_or_insert_default());
    }
}

fn offset_key(name: &str) -> Result<Vec<u8>> {
    if name.len() > MAX_NAME_LEN {
        return Err(Error::TooLong { what: "the name of an offset", limit: MAX_NAME_LEN });
    }
    Ok([OFFSET_PREFIX, name.as_bytes()].concat())
}

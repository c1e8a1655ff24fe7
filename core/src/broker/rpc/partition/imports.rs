//! Importing another broker's messages and positions. Each RPC can run twice, since the ledgers say what is done.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::broker::rpc::stream::ReadRow;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::shard::ImportBatch;
use crate::types::codec;
use crate::types::error::{Error, Result};
use crate::types::ids::PartitionId;
use crate::types::topic::Ledger;

fn decode(row: &[u8]) -> Result<Ledger> {
    codec::decode(row).map_err(|error| Error::Storage(format!("the ledger of an import cannot be read: {error}")))
}

/// Responds with the number of messages that were new.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Import(pub ImportBatch);

impl ShardRpc for Import {
    type Response = usize;

    async fn run(self, at: RpcContext) -> Result<usize> {
        let Self(batch) = self;
        at.wait_while_throttled().await;
        loop {
            let version = at.engine.with(|shard| shard.partitions().import_version(at.queue))?;
            let ledger = match ReadRow(Ledger::row_key(&batch.source)).run(at.clone()).await? {
                Some(row) => decode(&row)?,
                None => Ledger::new(batch.partition, batch.retries_of.clone()),
            };
            let taken = at.engine.with(|shard| {
                let mut topic = shard.partitions();
                let is_current = topic.import_version(at.queue)? == version;
                is_current
                    .then(|| topic.import(at.queue, ledger, batch.clone(), || at.default_group_config()))
                    .transpose()
            })?;
            if let Some(taken) = taken {
                return at.fsync().await.map(|()| taken);
            }
        }
    }
}

/// Responds with the ledger of each source, by its name.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListLedgers;

impl ShardRpc for ListLedgers {
    type Response = BTreeMap<String, Ledger>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let rows = at.run_blocking(|engine, topic| engine.rows(topic.id)).await?;
        // Nothing that the answer covers is sent again.
        at.fsync().await?;
        let named = rows.iter().filter_map(|(key, row)| Some((Ledger::source_in(key)?, row)));
        named.map(|(source, row)| Ok((source.to_owned(), decode(row)?))).collect()
    }
}

/// Where a group stands in a source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourcePosition {
    pub source: String,
    /// The partition that is to get the source's messages, if it has had none yet. Retries need none.
    pub partition: Option<PartitionId>,
    /// The group is done with the source's messages below this.
    pub offset: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ImportPositions(pub String, pub Vec<SourcePosition>);

impl ShardRpc for ImportPositions {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        let Self(group, positions) = self;
        let ledgers = ListLedgers.run(at.clone()).await?;
        for SourcePosition { source, partition, offset } in positions {
            let empty = partition.map(|partition| Ledger::new(partition, None));
            let Some(ledger) = ledgers.get(&source).or(empty.as_ref()) else { continue };
            if ledger.retries_of.as_ref().is_some_and(|owner| *owner != group) {
                return Err(Error::invalid("source", format!("'{source}' has the retries of another group")));
            }
            // The empty range gives a new group its place, so that it does not skip to the end.
            for mut offsets in std::iter::once(0..0).chain(ledger.below(offset)) {
                loop {
                    let (member, are_retries) = ((&*group, || at.default_group_config()), ledger.retries_of.is_some());
                    offsets.start = at
                        .with_index(|shard, loaded| {
                            let place = (ledger.partition, offsets.clone());
                            shard.partitions().settle_imported(at.queue, member, place, are_retries, loaded)
                        })
                        .await?;
                    tokio::task::coop::consume_budget().await;
                    if offsets.is_empty() {
                        break;
                    }
                }
            }
        }
        at.fsync().await
    }
}

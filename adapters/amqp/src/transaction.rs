//! `tx.select`, `tx.commit` and `tx.rollback`.

use amq_protocol::protocol::tx;
use crossdock_core::{Lease, Outcome, SeqMap, Transaction};

use crate::channel::{Channel, Mode};
use crate::connection::Connection;
use crate::dispatch::not_for_servers;
use crate::fault::{Code, Fault};

/// What a channel has done since its last commit or rollback.
#[derive(Default)]
pub(crate) struct Uncommitted {
    pub transaction: Transaction,
    pub messages: u64,
    /// Acknowledgements and rejections, with their delivery tags for a rollback.
    pub settles: Vec<(u64, Lease, Outcome)>,
}

impl Channel {
    fn uncommitted(&mut self) -> Result<Uncommitted, Fault> {
        match &mut self.mode {
            Mode::Transacting(uncommitted) => Ok(std::mem::take(uncommitted)),
            _ => Err(Code::PreconditionFailed.because("channel is not transactional: call tx.select first")),
        }
    }

    /// What the transaction had settled is unacknowledged again.
    fn roll_back(&mut self) -> Result<(), Fault> {
        let settles = self.uncommitted()?.settles;
        if !settles.is_empty() {
            let mut all: Vec<_> = self.unacked.iter().map(|(tag, &lease)| (tag, lease)).collect();
            all.extend(settles.into_iter().map(|(tag, lease, _)| (tag, lease)));
            all.sort_by_key(|&(tag, _)| tag);
            self.unacked = SeqMap::default();
            for (tag, lease) in all {
                self.unacked.push(tag, lease);
            }
        }
        Ok(())
    }
}

impl Connection {
    pub(crate) async fn handle_tx_method(
        &mut self,
        number: u16,
        method: tx::AMQPMethod,
    ) -> Result<tx::AMQPMethod, Fault> {
        use tx::AMQPMethod as Method;
        let channel = self.channels.get(number)?;
        match method {
            Method::Select(_) => {
                match channel.mode {
                    Mode::Confirming(_) => {
                        return Err(Code::PreconditionFailed.because("cannot switch from confirm to tx mode"));
                    }
                    Mode::Transacting(_) => {}
                    Mode::Plain => channel.mode = Mode::Transacting(Box::default()),
                }
                Ok(Method::SelectOk(tx::SelectOk {}))
            }
            Method::Rollback(_) => channel.roll_back().map(|()| Method::RollbackOk(tx::RollbackOk {})),
            Method::Commit(_) => {
                let mut open = channel.uncommitted()?;
                for (_, lease, outcome) in open.settles {
                    open.transaction.settle(lease, outcome);
                }
                let committed = self.client.commit(open.transaction).await?;
                for parts in committed.returned.iter().map(|message| message.parts()) {
                    self.return_message(number, [parts.exchange, parts.routing_key, parts.properties, parts.body]);
                }
                if committed.partly_refused {
                    return Err(
                        Code::PreconditionFailed.because("partial tx completion: a full queue refused a message")
                    );
                }
                Ok(Method::CommitOk(tx::CommitOk {}))
            }
            _ => Err(not_for_servers()),
        }
    }
}

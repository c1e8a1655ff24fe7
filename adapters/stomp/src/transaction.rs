//! BEGIN, COMMIT and ABORT.

use crossdock_core::Transaction;
use foldhash::HashMap;

use crate::ack::Ack;
use crate::codec::frame::Frame;
use crate::connection::Connection;
use crate::fault::{Fault, Result, quoted};

/// The bytes that all open transactions of a connection may hold together, unless two messages may be larger.
const MAX_BYTES: usize = 128 << 20;

/// About what a frame costs to keep, beyond its own bytes.
const OVERHEAD: usize = 128;

#[derive(Default)]
pub(crate) struct OpenTransaction {
    pub staged: Transaction,
    /// Acknowledgements are applied only at the commit, since an abort leaves their messages with the client.
    pub acks: Vec<Ack>,
    bytes: usize,
}

pub(crate) struct Transactions {
    open: HashMap<Box<[u8]>, OpenTransaction>,
    bytes: usize,
    limit: usize,
}

impl Transactions {
    pub(crate) fn new(max_message_size: usize) -> Self {
        Self { open: HashMap::default(), bytes: 0, limit: MAX_BYTES.max(2 * max_message_size) }
    }

    pub(crate) fn begin(&mut self, frame: &Frame<'_>) -> Result<()> {
        let name = frame.require("transaction")?;
        if self.open.contains_key(&*name) {
            return Err(Fault::new("Bad transaction", format!("the transaction {} has already begun", quoted(&name))));
        }
        self.open.insert((*name).into(), OpenTransaction::default());
        self.reserve(&name, name.len() + size_of::<OpenTransaction>()).map(drop)
    }

    /// Finds a transaction that is about to hold `bytes` more.
    pub(crate) fn reserve(&mut self, name: &[u8], bytes: usize) -> Result<&mut OpenTransaction> {
        let open = self.open.get_mut(name).ok_or_else(|| unknown(name))?;
        open.bytes += bytes + OVERHEAD;
        self.bytes += bytes + OVERHEAD;
        if self.bytes > self.limit {
            let detail = format!("the open transactions of a connection may hold at most {} bytes", self.limit);
            return Err(Fault::new("Transaction too large", detail));
        }
        Ok(open)
    }

    pub(crate) fn end(&mut self, frame: &Frame<'_>) -> Result<OpenTransaction> {
        let name = frame.require("transaction")?;
        let open = self.open.remove(&*name).ok_or_else(|| unknown(&name))?;
        self.bytes -= open.bytes;
        Ok(open)
    }
}

fn unknown(name: &[u8]) -> Fault {
    Fault::new("Bad transaction", format!("no transaction {} is open", quoted(name)))
}

impl Connection {
    pub(crate) async fn commit(&mut self, frame: &Frame<'_>) -> Result<()> {
        let OpenTransaction { mut staged, acks, .. } = self.transactions.end(frame)?;
        for ack in acks {
            // A cumulative acknowledgement may have covered it since.
            ack.apply(&mut self.subscriptions, |lease, outcome| staged.settle(lease, outcome));
        }
        if self.client.commit(staged).await?.partly_refused {
            return Err(Fault::new("Message refused", "a queue is full; the rest of the transaction has taken effect"));
        }
        Ok(())
    }
}

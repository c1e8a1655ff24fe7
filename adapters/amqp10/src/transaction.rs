//! Local transactions: what a client posts and retires under one id takes effect together, or not at all.

use std::collections::BTreeMap;

use crossdock_amqp10_format::{Incoming, Item};
use crossdock_core::{ConsumerId, Error, Lease, Outcome, Transaction};
use foldhash::{HashMap, HashSet};

use crate::codec::state::Answer;
use crate::codec::transfer;
use crate::connection::Connection;
use crate::fault::{DECODE_ERROR, Fault, LIMIT_EXCEEDED, NOT_IMPLEMENTED, ROLLED_BACK, UNKNOWN_TRANSACTION};
use crate::link::LinkId;
use crate::publish::Arrival;

/// How many transactions one connection may have open. JMS has one for each session.
const MAX_OPEN: usize = 4096;

const DECLARE: u64 = 0x31;
const DISCHARGE: u64 = 0x32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TransactionId(u64);

impl TransactionId {
    /// Any id that the broker has not made reads as zero, which no transaction has.
    pub(crate) fn read(bytes: &[u8]) -> Self {
        Self(bytes.try_into().map_or(0, u64::from_be_bytes))
    }

    pub(crate) fn bytes(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }
}

#[derive(Default)]
pub(crate) struct Transactions {
    open: BTreeMap<TransactionId, Open>,
    last_id: u64,
    /// Consumers whose links have ended while a transaction had retired some of their messages.
    kept: HashSet<ConsumerId>,
}

struct Open {
    coordinator: LinkId,
    work: Transaction,
    retired: HashMap<Lease, Retired>,
    /// Why a message could not be added. The transaction can then only be rolled back.
    failure: Option<Fault>,
}

/// The outcome that a delivery has if its transaction is committed.
pub(crate) struct Retired {
    pub outcome: Outcome,
    /// Its channel and number, unless the client has settled it.
    pub unsettled: Option<(u16, u64)>,
}

impl Transactions {
    fn get(&mut self, id: TransactionId) -> Result<&mut Open, Fault> {
        self.open.get_mut(&id).ok_or_else(unknown)
    }

    pub(crate) fn work_of(&mut self, id: TransactionId) -> Result<&mut Transaction, Fault> {
        Ok(&mut self.get(id)?.work)
    }

    pub(crate) fn retire(&mut self, id: TransactionId, lease: Lease, retired: Retired) -> Result<(), Fault> {
        self.get(id).map(|open| _ = open.retired.insert(lease, retired))
    }

    pub(crate) fn doom(&mut self, id: TransactionId, fault: Fault) {
        self.open.get_mut(&id).into_iter().for_each(|open| _ = open.failure.get_or_insert_with(|| fault.clone()));
    }

    fn has_retired_from(&self, consumer: ConsumerId) -> bool {
        self.open.values().flat_map(|open| open.retired.keys()).any(|lease| lease.consumer() == consumer)
    }

    /// Whether a consumer whose link has ended must stay, because a transaction has some of its messages.
    pub(crate) fn keep_consumer(&mut self, consumer: ConsumerId) -> bool {
        self.has_retired_from(consumer) && self.kept.insert(consumer)
    }
}

fn unknown() -> Fault {
    UNKNOWN_TRANSACTION.because("no open transaction has this id")
}

impl Connection {
    /// Handles a message to the coordinator. It fails only if nobody can know whether a commit has taken effect.
    pub(crate) async fn coordinate(&mut self, arrival: Arrival, message: &[u8]) -> Result<(), Fault> {
        let read = |(descriptor, list): (Item<'_>, Item<'_>)| {
            let [first, fail] = list.fields()?;
            let code = descriptor.descriptor_code(DECLARE, &["amqp:declare:list", "amqp:discharge:list"])?;
            Some((
                code,
                first.present().map(|id| TransactionId::read(id.as_binary().unwrap_or_default())),
                fail.as_bool() == Some(true),
            ))
        };
        let request = Incoming::parse(message).ok().and_then(|it| it.value()?.as_described()).and_then(read);
        let outcome = match request {
            Some((DECLARE, None, _)) if self.transactions.open.len() < MAX_OPEN => {
                self.transactions.last_id += 1;
                let id = TransactionId(self.transactions.last_id);
                let open = Open {
                    coordinator: arrival.link,
                    work: Transaction::default(),
                    retired: HashMap::default(),
                    failure: None,
                };
                self.transactions.open.insert(id, open);
                self.answer(arrival, Answer::Declared(&id.bytes()));
                return Ok(());
            }
            Some((DECLARE, None, _)) => {
                Err(LIMIT_EXCEEDED.because(format!("a connection has at most {MAX_OPEN} open transactions")))
            }
            Some((DECLARE, ..)) => Err(NOT_IMPLEMENTED.because("there are no distributed transactions")),
            Some((DISCHARGE, Some(id), fails)) => self.discharge(id, fails).await?,
            _ => Err(DECODE_ERROR.because("the coordinator takes only declare and discharge")),
        };
        match outcome {
            Ok(()) => self.answer(arrival, Answer::Accepted),
            Err(fault) if arrival.is_settled => self.detach_with(arrival.link, &fault),
            Err(fault) => self.answer(arrival, Answer::Rejected(&fault)),
        }
        Ok(())
    }

    async fn discharge(&mut self, id: TransactionId, fails: bool) -> Result<Result<(), Fault>, Error> {
        let Some(mut open) = self.transactions.open.remove(&id) else { return Ok(Err(unknown())) };
        if !fails && open.failure.is_none() {
            open.failure = self.client.prepare(&mut open.work).await.err().map(Fault::from);
        }
        if fails || open.failure.is_some() {
            let failure = open.failure.take().filter(|_| !fails);
            self.roll_back(open);
            return Ok(failure.map_or(Ok(()), |fault| Err(ROLLED_BACK.because(fault.text()))));
        }
        open.retired.iter().for_each(|(&lease, retired)| open.work.settle(lease, retired.outcome));
        let committed = self.client.commit(open.work).await?;
        // A rejected discharge would mean a rollback to the client.
        if committed.partly_refused || !committed.returned.is_empty() {
            return Err(Error::Unavailable("a queue has gone during a commit, which may have taken effect".into()));
        }
        for (lease, Retired { outcome, unsettled }) in open.retired {
            if let Some((channel, number)) = unsettled
                && let Some(session) = self.sessions.get_mut(&channel)
                && session.unsettled.get(number) == Some(&lease)
            {
                session.unsettled.remove(number);
                let accepted: &[u8] = if outcome == Outcome::Ack { b"\0\x53\x24\x45" } else { Item::NULL.encoded };
                transfer::write_settled(self.output.buffer(), channel, (number as u32, number as u32), accepted);
            }
        }
        self.end_kept_consumers();
        Ok(Ok(()))
    }

    /// A delivery that the client has settled goes back to its queue. Any other is the client's again.
    fn roll_back(&mut self, open: Open) {
        for (lease, _) in open.retired.into_iter().filter(|(_, retired)| retired.unsettled.is_none()) {
            self.client.settle(lease, Outcome::Requeue);
        }
        self.end_kept_consumers();
    }

    pub(crate) fn roll_back_all_of(&mut self, coordinator: LinkId) {
        let ended: Vec<_> = self.transactions.open.extract_if(.., |_, open| open.coordinator == coordinator).collect();
        ended.into_iter().for_each(|(_, open)| self.roll_back(open));
    }

    fn end_kept_consumers(&mut self) {
        let transactions = &mut self.transactions;
        let free: Vec<_> = transactions.kept.iter().copied().filter(|&it| !transactions.has_retired_from(it)).collect();
        transactions.kept.retain(|consumer| !free.contains(consumer));
        self.client.cancel_and_requeue(&free);
    }
}

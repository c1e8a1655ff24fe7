//! A receiver's dispositions.

use crossdock_amqp10_format::Item;
use crossdock_core::{Amendment, Outcome};

use crate::codec::state::Verdict;
use crate::codec::transfer::{self, Disposition};
use crate::connection::Connection;
use crate::fault::{Fault, INVALID_FIELD};
use crate::session::Session;
use crate::transaction::{Retired, TransactionId};

impl Session {
    /// The numbers of the deliveries from one id through another, as far as they may be unsettled.
    fn numbers(&self, first: u32, last: u32) -> std::ops::Range<u64> {
        let behind = u64::from((self.next_delivery as u32).wrapping_sub(first));
        let (Some(start), Some((oldest, _))) = (self.next_delivery.checked_sub(behind), self.unsettled.first()) else {
            return 0..0;
        };
        start.max(oldest)..(start + u64::from(last.wrapping_sub(first)) + 1).min(self.next_delivery)
    }
}

impl Connection {
    /// An error ends the session.
    pub(crate) fn handle_disposition(&mut self, channel: u16, disposition: &Disposition<'_>) -> Result<(), Fault> {
        let &Disposition { is_from_receiver, first, last, is_settled, state, encoded_state } = disposition;
        // The broker settles what it receives first, so a sender has nothing to tell it.
        let Some(session) = self.sessions.get_mut(&channel).filter(|_| is_from_receiver) else { return Ok(()) };
        let (outcome, amendments) = match state.outcome {
            None if !is_settled => return Ok(()),
            None | Some(Verdict::Released) => (Outcome::Release, Vec::new()),
            Some(Verdict::Accepted) => (Outcome::Ack, Vec::new()),
            Some(Verdict::Rejected) => (Outcome::Reject, Vec::new()),
            Some(Verdict::Modified { has_failed, is_undeliverable, annotations }) => {
                let again = if has_failed { Outcome::Requeue } else { Outcome::Release };
                (if is_undeliverable { Outcome::Reject } else { again }, amendments_in(annotations)?)
            }
        };
        let transaction = state.transaction.map(TransactionId::read);
        transaction.map(|id| self.transactions.work_of(id)).transpose()?;
        session.mark_changed(&mut self.changed);

        let range = session.numbers(first, last);
        // One old delivery that is never settled would otherwise make a wide range cost its whole width.
        let few = (range.end.saturating_sub(range.start) > session.unsettled.len() as u64).then(|| {
            Vec::from_iter(session.unsettled.iter().map(|(number, _)| number).filter(|number| range.contains(number)))
        });
        let all = few.is_none().then_some(range);
        for number in all.into_iter().flatten().chain(few.into_iter().flatten()) {
            let stays = transaction.is_some() && !is_settled;
            let lease = if stays { session.unsettled.get(number).copied() } else { session.unsettled.remove(number) };
            let Some(lease) = lease else { continue };
            if !amendments.is_empty() {
                self.client.amend(lease, amendments.clone())?;
            }
            session.counters.acked += u64::from(outcome == Outcome::Ack);
            match transaction {
                None => self.client.settle(lease, outcome),
                Some(id) => {
                    let unsettled = stays.then_some((channel, number));
                    self.transactions.retire(id, lease, Retired { outcome, unsettled })?;
                }
            }
        }
        if !is_settled && transaction.is_none() {
            transfer::write_settled(self.output.buffer(), channel, (first, last), encoded_state);
        }
        Ok(())
    }
}

fn amendments_in(annotations: Item<'_>) -> Result<Vec<Amendment>, Fault> {
    let amendment = |(name, value): (Item<'_>, Item<'_>)| {
        let name = name.as_str().filter(|name| name.starts_with("x-"));
        let name = name.ok_or_else(|| INVALID_FIELD.because("an annotation's name must start with 'x-'"))?;
        Ok(Amendment { name: name.to_owned(), value: value.to_value(), encoded: value.encoded.to_vec() })
    };
    annotations.entries().map(amendment).collect()
}

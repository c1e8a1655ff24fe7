//! Matching confirms and returns with the messages that they are about.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Confirm, Message};

struct Sent {
    token: u64,
    message: Arc<Message>,
    is_returned: bool,
}

/// The messages of one channel that wait for a confirm.
#[derive(Default)]
pub(super) struct Unconfirmed {
    by_number: BTreeMap<u64, Sent>,
    last_number: u64,
}

impl Unconfirmed {
    pub(super) fn push(&mut self, token: u64, message: Arc<Message>) {
        self.last_number += 1;
        self.by_number.insert(self.last_number, Sent { token, message, is_returned: false });
    }

    /// A return has no number, and comes before its message's confirm. Of messages that are alike in everything, any
    /// can stand for it. If the broker has changed it, all count as returned that it could be.
    pub(super) fn note_return(&mut self, returned: &Message) {
        let could_be = |sent: &Sent| {
            let message = &sent.message;
            message.body == returned.body && message.sent_key() == returned.routing_key
        };
        let is_exact = |sent: &&mut Sent| {
            !sent.is_returned
                && could_be(sent)
                && (&sent.message.exchange, &sent.message.properties) == (&returned.exchange, &returned.properties)
        };
        if let Some(sent) = self.by_number.values_mut().find(is_exact) {
            sent.is_returned = true;
            return;
        }
        let is_unknown = !self.by_number.values().any(could_be);
        for sent in self.by_number.values_mut() {
            sent.is_returned |= is_unknown || could_be(sent);
        }
    }

    /// Returns the tokens that a `basic.ack` or `basic.nack` covers.
    pub(super) fn confirm(&mut self, number: u64, multiple: bool, is_ack: bool) -> Vec<(u64, Confirm)> {
        let numbers = match (multiple, number) {
            (true, 0) => 0..=u64::MAX,
            (true, _) => 0..=number,
            (false, _) => number..=number,
        };
        let outcome = |sent: &Sent| match (is_ack, sent.is_returned) {
            (false, _) => Confirm::Nack,
            (true, true) => Confirm::Returned,
            (true, false) => Confirm::Ack,
        };
        self.by_number.extract_if(numbers, |_, _| true).map(|(_, sent)| (sent.token, outcome(&sent))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Property;

    fn message(body: &str, id: &str) -> Message {
        let mut message = Message { body: body.into(), ..Message::default() };
        message.set_property(Property::MessageId, Some(id.as_bytes()));
        message
    }

    fn outcomes(returned: &Message) -> Vec<Confirm> {
        let mut unconfirmed = Unconfirmed::default();
        for (body, id) in [("a", "1"), ("b", "2"), ("b", "3")] {
            unconfirmed.push(0, Arc::new(message(body, id)));
        }
        unconfirmed.note_return(returned);
        unconfirmed.confirm(3, true, true).into_iter().map(|(_, outcome)| outcome).collect()
    }

    #[test]
    fn a_return_is_never_taken_for_that_of_another_message() {
        use Confirm::{Ack, Returned};
        assert_eq!(outcomes(&message("b", "3")), [Ack, Ack, Returned]);
        assert_eq!(outcomes(&message("b", "changed")), [Ack, Returned, Returned]);
        assert_eq!(outcomes(&message("changed", "1")), [Returned; 3]);
    }
}

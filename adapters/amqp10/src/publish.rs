//! Taking in transfers, and handing each whole message to the core.

use std::borrow::Cow;

use crossdock_amqp10_format::{AMQP10, Incoming, Property, Stored};
use crossdock_core::{Annotations, Client, Draft, Routed};

use crate::address::Address;
use crate::codec::state::Answer;
use crate::codec::transfer::{self, LinkFlow, Transfer};
use crate::connection::{Connection, Op};
use crate::dispatch::no_session;
use crate::fault::{
    Fault, INVALID_FIELD, NOT_FOUND, NOT_IMPLEMENTED, PRECONDITION_FAILED, RESOURCE_DELETED, TOO_LARGE, UNAUTHORIZED,
};
use crate::link::{IncomingLink, Link, LinkId, unattached};
use crate::session::Window;
use crate::target::Target;
use crate::transaction::{TransactionId, Transactions};

/// How many messages a client may send ahead on one link.
const LINK_CREDIT: u32 = 8192;

/// What a message may have beside the largest body.
const SECTIONS_HEADROOM: usize = 128 << 10;

#[inline]
pub(crate) fn max_message_size(client: &Client) -> usize {
    client.broker().options().max_message_size + SECTIONS_HEADROOM
}

/// What the first frame of a message says about it.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub link: LinkId,
    pub delivery_id: u32,
    pub is_settled: bool,
    transaction: Option<TransactionId>,
}

type Whole<'a> = (Arrival, Cow<'a, [u8]>);

impl IncomingLink {
    pub(crate) fn renew_credit(&mut self, handle: u32, window: &mut Window, out: &mut Vec<u8>) {
        self.credit = LINK_CREDIT;
        window.write_flow(
            out,
            Some(LinkFlow { handle, delivery_count: self.delivery_count, credit: self.credit, drains: false }),
        );
    }

    /// Returns the message once it is whole.
    #[inline(always)]
    fn assemble<'a>(
        &mut self,
        link: LinkId,
        transfer: &Transfer<'_>,
        payload: &'a [u8],
        max_size: usize,
    ) -> Result<Option<Whole<'a>>, Fault> {
        let (mut arrival, mut bytes) = match self.partial.take() {
            Some(partial) => partial,
            None => {
                self.delivery_count = self.delivery_count.wrapping_add(1);
                self.credit = self.credit.saturating_sub(1);
                let delivery_id = transfer
                    .delivery_id
                    .ok_or_else(|| INVALID_FIELD.because("a message's first transfer needs a delivery-id"))?;
                if transfer.format != 0 {
                    return Err(NOT_IMPLEMENTED.because(format!("message-format {:#x} is unknown", transfer.format)));
                }
                (Arrival { link, delivery_id, is_settled: false, transaction: None }, Vec::new())
            }
        };
        arrival.is_settled |= transfer.is_settled;
        arrival.transaction = arrival.transaction.or(transfer.transaction.map(TransactionId::read));
        if transfer.is_aborted {
            return Ok(None);
        }
        if bytes.len() + payload.len() > max_size {
            return Err(TOO_LARGE.because(format!("a message is larger than the link's max-message-size, {max_size}")));
        }
        if bytes.is_empty() && !transfer.has_more {
            return Ok(Some((arrival, payload.into())));
        }
        // Doubling would leave up to half of a large message's buffer unused, and uncounted.
        if bytes.capacity() - bytes.len() < payload.len() {
            bytes.reserve_exact(payload.len().max(bytes.len() / 2).min(max_size - bytes.len()));
        }
        bytes.extend_from_slice(payload);
        if transfer.has_more {
            self.partial = Some((arrival, bytes));
            return Ok(None);
        }
        Ok(Some((arrival, bytes.into())))
    }

    #[inline(always)]
    fn partial_len(&self) -> usize {
        self.partial.as_ref().map_or(0, |(_, bytes)| bytes.len())
    }
}

impl Connection {
    #[inline(always)]
    pub(crate) fn handle_transfer(
        &mut self,
        channel: u16,
        transfer: &Transfer<'_>,
        payload: &[u8],
    ) -> Result<Option<Box<Op>>, Fault> {
        let id = LinkId { channel, handle: transfer.handle };
        let session = self.sessions.get_mut(&channel).ok_or_else(|| no_session(channel))?;
        if session.listing.is_none() {
            return Ok(None);
        }
        session.window.count_received(&mut self.output);
        session.mark_changed(&mut self.changed);
        let link = match session.links.get_mut(&id.handle) {
            Some(Link::Incoming(link)) => link,
            Some(Link::Detached) => {
                self.doom_transaction_of(
                    transfer,
                    &RESOURCE_DELETED.because("a message came on a link that had ended"),
                );
                return Ok(None);
            }
            _ => {
                self.end_session(channel, Some(&unattached(id.handle)));
                return Ok(None);
            }
        };
        let before = link.partial_len();
        let assembled = link.assemble(id, transfer, payload, max_message_size(&self.client));
        self.partial_bytes = self.partial_bytes + link.partial_len() - before;
        if link.credit <= LINK_CREDIT / 2 && link.partial.is_none() {
            link.renew_credit(id.handle, &mut session.window, self.output.buffer());
        }
        let (arrival, message) = match assembled {
            Ok(Some(whole)) => whole,
            Ok(None) => return Ok(None),
            Err(fault) => {
                self.doom_transaction_of(transfer, &fault);
                self.detach_with(id, &fault);
                return Ok(None);
            }
        };
        match link.target {
            Target::Management => return Ok(Some(Box::new(Op::Manage(arrival, message.into())))),
            Target::Coordinator => return Ok(Some(Box::new(Op::Coordinate(arrival, message.into())))),
            _ => session.counters.published += 1,
        }
        let token = (!arrival.is_settled).then(|| session.first_token + u64::from(arrival.delivery_id));
        let mut publisher =
            Publisher { client: &mut self.client, transactions: &mut self.transactions, arrival, token };
        let published = publisher.publish(&link.target, &message, &mut self.scratch, true);
        if !matches!(published, Ok(Published::Taken)) || arrival.transaction.is_some() {
            if let Ok(Published::Awaits(need)) = published {
                let waiting = Waiting { need, target: link.target.clone(), arrival, token };
                return Ok(Some(Box::new(Op::PublishLater(waiting, message.into()))));
            }
            let is_queue = matches!(link.target, Target::Queue { .. });
            self.answer_unusual(arrival, token, published, is_queue);
        }
        Ok(None)
    }

    #[cold]
    fn doom_transaction_of(&mut self, transfer: &Transfer<'_>, fault: &Fault) {
        transfer.transaction.into_iter().for_each(|id| self.transactions.doom(TransactionId::read(id), fault.clone()));
    }

    /// Publishes a message once it has what it needs.
    pub(crate) async fn publish_later(
        &mut self,
        Waiting { mut need, target, arrival, token }: Waiting,
        message: &[u8],
    ) {
        let mut may_declare = true;
        let published = loop {
            let met = match &need {
                Need::Queue(name) => self.declare_if_missing(name).await.map(|()| may_declare = false),
                Need::Permission => {
                    self.client.await_answer().await;
                    Ok(())
                }
            };
            let mut publisher =
                Publisher { client: &mut self.client, transactions: &mut self.transactions, arrival, token };
            match met.and_then(|()| publisher.publish(&target, message, &mut self.scratch, may_declare)) {
                Ok(Published::Awaits(next)) => need = next,
                published => break published,
            }
        };
        if !matches!(published, Ok(Published::Taken)) || arrival.transaction.is_some() {
            self.answer_unusual(arrival, token, published, matches!(target, Target::Queue { .. }));
        }
    }

    /// Deals with a message that is in a transaction, has found no queue, or has failed.
    #[cold]
    fn answer_unusual(
        &mut self,
        arrival: Arrival,
        token: Option<u64>,
        published: Result<Published, Fault>,
        is_queue: bool,
    ) {
        let answer = match &published {
            Ok(Published::Taken) => Answer::Accepted,
            Ok(_) => Answer::Released,
            Err(fault) => Answer::Rejected(fault),
        };
        match (&published, arrival.transaction) {
            // There is no other way to tell a sender that does not wait for outcomes.
            (Err(fault), _) if arrival.is_settled || fault.condition() == UNAUTHORIZED => {
                self.detach_with(arrival.link, fault)
            }
            (Err(_), None) => self.answer(arrival, answer),
            (_, Some(id)) => self.answer(arrival, Answer::InTransaction(&id.bytes(), &answer)),
            (Ok(_), None) if is_queue => {
                self.answer(arrival, answer);
                self.detach_with(arrival.link, &RESOURCE_DELETED.because("the link's queue has been deleted"));
            }
            (Ok(_), None) => {
                token.inspect(|_| self.client.report_returned());
                self.unrouted.extend(token);
            }
        }
        // JMS does not look at the outcome of a message in a transaction, so the commit has to tell.
        match (published, arrival.transaction) {
            (_, None) | (Ok(Published::Taken), _) => {}
            (Ok(_), Some(id)) => self.transactions.doom(id, NOT_FOUND.because("a message has found no queue")),
            (Err(fault), Some(id)) => self.transactions.doom(id, fault),
        }
    }

    pub(crate) fn answer(&mut self, arrival: Arrival, answer: Answer<'_>) {
        if !arrival.is_settled {
            transfer::write_answer(
                self.output.buffer(),
                arrival.link.channel,
                (arrival.delivery_id, arrival.delivery_id),
                answer,
            );
        }
    }
}

enum Published {
    Taken,
    Unrouted,
    Awaits(Need),
}

enum Need {
    /// Its own address declares this queue, as attaching to that address would.
    Queue(String),
    /// The user's back end is being asked.
    Permission,
}

/// A message that cannot be published yet.
pub(crate) struct Waiting {
    need: Need,
    target: Target,
    arrival: Arrival,
    token: Option<u64>,
}

/// What it takes to publish one message.
struct Publisher<'a> {
    client: &'a mut Client,
    transactions: &'a mut Transactions,
    arrival: Arrival,
    token: Option<u64>,
}

impl Publisher<'_> {
    #[inline(always)]
    fn publish(
        &mut self,
        target: &Target,
        message: &[u8],
        scratch: &mut Vec<u8>,
        may_declare: bool,
    ) -> Result<Published, Fault> {
        let incoming = Incoming::of_transfer(message)?;
        let sections = &incoming.sections;
        if let Some(claimed) =
            sections.property(Property::UserId).and_then(|user| user.as_binary()).filter(|user| !user.is_empty())
        {
            self.client.check_user_id(&String::from_utf8_lossy(claimed))?;
        }
        let subject = || sections.property(Property::Subject).and_then(|it| it.as_str()).unwrap_or_default();
        let relayed;
        let (exchange, key, is_topic) = match target {
            Target::Queue { name, .. } => ("", &**name, false),
            Target::Exchange { name, key, is_topic } => (&**name, key.as_deref().unwrap_or_else(subject), *is_topic),
            _ => {
                let is_topic = is_for_jms_topic(sections);
                relayed = address_in(sections, is_topic)?;
                match &relayed {
                    Address::Queue { name, .. } if self.client.must_ask(&Draft::new(b"", name.as_bytes(), b"")) => {
                        return Ok(Published::Awaits(Need::Permission));
                    }
                    Address::Queue { name, is_declared: true }
                        if may_declare
                            && self.client.route(&Draft::new(b"", name.as_bytes(), b""))? == Routed::Nowhere =>
                    {
                        return Ok(Published::Awaits(Need::Queue(name.to_string())));
                    }
                    Address::Queue { name, .. } => ("", &**name, false),
                    Address::Exchange { name, key, .. } => (&**name, key.as_deref().unwrap_or_else(subject), is_topic),
                    Address::Management => {
                        return Err(PRECONDITION_FAILED.because("the management node needs a pair of links"));
                    }
                }
            }
        };
        let annotations = extra_keys(sections)?;
        let mut draft = incoming.draft(AMQP10, scratch);
        (draft.exchange, draft.routing_key, draft.annotations) =
            (exchange.as_bytes(), key.as_bytes(), annotations.as_ref());
        if self.client.must_ask(&draft) {
            return Ok(Published::Awaits(Need::Permission));
        }
        let routed = self.submit(&draft, matches!(target, Target::Queue { .. }), is_topic)?;
        Ok(if routed == Routed::Somewhere || is_topic { Published::Taken } else { Published::Unrouted })
    }

    #[inline(always)]
    fn submit(&mut self, draft: &Draft<'_>, is_queue: bool, is_topic: bool) -> Result<Routed, Fault> {
        if let Some(id) = self.arrival.transaction {
            let routed = self.client.route(draft)?;
            if routed == Routed::Somewhere || is_topic {
                self.client.publish_in(self.transactions.work_of(id)?, draft, !is_topic)?;
            }
            return Ok(routed);
        }
        // The outcome for a queue that is gone must come before its link's detach, so it cannot wait for a confirm.
        if is_queue && self.client.route(draft)? == Routed::Nowhere {
            return Ok(Routed::Nowhere);
        }
        match self.client.publish(draft, self.token)? {
            // It has been deleted this very moment, which is as if that had come just after.
            Routed::Nowhere if is_queue => Ok(Routed::Somewhere),
            routed => Ok(routed),
        }
    }
}

fn is_for_jms_topic(sections: &Stored<'_>) -> bool {
    const JMS_TOPIC: i64 = 1;
    sections.annotations.get("x-opt-jms-dest").and_then(|kind| kind.as_i64()) == Some(JMS_TOPIC)
}

fn address_in<'a>(sections: &Stored<'a>, is_topic: bool) -> Result<Address<'a>, Fault> {
    let to = sections.property(Property::To).and_then(|to| to.as_str());
    let to =
        to.ok_or_else(|| PRECONDITION_FAILED.because("on a link without an address, each message needs one in 'to'"))?;
    Address::parse(to, is_topic)
}

#[inline]
fn extra_keys(sections: &Stored<'_>) -> Result<Option<Annotations>, Fault> {
    let Some(list) = sections.annotations.present().and_then(|all| all.get("x-cc")) else { return Ok(None) };
    let keys = list.elements().map(|key| key.as_str().map(str::to_owned)).collect::<Option<Vec<_>>>();
    let keys = keys.filter(|keys| list.is_list() || !keys.is_empty());
    let keys = keys.ok_or_else(|| INVALID_FIELD.because("the annotation x-cc must be a list of strings"))?;
    Ok(Some(Annotations::with_extra_keys(keys, Vec::new())))
}

//! AMQP 1.0 on any stream, with one session. The library encodes every frame, also those that the broker does by hand.

use std::collections::{BTreeMap, VecDeque};
use std::io::{Read, Write};

use crossdock_tests::Broker;
use fe2o3_amqp_types::definitions::{Error, Handle, Role};
use fe2o3_amqp_types::messaging::message::__private::{Deserializable, Serializable};
use fe2o3_amqp_types::messaging::{self, Accepted, Body, Data, DeliveryState, Header, Source, Target};
use fe2o3_amqp_types::performatives::*;
use fe2o3_amqp_types::primitives::{Symbol, Value};
use fe2o3_amqp_types::sasl::{SaslCode, SaslInit, SaslOutcome};

use super::stomp::dial;

pub(crate) type Message = messaging::Message<Body<Value>>;

/// The error has the condition and the description with which the broker has refused or ended something.
pub(crate) type Outcome<T> = Result<T, String>;

pub(crate) const ACCEPTED: DeliveryState = DeliveryState::Accepted(Accepted {});

pub(crate) trait Stream: Read + Write {}
impl<S: Read + Write> Stream for S {}

/// A durable message with one data section.
pub(crate) fn message(body: impl AsRef<[u8]>) -> Message {
    Message {
        header: Some(Header { durable: true, ..Header::default() }),
        delivery_annotations: None,
        message_annotations: None,
        properties: None,
        application_properties: None,
        body: Body::Data(vec![Data(body.as_ref().to_vec().into())].into()),
        footer: None,
    }
}

pub(crate) fn encode(message: &Message) -> Vec<u8> {
    serde_amqp::to_vec(&Serializable(message)).unwrap()
}

pub(crate) struct Delivery {
    pub(crate) id: u32,
    pub(crate) encoded: Vec<u8>,
    pub(crate) message: Message,
}

impl Delivery {
    pub(crate) fn of(id: u32, encoded: Vec<u8>) -> Self {
        Self { id, message: serde_amqp::from_slice::<Deserializable<Message>>(&encoded).unwrap().0, encoded }
    }

    pub(crate) fn body(&self) -> Vec<u8> {
        let Body::Data(sections) = &self.message.body else { panic!("{:?}", self.message.body) };
        sections.iter().flat_map(|data| data.0.to_vec()).collect()
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8(self.body()).unwrap()
    }

    pub(crate) fn header(&self) -> Header {
        self.message.header.clone().unwrap_or_default()
    }

    pub(crate) fn annotation(&self, name: &str) -> Option<&Value> {
        self.message.message_annotations.as_ref()?.0.get(&messaging::annotations::OwnedKey::Symbol(name.into()))
    }
}

#[derive(Default)]
struct Link {
    delivery_count: u32,
    partial: Vec<u8>,
    arrived: VecDeque<Delivery>,
    /// Why the broker has detached it.
    end: Option<String>,
}

pub(crate) struct Amqp10 {
    stream: Box<dyn Stream>,
    pub(crate) open: Option<Open>,
    /// How many frames the broker may send beyond those that have been read, from the next flow on.
    pub(crate) window: u32,
    links: BTreeMap<u32, Link>,
    sent_frames: u32,
    received_frames: u32,
    last_delivery: u32,
}

fn describe(error: Option<Error>) -> String {
    let name =
        |error: &Error| serde_amqp::from_slice::<Symbol>(&serde_amqp::to_vec(&error.condition).unwrap()).unwrap();
    error.map_or("no error".into(), |error| format!("{}: {}", name(&error).0, error.description.unwrap_or_default()))
}

impl Amqp10 {
    pub(crate) fn connect(broker: &Broker) -> Self {
        Self::log_in(dial(broker, "amqp"), "PLAIN", "\0guest\0guest", |_| ()).unwrap()
    }

    pub(crate) fn log_in(
        stream: impl Stream + 'static,
        mechanism: &str,
        response: &str,
        change: impl FnOnce(&mut Open),
    ) -> Outcome<Self> {
        let mut this = Self {
            stream: Box::new(stream),
            open: None,
            window: 1 << 20,
            links: BTreeMap::new(),
            sent_frames: 0,
            received_frames: 0,
            last_delivery: 0,
        };
        this.exchange_headers(b"AMQP\x03\x01\0\0");
        this.read_frame()?;
        let init = SaslInit {
            mechanism: mechanism.into(),
            initial_response: Some(response.as_bytes().to_vec().into()),
            hostname: None,
        };
        this.write_frame(1, &serde_amqp::to_vec(&init).unwrap());
        match serde_amqp::from_slice::<SaslOutcome>(&this.read_frame()?).unwrap().code {
            SaslCode::Ok => this.exchange_headers(b"AMQP\0\x01\0\0"),
            code => return Err(format!("SASL {code:?}")),
        }
        let mut open: Open = serde_amqp::from_slice(b"\0\x53\x10\xc0\x04\x01\xa1\x01t").unwrap();
        change(&mut open);
        this.send(Performative::Open(open));
        this.open = Some(this.until(|frame| if let Performative::Open(open) = frame { Some(open) } else { None })?);
        this.write_frame(0, b"\0\x53\x11\xc0\x05\x04\x40\x43\x43\x43");
        this.until(|frame| matches!(frame, Performative::Begin(_)).then_some(()))?;
        Ok(this)
    }

    fn exchange_headers(&mut self, header: &[u8; 8]) {
        self.write(header);
        let mut answer = [0; 8];
        self.stream.read_exact(&mut answer).unwrap();
        assert_eq!(&answer, header);
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).and_then(|()| self.stream.flush()).unwrap();
    }

    pub(crate) fn write_frame(&mut self, kind: u8, body: &[u8]) {
        self.write(&[&(8 + body.len() as u32).to_be_bytes()[..], &[2, kind, 0, 0], body].concat());
    }

    pub(crate) fn send(&mut self, performative: Performative) {
        self.write_frame(0, &serde_amqp::to_vec(&performative).unwrap());
    }

    fn read_frame(&mut self) -> Outcome<Vec<u8>> {
        let mut header = [0; 8];
        self.stream.read_exact(&mut header).map_err(|error| error.to_string())?;
        let mut body = vec![0; u32::from_be_bytes(header[..4].try_into().unwrap()) as usize - 8];
        self.stream.read_exact(&mut body).map_err(|error| error.to_string())?;
        if body.is_empty() { self.read_frame() } else { Ok(body) }
    }

    /// Reads frames until `pick` takes one. Deliveries are kept for [`Self::receive`].
    pub(crate) fn until<T>(&mut self, mut pick: impl FnMut(Performative) -> Option<T>) -> Outcome<T> {
        loop {
            let body = self.read_frame()?;
            let mut payload = &body[..];
            let frame: Performative = serde_amqp::from_reader(&mut payload).unwrap();
            match &frame {
                Performative::Close(Close { error }) | Performative::End(End { error }) => {
                    return Err(describe(error.clone()));
                }
                Performative::Detach(detach) => self.link(detach.handle.0).end = Some(describe(detach.error.clone())),
                Performative::Flow(Flow { handle: Some(handle), delivery_count: Some(count), drain: true, .. }) => {
                    self.link(handle.0).delivery_count = *count;
                }
                Performative::Transfer(transfer) => {
                    self.received_frames += 1;
                    let link = self.link(transfer.handle.0);
                    link.partial.extend(payload);
                    if !transfer.more {
                        link.delivery_count += 1;
                        link.arrived
                            .push_back(Delivery::of(transfer.delivery_id.unwrap(), std::mem::take(&mut link.partial)));
                    }
                }
                _ => {}
            }
            if let Some(picked) = pick(frame) {
                return Ok(picked);
            }
        }
    }

    fn link(&mut self, handle: u32) -> &mut Link {
        self.links.entry(handle).or_default()
    }

    /// Like [`Self::until`], but fails once the link is detached.
    fn until_on<T>(&mut self, handle: u32, mut pick: impl FnMut(Performative) -> Option<T>) -> Outcome<T> {
        self.link(handle).end.clone().map_or(Ok(()), Err)?;
        let ends = |frame: &Performative| matches!(frame, Performative::Detach(it) if it.handle.0 == handle);
        let picked = self.until(|frame| if ends(&frame) { Some(None) } else { pick(frame).map(Some) })?;
        picked.ok_or_else(|| self.link(handle).end.clone().unwrap())
    }

    /// Returns the broker's attach.
    pub(crate) fn attach(
        &mut self,
        role: Role,
        address: Option<&str>,
        change: impl FnOnce(&mut Attach),
    ) -> Outcome<Attach> {
        let handle = self.links.len() as u32;
        self.link(handle);
        let mut attach: Attach = serde_amqp::from_slice(b"\0\x53\x12\xc0\x06\x03\xa1\x01l\x43\x41").unwrap();
        let address = address.map(str::to_owned);
        let (from, to) = if role == Role::Sender { (None, address) } else { (address, None) };
        (attach.name, attach.handle, attach.role) = (format!("link-{handle}"), Handle(handle), role);
        attach.source = Some(Box::new(Source { address: from, ..Source::default() }));
        attach.target = Some(Box::new(Target { address: to, ..Target::default() }.into()));
        change(&mut attach);
        self.send(Performative::Attach(attach));
        let answer = self.until(|frame| if let Performative::Attach(attach) = frame { Some(attach) } else { None })?;
        if answer.source.is_none() && answer.target.is_none() {
            self.until_on(handle, |_| None::<()>)?;
        }
        Ok(answer)
    }

    pub(crate) fn sender(&mut self, address: &str) -> Outcome<u32> {
        Ok(self.attach(Role::Sender, Some(address), |_| ())?.handle.0)
    }

    pub(crate) fn receiver(&mut self, address: &str, credit: u32) -> Outcome<u32> {
        self.receiver_with(address, credit, |_| ())
    }

    pub(crate) fn receiver_with(
        &mut self,
        address: &str,
        credit: u32,
        change: impl FnOnce(&mut Attach),
    ) -> Outcome<u32> {
        let handle = self.attach(Role::Receiver, Some(address), change)?.handle.0;
        self.grant(handle, credit);
        Ok(handle)
    }

    pub(crate) fn detach(&mut self, handle: u32) {
        self.send(Performative::Detach(Detach { handle: Handle(handle), closed: true, error: None }));
        assert_eq!(self.until_on(handle, |_| None::<()>).unwrap_err(), "no error");
    }

    pub(crate) fn flow(&mut self, link: Option<(u32, u32)>, drain: bool, echo: bool) {
        let flow = Flow {
            next_incoming_id: Some(self.received_frames),
            incoming_window: self.window,
            next_outgoing_id: self.sent_frames,
            outgoing_window: 1 << 20,
            handle: link.map(|(handle, _)| Handle(handle)),
            delivery_count: link.map(|(handle, _)| self.link(handle).delivery_count),
            link_credit: link.map(|(_, credit)| credit),
            available: None,
            drain,
            echo,
            properties: None,
        };
        self.send(Performative::Flow(flow));
    }

    /// Replaces the link's credit.
    pub(crate) fn grant(&mut self, handle: u32, credit: u32) {
        self.flow(Some((handle, credit)), false, false);
    }

    /// The texts that the link has had when the broker has given the rest of this credit back.
    pub(crate) fn drain(&mut self, handle: u32, credit: u32) -> Vec<String> {
        self.flow(Some((handle, credit)), true, false);
        let is_answer = |frame| matches!(frame, Performative::Flow(Flow { link_credit: Some(0), drain: true, .. }));
        self.until_on(handle, |frame| is_answer(frame).then_some(())).unwrap();
        self.link(handle).arrived.drain(..).map(|delivery| delivery.text()).collect()
    }

    /// Waits until the broker has handled all that was sent.
    pub(crate) fn round_trip(&mut self) -> Outcome<()> {
        self.flow(None, false, true);
        self.until(|frame| matches!(frame, Performative::Flow(Flow { handle: None, .. })).then_some(()))
    }

    /// Sends an encoded message with this state, and returns its delivery's id.
    pub(crate) fn begin_transfer(&mut self, handle: u32, encoded: &[u8], state: Option<DeliveryState>) -> u32 {
        self.last_delivery += 1;
        let id = self.last_delivery;
        let mut pieces = encoded.chunks(100_000).peekable();
        while let Some(piece) = pieces.next() {
            let mut transfer: Transfer = serde_amqp::from_slice(b"\0\x53\x14\xc0\x06\x04\x43\x43\xa0\0\x43").unwrap();
            (transfer.handle, transfer.delivery_id, transfer.state) = (Handle(handle), Some(id), state.clone());
            transfer.more = pieces.peek().is_some();
            self.sent_frames += 1;
            self.write_frame(0, &[&serde_amqp::to_vec(&transfer).unwrap(), piece].concat());
        }
        id
    }

    /// Sends an encoded message with this state, and returns the broker's.
    pub(crate) fn transfer(
        &mut self,
        handle: u32,
        encoded: &[u8],
        state: Option<DeliveryState>,
    ) -> Outcome<DeliveryState> {
        let id = self.begin_transfer(handle, encoded, state);
        self.until_on(handle, |frame| match frame {
            Performative::Disposition(Disposition { role: Role::Receiver, first, state, .. }) if first == id => state,
            _ => None,
        })
    }

    /// Fails unless the message is accepted.
    pub(crate) fn publish(&mut self, handle: u32, message: &Message) -> Outcome<()> {
        match self.transfer(handle, &encode(message), None)? {
            DeliveryState::Accepted(_) => Ok(()),
            DeliveryState::Rejected(rejected) => Err(describe(rejected.error)),
            other => Err(format!("{other:?}")),
        }
    }

    pub(crate) fn try_receive(&mut self, handle: u32) -> Outcome<Delivery> {
        loop {
            if let Some(delivery) = self.link(handle).arrived.pop_front() {
                return Ok(delivery);
            }
            self.until_on(handle, |_| Some(()))?;
        }
    }

    #[track_caller]
    pub(crate) fn receive(&mut self, handle: u32) -> Delivery {
        self.try_receive(handle).unwrap()
    }

    pub(crate) fn settle(&mut self, delivery: u32, state: DeliveryState) {
        let disposition = Disposition {
            role: Role::Receiver,
            first: delivery,
            last: None,
            settled: true,
            state: Some(state),
            batchable: false,
        };
        self.send(Performative::Disposition(disposition));
    }

    pub(crate) fn close(mut self) {
        self.send(Performative::Close(Close { error: None }));
        assert_eq!(self.until(|_| None::<()>).unwrap_err(), "no error");
    }
}

//! Passing each frame of an open connection to what handles it.

use crossdock_core::Error;
use crossdock_core::login::Right;
use crossdock_core::{End, Protocol, Step};

use crate::codec::frame::{self, *};
use crate::codec::request::{Request, Start, empty_fields};
use crate::connection::{Connection, Op};
use crate::fault::{Code, Fault};
use crate::handshake::{authenticate, mechanisms};
use crate::publish::Unread;

/// The fields of a response after its code.
pub(crate) type Response = Result<Vec<u8>, Fault>;

pub(crate) fn fields(write: impl FnOnce(&mut Writer<'_>)) -> Response {
    let mut out = Vec::new();
    write(&mut Writer(&mut out));
    Ok(out)
}

const UPDATED: u16 = CONSUMER_UPDATE | RESPONSE;
const CLOSED: u16 = CLOSE | RESPONSE;

impl Connection {
    pub(crate) fn handle_frames(&mut self, input: &mut &[u8]) -> Result<Step<Box<Op>>, Fault> {
        while self.accepts_input(input) {
            if let Some(unread) = self.unread.take() {
                if self.publish(unread, input)? {
                    return Ok(Step::Run(Box::new(Op::Yield)));
                }
                continue;
            }
            let Some(Frame { key, version, mut fields, len }) = Frame::split(input, self.max_incoming)? else {
                return Ok(Step::NeedsInput);
            };
            let op = self.handle_frame(key, version, &mut fields).ok_or_else(|| frame::malformed(key))?;
            *input = &input[len - self.unread.as_ref().map_or(0, |unread| unread.bytes)..];
            if let Some(op) = op {
                return Ok(Step::Run(Box::new(op)));
            }
        }
        Ok(Step::Paused)
    }

    /// `None` if the frame is malformed.
    fn handle_frame(&mut self, key: u16, version: u16, it: &mut Reader<'_>) -> Option<Option<Op>> {
        match key {
            PUBLISH => {
                self.unread = Some(Unread { version, publisher: it.u8()?, entries: it.u32()?, bytes: it.0.len() })
            }
            CREDIT => self.add_credit(it.u8()?, it.u16()?),
            STORE_OFFSET => {
                let (name, stream, offset) = (it.string()?, it.string()?, it.u64()?);
                match self.client.streams().store_offset(&stream, &name, offset) {
                    Err(Error::Undecided(_)) => return Some(Some(Op::StoreOffset { stream, name, offset })),
                    stored => self.log_unless_stored(stored),
                }
            }
            HEARTBEAT | CLOSED => {}
            UPDATED => return Some(Some(Op::Updated(it.u32()?, it.u16().and_then(|_| Start::read(it)).flatten()))),
            _ => return Request::read(key, *it).map(|(to, request)| Some(Op::Request(to, request))),
        }
        Some(None)
    }

    pub(crate) async fn ask_and_store_offset(&mut self, stream: &str, name: &str, offset: u64) {
        self.client.ask_for_queue(Right::Read, stream).await;
        let stored = self.client.streams().store_offset(stream, name, offset);
        self.log_unless_stored(stored);
    }

    fn log_unless_stored(&self, stored: crossdock_core::Result<()>) {
        stored.unwrap_or_else(|error| self.client.log_error("an offset is not stored", error));
    }

    pub(crate) async fn handle_request(&mut self, to: Correlation, request: Request) -> Result<(), End<Fault>> {
        let response = match request {
            Request::Close => {
                to.respond(self.output.buffer(), Code::Ok, |_| ());
                return Err(End::Closed);
            }
            Request::Metadata(streams) => {
                self.describe_streams(to, &streams).await;
                return Ok(());
            }
            Request::PeerProperties(_) | Request::Open { .. } => return Err(frame::malformed(to.key).into()),
            Request::SaslHandshake => {
                fields(|it| _ = it.list(mechanisms(&self.location.peer), |it, name| it.string(name)))
            }
            Request::Authenticate { mechanism, response } => {
                let refusal = self.log_in_again(&mechanism, &response).await.err();
                to.respond(self.output.buffer(), refusal.as_ref().map_or(Code::Ok, |fault| fault.code), |_| ());
                return refusal.map_or(Ok(()), |fault| Err(fault.into()));
            }
            Request::CommandVersions(known) => self.exchange_versions(&known),
            Request::DeclarePublisher { id, name, stream } => {
                self.client.ask_for_queue(Right::Write, &stream).await;
                self.declare_publisher(id, name, stream)
            }
            Request::DeletePublisher(id) => self.delete_publisher(id),
            Request::Subscribe { id, stream, start, credit, properties } => {
                self.subscribe(id, stream, start, credit, properties).await
            }
            Request::Unsubscribe(id) => self.unsubscribe(id).await,
            Request::QuerySequence { name, stream } => self.query_sequence(&stream, &name).await,
            Request::QueryOffset { name, stream } => self.query_offset(&stream, &name).await,
            Request::Create { stream, arguments } => self.create(&stream, arguments).await,
            Request::Delete(stream) => self.delete(&stream).await,
            Request::Stats(stream) => self.stats(&stream).await,
            Request::Route { key, super_stream } => self.partitions(&super_stream, Some(&key)),
            Request::Partitions(super_stream) => self.partitions(&super_stream, None),
            Request::CreateSuperStream { name, streams, keys, arguments } => {
                self.create_super_stream(&name, &streams, &keys, arguments).await
            }
            Request::DeleteSuperStream(name) => self.delete_super_stream(&name).await,
        };
        let (code, rest) = match &response {
            Ok(rest) => (Code::Ok, &rest[..]),
            Err(fault) => (fault.code, empty_fields(to.key)),
        };
        to.respond(self.output.buffer(), code, |fields| _ = fields.raw(rest));
        // Clients meet the others in their normal work.
        if let Err(fault @ Fault { code: Code::PreconditionFailed | Code::AccessRefused | Code::InternalError, .. }) =
            response
        {
            self.client.log_error("refusing a stream client's request", fault.text);
        }
        Ok(())
    }

    /// Clients do this when their password or token changes.
    async fn log_in_again(&mut self, mechanism: &str, response: &[u8]) -> Result<(), Fault> {
        let broker = self.client.broker().clone();
        let newer = authenticate(mechanism, response, &self.location.peer, &broker).await?;
        if newer.user() != self.client.user() {
            return Err(Code::CannotChangeUser.because("a connection cannot change its user"));
        }
        Ok(self.client.renew(&newer)?)
    }

    /// The answer lists every key in order, since one client looks a command up by its position.
    fn exchange_versions(&mut self, known: &[(u16, u16)]) -> Response {
        if let Some(&(_, highest)) = known.iter().find(|&&(key, _)| key == DELIVER) {
            self.deliver_version = highest.clamp(1, highest_version(DELIVER));
        }
        fields(|it| {
            _ = it
                .list(&Vec::from_iter(1..=DELETE_SUPER_STREAM), |it, &key| it.u16(key).u16(1).u16(highest_version(key)))
        })
    }
}

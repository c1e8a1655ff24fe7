//! The state of a connection after its CONNECT, and how the core's driver runs it.

use std::mem;

use base64::Engine;
use crossdock_core::{Client, End, Event, Output, Protocol, Socket, Step};

use crate::codec::decode::{Decoder, padding};
use crate::codec::version::Version;
use crate::declare::DeclaredQueues;
use crate::deliver::LastRoute;
use crate::dispatch::Handled;
use crate::fault::{Fault, Result};
use crate::publish::Target;
use crate::replies::Receipts;
use crate::subscriptions::Subscriptions;
use crate::transaction::Transactions;

pub(crate) struct Connection {
    pub client: Client,
    pub output: Output,
    pub version: Version,
    /// A random text that starts every message id, so that an id from another connection settles nothing here.
    pub session_id: String,
    pub receipts: Receipts,
    pub subscriptions: Subscriptions,
    pub transactions: Transactions,
    pub declared: DeclaredQueues,
    pub target: Target,
    pub last_route: LastRoute,
    /// Room for the headers of the message at hand.
    pub header_buffer: Vec<u8>,
    /// Taken out while frames are handled, since they borrow from it.
    decoder: Decoder,
}

/// The frame at the start of the input has to wait for something. It stays there, so that its body is not copied.
pub(crate) struct AsyncFrame;

impl Connection {
    pub(crate) fn new(client: Client, version: Version) -> Self {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        let max_message_size = client.broker().options().max_message_size;
        Self {
            client,
            output: Output::default(),
            version,
            session_id: base64::engine::general_purpose::URL_SAFE_NO_PAD.encode((high ^ low).to_le_bytes()),
            receipts: Receipts::default(),
            subscriptions: Subscriptions::default(),
            transactions: Transactions::new(max_message_size),
            declared: DeclaredQueues::default(),
            target: Target::default(),
            last_route: LastRoute::default(),
            header_buffer: Vec::new(),
            decoder: Decoder::new(version, max_message_size),
        }
    }

    fn handle_frames(&mut self, decoder: &mut Decoder, input: &mut &[u8]) -> Result<Step<AsyncFrame>> {
        while self.accepts_input(input) {
            *input = &input[padding(input)..];
            let Some(frame) = decoder.next(input)? else { return Ok(Step::NeedsInput) };
            if self.handle_frame(&frame)? == Handled::NeedsAsync {
                return Ok(Step::Run(AsyncFrame));
            }
            *input = &input[frame.bytes.len()..];
        }
        Ok(Step::Paused)
    }
}

impl Protocol for Connection {
    const HEARTBEAT: &'static [u8] = b"\n";

    type AsyncOp = AsyncFrame;
    type Fault = Fault;

    fn client(&mut self) -> &mut Client {
        &mut self.client
    }

    fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    #[inline]
    fn accepts_input(&self, _input: &[u8]) -> bool {
        !self.client.is_throttled() && !self.output.is_overflowing() && !self.receipts.is_full()
    }

    fn handle_input(&mut self, input: &mut &[u8]) -> Result<Step<AsyncFrame>, End<Fault>> {
        let mut decoder = mem::take(&mut self.decoder);
        let step = self.handle_frames(&mut decoder, input);
        self.decoder = decoder;
        Ok(step?)
    }

    fn handle_events(&mut self, events: &mut Vec<Event>) -> Result<bool> {
        self.write_events(events)?;
        Ok(false)
    }

    async fn run(&mut self, _: AsyncFrame, input: &mut &[u8]) -> Result<(), End<Fault>> {
        let mut decoder = mem::take(&mut self.decoder);
        if let Some(frame) = decoder.next(input)? {
            self.handle_async_frame(&frame).await?;
            *input = &input[frame.bytes.len()..];
        }
        self.decoder = decoder;
        Ok(())
    }

    fn close(self, end: End<Fault>, socket: &mut Socket) -> impl Future<Output = ()> + Send {
        self.shut_down(end, socket)
    }

    fn release_buffers(&mut self) {
        self.header_buffer = Vec::new();
        self.decoder.release_buffers();
        self.receipts.release_buffers();
    }
}

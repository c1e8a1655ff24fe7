//! Finding frames in the input. A frame that arrives in pieces is not searched again from its start.

use crossdock_core::Error;
use memchr::{memchr, memchr3};

use crate::codec::frame::{Command, Field, Frame, invalid, whole_number};
use crate::codec::version::{Version, unescape};
use crate::fault::{Fault, Result, quoted};

/// The bytes of a frame's command and headers. With [`MAX_HEADERS`], any message's headers fit into an AMQP frame.
pub(super) const MAX_HEAD: usize = 64 << 10;
pub(super) const MAX_HEADERS: usize = 1000;

const MAX_COMMAND_LINE: usize = "UNSUBSCRIBE\r\n".len();

/// How many bytes of `input` are heart-beats, or padding between frames.
#[inline]
pub(crate) fn padding(input: &[u8]) -> usize {
    input.iter().take_while(|byte| matches!(byte, b'\n' | b'\r' | 0)).count()
}

#[derive(Default)]
pub(crate) struct Decoder {
    version: Version,
    max_body: usize,
    fields: Vec<Field>,
    /// How far a frame that has partly arrived has been read.
    progress: Option<Progress>,
}

#[derive(Clone, Copy)]
struct Progress {
    command: Command,
    /// Where to go on: at the next header, or somewhere in the body.
    next: usize,
    body_start: Option<usize>,
    content_length: Option<u64>,
}

impl Decoder {
    pub(crate) fn new(version: Version, max_body: usize) -> Self {
        Self { version, max_body, ..Self::default() }
    }

    /// The frame at the start of `input`, if all of it is there. Otherwise call again with the same start and more.
    #[inline]
    pub(crate) fn next<'a>(&'a mut self, input: &'a [u8]) -> Result<Option<Frame<'a>>> {
        let mut progress = match self.progress.take() {
            Some(progress) => progress,
            None => {
                self.fields.clear();
                let Some((command, next)) = command(input)? else { return Ok(None) };
                Progress { command, next, body_start: None, content_length: None }
            }
        };
        match self.advance(input, &mut progress) {
            Ok(Some((start, end))) => Ok(Some(self.frame(progress.command, &input[..=end], &input[start..end]))),
            Ok(None) => {
                self.progress = Some(progress);
                Ok(None)
            }
            Err(fault) => {
                let receipt = self.frame(progress.command, input, &[]).get("receipt");
                Err(fault.with_header("receipt-id", receipt.as_deref()))
            }
        }
    }

    /// Frees what an idle connection does not need.
    pub(crate) fn release_buffers(&mut self) {
        if self.progress.is_none() {
            self.fields = Vec::new();
        }
    }

    #[inline]
    fn frame<'a>(&'a self, command: Command, bytes: &'a [u8], body: &'a [u8]) -> Frame<'a> {
        Frame { command, version: self.version, bytes, fields: &self.fields, body }
    }

    /// Returns where the body starts and ends.
    #[inline]
    fn advance(&mut self, input: &[u8], progress: &mut Progress) -> Result<Option<(usize, usize)>> {
        if progress.body_start.is_none() {
            self.read_headers(&input[..input.len().min(MAX_HEAD)], progress)?;
        }
        let Some(start) = progress.body_start else {
            return if input.len() < MAX_HEAD {
                Ok(None)
            } else {
                Err(too_large(format!("{MAX_HEAD} bytes of headers")))
            };
        };
        let end = match progress.content_length {
            Some(size) if size > self.max_body as u64 => {
                return Err(Error::MessageTooLarge { size, limit: self.max_body }.into());
            }
            Some(size) => start + size as usize,
            None => {
                progress.next = memchr(0, &input[progress.next..]).map_or(input.len(), |at| progress.next + at);
                if progress.next - start > self.max_body {
                    return Err(too_large(format!("a body of {} bytes", self.max_body)));
                }
                progress.next
            }
        };
        match input.get(end) {
            None => Ok(None),
            Some(0) => Ok(Some((start, end))),
            Some(_) => Err(malformed("the body is longer than its content-length, which counts bytes")),
        }
    }

    #[inline]
    fn read_headers(&mut self, head: &[u8], progress: &mut Progress) -> Result<()> {
        loop {
            let start = progress.next;
            let Some((line, len, has_backslash)) = line(&head[start..])? else { return Ok(()) };
            progress.next += len;
            if line.is_empty() {
                progress.body_start = Some(progress.next);
                return Ok(());
            }
            let Some(colon) = colon(line).filter(|&colon| colon > 0) else {
                return Err(malformed("a header needs a name and a colon"));
            };
            if self.fields.len() == MAX_HEADERS {
                return Err(too_large(format!("{MAX_HEADERS} headers")));
            }
            let is_escaped = has_backslash && self.is_escaped(progress.command, line)?;
            let name = &line[..colon];
            let value = &line[colon + 1..];
            // Only SEND has a body. Some clients copy the header from a message into its ACK.
            if name == b"content-length" && progress.content_length.is_none() && progress.command == Command::Send {
                let refuse = || invalid("content-length", "a number of bytes", value);
                progress.content_length = Some(whole_number(value).ok_or_else(refuse)?);
            }
            let [start, colon, end] = [start, start + colon, start + line.len()].map(|at| at as u32);
            self.fields.push(Field { start, colon, end, is_escaped });
        }
    }

    /// Whether the backslashes of a line start escapes.
    #[cold]
    fn is_escaped(&self, command: Command, line: &[u8]) -> Result<bool> {
        // Clients disagree on whether their first frame is escaped, so the login tries both readings.
        if self.version == Version::V1_0 || matches!(command, Command::Connect | Command::Stomp) {
            return Ok(false);
        }
        if unescape(line).is_none() {
            return Err(malformed("a backslash in a header must be followed by n, r, c or another backslash"));
        }
        Ok(true)
    }
}

/// The command that starts `input`, and the length of its line.
#[inline]
fn command(input: &[u8]) -> Result<Option<(Command, usize)>> {
    if input.starts_with(b"SEND\n") {
        return Ok(Some((Command::Send, 5)));
    }
    let start = &input[..input.len().min(MAX_COMMAND_LINE)];
    let unknown = |text| Fault::new("Bad command", format!("{} is not a STOMP command", quoted(text)));
    match start.iter().position(|&byte| byte == b'\n') {
        Some(end) => {
            let name = without_return(&start[..end]);
            Command::parse(name).map(|command| Some((command, end + 1))).ok_or_else(|| unknown(name))
        }
        None if start.len() < MAX_COMMAND_LINE => Ok(None),
        None => Err(unknown(start)),
    }
}

/// The first line, its length with the line end, and whether it has a backslash.
#[inline]
fn line(input: &[u8]) -> Result<Option<(&[u8], usize, bool)>> {
    if input.first() == Some(&b'\n') {
        return Ok(Some((&[], 1, false)));
    }
    let Some(first) = memchr3(b'\n', b'\\', 0, input) else { return Ok(None) };
    let has_backslash = input[first] == b'\\';
    let end = if has_backslash { memchr::memchr2(b'\n', 0, input) } else { Some(first) };
    match end {
        None => Ok(None),
        Some(end) if input[end] == 0 => Err(malformed("the headers must end with an empty line, and hold no NUL")),
        Some(end) => Ok(Some((without_return(&input[..end]), end + 1, has_backslash))),
    }
}

/// Where a header's colon is. Nearly every SEND has the two names here, which are quicker to compare than to search.
#[inline]
fn colon(line: &[u8]) -> Option<usize> {
    if line.starts_with(b"destination:") {
        Some("destination".len())
    } else if line.starts_with(b"content-length:") {
        Some("content-length".len())
    } else {
        line.iter().position(|&byte| byte == b':')
    }
}

#[inline]
fn without_return(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}

fn malformed(detail: &str) -> Fault {
    Fault::new("Malformed frame", detail)
}

fn too_large(limit: String) -> Fault {
    Fault::new("Frame too large", format!("a frame may have at most {limit}"))
}

//! Just enough of a blocking MQTT 3.1.1 client. All its packets are shorter than 128 bytes, so a length is one byte.

use std::io::{BufReader, BufWriter, Read, Write};
use std::net::TcpStream;

pub(crate) struct Device {
    reader: BufReader<TcpStream>,
    writer: BufWriter<TcpStream>,
    body: Vec<u8>,
}

fn text(text: &str) -> Vec<u8> {
    [&[0, text.len() as u8], text.as_bytes()].concat()
}

fn write(to: &mut impl Write, first: u8, fields: &[&[u8]]) {
    to.write_all(&[first, fields.iter().map(|field| field.len() as u8).sum()]).unwrap();
    for field in fields.iter() {
        to.write_all(field).unwrap();
    }
}

/// Returns the packet's first byte, whose type must be `kind`.
fn read(from: &mut impl Read, kind: u8, body: &mut Vec<u8>) -> u8 {
    let mut header = [0; 2];
    from.read_exact(&mut header).unwrap();
    assert!(header[0] >> 4 == kind && header[1] < 128, "unexpected packet {header:02x?}");
    body.resize(header[1].into(), 0);
    from.read_exact(body).unwrap();
    header[0]
}

/// A clean session, which subscribes if it is given a filter and a QoS.
pub(crate) fn connect(address: &str, client_id: &str, subscription: Option<(&str, u8)>) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut packets = Vec::new();
    let mut answer = Vec::new();
    stream.set_nodelay(true).unwrap();
    write(&mut packets, 0x10, &[&text("MQTT"), &[4, 2, 0xFF, 0], &text(client_id)]);
    subscription.inspect(|(filter, qos)| write(&mut packets, 0x82, &[&[0, 1], &text(filter), &[*qos]]));
    stream.write_all(&packets).unwrap();
    read(&mut stream, 2, &mut answer);
    assert_eq!(answer, [0, 0], "the connection is refused");
    subscription.inspect(|_| _ = read(&mut stream, 9, &mut answer));
    stream
}

impl Device {
    pub(crate) fn on(stream: TcpStream) -> Self {
        let reader = BufReader::with_capacity(1 << 17, stream.try_clone().unwrap());
        Self { reader, writer: BufWriter::with_capacity(1 << 16, stream), body: Vec::new() }
    }

    /// At QoS 1 if it has an `id`.
    pub(crate) fn publish(&mut self, topic: &str, id: Option<u16>, payload: &[u8]) {
        let (first, id) = (0x30 | u8::from(id.is_some()) << 1, id.map(u16::to_be_bytes));
        let id = id.as_ref().map_or(&[][..], |id| id);
        write(&mut self.writer, first, &[&[0, topic.len() as u8], topic.as_bytes(), id, payload]);
    }

    pub(crate) fn await_puback(&mut self) {
        read(&mut self.reader, 4, &mut self.body);
    }

    /// Acknowledges it if it is at QoS 1.
    pub(crate) fn payload(&mut self) -> &[u8] {
        if self.reader.buffer().is_empty() {
            self.flush();
        }
        let has_id = read(&mut self.reader, 3, &mut self.body) & 6 != 0;
        let rest = &self.body[2 + usize::from(self.body[1])..];
        if has_id {
            write(&mut self.writer, 0x40, &[&rest[..2]]);
        }
        &rest[2 * usize::from(has_id)..]
    }

    pub(crate) fn flush(&mut self) {
        self.writer.flush().unwrap();
    }
}

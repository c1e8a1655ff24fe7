//! An MQTT 5 client that does nothing unasked.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::num::NonZeroU16;

use bytes::BytesMut;
use crossdock_tests::{Broker, TEST_TIMEOUT};
pub(crate) use rmqtt_codec::types::Publish;
pub(crate) use rmqtt_codec::types::QoS::{self, AtLeastOnce, AtMostOnce, ExactlyOnce};
use rmqtt_codec::v5::{Codec, ConnectAck, Disconnect, PublishAck, PublishAck2, Subscribe, Unsubscribe};
pub(crate) use rmqtt_codec::v5::{Connect, Packet, PublishProperties, SubscriptionOptions};
use tokio_util::codec::{Decoder, Encoder};

pub(crate) const ID: NonZeroU16 = NonZeroU16::MIN;

/// Its session ends with the connection.
pub(crate) fn clean(client_id: &str) -> Connect {
    Connect { client_id: client_id.into(), clean_start: true, ..Connect::default() }
}

/// It resumes its session, which lasts an hour.
pub(crate) fn kept(client_id: &str) -> Connect {
    Connect { clean_start: false, session_expiry_interval_secs: 3600, ..clean(client_id) }
}

pub(crate) fn message(topic: &str, text: &str, qos: QoS) -> Publish {
    let (payload, packet_id) = (text.to_owned().into(), (qos != AtMostOnce).then_some(ID));
    Publish { dup: false, retain: false, qos, topic: topic.into(), packet_id, payload, properties: None }
}

pub(crate) fn options(qos: QoS) -> SubscriptionOptions {
    SubscriptionOptions { qos, ..SubscriptionOptions::default() }
}

pub(crate) fn text(message: &Publish) -> &str {
    str::from_utf8(&message.payload).unwrap()
}

pub(crate) fn properties(message: &Publish) -> PublishProperties {
    message.properties.clone().unwrap_or_default()
}

pub(crate) fn ack(packet_id: NonZeroU16) -> PublishAck {
    PublishAck { packet_id, ..PublishAck::default() }
}

pub(crate) fn ack2(packet_id: NonZeroU16) -> PublishAck2 {
    PublishAck2 { packet_id, ..PublishAck2::default() }
}

pub(crate) fn socket(broker: &Broker) -> TcpStream {
    let socket = TcpStream::connect(broker.address("mqtt")).unwrap();
    socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

pub(crate) struct Device {
    pub socket: TcpStream,
    codec: Codec,
    input: BytesMut,
    pub connack: ConnectAck,
}

impl Device {
    pub(crate) fn anonymous(broker: &Broker) -> Self {
        Self::connect(broker, clean(""))
    }

    #[track_caller]
    pub(crate) fn connect(broker: &Broker, connect: Connect) -> Self {
        let device = Self::try_connect(broker, connect);
        assert_eq!(device.connack.reason_code as u8, 0, "{:?}", device.connack);
        device
    }

    #[track_caller]
    pub(crate) fn try_connect(broker: &Broker, connect: Connect) -> Self {
        let (codec, input, connack) = Default::default();
        let mut device = Self { socket: socket(broker), codec, input, connack };
        device.send(Packet::Connect(Box::new(connect)));
        let Packet::ConnectAck(connack) = device.next() else { panic!("no CONNACK") };
        Self { connack: *connack, ..device }
    }

    #[track_caller]
    pub(crate) fn listening(broker: &Broker, connect: Connect, filter: &str, qos: QoS) -> Self {
        let mut device = Self::connect(broker, connect);
        device.subscribe(filter, qos);
        device
    }

    pub(crate) fn send(&mut self, packet: Packet) {
        self.send_all([packet]);
    }

    pub(crate) fn send_all(&mut self, packets: impl IntoIterator<Item = Packet>) {
        let mut bytes = BytesMut::new();
        packets.into_iter().for_each(|packet| self.codec.encode(packet, &mut bytes).unwrap());
        self.socket.write_all(&bytes).unwrap();
    }

    /// `None` at the end of the connection.
    #[track_caller]
    pub(crate) fn try_next(&mut self) -> Option<Packet> {
        loop {
            if let Some((packet, _)) = self.codec.decode(&mut self.input).expect("a well-formed packet") {
                return Some(packet);
            }
            let mut chunk = [0; 16 << 10];
            match self.socket.read(&mut chunk).expect("a packet in time") {
                0 => return None,
                len => self.input.extend_from_slice(&chunk[..len]),
            }
        }
    }

    #[track_caller]
    pub(crate) fn next(&mut self) -> Packet {
        self.try_next().expect("an open connection")
    }

    #[track_caller]
    pub(crate) fn subscribe(&mut self, filter: &str, qos: QoS) {
        assert_eq!(self.subscribe_with(filter, options(qos), 0), qos as u8);
    }

    /// Returns the reason code.
    #[track_caller]
    pub(crate) fn subscribe_with(&mut self, filter: &str, options: SubscriptionOptions, id: u32) -> u8 {
        let (id, topic_filters) = (id.try_into().ok(), vec![(filter.into(), options)]);
        self.send(Packet::Subscribe(Subscribe { packet_id: ID, id, user_properties: Vec::new(), topic_filters }));
        match self.next() {
            Packet::SubscribeAck(answer) => answer.status[0] as u8,
            other => panic!("expected SUBACK, got {other:?}"),
        }
    }

    /// Returns the reason code.
    #[track_caller]
    pub(crate) fn unsubscribe(&mut self, filter: &str) -> u8 {
        let topic_filters = vec![filter.into()];
        self.send(Packet::Unsubscribe(Unsubscribe { packet_id: ID, user_properties: Vec::new(), topic_filters }));
        match self.next() {
            Packet::UnsubscribeAck(answer) => answer.status[0] as u8,
            other => panic!("expected UNSUBACK, got {other:?}"),
        }
    }

    /// Returns the reason code of the PUBACK or PUBREC. It does not release the message.
    #[track_caller]
    pub(crate) fn offer(&mut self, message: Publish) -> u8 {
        self.send(Packet::Publish(Box::new(message)));
        match self.next() {
            Packet::PublishAck(answer) | Packet::PublishReceived(answer) => answer.reason_code as u8,
            other => panic!("expected an acknowledgement, got {other:?}"),
        }
    }

    /// Returns the reason code of the PUBCOMP.
    #[track_caller]
    pub(crate) fn release(&mut self) -> u8 {
        self.send(Packet::PublishRelease(ack2(ID)));
        let Packet::PublishComplete(answer) = self.next() else { panic!("no PUBCOMP") };
        answer.reason_code as u8
    }

    /// Returns once the broker has routed it.
    #[track_caller]
    pub(crate) fn publish(&mut self, topic: &str, text: &str, qos: QoS) {
        if qos == AtMostOnce {
            self.send(Packet::Publish(Box::new(message(topic, text, qos))));
            return self.ping();
        }
        assert!(self.offer(message(topic, text, qos)) < 0x80);
        if qos == ExactlyOnce {
            assert_eq!(self.release(), 0);
        }
    }

    #[track_caller]
    pub(crate) fn retain(&mut self, topic: &str, text: &str) {
        assert!(self.offer(Publish { retain: true, ..message(topic, text, AtLeastOnce) }) < 0x80);
    }

    /// Also shows that nothing else had been sent.
    #[track_caller]
    pub(crate) fn ping(&mut self) {
        self.send(Packet::PingRequest);
        assert_eq!(self.next(), Packet::PingResponse);
    }

    /// The next message, not acknowledged.
    #[track_caller]
    pub(crate) fn receive(&mut self) -> Publish {
        match self.next() {
            Packet::Publish(message) => *message,
            other => panic!("expected PUBLISH, got {other:?}"),
        }
    }

    /// The next message, acknowledged if it is at QoS 1.
    #[track_caller]
    pub(crate) fn take(&mut self) -> Publish {
        let message = self.receive();
        if let (AtLeastOnce, Some(id)) = (message.qos, message.packet_id) {
            self.send(Packet::PublishAck(ack(id)));
        }
        message
    }

    /// The texts of the messages before the one that says `end`.
    #[track_caller]
    pub(crate) fn until_end(&mut self) -> Vec<String> {
        std::iter::repeat_with(|| text(&self.take()).to_owned()).take_while(|text| text != "end").collect()
    }

    /// Returns once the broker has put the session away.
    pub(crate) fn disconnect(self) {
        self.disconnect_with(Disconnect::default());
    }

    pub(crate) fn disconnect_with(mut self, disconnect: Disconnect) {
        self.send(Packet::Disconnect(disconnect));
        while self.try_next().is_some() {}
    }

    /// Goes without a DISCONNECT, and returns once the broker has noticed.
    pub(crate) fn vanish(mut self) {
        self.socket.shutdown(std::net::Shutdown::Write).unwrap();
        while self.try_next().is_some() {}
    }

    /// The reason code with which the broker ends the connection.
    #[track_caller]
    pub(crate) fn dismissal(mut self) -> u8 {
        match (self.next(), self.try_next()) {
            (Packet::Disconnect(disconnect), None) => disconnect.reason_code as u8,
            other => panic!("expected DISCONNECT and the end, got {other:?}"),
        }
    }
}

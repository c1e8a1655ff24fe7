//! A client of RocketMQ's remoting protocol, which has none in Rust that needs no name server.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::Engine;
use bytes::Buf;
use crossdock_tests::{Broker, TEST_TIMEOUT};
use ring::hmac;
use serde_json::{Value, json};

pub(crate) type Fields<'a> = &'a [(&'a str, &'a str)];

pub(crate) struct Remoting {
    pub socket: TcpStream,
    /// Fields that go with every request.
    pub always: BTreeMap<String, String>,
    pub secret: Option<String>,
    pub topic: String,
    pub group: String,
    last_opaque: i64,
    /// The frames that have come while another was awaited.
    unread: VecDeque<Frame>,
}

#[derive(Debug)]
pub(crate) struct Frame {
    pub header: Value,
    pub body: Vec<u8>,
}

/// A message as the broker gives it out.
#[derive(Debug)]
pub(crate) struct Pulled {
    pub place: (u32, u64),
    pub number: u64,
    pub retries: u32,
    pub body: Vec<u8>,
    pub topic: String,
    pub properties: BTreeMap<String, String>,
}

pub(crate) fn encode(header: &Value, body: &[u8]) -> Vec<u8> {
    let header = header.to_string();
    let lengths = [4 + header.len() + body.len(), header.len()].map(|len| (len as u32).to_be_bytes());
    [lengths.as_flattened(), header.as_bytes(), body].concat()
}

pub(crate) fn properties(pairs: Fields) -> String {
    pairs.iter().map(|(name, value)| format!("{name}\u{1}{value}\u{2}")).collect()
}

impl Pulled {
    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

impl Frame {
    pub(crate) fn code(&self) -> i64 {
        self.header["code"].as_i64().unwrap()
    }

    #[track_caller]
    pub(crate) fn field(&self, name: &str) -> &str {
        self.header["extFields"][name].as_str().unwrap_or_else(|| panic!("no {name} in {}", self.header))
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        assert_eq!(self.code(), 0, "{}", self.header);
        self
    }

    #[track_caller]
    pub(crate) fn assert_refused(&self, code: i64, mention: &str) {
        let remark = self.header["remark"].as_str().unwrap_or_default();
        assert!(
            self.code() == code && remark.contains(mention),
            "{}, where {code} about {mention:?} was due",
            self.header
        );
    }

    /// The number in the id of the message that was sent.
    pub(crate) fn number(&self) -> String {
        u64::from_str_radix(&self.field("msgId")[16..32], 16).unwrap().to_string()
    }

    pub(crate) fn messages(&self) -> Vec<Pulled> {
        let (mut rest, mut messages) = (&self.body[..], Vec::new());
        while !rest.is_empty() {
            let len = rest.get_u32() as usize - 4;
            let mut message = rest.split_off(..len).unwrap();
            assert_eq!(message.get_u32(), 0xDAA3_20A7);
            let (_crc, queue, _flag) = (message.get_u32(), message.get_u32(), message.get_u32());
            let (offset, number) = (message.get_u64(), message.get_u64());
            message.advance(36);
            let (retries, _) = (message.get_u32(), message.get_u64());
            let [body, topic, properties] = [4, 1, 2].map(|width| {
                let len = usize::try_from(message.get_int(width)).expect("a length that Java reads as positive");
                message.split_off(..len).unwrap().to_vec()
            });
            assert!(message.is_empty());
            let properties = String::from_utf8(properties).unwrap();
            let pairs = properties.split('\u{2}').filter_map(|pair| pair.split_once('\u{1}'));
            let properties = pairs.map(|(name, value)| (name.into(), value.into())).collect();
            let topic = String::from_utf8(topic).unwrap();
            messages.push(Pulled { place: (queue, offset), number, retries, body, topic, properties });
        }
        messages
    }

    pub(crate) fn texts(&self) -> Vec<String> {
        self.messages().iter().map(|message| message.text().to_owned()).collect()
    }
}

impl Remoting {
    /// For the topic `orders` and the group `billing`.
    pub(crate) fn connect(broker: &Broker) -> Self {
        Self::to(broker.address("rocketmq"))
    }

    pub(crate) fn to(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        let (always, secret, last_opaque, unread) = Default::default();
        Self { socket, always, secret, topic: "orders".into(), group: "billing".into(), last_opaque, unread }
    }

    pub(crate) fn signing(mut self, user: &str, secret: &str) -> Self {
        self.always.insert("AccessKey".into(), user.into());
        Self { secret: Some(secret.into()), ..self }
    }

    /// The next request, with the topic and the group unless `fields` names others.
    pub(crate) fn request(&mut self, code: i32, fields: Fields, body: &[u8]) -> Vec<u8> {
        let own = [("topic", &*self.topic), ("consumerGroup", &self.group), ("group", &self.group), ("queueId", "0")];
        let mut all = self.always.clone();
        all.extend(own.iter().chain(fields).map(|&(name, value)| (name.into(), value.into())));
        if let Some(secret) = &self.secret {
            let signed = [all.values().cloned().collect::<String>().as_bytes(), body].concat();
            let signature =
                hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.as_bytes()), &signed);
            all.insert("Signature".into(), base64::engine::general_purpose::STANDARD.encode(signature));
        }
        self.last_opaque += 1;
        encode(&json!({ "code": code, "language": "OTHER", "opaque": self.last_opaque, "extFields": all }), body)
    }

    /// Sends a request, and returns its `opaque`.
    pub(crate) fn begin(&mut self, code: i32, fields: Fields, body: &[u8]) -> i64 {
        let request = self.request(code, fields, body);
        self.socket.write_all(&request).unwrap();
        self.last_opaque
    }

    pub(crate) fn read(&mut self) -> io::Result<Frame> {
        let mut lengths = [0; 8];
        self.socket.read_exact(&mut lengths)?;
        let (len, header_len) = ((&lengths[..]).get_u32() as usize, (&lengths[4..]).get_u32() as usize);
        let mut header = vec![0; len - 4];
        self.socket.read_exact(&mut header)?;
        let body = header.split_off(header_len);
        Ok(Frame { header: serde_json::from_slice(&header)?, body })
    }

    #[track_caller]
    fn next_where(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Frame {
        loop {
            if let Some(index) = self.unread.iter().position(|frame| is_wanted(&frame.header)) {
                return self.unread.remove(index).unwrap();
            }
            let frame = self.read().expect("a frame");
            self.unread.push_back(frame);
        }
    }

    #[track_caller]
    pub(crate) fn answer_to(&mut self, opaque: i64) -> Frame {
        self.next_where(|header| header["flag"] == 1 && header["opaque"] == opaque)
    }

    /// Waits for a request of the broker's.
    #[track_caller]
    pub(crate) fn asked(&mut self, code: i32) -> Frame {
        self.next_where(|header| header["flag"] != 1 && header["code"] == code)
    }

    /// Whether the broker has made such a request so far.
    pub(crate) fn was_asked(&mut self, code: i32) -> bool {
        self.call(106, &[], b"");
        self.unread.iter().any(|frame| frame.header["flag"] != 1 && frame.code() == i64::from(code))
    }

    #[track_caller]
    pub(crate) fn call(&mut self, code: i32, fields: Fields, body: &[u8]) -> Frame {
        let opaque = self.begin(code, fields, body);
        self.answer_to(opaque)
    }

    #[track_caller]
    pub(crate) fn declare(&mut self, queues: &str) {
        self.call(17, &[("readQueueNums", queues), ("writeQueueNums", queues)], b"").ok();
    }

    #[track_caller]
    pub(crate) fn try_send(&mut self, queue: u32, body: &[u8], own: Fields) -> Frame {
        let (queue, own) = (queue.to_string(), properties(own));
        self.call(10, &[("queueId", &queue), ("properties", &own), ("defaultTopicQueueNums", "4")], body)
    }

    #[track_caller]
    pub(crate) fn send(&mut self, queue: u32, text: &str) -> Frame {
        self.try_send(queue, text.as_bytes(), &[("UNIQ_KEY", text)]).ok()
    }

    /// Joins the group as a consumer of all of the topic.
    #[track_caller]
    pub(crate) fn join(&mut self, name: &str) {
        self.join_with(name, json!({ "topic": self.topic, "subString": "*" }));
    }

    #[track_caller]
    pub(crate) fn join_with(&mut self, name: &str, subscription: Value) {
        let consumer = json!({ "groupName": self.group, "subscriptionDataSet": [subscription] });
        self.call(34, &[], json!({ "clientID": name, "consumerDataSet": [consumer] }).to_string().as_bytes()).ok();
    }

    pub(crate) fn begin_pull(&mut self, queue: u32, offset: u64, more: Fields) -> i64 {
        let (queue, offset) = (queue.to_string(), offset.to_string());
        let fields =
            [("queueId", &*queue), ("queueOffset", &offset), ("sysFlag", "2"), ("suspendTimeoutMillis", "15000")];
        self.begin(11, &[&fields, more].concat(), b"")
    }

    /// A pull that waits for messages.
    #[track_caller]
    pub(crate) fn pull(&mut self, queue: u32, offset: u64) -> Frame {
        let opaque = self.begin_pull(queue, offset, &[]);
        self.answer_to(opaque)
    }

    #[track_caller]
    pub(crate) fn pull_retries(&mut self, offset: u64) -> Vec<Pulled> {
        let opaque = self.begin_pull(0, offset, &[("topic", &format!("%RETRY%{}", self.group))]);
        self.answer_to(opaque).ok().messages()
    }

    #[track_caller]
    pub(crate) fn commit(&mut self, queue: u32, offset: u64) {
        self.call(15, &[("queueId", &queue.to_string()), ("commitOffset", &offset.to_string())], b"").ok();
    }

    #[track_caller]
    pub(crate) fn committed(&mut self, queue: u32) -> u64 {
        self.call(14, &[("queueId", &queue.to_string())], b"").ok().field("offset").parse().unwrap()
    }

    /// With the level 0 the group's policy sets the delay, and -1 makes a dead letter.
    #[track_caller]
    pub(crate) fn send_back(&mut self, message: &Pulled, level: i32) {
        self.call(36, &[("offset", &message.number.to_string()), ("delayLevel", &level.to_string())], b"").ok();
    }
}

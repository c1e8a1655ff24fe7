//! CONNECT and CONNACK.

use rumqttd::protocol::{ConnAckProperties, ConnectProperties, ConnectReturnCode as Code, Packet};

use super::frame::{CONNECT, MAX_PACKET};
use super::property::{self, Allowed};
use super::{Qos, Reader, Version, reason_string};
use crate::fault::{Fault, Reason, Result};
use crate::topic;

/// Mosquitto and other brokers set this bit of the protocol level.
const BRIDGE: u8 = 0x80;

const RESERVED: u8 = 0x01;
const HAS_WILL: u8 = 0x04;
const HAS_PASSWORD: u8 = 0x40;
const HAS_USER: u8 = 0x80;

const ALLOWED: Allowed = Allowed::of(&[
    property::SESSION_EXPIRY,
    property::RECEIVE_MAXIMUM,
    property::MAXIMUM_PACKET_SIZE,
    property::TOPIC_ALIAS_MAXIMUM,
    property::REQUEST_RESPONSE_INFORMATION,
    property::REQUEST_PROBLEM_INFORMATION,
    property::AUTHENTICATION_METHOD,
    property::AUTHENTICATION_DATA,
]);
const ALLOWED_IN_WILL: Allowed = Allowed::MESSAGE.and(&[property::MESSAGE_EXPIRY, property::WILL_DELAY]);

/// A CONNECT of any version. Its times are in seconds.
pub(crate) struct Connect {
    pub client_id: String,
    pub clean_start: bool,
    pub keep_alive: u16,
    pub session_expiry: u32,
    pub receive_maximum: u16,
    pub max_packet: usize,
    pub topic_alias_maximum: u16,
    pub authentication_method: Option<String>,
    pub authentication_data: Option<Vec<u8>>,
    pub user: Option<String>,
    pub password: Option<Vec<u8>>,
    pub will: Option<Will>,
    /// Whether the client is another broker, which gets its subscriptions with No Local and Retain As Published.
    pub is_bridge: bool,
}

pub(crate) struct Will {
    pub topic: Vec<u8>,
    pub payload: Vec<u8>,
    pub qos: Qos,
    pub retain: bool,
    pub delay: u32,
    pub expiry: Option<u32>,
    /// The encoded properties that travel with the message.
    pub properties: Vec<u8>,
}

/// Reads the start of a CONNECT. Also returns whether it is from a bridge, and the rest.
pub(crate) fn read_version(body: &[u8]) -> Result<(Version, bool, &[u8])> {
    let mut reader = Reader(body);
    let name = reader.binary()?;
    let level = reader.u8()?;
    let version = match (name, level & !BRIDGE) {
        (b"MQIsdp", 3) => Version::V31,
        (b"MQTT", 4) => Version::V311,
        (b"MQTT", 5) => Version::V5,
        (b"MQIsdp" | b"MQTT", _) => {
            return Err(Fault::new(Reason::UnsupportedVersion, format!("protocol level {level} is not supported")));
        }
        _ => return Err(Fault::malformed("the protocol's name is not MQTT")),
    };
    // In MQTT 5 a bridge chooses its options itself.
    Ok((version, level & BRIDGE != 0 && version != Version::V5, reader.0))
}

/// A checked CONNECT, split into what rumqttd may decode and what it would get wrong.
struct Validated<'a> {
    /// The flags and fields, without the login.
    fields: Vec<u8>,
    will_properties: Vec<u8>,
    user: Option<&'a str>,
    password: Option<&'a [u8]>,
}

/// rumqttd lets reserved bits, repeated properties, NUL and trailing bytes through, and refuses binary passwords.
fn validate(version: Version, rest: &[u8]) -> Result<Validated<'_>> {
    let mut reader = Reader(rest);
    let flags = reader.u8()?;
    let _keep_alive = reader.u16()?;
    if flags & RESERVED != 0 && version != Version::V31 {
        return Err(Fault::malformed("a reserved flag of CONNECT is set"));
    }
    if flags & (HAS_USER | HAS_PASSWORD) == HAS_PASSWORD && version != Version::V5 {
        return Err(Fault::malformed("a password needs a user name"));
    }
    if version == Version::V5 {
        reader.check_properties(ALLOWED)?;
    }
    let _client_id = reader.text()?;
    let mut will_properties = Vec::new();
    if flags & HAS_WILL != 0 {
        if version == Version::V5 {
            for property in reader.properties(ALLOWED_IN_WILL)? {
                let property = property?;
                if Allowed::MESSAGE.contains(property.id) {
                    will_properties.extend_from_slice(property.encoded);
                }
            }
        }
        topic::check_name(reader.binary()?)?;
        let _payload = reader.binary()?;
    }
    let mut fields = rest[..rest.len() - reader.0.len()].to_vec();
    fields[0] &= !(HAS_USER | HAS_PASSWORD);
    // MQTT 3.1 lets a client set the flag and still leave the field out.
    let has = |flag, reader: Reader<'_>| flags & flag != 0 && !(version == Version::V31 && reader.is_empty());
    let user = has(HAS_USER, reader).then(|| reader.text()).transpose()?;
    let password = has(HAS_PASSWORD, reader).then(|| reader.binary()).transpose()?;
    reader.finish()?;
    Ok(Validated { fields, will_properties, user, password })
}

impl Connect {
    /// `rest` follows the protocol level.
    pub(crate) fn read(version: Version, is_bridge: bool, rest: &[u8]) -> Result<Self> {
        let validated = validate(version, rest)?;
        // rumqttd does not know MQTT 3.1, which has the same fields as 3.1.1.
        let start = if version == Version::V5 { b"\0\x04MQTT\x05" } else { b"\0\x04MQTT\x04" };
        let packet = version.read(CONNECT, &[start, &validated.fields[..]].concat())?;
        let Packet::Connect(connect, properties, will, will_properties, _) = packet else {
            return Err(Fault::malformed("the packet is not a CONNECT"));
        };
        let given = properties.as_ref();
        let authentication_method = given.and_then(|given| given.authentication_method.clone());
        if let Some(ConnectProperties { authentication_method: None, authentication_data: Some(_), .. }) = given {
            return Err(Fault::protocol("authentication data needs an authentication method"));
        }
        let lasting = if version == Version::V5 || connect.clean_session { 0 } else { u32::MAX };
        Ok(Self {
            client_id: connect.client_id,
            clean_start: connect.clean_session,
            keep_alive: connect.keep_alive,
            session_expiry: given.and_then(|given| given.session_expiry_interval).unwrap_or(lasting),
            receive_maximum: given.and_then(|given| given.receive_maximum).unwrap_or(u16::MAX),
            max_packet: given
                .and_then(|given| given.max_packet_size)
                .map_or(MAX_PACKET, |size| MAX_PACKET.min(size as usize)),
            topic_alias_maximum: given.and_then(|given| given.topic_alias_max).unwrap_or(0),
            authentication_method,
            authentication_data: given.and_then(|given| given.authentication_data.as_deref()).map(<[u8]>::to_vec),
            is_bridge,
            user: validated.user.map(str::to_owned),
            password: validated.password.map(<[u8]>::to_vec),
            will: will.map(|will| Will {
                topic: will.topic.into(),
                payload: will.message.into(),
                qos: will.qos.into(),
                retain: will.retain,
                delay: will_properties.as_ref().and_then(|given| given.delay_interval).unwrap_or(0),
                expiry: will_properties.as_ref().and_then(|given| given.message_expiry_interval),
                properties: validated.will_properties,
            }),
        })
    }
}

/// What a CONNACK tells a client that is let in. Options are set where the broker overrides the client.
pub(crate) struct ConnAck {
    pub session_present: bool,
    pub assigned_id: Option<String>,
    pub authentication_method: Option<String>,
    pub session_expiry: Option<u32>,
    pub keep_alive: Option<u16>,
    pub max_packet: usize,
    pub topic_alias_maximum: u16,
}

impl ConnAck {
    pub(crate) fn write(&self, version: Version, out: &mut Vec<u8>) {
        let properties = (version == Version::V5).then(|| ConnAckProperties {
            session_expiry_interval: self.session_expiry,
            max_packet_size: Some(self.max_packet as u32),
            assigned_client_identifier: self.assigned_id.clone(),
            topic_alias_max: Some(self.topic_alias_maximum),
            server_keep_alive: self.keep_alive,
            authentication_method: self.authentication_method.clone(),
            ..ConnAckProperties::default()
        });
        let session_present = self.session_present && version != Version::V31;
        out.extend(
            version.write(Packet::ConnAck(
                rumqttd::protocol::ConnAck { session_present, code: Code::Success },
                properties,
            )),
        );
    }
}

/// Writes nothing if the version has no code for the fault.
pub(crate) fn write_refusal(fault: &Fault, version: Version, max_packet: usize, out: &mut Vec<u8>) {
    let (new, old) = match fault.reason() {
        Reason::MalformedPacket => (Code::MalformedPacket, None),
        Reason::ProtocolError => (Code::ProtocolError, None),
        Reason::TopicNameInvalid => (Code::TopicNameInvalid, None),
        Reason::PacketTooLarge => (Code::PacketTooLarge, None),
        Reason::BadAuthenticationMethod => (Code::BadAuthenticationMethod, None),
        Reason::UnsupportedVersion => (Code::UnsupportedProtocolVersion, Some(Code::RefusedProtocolVersion)),
        Reason::ClientIdNotValid => (Code::ClientIdentifierNotValid, Some(Code::ClientIdentifierNotValid)),
        Reason::BadCredentials => (Code::BadUserNamePassword, Some(Code::BadUserNamePassword)),
        Reason::NotAuthorized => (Code::NotAuthorized, Some(Code::NotAuthorized)),
        Reason::QuotaExceeded => (Code::QuotaExceeded, Some(Code::NotAuthorized)),
        Reason::ImplementationSpecific => (Code::ImplementationSpecificError, Some(Code::ServiceUnavailable)),
        _ => (Code::ServerUnavailable, Some(Code::ServiceUnavailable)),
    };
    let connack = |code, properties| {
        version.write(Packet::ConnAck(rumqttd::protocol::ConnAck { session_present: false, code }, properties))
    };
    if version == Version::V5 {
        let text =
            ConnAckProperties { reason_string: Some(reason_string(fault.text())), ..ConnAckProperties::default() };
        let full = connack(new, Some(text));
        out.extend(if full.len() <= max_packet { full } else { connack(new, None) });
    } else if let Some(code) = old {
        out.extend(connack(code, None));
    }
}

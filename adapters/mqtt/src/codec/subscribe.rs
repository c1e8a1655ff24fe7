//! SUBSCRIBE, UNSUBSCRIBE and their answers.

use bytes::BytesMut;
use rumqttd::protocol::{
    Packet, QoS, RetainForwardRule, SubAck, SubscribeReasonCode as Code, UnsubAck, UnsubAckReason,
};
use serde::{Deserialize, Serialize};

use super::frame::{SUBSCRIBE, UNSUBSCRIBE};
use super::property::{Allowed, SUBSCRIPTION_ID};
use super::{Qos, Reader, Version};
use crate::fault::{Fault, Reason, Result};

impl From<QoS> for Qos {
    fn from(qos: QoS) -> Self {
        match qos {
            QoS::AtMostOnce => Self::Zero,
            QoS::AtLeastOnce => Self::One,
            QoS::ExactlyOnce => Self::Two,
        }
    }
}

/// A subscription's options. Rows store them by position, so the fields must keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Options {
    pub qos: Qos,
    pub no_local: bool,
    pub retain_as_published: bool,
    /// The subscription identifier, or zero for none.
    pub id: u32,
}

/// One topic filter of a SUBSCRIBE.
pub(crate) struct SubscribeFilter {
    pub filter: String,
    pub options: Options,
    /// Whether to send retained messages if the subscription is new, and if it exists.
    pub retained_if_new: bool,
    pub retained_again: bool,
}

/// rumqttd lets reserved bits, repeated properties, NUL and an identifier of zero through.
fn validate(body: &[u8], version: Version, allowed: Allowed, has_options: bool) -> Result<()> {
    let mut reader = Reader(body);
    reader.packet_id()?;
    if version == Version::V5 {
        reader.check_properties(allowed)?;
    }
    if reader.is_empty() {
        return Err(Fault::protocol("the packet names no topic filter"));
    }
    while !reader.is_empty() {
        reader.text()?;
        let options = if has_options { reader.u8()? } else { 0 };
        if options & if version == Version::V5 { 0xC0 } else { 0xFC } != 0 {
            return Err(Fault::malformed("a reserved bit of a subscription's options is set"));
        }
        if options & 0x03 == 0x03 || options & 0x30 == 0x30 {
            return Err(Fault::protocol("a subscription's QoS and retain handling must be 0, 1 or 2"));
        }
    }
    Ok(())
}

pub(crate) fn read_subscribe(body: &[u8], version: Version) -> Result<(u16, Vec<SubscribeFilter>)> {
    validate(body, version, const { Allowed::of(&[SUBSCRIPTION_ID]) }, true)?;
    let Packet::Subscribe(packet, properties) = version.read(SUBSCRIBE, body)? else {
        return Err(Fault::malformed("the packet is not a SUBSCRIBE"));
    };
    let id = properties.and_then(|properties| properties.id).unwrap_or(0) as u32;
    let filters = packet.filters.into_iter().map(|filter| SubscribeFilter {
        filter: filter.path,
        options: Options {
            qos: filter.qos.into(),
            no_local: filter.nolocal,
            retain_as_published: filter.preserve_retain,
            id,
        },
        retained_if_new: filter.retain_forward_rule != RetainForwardRule::Never,
        retained_again: filter.retain_forward_rule == RetainForwardRule::OnEverySubscribe,
    });
    Ok((packet.pkid, filters.collect()))
}

pub(crate) fn read_unsubscribe(body: &[u8], version: Version) -> Result<(u16, Vec<String>)> {
    validate(body, version, const { Allowed::of(&[]) }, false)?;
    match version.read(UNSUBSCRIBE, body)? {
        Packet::Unsubscribe(packet, _) => Ok((packet.pkid, packet.filters)),
        _ => Err(Fault::malformed("the packet is not an UNSUBSCRIBE")),
    }
}

pub(crate) fn suback(pkid: u16, outcomes: &[Result<Qos, Reason>], version: Version) -> BytesMut {
    let codes = outcomes.iter().map(|outcome| match outcome {
        Ok(Qos::Zero) => Code::Success(QoS::AtMostOnce),
        Ok(Qos::One) => Code::Success(QoS::AtLeastOnce),
        Ok(Qos::Two) => Code::Success(QoS::ExactlyOnce),
        Err(_) if version != Version::V5 => Code::Failure,
        Err(Reason::NotAuthorized) => Code::NotAuthorized,
        Err(Reason::QuotaExceeded) => Code::QuotaExceeded,
        Err(_) => Code::ImplementationSpecific,
    });
    version.write(Packet::SubAck(SubAck { pkid, return_codes: codes.collect() }, None))
}

/// Each outcome says whether there was such a subscription.
pub(crate) fn unsuback(pkid: u16, outcomes: &[Result<bool, Reason>], version: Version) -> BytesMut {
    let reasons = outcomes.iter().map(|outcome| match outcome {
        Ok(true) => UnsubAckReason::Success,
        Ok(false) => UnsubAckReason::NoSubscriptionExisted,
        Err(Reason::NotAuthorized) => UnsubAckReason::NotAuthorized,
        Err(Reason::TopicFilterInvalid) => UnsubAckReason::TopicFilterInvalid,
        Err(_) => UnsubAckReason::ImplementationSpecificError,
    });
    version.write(Packet::UnsubAck(UnsubAck { pkid, reasons: reasons.collect() }, None))
}

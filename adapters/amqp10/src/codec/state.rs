//! The state of a delivery, as transfers and dispositions carry it.

use crossdock_amqp10_format::{Item, write};

use super::frame;
use crate::fault::Fault;

const RECEIVED: u8 = 0x23;
const ACCEPTED: u8 = 0x24;
const REJECTED: u8 = 0x25;
const RELEASED: u8 = 0x26;
const MODIFIED: u8 = 0x27;
const DECLARED: u8 = 0x33;
const TRANSACTIONAL: u8 = 0x34;

const NAMES: [&str; 5] =
    ["amqp:received:list", "amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];

/// What a client says of a delivery.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct State<'a> {
    /// The id of the transaction that it belongs to.
    pub transaction: Option<&'a [u8]>,
    pub outcome: Option<Verdict<'a>>,
}

/// A receiver's outcome.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict<'a> {
    Accepted,
    Rejected,
    Released,
    Modified { has_failed: bool, is_undeliverable: bool, annotations: Item<'a> },
}

impl<'a> State<'a> {
    #[inline]
    pub(crate) fn read(item: Item<'a>) -> Option<Self> {
        if item.is_null() {
            return Some(Self::default());
        }
        let (descriptor, fields) = item.as_described()?;
        if descriptor.descriptor_code(TRANSACTIONAL.into(), &["amqp:transactional-state:list"])
            == Some(TRANSACTIONAL.into())
        {
            let [id, outcome] = fields.fields()?;
            return Some(Self { transaction: Some(id.as_binary()?), outcome: Verdict::read(outcome)? });
        }
        Some(Self { transaction: None, outcome: Verdict::read(item)? })
    }
}

impl<'a> Verdict<'a> {
    /// `Some(None)` for a state that is no outcome yet.
    #[inline]
    fn read(item: Item<'a>) -> Option<Option<Self>> {
        let Some((descriptor, fields)) = item.as_described() else { return item.is_null().then_some(None) };
        Some(Some(match descriptor.descriptor_code(RECEIVED.into(), &NAMES)?.try_into().ok()? {
            RECEIVED => return Some(None),
            ACCEPTED => Self::Accepted,
            REJECTED => Self::Rejected,
            RELEASED => Self::Released,
            MODIFIED => {
                let [failed, undeliverable, annotations] = fields.fields().filter(|_| fields.is_sound())?;
                let [has_failed, is_undeliverable] = [failed, undeliverable].map(|flag| flag.as_bool() == Some(true));
                Self::Modified { has_failed, is_undeliverable, annotations }
            }
            _ => return None,
        }))
    }
}

/// The broker's outcome for what a client has sent.
#[derive(Clone, Copy)]
pub(crate) enum Answer<'a> {
    Accepted,
    Released,
    Rejected(&'a Fault),
    Declared(&'a [u8]),
    InTransaction(&'a [u8], &'a Answer<'a>),
}

impl Answer<'_> {
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let code = match self {
            Self::Accepted => return out.extend_from_slice(&[0, 0x53, ACCEPTED, 0x45]),
            Self::Released => return out.extend_from_slice(&[0, 0x53, RELEASED, 0x45]),
            Self::Rejected(_) => REJECTED,
            Self::Declared(_) => DECLARED,
            Self::InTransaction(..) => TRANSACTIONAL,
        };
        write::descriptor(out, code);
        write::list(out, |list| match self {
            Self::Accepted | Self::Released => {}
            Self::Rejected(fault) => list.element().extend(frame::encode(&fault.to_error())),
            Self::Declared(id) => write::binary(list.element(), id),
            Self::InTransaction(id, answer) => {
                write::binary(list.element(), id);
                answer.write(list.element());
            }
        });
    }
}

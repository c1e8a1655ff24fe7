//! A message's properties as the broker stores them: all its bytes but the body's, as they came.
//!
//! ```text
//! [marks] [footer] [header] [delivery annotations] [message annotations] [properties] [application properties] [data]
//! marks: flags u8, never zero | [length u16, filter value] | [length u32, sub-batch]
//! ```
//! If the body is one data section, `data` is that section up to its contents, which are the stored body. Otherwise
//! the stored body is the body's sections, encoded.

use crate::item::Item;

pub(crate) const HEADER: u8 = 0x70;
pub(crate) const MESSAGE_ANNOTATIONS: u8 = 0x72;
pub(crate) const PROPERTIES: u8 = 0x73;
pub(crate) const APPLICATION_PROPERTIES: u8 = 0x74;
pub(crate) const DATA: u8 = 0x75;
pub(crate) const SEQUENCE: u8 = 0x76;
pub(crate) const VALUE: u8 = 0x77;
pub(crate) const FOOTER: u8 = 0x78;

const SECTION_NAMES: [&str; 9] = [
    "amqp:header:list",
    "amqp:delivery-annotations:map",
    "amqp:message-annotations:map",
    "amqp:properties:list",
    "amqp:application-properties:map",
    "amqp:data:binary",
    "amqp:amqp-sequence:list",
    "amqp:amqp-value:*",
    "amqp:footer:map",
];

/// Takes a section's descriptor from `input`, and returns its code.
#[inline(always)]
pub(crate) fn take_section_code(input: &mut &[u8]) -> Option<u8> {
    if let [0, 0x53, code, rest @ ..] = *input {
        *input = rest;
        return Some(*code);
    }
    input.split_off_first().filter(|&&first| first == 0)?;
    Item::split(input)?.descriptor_code(HEADER.into(), &SECTION_NAMES)?.try_into().ok()
}

/// The fields of the properties section, in order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Property {
    MessageId,
    UserId,
    To,
    Subject,
    ReplyTo,
    CorrelationId,
    ContentType,
    ContentEncoding,
    AbsoluteExpiryTime,
    CreationTime,
    GroupId,
    GroupSequence,
    ReplyToGroupId,
}

impl Property {
    /// Their names in an SQL filter.
    pub const NAMES: [&str; 13] = [
        "message_id",
        "user_id",
        "to",
        "subject",
        "reply_to",
        "correlation_id",
        "content_type",
        "content_encoding",
        "absolute_expiry_time",
        "creation_time",
        "group_id",
        "group_sequence",
        "reply_to_group_id",
    ];
}

/// What is stored with a message beside its sections.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Marks<'a> {
    /// It has no body section.
    pub(crate) has_no_body: bool,
    /// It is a stream's entry that is no AMQP message. All its bytes are the stored body.
    pub(crate) is_opaque: bool,
    /// What a stream's publisher has given for filtering.
    pub filter_value: Option<&'a [u8]>,
    /// On the first message of a sub-batch: what it takes to send the sub-batch as it came.
    pub sub_batch: Option<&'a [u8]>,
}

const MARKED: u8 = 1;
const NO_BODY: u8 = 2;
const OPAQUE: u8 = 4;
const FILTER_VALUE: u8 = 8;
const SUB_BATCH: u8 = 16;

impl<'a> Marks<'a> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        !self.has_no_body && !self.is_opaque && self.filter_value.is_none() && self.sub_batch.is_none()
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let flags = [
            (self.has_no_body, NO_BODY),
            (self.is_opaque, OPAQUE),
            (self.filter_value.is_some(), FILTER_VALUE),
            (self.sub_batch.is_some(), SUB_BATCH),
        ];
        out.push(flags.iter().filter(|(is_set, _)| *is_set).fold(MARKED, |all, (_, flag)| all | flag));
        if let Some(value) = self.filter_value {
            out.extend((value.len() as u16).to_be_bytes());
            out.extend_from_slice(value);
        }
        if let Some(batch) = self.sub_batch {
            out.extend((batch.len() as u32).to_be_bytes());
            out.extend_from_slice(batch);
        }
    }

    /// Takes the marks from the start of stored properties.
    #[inline(always)]
    pub fn take(raw: &mut &'a [u8]) -> Self {
        match raw.first() {
            None | Some(0) => Self::default(),
            Some(_) => Self::take_present(raw).unwrap_or_default(),
        }
    }

    fn take_present(raw: &mut &'a [u8]) -> Option<Self> {
        let flags = *raw.split_off_first()?;
        let mut sized = |flag: u8, width: usize| {
            let len = raw.split_off(..if flags & flag == 0 { return None } else { width })?;
            raw.split_off(..len.iter().fold(0, |len, &byte| len << 8 | usize::from(byte)))
        };
        let (filter_value, sub_batch) = (sized(FILTER_VALUE, 2), sized(SUB_BATCH, 4));
        Some(Self { has_no_body: flags & NO_BODY != 0, is_opaque: flags & OPAQUE != 0, filter_value, sub_batch })
    }
}

/// The parts of stored properties. A section that the message lacks is null.
#[derive(Clone, Copy, Debug)]
pub struct Stored<'a> {
    pub marks: Marks<'a>,
    pub header: Item<'a>,
    pub annotations: Item<'a>,
    pub properties: Item<'a>,
    pub application_properties: Item<'a>,
    /// The bytes that came before the stored body.
    pub(crate) before_body: &'a [u8],
    /// Those of them that belong to the bare message.
    pub(crate) bare: &'a [u8],
    pub(crate) footer: &'a [u8],
    pub(crate) has_data_body: bool,
}

impl<'a> Stored<'a> {
    pub(crate) const EMPTY: Self = Self {
        marks: Marks { has_no_body: false, is_opaque: false, filter_value: None, sub_batch: None },
        header: Item::NULL,
        annotations: Item::NULL,
        properties: Item::NULL,
        application_properties: Item::NULL,
        before_body: &[],
        bare: &[],
        footer: &[],
        has_data_body: false,
    };

    #[inline]
    pub fn read(mut raw: &'a [u8]) -> Self {
        let mut stored = Self { marks: Marks::take(&mut raw), ..Self::EMPTY };
        (stored.before_body, stored.bare) = (raw, raw);
        while let Some(code) = take_section_code(&mut raw) {
            stored.has_data_body = code == DATA;
            let Some(item) = (code != DATA).then(|| Item::split(&mut raw)).flatten() else { break };
            stored.set(code, item);
            if code == FOOTER {
                stored.footer = &stored.before_body[..stored.before_body.len() - raw.len()];
                stored.before_body = raw;
            }
            if !matches!(code, PROPERTIES | APPLICATION_PROPERTIES) {
                stored.bare = raw;
            }
        }
        stored
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, code: u8, item: Item<'a>) {
        match code {
            HEADER => self.header = item,
            MESSAGE_ANNOTATIONS => self.annotations = item,
            PROPERTIES => self.properties = item,
            APPLICATION_PROPERTIES => self.application_properties = item,
            _ => {}
        }
    }

    #[inline]
    pub fn property(&self, name: Property) -> Option<Item<'a>> {
        self.properties.present()?.elements().nth(name as usize)?.present()
    }

    /// Whether the stored body is AMQP's sections, and not the application's own bytes.
    pub(crate) fn has_encoded_body(&self) -> bool {
        !(self.has_data_body || self.marks.has_no_body || self.marks.is_opaque)
    }
}

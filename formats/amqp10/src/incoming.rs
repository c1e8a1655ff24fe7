//! Checking a message that a client has sent, and making a draft of it.

use crossdock_core::{DialectId, Draft};

use crate::item::Item;
use crate::stored::{
    APPLICATION_PROPERTIES, DATA, FOOTER, HEADER, Marks, PROPERTIES, SEQUENCE, Stored, VALUE, take_section_code,
};

/// The priority of a message whose header has none.
const DEFAULT_PRIORITY: u8 = 4;

/// Why bytes are no AMQP message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Malformed(pub &'static str);

/// A message whose sections are in order and sound. What its body holds is not looked at.
pub struct Incoming<'a> {
    pub sections: Stored<'a>,
    body: &'a [u8],
}

impl<'a> Incoming<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, Malformed> {
        let mut sections = Stored::EMPTY;
        let mut rest = payload;
        let mut last = 0;
        // Where the body's sections begin, how many there are, and the contents of the last if it is data.
        let (mut body_at, mut count, mut data) = (None, 0, None);
        while !rest.is_empty() {
            let section = rest;
            let code = take_section_code(&mut rest).filter(|code| (HEADER..=FOOTER).contains(code));
            let (code, item) =
                code.zip(Item::split(&mut rest)).ok_or(Malformed("a section is unknown or cut short"))?;
            let is_body = (DATA..=VALUE).contains(&code);
            let is_in_order = if is_body && count > 0 { code == last && code != VALUE } else { code > last };
            let fits = match code {
                DATA => item.as_binary().is_some(),
                SEQUENCE => item.is_list(),
                VALUE => true,
                HEADER | PROPERTIES => item.is_list() && item.is_sound(),
                _ => (item.is_map() || item.is_null()) && item.is_sound(),
            };
            if !is_in_order || !fits {
                return Err(Malformed("a section is out of order, of the wrong type, or nested over 32 deep"));
            }
            if code > APPLICATION_PROPERTIES {
                body_at.get_or_insert(payload.len() - section.len());
            }
            match code {
                FOOTER => sections.footer = section,
                _ if is_body => (count, data) = (count + 1, item.as_binary().filter(|_| code == DATA)),
                _ => sections.set(code, item),
            }
            last = code;
        }
        let end = payload.len() - sections.footer.len();
        let body = data.filter(|_| count == 1).unwrap_or(&payload[body_at.unwrap_or(end)..end]);
        sections.before_body = &payload[..end - body.len()];
        sections.has_data_body = data.is_some() && count == 1;
        sections.marks.has_no_body = count == 0;
        Ok(Self { sections, body })
    }

    /// Like [`Self::parse`]. RabbitMQ's Python client sends a missing body as a null before all other sections.
    #[inline]
    pub fn of_transfer(payload: &'a [u8]) -> Result<Self, Malformed> {
        match payload {
            [0, 0x53, VALUE, 0x40, rest @ ..] if rest.get(2).is_some_and(|&code| code < DATA) => Self::parse(rest),
            _ => Self::parse(payload),
        }
    }

    /// A stream takes any bytes as an entry. Other protocols get those that are no message as a body.
    #[inline]
    pub fn of_entry(entry: &'a [u8]) -> Self {
        Self::parse(entry).unwrap_or(Self {
            sections: Stored { marks: Marks { is_opaque: true, ..Marks::default() }, ..Stored::EMPTY },
            body: entry,
        })
    }

    /// The value of a body that is one value section.
    pub fn value(&self) -> Option<Item<'a>> {
        let mut body = Some(self.body).filter(|_| self.sections.has_encoded_body())?;
        take_section_code(&mut body).filter(|&code| code == VALUE)?;
        Item::split(&mut body)
    }

    /// A draft with neither an exchange nor a routing key. `scratch` is used only if the message has a footer or marks.
    #[inline]
    pub fn draft<'b>(&self, dialect: DialectId, scratch: &'b mut Vec<u8>) -> Draft<'b>
    where
        'a: 'b,
    {
        let Stored { marks, header, before_body, footer, .. } = &self.sections;
        let mut draft = Draft::new(b"", b"", self.body);
        (draft.dialect, draft.properties, draft.priority) = (dialect, before_body, DEFAULT_PRIORITY);
        if let Some([durable, priority, ttl]) = header.fields() {
            draft.persistent = durable.as_bool() == Some(true);
            draft.priority = priority.as_u64().map_or(DEFAULT_PRIORITY, |priority| priority.min(255) as u8);
            draft.ttl = ttl.as_u32().map(u64::from);
        }
        if !marks.is_empty() || !footer.is_empty() {
            scratch.clear();
            marks.write(scratch);
            scratch.extend_from_slice(footer);
            scratch.extend_from_slice(before_body);
            draft.properties = scratch;
        }
        draft
    }
}

/// Whether `body` is nothing but the sections of a body, and perhaps a footer.
pub(crate) fn is_encoded_body(body: &[u8]) -> bool {
    take_section_code(&mut &*body).is_some_and(|code| (DATA..=VALUE).contains(&code)) && Incoming::parse(body).is_ok()
}

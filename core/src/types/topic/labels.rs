//! The tag, keys, message group and delivery time of a topic's message. They travel as headers, so that every protocol
//! can set and see them.

use crate::types::message::{Properties, Value};

pub(crate) const TAG: &str = "x-tag";
pub(crate) const KEYS: &str = "x-keys";
pub(crate) const MESSAGE_GROUP: &str = "x-message-group";
pub(crate) const DELIVER_AT: &str = "x-deliver-at";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Labels {
    /// What a tag filter looks at.
    pub tag: Option<String>,
    /// The keys by which the message can be looked up.
    pub keys: Vec<String>,
    /// A consumer group gets the messages of one message group in order, one at a time.
    pub message_group: Option<String>,
    /// When to deliver the message, in milliseconds since the Unix epoch.
    pub deliver_at: Option<u64>,
}

impl Labels {
    pub const HEADERS: [&str; 4] = [TAG, KEYS, MESSAGE_GROUP, DELIVER_AT];

    /// Adds the labels that are set, in the place of any headers of their names.
    pub fn attach(self, properties: &mut Properties) {
        // Text where that loses nothing, since some protocols have no lists.
        let is_word = |key: &String| !key.is_empty() && !key.contains(char::is_whitespace);
        let keys = match self.keys {
            keys if keys.is_empty() => None,
            keys if keys.iter().all(is_word) => Some(Value::Text(keys.join(" "))),
            keys => Some(Value::List(keys.into_iter().map(Value::Text).collect())),
        };
        let deliver_at = self.deliver_at.map(|time| Value::Int(time.try_into().unwrap_or(i64::MAX)));
        let values = [self.tag.map(Value::Text), keys, self.message_group.map(Value::Text), deliver_at];
        for (name, value) in Self::HEADERS.into_iter().zip(values) {
            if let Some(value) = value {
                properties.headers.retain(|(other, _)| other != name);
                properties.headers.push((name.to_owned(), value));
            }
        }
    }

    /// Takes the labels out of the headers.
    pub fn detach(properties: &mut Properties) -> Self {
        let mut labels = Self::default();
        for (name, value) in properties.headers.extract_if(.., |(name, _)| Self::HEADERS.contains(&&**name)) {
            match &*name {
                TAG => labels.tag = labels.tag.or_else(|| value.to_text()),
                MESSAGE_GROUP => labels.message_group = labels.message_group.or_else(|| value.to_text()),
                KEYS if labels.keys.is_empty() => each_key(&value, &mut |key| labels.keys.push(key.to_owned())),
                DELIVER_AT => labels.deliver_at = labels.deliver_at.or_else(|| time_in(&value)),
                _ => {}
            }
        }
        labels
    }
}

/// The keys are a list, or text with spaces between them.
pub(crate) fn each_key(header: &Value, visit: &mut dyn FnMut(&str)) {
    match header {
        Value::Text(text) => text.split_whitespace().for_each(visit),
        Value::List(keys) => keys.iter().filter_map(Value::to_text).for_each(|key| visit(&key)),
        other => other.to_text().iter().flat_map(|text| text.split_whitespace()).for_each(visit),
    }
}

pub(crate) fn time_in(header: &Value) -> Option<u64> {
    header.as_int().or_else(|| header.as_str()?.trim().parse().ok())?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_come_back_and_leave_other_headers() {
        for keys in [vec![], vec!["a"], vec!["a", "b"], vec!["with space", ""]] {
            let keys = keys.into_iter().map(String::from).collect();
            let labels = Labels { tag: Some("t".into()), keys, message_group: Some("g".into()), deliver_at: Some(7) };
            let mut properties = Properties { headers: vec![("own".into(), 1.into())], ..Properties::default() };
            labels.clone().attach(&mut properties);
            assert_eq!(Labels::detach(&mut properties), labels);
            assert_eq!(properties.headers, [("own".into(), 1.into())]);
        }
    }
}

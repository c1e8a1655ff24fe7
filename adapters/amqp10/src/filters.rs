//! The filters of a source: where in a stream to start, and which messages to read.
//!
//! Every condition becomes the core's SQL. The answering attach repeats only the filters that are in force.

use crossdock_amqp10_format::{Item, Property, filter_value_of};
use crossdock_core::{StreamOffset, StreamSelection, Value};
use fe2o3_amqp_types::messaging::FilterSet;

use crate::codec::frame;
use crate::fault::{Fault, INVALID_FIELD, NOT_IMPLEMENTED};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Offset,
    Values,
    Unfiltered,
    Properties,
    ApplicationProperties,
    Sql,
    Selector,
    NoLocal,
}

/// Each filter's descriptor, as a symbol and as a code.
const KINDS: [(&str, Option<u64>, Kind); 8] = [
    ("rabbitmq:stream-offset-spec", None, Kind::Offset),
    ("rabbitmq:stream-filter", None, Kind::Values),
    ("rabbitmq:stream-match-unfiltered", None, Kind::Unfiltered),
    ("amqp:properties-filter", Some(0x173), Kind::Properties),
    ("amqp:application-properties-filter", Some(0x174), Kind::ApplicationProperties),
    ("amqp:sql-filter", Some(0x120), Kind::Sql),
    ("apache.org:selector-filter:string", Some(0x468c_0000_0004), Kind::Selector),
    ("apache.org:no-local-filter:list", Some(0x468c_0000_0003), Kind::NoLocal),
];

/// What JMS selectors call a message's fields.
const JMS_FIELDS: [(&str, &str); 6] = [
    ("JMSCorrelationID", "properties.correlation_id"),
    ("JMSMessageID", "properties.message_id"),
    ("JMSPriority", "header.priority"),
    ("JMSTimestamp", "properties.creation_time"),
    ("JMSType", "properties.subject"),
    ("JMSXGroupID", "properties.group_id"),
];

/// Adds the filters to a stream's `selection`, and removes from `filters` those that are not in force.
pub(crate) fn apply(filters: &mut Option<FilterSet>, mut selection: Option<&mut StreamSelection>) -> Result<(), Fault> {
    for (key, filter) in filters.take().into_iter().flatten() {
        let encoded = frame::encode(&filter);
        let Some((kind, value)) = Item::split(&mut &encoded[..]).and_then(|item| identify(key.as_str(), item)) else {
            continue;
        };
        let is_in_force = selection.as_deref_mut().and_then(|selection| add(selection, kind, value)).is_some();
        // The clients that send these do not look at the answer, and would get the wrong messages.
        match (kind, is_in_force, &selection) {
            (_, true, _) => _ = filters.get_or_insert_default().insert(key, filter),
            (Kind::NoLocal, ..) => return Err(NOT_IMPLEMENTED.because("there is no no-local filter")),
            (Kind::Selector, _, None) => return Err(NOT_IMPLEMENTED.because("a selector works only on a stream")),
            (Kind::Selector, ..) => {
                return Err(INVALID_FIELD.because("the selector is not a condition that the broker can read"));
            }
            (Kind::Offset, _, Some(_)) => {
                return Err(INVALID_FIELD
                    .because("an offset is first, last, next, a number, a timestamp, or an age such as 1h"));
            }
            _ => {}
        }
    }
    Ok(())
}

fn identify<'a>(key: &str, filter: Item<'a>) -> Option<(Kind, Item<'a>)> {
    let (descriptor, value) = filter.as_described().unwrap_or((Item::NULL, filter));
    let is_it = |name: &str, code: Option<u64>| {
        descriptor.as_str().unwrap_or(key) == name || (code.is_some() && descriptor.as_u64() == code)
    };
    KINDS.iter().find(|&&(name, code, _)| is_it(name, code)).map(|&(.., kind)| (kind, value))
}

/// `None` if the filter cannot be used.
fn add(selection: &mut StreamSelection, kind: Kind, value: Item<'_>) -> Option<()> {
    let condition = match kind {
        Kind::Offset => {
            let time = value.as_timestamp().map(|millis| StreamOffset::Time(millis.max(0) as u64));
            selection.offset = Some(time.or_else(|| StreamOffset::read(&value.to_value()))?);
            return Some(());
        }
        Kind::Values => {
            let all = value.elements().chain(value.as_str().map(|_| value));
            selection.filter_values = all.map(|it| it.as_str().map(str::to_owned)).collect::<Option<_>>()?;
            return (!selection.filter_values.is_empty()).then_some(());
        }
        Kind::Unfiltered => return value.as_bool().map(|flag| selection.matches_unfiltered = flag),
        Kind::NoLocal => return None,
        Kind::Sql | Kind::Selector => translate(value.as_str()?, kind == Kind::Selector)?,
        Kind::Properties => all_equal(value, |name| {
            Some(name.replace('-', "_"))
                .filter(|name| Property::NAMES.contains(&&**name))
                .map(|name| format!("properties.{name}"))
        })?,
        Kind::ApplicationProperties => all_equal(value, |name| Some(format!("application_properties.{name}")))?,
    };
    StreamSelection::check_filter(&condition).ok()?;
    selection.filter = Some(match selection.filter.take() {
        Some(earlier) => format!("({earlier}) AND ({condition})"),
        None => condition,
    });
    Some(())
}

fn quoted(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &String::from_iter([quote; 2])))
}

/// The condition that each field of a map has its value.
fn all_equal(map: Item<'_>, field_named: impl Fn(&str) -> Option<String>) -> Option<String> {
    let compare = |(name, wanted): (Item<'_>, Item<'_>)| {
        let field = quoted(&field_named(name.as_str()?)?, '"');
        let modified = wanted.as_str().and_then(|text| text.strip_prefix('&'));
        Some(match (modified.map(|text| (text.split_at_checked(2), text)), filter_value_of(wanted)) {
            (Some((Some(("p:", prefix)), _)), _) => format!("{field} STARTSWITH {}", quoted(prefix, '\'')),
            (Some((Some(("s:", suffix)), _)), _) => format!("{field} ENDSWITH {}", quoted(suffix, '\'')),
            (Some((_, text)), _) => {
                format!("{field} = {}", quoted(Some(text).filter(|text| text.starts_with('&'))?, '\''))
            }
            (None, Value::Text(text)) => format!("{field} = {}", quoted(&text, '\'')),
            (None, Value::Float(number)) => {
                format!("{field} = {:?}", Some(number).filter(|number| number.is_finite())?)
            }
            (None, value @ (Value::Int(_) | Value::Bool(_))) => format!("{field} = {value}"),
            (None, Value::Null) => "TRUE".into(),
            (None, _) => return None,
        })
    };
    Some(map.entries().map(compare).collect::<Option<Vec<_>>>()?.join(" AND "))
}

/// In AMQP's SQL, double quotes make a text and square brackets a name. A selector has its own names for fields.
fn translate(mut rest: &str, is_selector: bool) -> Option<String> {
    let is_in_name = |it: char| it.is_alphanumeric() || matches!(it, '_' | '.' | '$');
    let mut sql = String::new();
    while let Some(first) = rest.chars().next() {
        let (word, after) = rest.split_at(rest.find(|it| !is_in_name(it)).unwrap_or(rest.len()));
        if after.starts_with('[') && (word.is_empty() || word.ends_with('.')) {
            let name;
            (name, rest) = take_quoted(&after[1..], ']')?;
            sql += &quoted(&format!("{word}{name}"), '"');
        } else if matches!(first, '\'' | '"') {
            let text;
            (text, rest) = take_quoted(&rest[1..], first)?;
            sql += &quoted(&text, if is_selector { first } else { '\'' });
        } else if word.is_empty() {
            sql.push(first);
            rest = &rest[first.len_utf8()..];
        } else {
            sql += JMS_FIELDS.iter().find(|(name, _)| is_selector && *name == word).map_or(word, |(_, field)| field);
            rest = after;
        }
    }
    Some(sql)
}

/// The text up to `end`, in which a doubled `end` stands for one, and what follows it.
fn take_quoted(mut rest: &str, end: char) -> Option<(String, &str)> {
    let mut text = String::new();
    loop {
        let (part, after) = rest.split_once(end)?;
        text += part;
        let Some(more) = after.strip_prefix(end) else { return Some((text, after)) };
        text.push(end);
        rest = more;
    }
}

#[cfg(test)]
mod tests {
    use crossdock_amqp10_format::write;

    use super::*;

    #[test]
    fn sql_keeps_its_meaning_in_the_cores_quoting() {
        let sql = r#"m.[x-a] = "it's ""so""" OR [a]]b] = '[c]' OR JMSType = 1"#;
        assert_eq!(translate(sql, false).unwrap(), r#""m.x-a" = 'it''s "so"' OR "a]b" = '[c]' OR JMSType = 1"#);
        assert_eq!(
            translate(r#"JMSType = 'JMSType' AND "a-b" = 1"#, true).unwrap(),
            r#"properties.subject = 'JMSType' AND "a-b" = 1"#
        );
        assert_eq!(translate("a = 'open", false), None);
    }

    #[test]
    fn names_and_values_of_a_property_filter_stay_text() {
        let condition = |name: &str, value: Value| {
            let mut encoded = Vec::new();
            write::value(&mut encoded, &Value::Table([(name.to_owned(), value)].into()));
            let mut selection = StreamSelection::default();
            add(&mut selection, Kind::ApplicationProperties, Item::split(&mut &encoded[..]).unwrap())
                .and(selection.filter)
        };
        assert_eq!(
            condition("a\" OR \"b", "' OR ''='".into()).unwrap(),
            r#""application_properties.a"" OR ""b" = ''' OR ''''='''"#
        );
        assert_eq!(condition("a", "&&p:x".into()).unwrap(), r#""application_properties.a" = '&p:x'"#);
        assert_eq!(condition("a", Value::Float(-1e100)).unwrap(), r#""application_properties.a" = -1e100"#);
        assert_eq!(condition("a", "&q:x".into()), None);
    }
}

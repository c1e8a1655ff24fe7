//! The user who defined a link. The author is stored inside the parameter's value, so the two change together.
//!
//! In this broker a link has its author's permissions. A link without an author is an administrator's, and has all.

use crossdock_core::{Table, Value};

pub(super) const AUTHOR: &str = "x-author";

/// The settings of a shovel or an upstream, or those of each member of a set.
pub(super) fn tables_in(value: &mut Value) -> impl Iterator<Item = &mut Table> {
    let parts = match value {
        Value::List(members) => members.as_mut_slice(),
        single => std::slice::from_mut(single),
    };
    parts.iter_mut().filter_map(|part| if let Value::Table(table) = part { Some(table) } else { None })
}

pub fn author_of(value: &Value) -> Option<&str> {
    match value {
        Value::Table(table) => table.get(AUTHOR)?.as_str(),
        Value::List(members) => author_of(members.first()?),
        _ => None,
    }
}

pub fn set_author(value: &mut Value, author: Option<&str>) {
    for table in tables_in(value) {
        match author {
            Some(author) => table.insert(AUTHOR.to_owned(), author.into()),
            None => table.remove(AUTHOR),
        };
    }
}

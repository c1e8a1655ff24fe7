//! List responses: filtering, sorting, paging and `columns`. Rows are serialised straight into the response buffer.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::admin::Pattern;
use serde::Serialize;
use serde_json::Value as Json;

use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
const MAX_COLUMN_DEPTH: usize = 16;
const FILTER_TIMEOUT: Duration = Duration::from_secs(2);

/// One object in a list response.
pub(crate) trait Row {
    /// The text that the query parameter `name` filters by.
    fn name(&self) -> Cow<'_, str>;

    /// What else the query parameter `search` looks in.
    fn other_names(&self) -> Vec<&str> {
        Vec::new()
    }

    fn write(&self, fields: &mut Fields<'_>);
}

impl Row for Json {
    fn name(&self) -> Cow<'_, str> {
        self["name"].as_str().unwrap_or_default().into()
    }

    fn write(&self, fields: &mut Fields<'_>) {
        for (name, value) in self.as_object().into_iter().flatten() {
            fields.put(name, value);
        }
    }
}

/// The fields that `columns` selects, as a tree. An empty tree selects all.
#[derive(Default)]
struct Columns<'a>(BTreeMap<&'a str, Columns<'a>>);

impl<'a> Columns<'a> {
    fn new(list: &'a str) -> Self {
        let mut columns = Self::default();
        for path in list.split(',').map(str::trim).filter(|path| !path.is_empty()) {
            path.splitn(MAX_COLUMN_DEPTH, '.').fold(&mut columns, |columns, name| columns.0.entry(name).or_default());
        }
        columns
    }

    fn prune(&self, json: &mut Json) {
        if let Some(fields) = json.as_object_mut().filter(|_| !self.0.is_empty()) {
            fields.retain(|name, json| self.0.get(&**name).inspect(|inner| inner.prune(json)).is_some());
        }
    }
}

/// A JSON object that is being written.
pub(crate) struct Fields<'a> {
    /// The name of the broker's node, which many rows repeat.
    pub node: &'a str,
    out: &'a mut Vec<u8>,
    columns: &'a Columns<'a>,
    is_empty: bool,
}

impl Fields<'_> {
    pub(crate) fn put(&mut self, name: &str, value: impl Serialize) {
        let inner = self.columns.0.get(name);
        if inner.is_none() && !self.columns.0.is_empty() {
            return;
        }
        self.begin(name);
        match inner.filter(|inner| !inner.0.is_empty()) {
            None => json::write(&value, self.out),
            Some(inner) => {
                let mut value = serde_json::to_value(value).unwrap_or_default();
                inner.prune(&mut value);
                json::write(&value, self.out);
            }
        }
    }

    pub(crate) fn put_some(&mut self, name: &str, value: Option<impl Serialize>) {
        if let Some(value) = value {
            self.put(name, value);
        }
    }

    pub(crate) fn put_object(&mut self, name: &str, write: impl FnOnce(&mut Fields<'_>)) {
        if let Some(columns) = self.columns.0.get(name).or(self.columns.0.is_empty().then_some(self.columns)) {
            self.begin(name);
            write_object(self.out, self.node, columns, write);
        }
    }

    pub(crate) fn put_rows<'r, R: Row + 'r>(&mut self, name: &str, rows: impl IntoIterator<Item = &'r R>) {
        if let Some(columns) = self.columns.0.get(name).or(self.columns.0.is_empty().then_some(self.columns)) {
            self.begin(name);
            write_rows(self.out, self.node, columns, rows);
        }
    }

    fn begin(&mut self, name: &str) {
        if !std::mem::take(&mut self.is_empty) {
            self.out.push(b',');
        }
        json::write(name, self.out);
        self.out.push(b':');
    }
}

fn write_object(out: &mut Vec<u8>, node: &str, columns: &Columns<'_>, write: impl FnOnce(&mut Fields<'_>)) {
    out.push(b'{');
    write(&mut Fields { node, out, columns, is_empty: true });
    out.push(b'}');
}

fn write_rows<'r, R: Row + 'r>(
    out: &mut Vec<u8>,
    node: &str,
    columns: &Columns<'_>,
    rows: impl IntoIterator<Item = &'r R>,
) {
    out.push(b'[');
    for (index, row) in rows.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_object(out, node, columns, |fields| row.write(fields));
    }
    out.push(b']');
}

impl Caller {
    fn columns(&self) -> Columns<'_> {
        Columns::new(self.query("columns").unwrap_or_default())
    }

    pub(crate) fn object(&self, write: impl FnOnce(&mut Fields<'_>)) -> Result<Response> {
        let mut out = Vec::new();
        write_object(&mut out, &self.node.name, &self.columns(), write);
        Ok(json::raw_response(out))
    }

    pub(crate) fn show(&self, row: &impl Row) -> Result<Response> {
        self.object(|fields| row.write(fields))
    }

    /// Responds with every row in full, ignoring the query's filters and `columns`.
    pub(crate) fn show_all<R: Row>(&self, rows: &[R]) -> Response {
        let mut out = Vec::new();
        write_rows(&mut out, &self.node.name, &Columns::default(), rows);
        json::raw_response(out)
    }

    /// Responds with a list. `find` runs on a blocking thread, and returns the rows in their default order.
    pub(crate) async fn list<R: Row>(
        self,
        find: impl FnOnce(&Self) -> Result<Vec<R>> + Send + 'static,
    ) -> Result<Response> {
        self.run_blocking(|caller| caller.list_response(&find(caller)?)).await
    }

    /// Renders a list. Call it on a blocking thread.
    pub(crate) fn list_response<R: Row>(&self, all: &[R]) -> Result<Response> {
        let page = self.page_parameter("page")?;
        let page_size = self.page_parameter("page_size")?;
        let page_size = page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        if page_size > MAX_PAGE_SIZE {
            return Err(ApiError::bad_request(format!("'page_size' may be at most {MAX_PAGE_SIZE}")));
        }
        let rows = self.sort(self.search(self.filter(all)?))?;
        let mut out = Vec::new();
        let node = &self.node.name;
        let columns = self.columns();
        let Some(page) = page else {
            write_rows(&mut out, node, &columns, rows);
            return Ok(json::raw_response(out));
        };
        let page_count = rows.len().div_ceil(page_size);
        let items = rows.chunks(page_size).nth(page - 1).or((page == 1).then_some(&[])).ok_or_else(|| {
            let reason = format!("there is no page {page}: {} rows make {page_count} pages", rows.len());
            ApiError::new(StatusCode::BAD_REQUEST, "page_out_of_range", reason)
        })?;
        write_object(&mut out, node, &Columns::default(), |fields| {
            fields.put("filtered_count", rows.len());
            fields.put("item_count", items.len());
            fields.begin("items");
            write_rows(fields.out, node, &columns, items.iter().copied());
            fields.put("page", page);
            fields.put("page_count", page_count);
            fields.put("page_size", page_size);
            fields.put("total_count", all.len());
        });
        Ok(json::raw_response(out))
    }

    fn page_parameter(&self, name: &str) -> Result<Option<usize>> {
        let parse = |text: &str| text.parse().ok().filter(|&number| number > 0);
        let refusal = || ApiError::bad_request(format!("'{name}' must be a whole number of at least 1"));
        self.query(name).map(|text| parse(text).ok_or_else(refusal)).transpose()
    }

    /// Applies the `name` filter, which ignores letter case as in RabbitMQ.
    fn filter<'r, R: Row>(&self, all: &'r [R]) -> Result<Vec<&'r R>> {
        let Some(wanted) = self.query("name") else { return Ok(all.iter().collect()) };
        if !self.query_flag("use_regex")? {
            let wanted = wanted.to_lowercase();
            return Ok(all.iter().filter(|row| row.name().to_lowercase().contains(&wanted)).collect());
        }
        let pattern = Pattern::new("name", &format!("(?i){wanted}"))?;
        let started = Instant::now();
        let mut rows = Vec::new();
        for row in all {
            if started.elapsed() > FILTER_TIMEOUT {
                return Err(ApiError::bad_request("the pattern in 'name' takes too long to match: simplify it"));
            }
            if pattern.matches(&row.name()) {
                rows.push(row);
            }
        }
        Ok(rows)
    }

    /// Applies `search`. The row with that very name comes first, and then those whose names start with it.
    fn search<'r, R: Row>(&self, mut rows: Vec<&'r R>) -> Vec<&'r R> {
        let Some(given) = self.query("search") else { return rows };
        let wanted = given.to_lowercase();
        let has = |text: &str| text.to_lowercase().contains(&wanted);
        rows.retain(|row| has(&row.name()) || row.other_names().into_iter().any(has));
        rows.sort_by_cached_key(|row| {
            let name = row.name();
            let lower = name.to_lowercase();
            (name != given, lower != wanted, !lower.starts_with(&wanted))
        });
        rows
    }

    fn sort<'r, R: Row>(&self, mut rows: Vec<&'r R>) -> Result<Vec<&'r R>> {
        if let Some(path) = self.query("sort") {
            let columns = Columns::new(path);
            let mut encoded = Vec::new();
            let key = |row: &'r R| {
                encoded.clear();
                write_object(&mut encoded, &self.node.name, &columns, |fields| row.write(fields));
                let whole: Json = serde_json::from_slice(&encoded).unwrap_or_default();
                (path.splitn(MAX_COLUMN_DEPTH, '.').fold(&whole, |json, name| &json[name]).clone(), row)
            };
            let mut keyed: Vec<_> = rows.into_iter().map(key).collect();
            keyed.sort_by(|a, b| compare(&a.0, &b.0));
            rows = keyed.into_iter().map(|(_, row)| row).collect();
        }
        if self.query_flag("sort_reverse")? {
            rows.reverse();
        }
        Ok(rows)
    }
}

/// Orders two sort keys. A row that lacks the field comes first.
fn compare(a: &Json, b: &Json) -> Ordering {
    let number = |json: &Json| json.as_f64().unwrap_or(f64::NEG_INFINITY);
    a.as_str().cmp(&b.as_str()).then(number(a).total_cmp(&number(b))).then(a.as_bool().cmp(&b.as_bool()))
}

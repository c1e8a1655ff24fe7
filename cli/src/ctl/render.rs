//! Printing as RabbitMQ's tools do: a banner, and then a table with tabs, JSON or CSV.

use std::fmt::Display;
use std::io::{BufWriter, Write, stdout};

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::call::Call;
use super::failure::{Exit, fail};
use crate::output::{JsonExt, Table, escape_line, escape_text, plain, print};

/// The columns that are AMQP tables.
const TABLES: [&str; 4] = ["arguments", "client_properties", "effective_policy_definition", "cluster_state"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Formatter {
    Table,
    PrettyTable,
    Json,
    Csv,
}

impl Formatter {
    pub(super) fn named(name: Option<&str>) -> Result<Self> {
        Ok(match name.unwrap_or("table") {
            "table" | "string" | "string_per_line" => Self::Table,
            "pretty_table" => Self::PrettyTable,
            "json" => Self::Json,
            "csv" => Self::Csv,
            other => return Err(fail(Exit::Usage, format!("there is no formatter '{other}'"))),
        })
    }
}

impl Call {
    pub(super) fn is_quiet(&self) -> bool {
        self.flags.has("quiet") || self.flags.has("silent")
    }

    /// Says what is about to happen.
    pub(super) fn banner(&self, text: impl Display) -> Result<()> {
        self.note(format_args!("{text} ..."))
    }

    /// A line for people, which scripts turn off.
    pub(super) fn note(&self, text: impl Display) -> Result<()> {
        if self.is_quiet() || matches!(self.formatter, Formatter::Json | Formatter::Csv) {
            return Ok(());
        }
        print(escape_line(&text.to_string()))
    }

    pub(super) fn result(&self, json: &Json, text: impl Display) -> Result<()> {
        if self.formatter == Formatter::Json { print(json) } else { print(escape_text(&text.to_string())) }
    }

    /// The result of a check that has passed. Only `--silent` turns it off.
    pub(super) fn passed(&self, text: impl Display) -> Result<()> {
        if self.flags.has("silent") && self.formatter != Formatter::Json {
            return Ok(());
        }
        self.result(&json!({ "result": "ok", "message": text.to_string() }), text)
    }

    /// The columns that the words name, or else the default ones. Both lists have spaces between their names.
    pub(super) fn columns(&self, default: &'static str, others: &'static str) -> Result<Vec<&str>> {
        let mut columns = Vec::new();
        for name in self.words().iter().flat_map(|word| word.split(',')).map(str::trim).filter(|it| !it.is_empty()) {
            if !default.split(' ').chain(others.split(' ')).any(|known| known == name) {
                return Err(fail(Exit::Usage, format!("there is no column '{name}'. There are: {default} {others}")));
            }
            if !columns.contains(&name) {
                columns.push(name);
            }
        }
        Ok(if columns.is_empty() { default.split(' ').collect() } else { columns })
    }

    /// Like [`Self::table`]. For these lists RabbitMQ prints an empty line in place of no rows, and Ansible relies on it.
    pub(super) fn list(&self, columns: &[&str], rows: &[Json]) -> Result<()> {
        if rows.is_empty() && self.formatter == Formatter::Table { print("") } else { self.table(columns, rows) }
    }

    pub(super) fn table(&self, columns: &[&str], rows: &[Json]) -> Result<()> {
        let mut out = BufWriter::new(stdout().lock());
        let has_header = !(rows.is_empty() || self.flags.has("silent") || self.flags.has("no-table-headers"));
        // RabbitMQ gives this one list none.
        let has_header = has_header && self.flags.words[0] != "list_user_topic_permissions";
        let header = has_header.then(|| columns.iter().map(|&name| name.to_owned()).collect::<Vec<_>>());
        let cells = rows.iter().map(|row| columns.iter().map(|&name| cell(name, &row[name])).collect());
        match self.formatter {
            Formatter::Json => {
                writeln!(out, "[")?;
                for (index, row) in rows.iter().enumerate() {
                    let field = |&name: &&str| format!("\"{name}\":{}", json_cell(name, &row[name]));
                    let fields: Vec<_> = columns.iter().map(field).collect();
                    writeln!(out, "{}{{{}}}", if index > 0 { "," } else { "" }, fields.join(","))?;
                }
                writeln!(out, "]")?;
            }
            Formatter::PrettyTable => {
                let mut table = Table::bare();
                header.into_iter().chain(cells).for_each(|line| table.row(line));
                writeln!(out, "{}", table.draw())?;
            }
            Formatter::Table | Formatter::Csv => {
                let is_csv = self.formatter == Formatter::Csv;
                let quote = |cell: &String| match is_csv {
                    true => format!("\"{}\"", escape_line(cell).replace('"', "\"\"")),
                    false => escape_line(cell),
                };
                for line in header.into_iter().chain(cells) {
                    writeln!(out, "{}", Vec::from_iter(line.iter().map(quote)).join(if is_csv { "," } else { "\t" }))?;
                }
            }
        }
        Ok(out.flush()?)
    }
}

fn cell(column: &str, value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        _ if TABLES.contains(&column) => erlang_term(value),
        Json::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(plain)).join(", ")),
        _ => plain(value),
    }
}

fn erlang_term(value: &Json) -> String {
    let items: Vec<_> = match value {
        Json::Object(fields) => {
            fields.iter().map(|(name, it)| format!("{{{},{}}}", json!(name), erlang_term(it))).collect()
        }
        Json::Array(items) => items.iter().map(erlang_term).collect(),
        other => return other.to_string(),
    };
    format!("[{}]", items.join(","))
}

fn json_cell(column: &str, value: &Json) -> Json {
    match value {
        Json::Null => "".into(),
        Json::Object(_) if matches!(column, "arguments" | "client_properties") => typed(value).1,
        Json::Object(fields) if fields.is_empty() => json!([]),
        other => other.clone(),
    }
}

/// A value with the name of its AMQP type. A table is a list of names, types and values.
fn typed(value: &Json) -> (&'static str, Json) {
    match value {
        Json::Object(fields) => {
            let fields = fields.iter().map(|(name, it)| (name, typed(it)));
            ("table", fields.map(|(name, (kind, it))| json!([name, kind, it])).collect())
        }
        Json::Array(_) => ("array", value.rows().iter().map(typed).map(|(kind, it)| json!([kind, it])).collect()),
        Json::String(_) => ("longstr", value.clone()),
        Json::Bool(_) => ("bool", value.clone()),
        Json::Number(number) => (if number.is_f64() { "double" } else { "long" }, value.clone()),
        Json::Null => ("void", "undefined".into()),
    }
}

/// The rows of a list, with each `(new, pointer)` adding a field that is a copy of another.
pub(super) fn with_fields(list: Json, copies: &[(&str, &str)]) -> Vec<Json> {
    let Json::Array(mut rows) = list else { return Vec::new() };
    for row in rows.iter_mut().filter(|row| row.is_object()) {
        for (new, pointer) in copies {
            row[new] = row.pointer(pointer).cloned().unwrap_or_default();
        }
    }
    rows
}

/// The rows of a list, with one field as the text of its JSON.
pub(super) fn with_json_text(list: Json, field: &str) -> Vec<Json> {
    let mut rows = with_fields(list, &[]);
    for row in rows.iter_mut().filter(|row| row.is_object()) {
        row[field] = row[field].to_string().into();
    }
    rows
}

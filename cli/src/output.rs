//! Formatting and printing. Results go to standard output, and everything else to standard error.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use comfy_table::{CellAlignment, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value as Json, json};

use crate::Format;

/// Prints a command's error, if it has one, and returns its exit code.
pub fn exit_code(outcome: Result<()>) -> ExitCode {
    match outcome {
        // A broken pipe is no failure: the reader, such as `head`, has had enough.
        Err(error) if error.downcast_ref().is_none_or(|error: &io::Error| error.kind() != ErrorKind::BrokenPipe) => {
            print_note(format_args!("error: {}", escape_text(&format!("{error:#}"))));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

pub fn print(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

pub fn print_note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

impl Format {
    pub(crate) fn show(self, answer: &Json, as_text: impl FnOnce(&Json) -> String) -> Result<()> {
        match self {
            Self::Json => print(format_args!("{answer:#}")),
            Self::Text => print(as_text(answer).trim_end()),
        }
    }
}

/// A title, and the cell under it for each row. See [`Table::new`].
pub(crate) type Column = (&'static str, fn(&Json) -> String);

pub(crate) const VHOST: Column = ("VHOST", |row| visible(row.text("vhost")));
pub(crate) const NAME: Column = ("NAME", |row| visible(row.text("name")));

impl Format {
    /// Shows a list, or says that there are no such things.
    pub(crate) fn list(self, rows: &Json, things: &str, columns: &[Column]) -> Result<()> {
        if self == Self::Text && rows.rows().is_empty() {
            print_note(format_args!("There are no {things}."));
            return Ok(());
        }
        self.show(rows, |rows| tabulate(rows.rows(), columns))
    }

    /// Says what a change has done.
    pub(crate) fn done(self, result: &Json, sentence: impl Display) -> Result<()> {
        self.show(&if result.is_null() { json!({}) } else { result.clone() }, |_| escape_line(&sentence.to_string()))
    }
}

/// The column of vhosts is left out while all rows are in `/`.
pub(crate) fn tabulate(rows: &[Json], columns: &[Column]) -> String {
    let is_one_vhost = rows.iter().all(|row| row["vhost"] == "/");
    let columns: Vec<_> = columns.iter().filter(|column| !(is_one_vhost && column.0 == VHOST.0)).collect();
    let mut table = Table::new(&columns.iter().map(|column| column.0).collect::<Vec<_>>());
    for row in rows {
        table.row(
            columns.iter().map(|column| Some(column.1(row)).filter(|cell| !cell.is_empty()).unwrap_or("-".into())),
        );
    }
    table.draw()
}

/// Quotes a name that starts or ends with a space, which a table would hide.
pub(crate) fn visible(name: &str) -> String {
    if name.trim() == name { name.to_owned() } else { format!("'{name}'") }
}

/// A JSON object as `name=value` words.
pub(crate) fn pairs(table: &Json) -> String {
    let words = table.as_object().into_iter().flatten().map(|(name, value)| format!("{name}={}", plain(value)));
    words.collect::<Vec<_>>().join(" ")
}

/// A progress bar, or without a `total` a spinner. It shows only on a terminal, and is cleared when dropped.
pub fn progress(message: impl Into<Cow<'static, str>>, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{bar:30} {percent}% {msg} ({eta} left)"),
        None => (ProgressBar::new_spinner(), "{spinner} {msg} ({elapsed})"),
    };
    let style = ProgressStyle::with_template(template).expect("a valid template");
    let bar = bar.with_style(style).with_message(message).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

/// Lenient access to the API's JSON: a missing field reads as empty or zero.
pub trait JsonExt {
    fn text(&self, name: &str) -> &str;
    fn number(&self, name: &str) -> u64;
    fn rows(&self) -> &[Json];
    /// The rate per second of one of the `message_stats`.
    fn rate(&self, stat: &str) -> f64;
}

impl JsonExt for Json {
    fn text(&self, name: &str) -> &str {
        self[name].as_str().unwrap_or_default()
    }

    fn number(&self, name: &str) -> u64 {
        self[name].as_u64().unwrap_or_default()
    }

    fn rows(&self) -> &[Json] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn rate(&self, stat: &str) -> f64 {
        self["message_stats"][format!("{stat}_details")]["rate"].as_f64().unwrap_or_default()
    }
}

/// A table without borders, readable by people and by `awk`.
pub(crate) struct Table {
    rows: comfy_table::Table,
    is_numeric: Vec<bool>,
}

impl Table {
    /// A title that starts with `>` marks a numeric column, which is aligned to the right.
    pub(crate) fn new(titles: &[&str]) -> Self {
        let mut table = Self::bare();
        table.is_numeric = titles.iter().map(|title| title.starts_with('>')).collect();
        table.row(titles.iter().map(|title| title.trim_start_matches('>')));
        table
    }

    pub(crate) fn bare() -> Self {
        let mut rows = comfy_table::Table::new();
        rows.load_style(presets::NOTHING);
        Self { rows, is_numeric: Vec::new() }
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.add_row(cells.into_iter().map(|cell| escape_line(cell.as_ref())).collect::<Vec<_>>());
    }

    pub(crate) fn draw(mut self) -> String {
        for (index, column) in self.rows.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            if self.is_numeric.get(index) == Some(&true) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        self.rows.trim_fmt()
    }
}

/// Escapes control characters and line breaks, so that a name or a body cannot control the terminal or forge a row.
pub fn escape_line(text: &str) -> String {
    escape_controls(text, &[])
}

/// Like [`escape_line`], but keeps line breaks and tabs.
pub(crate) fn escape_text(text: &str) -> String {
    escape_controls(&text.replace("\r\n", "\n"), &['\n', '\t'])
}

fn escape_controls(text: &str, kept: &[char]) -> String {
    let turns_text_around = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if (c.is_control() || turns_text_around(c)) && !kept.contains(&c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// Quotes a name for a suggested shell command.
pub(crate) fn shell_quote(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "._-/:@".contains(c));
    if is_bare { name.to_owned() } else { format!("'{}'", escape_line(name).replace('\'', r"'\''")) }
}

/// A JSON value as text. A string has no quotes.
pub(crate) fn plain(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub(crate) fn joined(list: &Json) -> String {
    list.rows().iter().map(plain).collect::<Vec<_>>().join(", ")
}

pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub(crate) fn rate(per_second: f64) -> String {
    let is_small = per_second > 0.0 && per_second < 100.0;
    if is_small { format!("{per_second:.1}/s") } else { format!("{}/s", count(per_second.round() as u64)) }
}

pub fn bytes(number: u64) -> String {
    bytesize::ByteSize(number).to_string()
}

/// Formats a duration in its two largest units, such as `1h5m`.
pub(crate) fn duration_text(millis: u64) -> String {
    let seconds = millis / 1000;
    let parts = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let mut out = String::new();
    for (number, unit) in parts.into_iter().skip_while(|part| part.0 == 0).take(2).filter(|part| part.0 > 0) {
        let _ = write!(out, "{number}{unit}");
    }
    if out.is_empty() { "0s".into() } else { out }
}

pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

pub(crate) fn relative(time: u64) -> String {
    let now = now();
    if time > now + 1000 {
        format!("in {}", duration_text(time - now))
    } else {
        format!("{} ago", duration_text(now.saturating_sub(time)))
    }
}

/// Formats milliseconds since the Unix epoch as RFC 3339.
pub fn timestamp(time: u64) -> String {
    const YEAR_10000: u64 = 253_402_300_800_000;
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(time.min(YEAR_10000 - 1))).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(escape_line("a\u{1b}[2J\r\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\r\n\u{9b}\u{202e}é");
        assert_eq!(escape_text("a\r\n\tb\r\u{7}"), "a\n\tb\\r\\u{7}");
    }

    #[test]
    fn a_suggested_name_survives_the_shell() {
        assert_eq!(["orders.eu", "", "it's $HOME"].map(shell_quote), ["orders.eu", "''", r"'it'\''s $HOME'"]);
    }

    #[test]
    fn spans_keep_their_two_largest_units() {
        assert_eq!([0, 999, 61_000, 3_601_000, 90_061_000].map(duration_text), ["0s", "0s", "1m1s", "1h", "1d1h"]);
    }

    #[test]
    fn columns_line_up_by_width_on_the_screen() {
        let mut table = Table::new(&["NAME", ">READY"]);
        table.row(["注文", "7"]);
        assert_eq!(table.draw(), "NAME  READY\n注文      7");
    }
}

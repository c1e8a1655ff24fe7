//! Formatting a message for the terminal.

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value as Json;

use crate::output::{JsonExt, Table, bytes, escape_text, joined, plain, relative, timestamp};

const MAX_HEX_BYTES: usize = 1024;

pub(crate) fn body(message: &Json) -> Result<Vec<u8>> {
    match message.text("payload_encoding") {
        "base64" => BASE64.decode(message.text("payload")).context("the broker sent a body that is not base64"),
        _ => Ok(message.text("payload").into()),
    }
}

/// The start of the body, on one line.
pub(crate) fn preview(message: &Json, max_characters: usize) -> String {
    let text = message.text("payload");
    let size = message.number("payload_bytes");
    if message["payload_encoding"] == "base64" {
        return format!("({} of binary data)", bytes(size));
    }
    let line = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
    let shown: String = line.chars().take(max_characters).collect();
    if shown.len() < line.len() || (text.len() as u64) < size { shown + "…" } else { shown }
}

/// Who is behind a connection, or nothing.
pub(crate) fn client(connection: &Json) -> String {
    let address = crate::actions::clients::address(connection.text("name"));
    connection["client_name"].as_str().map_or(address.into(), |name| format!("{name} at {address}"))
}

/// Who holds a message, or nothing.
pub(crate) fn holder(holder: &Json) -> String {
    match client(&holder["connection"]) {
        unknown if unknown.is_empty() && holder.is_object() => "another user's client".into(),
        client => client,
    }
}

fn cause_of_death(death: &Json) -> String {
    let cause = match death.text("reason") {
        "rejected" => "a consumer rejected it without asking for a requeue",
        "expired" => "its time to live ran out",
        "maxlen" => "the queue was full",
        "delivery_limit" => "consumers gave it back more often than the queue allows",
        _ => "see its headers",
    };
    let again = if death.number("count") > 1 { format!(", {} times", death["count"]) } else { String::new() };
    format!("in {}{again}: {cause} ({})", death.text("queue"), death.text("reason"))
}

pub(crate) fn in_full(message: &Json) -> Result<String> {
    let mut table = Table::bare();
    let mut line = |name: &str, value: &str| table.row([name, value]);
    let when = |time: u64| format!("{} ({})", timestamp(time), relative(time));
    let origin = |of: &Json, keys: &str| match of.text("exchange") {
        "" => format!("the default exchange, with the key {keys}"),
        exchange if keys.is_empty() => format!("{exchange}, with no key"),
        exchange => format!("{exchange}, with the key {keys}"),
    };
    line("Position", &format!("{} ({})", message.text("position"), message.text("state")));
    if let Some(since) = message["holder"]["since"].as_u64() {
        line("Held by", &format!("{}, since {}", holder(&message["holder"]), when(since)));
    }
    if let Some(topic) = message["dead_letter"]["topic"].as_str() {
        line("Given up in", &format!("{topic} {}", message["dead_letter"].text("group")));
    }
    let death = &message["death"];
    if death.is_object() {
        line("Died", &cause_of_death(death));
        line("Was sent to", &origin(death, &joined(&death["routing_keys"])));
    }
    line("Came here by", &origin(message, message.text("routing_key")));
    for (name, field) in [("Arrived", "arrived_at"), ("Due", "due_at"), ("Expires", "expires_at")] {
        if let Some(time) = message[field].as_u64() {
            line(name, &when(time));
        }
    }
    if message.number("attempts") > 0 {
        line("Attempts", &message["attempts"].to_string());
    }
    let properties = &message["properties"];
    let pairs = |table: &Json| table.as_object().cloned().unwrap_or_default();
    for (name, value) in &pairs(properties) {
        if name != "headers" {
            line(name, &plain(value));
        }
    }
    let mut headers = pairs(&properties["headers"]);
    headers.retain(|name, _| {
        !death.is_object() || !(name.starts_with("x-first-death-") || name.starts_with("x-last-death-"))
    });
    for (index, (name, value)) in headers.iter().enumerate() {
        line(if index == 0 { "Headers" } else { "" }, &format!("{name}: {}", plain(value)));
    }
    line("Body", &bytes(message.number("payload_bytes")));
    let body = match message.text("payload_encoding") {
        "base64" => hex(&body(message)?),
        _ => escape_text(message.text("payload")),
    };
    Ok(format!("{}\n\n{body}", table.draw()))
}

fn hex(body: &[u8]) -> String {
    let line = |(index, bytes): (usize, &[u8])| {
        let digits: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
        let letters: String =
            bytes.iter().map(|&byte| if byte.is_ascii_graphic() { byte.into() } else { '.' }).collect();
        format!("{:08x}  {digits:48} {letters}\n", index * 16)
    };
    let lines: String = body[..body.len().min(MAX_HEX_BYTES)].chunks(16).enumerate().map(line).collect();
    if body.len() > MAX_HEX_BYTES { lines + "… --raw gives all of it" } else { lines }
}

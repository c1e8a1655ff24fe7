//! The `[log]` section, and setting up the log on standard error.

use std::io::IsTerminal;

use serde::Deserialize;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{Choice, NamedValues};

/// The `[log]` section.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    level: Choice<Level>,
    format: Choice<Format>,
}

impl Default for Section {
    fn default() -> Self {
        Self { level: Choice(Level::INFO), format: Choice(Format::Text) }
    }
}

impl NamedValues for Level {
    const NAMES: &[(&str, Self)] = &[
        ("error", Self::ERROR),
        ("warn", Self::WARN),
        ("warning", Self::WARN),
        ("info", Self::INFO),
        ("debug", Self::DEBUG),
    ];
}

#[derive(Clone, Copy)]
enum Format {
    Text,
    Json,
}

impl NamedValues for Format {
    const NAMES: &[(&str, Self)] = &[("text", Self::Text), ("json", Self::Json)];
}

pub(crate) fn start(section: Section) {
    // Libraries stay quiet at every level: some would log what clients send, passwords included.
    let filter = Targets::new().with_target("crossdock", section.level.0);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match section.format.0 {
        Format::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}

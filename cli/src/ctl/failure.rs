//! Exit codes, which are those of `sysexits.h`. RabbitMQ's tools do not choose them by any one rule.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use crate::api::ApiError;
use crate::output::{escape_text, print_note};

#[derive(Clone, Copy, Debug)]
pub(super) enum Exit {
    Usage = 64,
    Data = 65,
    NoUser = 67,
    /// Also any failure that has no code of its own.
    Unavailable = 69,
    Software = 70,
    Timeout = 75,
}

#[derive(Debug)]
struct Failure(Exit, String);

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Failure {}

pub(super) fn fail(exit: Exit, text: impl Display) -> anyhow::Error {
    Failure(exit, text.to_string()).into()
}

/// Gives the code to an error that the broker has answered with. One that did not reach the broker stays as it is.
pub(super) fn refusal(exit: Exit) -> impl Fn(anyhow::Error) -> anyhow::Error {
    move |error| if error.is::<ApiError>() { fail(exit, error) } else { error }
}

pub(super) fn report(outcome: Result<()>, is_json: bool) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let text = format!("{error:#}");
    match is_json {
        true => print_note(json!({ "result": "error", "message": text })),
        false => print_note(format_args!("Error:\n{}", escape_text(&text))),
    }
    ExitCode::from(error.downcast_ref().map_or(Exit::Unavailable, |failure: &Failure| failure.0) as u8)
}

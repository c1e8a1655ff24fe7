//! Saying what a change would do, and asking before it is made. Every command that can destroy something does it here.

use std::io::{IsTerminal, stdin};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use serde_json::Value as Json;
use ureq::http::StatusCode;

use crate::actions::Change;
use crate::api::{Condition, has_status};
use crate::output::{JsonExt, escape_line, plain, print_note, progress};
use crate::{Api, Format};

#[derive(Args, Default)]
pub(super) struct Consent {
    /// Do not ask
    #[arg(long, short, help_heading = None)]
    pub yes: bool,
    /// Only say what it would do
    #[arg(long, conflicts_with = "yes", help_heading = None)]
    pub dry_run: bool,
}

/// When a change needs an answer, or `--yes`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Asks {
    Always,
    /// If it costs messages.
    ForALoss,
    /// Only a person at a terminal is asked, since the command names all that it deletes.
    APerson,
    APersonOrForALoss,
}

impl Consent {
    /// Makes the change if the user agrees to its impact, and says what it has done.
    pub(super) fn carry_out(
        &self,
        (api, format): (&Api, Format),
        (verb, asks): (&str, Asks),
        change: Change,
        sentence: impl FnOnce(&Json) -> String,
    ) -> Result<()> {
        let Some(result) = self.make((api, format), (verb, asks), change)? else { return Ok(()) };
        format.done(&result, sentence(&result))
    }

    /// Returns what the change has done, or `None` after a dry run.
    pub(super) fn make(
        &self,
        (api, format): (&Api, Format),
        (verb, asks): (&str, Asks),
        change: Change,
    ) -> Result<Option<Json>> {
        let apply = |change: Change| (progress("working", None), change.apply(api)).1.map(Some);
        if asks == Asks::APerson && !self.dry_run && (self.yes || !stdin().is_terminal()) {
            return apply(change);
        }
        let impact = (progress("checking", None), change.impact(api)).1?;
        let vhost = impact["vhost"].as_str().map(|vhost| format!(" in vhost '{vhost}'")).unwrap_or_default();
        let heading = match (impact.text("kind"), impact.text("name")) {
            (kind, "") => format!("{verb} {kind}{vhost}:"),
            (kind, name) => format!("{verb} {kind} '{name}'{vhost}:"),
        };
        let text = describe(&heading, &impact);
        if self.dry_run {
            return format.show(&impact, |_| text).map(|()| None);
        }
        if !impact["effects"].rows().is_empty() {
            print_note(text);
        }
        if asks == Asks::Always || (asks != Asks::ForALoss && stdin().is_terminal()) || impact["destroys"] == true {
            self.ask()?;
        }
        let version = impact.text(if self.yes { "version_for_any_count" } else { "version" });
        apply(change.only_if(Condition::Version(version.to_owned()))).map_err(|error| {
            match has_status(&error, StatusCode::PRECONDITION_FAILED) && error.to_string().contains("changed") {
                true => {
                    anyhow!("{error}\nNothing was done. Run it again. With --yes, more messages are no reason to stop.")
                }
                false => error,
            }
        })
    }

    /// Fails unless the user agrees to what has just been printed.
    pub(super) fn ask(&self) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(stdin().is_terminal(), "nothing was done\nTo go ahead without a terminal, add --yes.");
        print_note("Go ahead? [y/N]");
        let answer = stdin().lines().next().transpose().context("cannot read the answer")?.unwrap_or_default();
        ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was done");
        Ok(())
    }
}

pub(super) fn describe(heading: &str, impact: &Json) -> String {
    let effects = impact["effects"].rows().iter();
    effects.fold(escape_line(heading), |text, effect| text + "\n  " + &escape_line(&plain(effect)))
}

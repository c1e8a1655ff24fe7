//! The command line of RabbitMQ's tools, whose options may stand anywhere, before the command's name too.

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::Result;
use clap::{Arg, ArgAction};

use super::failure::{Exit, fail};
use super::{Command, commands};

/// The options that every command takes. One that ends in `=` has a value.
const GENERAL: [&str; 13] = [
    "data-dir=",
    "erlang-cookie=",
    "formatter=",
    "help",
    "longnames",
    "no-table-headers",
    "node=",
    "quiet",
    "silent",
    "table-headers",
    "timeout=",
    "version",
    "vhost=",
];

const SHORT: [(char, &str); 13] = [
    ('E', "enabled"),
    ('P', "pid="),
    ('V', "version"),
    ('e', "implicitly-enabled"),
    ('h', "help"),
    ('l', "longnames"),
    ('m', "minimal"),
    ('n', "node="),
    ('p', "vhost="),
    ('q', "quiet"),
    ('s', "silent"),
    ('t', "timeout="),
    ('v', "verbose"),
];

pub(super) struct Flags {
    /// The command's name, and its arguments.
    pub words: Vec<String>,
    given: BTreeMap<&'static str, String>,
}

/// A word of these commands is never repeated in an error.
const WITH_PASSWORD: [&str; 4] = ["add_user", "change_password", "authenticate_user", "hash_password"];

fn options_of(command: &Command) -> impl Iterator<Item = &'static str> + use<> {
    let options = command.0.split(' ').filter_map(|word| word.strip_prefix("[--")?.strip_suffix(']'));
    options.map(|option| option.split_inclusive('=').next().unwrap_or(option))
}

impl Flags {
    pub(super) fn parse(words: Vec<OsString>) -> Result<Self> {
        let mut options: Vec<_> = commands().flat_map(options_of).chain(GENERAL).collect();
        options.sort_unstable();
        options.dedup();
        let option = |option: &&'static str| {
            let name = option.trim_end_matches('=');
            let arg = Arg::new(name).long(name).short(SHORT.iter().find(|it| it.1 == *option).map(|it| it.0));
            if option.ends_with('=') { arg.allow_negative_numbers(true) } else { arg.action(ArgAction::SetTrue) }
        };
        let parser = clap::Command::new("crossdock ctl")
            .no_binary_name(true)
            .disable_help_flag(true)
            .args_override_self(true)
            .args(options.iter().map(option))
            .arg(Arg::new("words").action(ArgAction::Append).allow_negative_numbers(true));
        let has_password = words.iter().any(|word| WITH_PASSWORD.iter().any(|command| word == command));
        let found = parser.try_get_matches_from(words).map_err(|error| {
            let text = error.to_string();
            let problem = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
            let problem = if has_password { error.kind().as_str().unwrap_or_default() } else { problem };
            fail(Exit::Usage, format!("{problem}\nPut -- before a word that starts with a dash."))
        })?;
        let given = options.iter().filter_map(|option| match option.strip_suffix('=') {
            Some(name) => Some((name, found.get_one::<String>(name)?.clone())),
            None => found.get_flag(option).then(|| (*option, String::new())),
        });
        Ok(Self { given: given.collect(), words: found.get_many("words").unwrap_or_default().cloned().collect() })
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    pub(super) fn value(&self, name: &str) -> Option<&str> {
        self.given.get(name).map(String::as_str)
    }

    /// The given options that only some commands take.
    pub(super) fn specific(&self) -> impl Iterator<Item = &str> {
        self.given.keys().copied().filter(|name| !GENERAL.iter().any(|it| it.trim_end_matches('=') == *name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn password_with_a_dash_is_not_repeated() {
        let error = Flags::parse(["add_user", "app", "--s3cret"].map(OsString::from).into()).err().unwrap().to_string();
        assert!(error.contains("Put --") && !error.contains("s3cret"), "{error}");
    }

    #[test]
    fn options_stand_anywhere_until_two_dashes() {
        let words = ["-qp", "shop", "set_policy", "cap", "--priority", "-1", "", "--", "-q"];
        let flags = Flags::parse(words.map(OsString::from).into()).unwrap();
        assert_eq!(flags.words, ["set_policy", "cap", "", "-q"]);
        assert_eq!(
            (flags.value("vhost"), flags.value("priority"), flags.has("quiet")),
            (Some("shop"), Some("-1"), true)
        );
        assert_eq!(Vec::from_iter(flags.specific()), ["priority"]);
    }
}

//! The syntax of `rabbitmq.conf`: `key = value` lines, quotes, `$(VARIABLE)` and `include`.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fmt};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::config::foreign::{conf_files, read_text};

const MAX_INCLUDE_DEPTH: usize = 8;
const LONG_QUOTE: &str = "'''";

/// One key with its value. It is shown as its place and key, never its value, which may be a password.
#[derive(Clone)]
pub(super) struct Entry {
    pub key: String,
    pub value: String,
    place: String,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` in {}", self.key, self.place)
    }
}

impl Entry {
    pub(super) fn of_variable(name: &str) -> Option<Self> {
        let value = env::var(name).ok().filter(|value| !value.is_empty())?;
        Some(Self { key: name.into(), value, place: "the environment".into() })
    }

    pub(super) fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&self.value));
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        found.map(|&(_, value)| value).with_context(|| format!("{self} must be one of {}", names()))
    }

    pub(super) fn flag(&self) -> Result<bool> {
        self.one_of(&[("true", true), ("false", false), ("on", true), ("off", false)])
    }

    pub(super) fn number(&self) -> Result<u64> {
        self.value.parse().map_err(|_| anyhow!("{self} must be a whole number"))
    }

    /// The value of a key that takes a password, which may carry a tag.
    pub(super) fn secret(&self) -> Result<&str> {
        ensure!(!self.value.starts_with("encrypted:"), "{self} is encrypted: give it as $(VARIABLE) instead");
        Ok(["string:", "binary:"].iter().find_map(|tag| self.value.strip_prefix(tag)).unwrap_or(&self.value))
    }

    pub(super) fn last_word(&self) -> &str {
        self.key.rsplit('.').next().unwrap_or_default()
    }
}

/// The keys that have not been translated yet. The last of a repeated key counts.
#[derive(Default)]
pub(super) struct Entries(BTreeMap<String, Entry>);

impl Entries {
    pub(super) fn get(&self, key: &str) -> Option<&Entry> {
        self.0.get(key)
    }

    pub(super) fn take(&mut self, key: &str) -> Option<Entry> {
        self.0.remove(key)
    }

    pub(super) fn take_flag(&mut self, key: &str) -> Result<Option<bool>> {
        self.take(key).map(|entry| entry.flag()).transpose()
    }

    /// Takes the keys `prefix.NAME`, with numbers in their order.
    pub(super) fn take_list(&mut self, prefix: &str) -> Vec<Entry> {
        let prefix = format!("{prefix}.");
        let mut list: Vec<_> = self.0.extract_if(.., |key, _| key.starts_with(&prefix)).map(|(_, it)| it).collect();
        list.sort_by_key(|entry| entry.key[prefix.len()..].split('.').next().and_then(|it| it.parse::<u64>().ok()));
        list
    }

    /// Gives the keys under `old` the prefix `new`, unless the file has them there too.
    pub(super) fn alias(&mut self, old: &str, new: &str) {
        let found: Vec<_> = self.0.extract_if(.., |key, _| key.starts_with(old)).collect();
        for (key, entry) in found {
            self.0.entry(format!("{new}{}", &key[old.len()..])).or_insert(entry);
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(super) fn into_rest(self) -> impl Iterator<Item = Entry> {
        self.0.into_values()
    }

    pub(super) fn read(&mut self, path: &Path, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_INCLUDE_DEPTH, "{} is included more than {MAX_INCLUDE_DEPTH} deep", path.display());
        self.parse(&read_text(path)?, path, depth)
    }

    fn parse(&mut self, text: &str, path: &Path, depth: usize) -> Result<()> {
        let mut lines = text.lines().zip(1..);
        while let Some((line, number)) = lines.next() {
            let place = format!("{}, line {number}", path.display());
            let line = line.trim();
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            if let Some(("include", pattern)) = line.split_once([' ', '\t']).filter(|_| !line.contains('=')) {
                self.include(&path.with_file_name(pattern.trim()), depth + 1)?;
                continue;
            }
            let Some((key, value)) = line.split_once('=').map(|(key, value)| (key.trim(), value.trim())) else {
                bail!("{place} is not of the form `key = value`");
            };
            let mut entry = Entry { key: key.to_owned(), value: String::new(), place };
            entry.value = match value.strip_prefix(LONG_QUOTE) {
                Some(start) => long_value(start, lines.by_ref().map(|(line, _)| line)),
                None => short_value(value),
            }
            .and_then(|value| substitute(&value, path))
            .with_context(|| format!("cannot read {entry}"))?;
            self.0.insert(entry.key.clone(), entry);
        }
        Ok(())
    }

    fn include(&mut self, pattern: &Path, depth: usize) -> Result<()> {
        match pattern.parent().filter(|_| pattern.ends_with("*.conf")) {
            Some(folder) => conf_files(folder)?.iter().try_for_each(|file| self.read(file, depth)),
            None => self.read(pattern, depth),
        }
    }
}

/// Only single quotes keep a `#` from starting a comment.
fn short_value(text: &str) -> Result<String> {
    let is_end = |rest: &str| rest.trim_start().is_empty() || rest.trim_start().starts_with('#');
    let quoted = text.strip_prefix('\'').and_then(|inner| {
        let (end, _) = inner.match_indices('\'').find(|&(at, _)| is_end(&inner[at + 1..]))?;
        Some(inner[..end].replace("\\'", "'"))
    });
    let value = quoted.unwrap_or_else(|| text.split('#').next().unwrap_or_default().trim_end().to_owned());
    ensure!(!value.contains('\u{fffd}'), "it is not UTF-8 text");
    ensure!(!value.is_empty(), "it has no value");
    Ok(value)
}

fn long_value<'a>(start: &'a str, rest: impl Iterator<Item = &'a str>) -> Result<String> {
    let mut value = String::new();
    for line in std::iter::once(start).chain(rest) {
        if let Some((last, _)) = line.split_once(LONG_QUOTE) {
            return Ok((value + last).trim().to_owned());
        }
        value.extend([line, "\n"]);
    }
    bail!("its {LONG_QUOTE} is not closed")
}

/// Replaces `$(VARIABLE)` with the variable's value, and `$(<FILE)` with the file's text.
fn substitute(mut text: &str, path: &Path) -> Result<String> {
    let mut value = String::new();
    while let Some((before, after)) = text.split_once("$(")
        && let Some((name, rest)) = after.split_once(')')
    {
        value.push_str(before);
        value.push_str(&match name.strip_prefix('<') {
            Some(file) => read_text(&path.with_file_name(file.trim()))?.trim().to_owned(),
            None => env::var(name.trim()).map_err(|_| anyhow!("the variable {name} is not set"))?,
        });
        text = rest;
    }
    Ok(value + text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<Vec<String>> {
        let mut entries = Entries::default();
        entries.parse(text, Path::new("rabbitmq.conf"), 0)?;
        Ok(entries.into_rest().map(|entry| format!("{}|{}", entry.key, entry.value)).collect())
    }

    #[test]
    fn quotes_keep_what_would_be_a_comment() {
        let text = "# x = 1\n a = 1 # one\nb='p#ss = it\\'s' # two\nc = '''\n{x,\n y}\n'''\nd = o'clock\na=2#\n";
        assert_eq!(parsed(text).unwrap(), ["a|2", "b|p#ss = it's", "c|{x,\n y}", "d|o'clock"]);
    }

    #[test]
    fn a_faulty_line_is_named_without_its_value() {
        for text in ["\nhunter2", "\na = '''hunter2", "\na = #hunter2", "\na = hunter2$(NO_SUCH_VARIABLE)"] {
            let problem = format!("{:#}", parsed(text).unwrap_err());
            assert!(problem.contains("line 2") && !problem.contains("hunter2"), "{problem}");
        }
    }
}

//! The syntax of `mosquitto.conf`: a key and its value on each line, and `include_dir`.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use crate::config::foreign::{conf_files, read_text};

/// One key with its value. It is shown as its place and key, never its value, which may be a password.
#[derive(Clone)]
pub(super) struct Line {
    pub key: String,
    /// The rest of the line, without blanks at its ends.
    pub value: String,
    place: String,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` in {}", self.key, self.place)
    }
}

impl Line {
    /// Where a value is one word, Mosquitto ignores what follows it, so files have remarks there.
    pub(super) fn word(&self) -> &str {
        self.value.split_whitespace().next().unwrap_or_default()
    }

    pub(super) fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(self.word()));
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        found.map(|&(_, value)| value).with_context(|| format!("{self} must be one of {}", names()))
    }

    pub(super) fn flag(&self) -> Result<bool> {
        self.one_of(&[("true", true), ("false", false), ("1", true), ("0", false)])
    }

    pub(super) fn number(&self) -> Result<i64> {
        self.word().parse().map_err(|_| anyhow!("{self} must be a whole number"))
    }
}

/// The file's lines, with those of an `include_dir` in its place. As in Mosquitto, an included file includes nothing.
pub(super) fn read(path: &Path) -> Result<Vec<Line>> {
    let mut all = Vec::new();
    for line in lines_of(path)? {
        if line.key != "include_dir" {
            all.push(line);
            continue;
        }
        let mut files = conf_files(Path::new(&line.value)).with_context(|| format!("cannot follow {line}"))?;
        files.sort_by_key(|file| file.to_string_lossy().to_lowercase());
        for file in files {
            all.extend(lines_of(&file)?.into_iter().filter(|line| line.key != "include_dir"));
        }
    }
    Ok(all)
}

fn lines_of(path: &Path) -> Result<Vec<Line>> {
    let text = read_text(path)?;
    let lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    lines
        .map(|(line, number)| {
            let place = format!("{}, line {number}", path.display());
            let (key, value) = line.split_once([' ', '\t']).unwrap_or((line, ""));
            let line = Line { key: key.to_owned(), value: value.trim().to_owned(), place };
            ensure!(!line.value.is_empty(), "{line} has no value: a blank goes between a key and its value");
            ensure!(!line.value.contains('\u{fffd}'), "{line} is not UTF-8 text");
            Ok(line)
        })
        .collect()
}

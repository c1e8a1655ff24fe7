//! A Java properties file, whose keys are taken out one by one.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use anyhow::{Result, bail};
use java_properties::{LineContent, PropertiesIter};

/// A key's last value, without the blanks around it.
pub(super) struct Entry {
    pub key: String,
    pub value: String,
    /// The file and the line.
    pub place: String,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}={}", self.place, self.key, self.value)
    }
}

pub(super) fn parse(text: &str, path: &Path) -> Result<BTreeMap<String, Entry>> {
    // The parser would look for escapes in a comment, such as a Windows path, and lose a last line that is continued.
    let is_comment =
        |number: usize| text.lines().nth(number - 1).is_some_and(|it| it.trim_start().starts_with(['#', '!']));
    let text = format!("{text}\n\n");
    let mut entries = BTreeMap::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = match line {
            Err(error) if error.line_number().is_some_and(is_comment) => continue,
            Err(error) => bail!("{}: {error}", path.display()),
            Ok(line) => line,
        };
        let place = format!("{}:{}", path.display(), line.line_number());
        if let LineContent::KVPair(key, value) = line.consume_content() {
            let key = key.trim().to_owned();
            entries.insert(key.clone(), Entry { key, value: value.trim().to_owned(), place });
        }
    }
    Ok(entries)
}

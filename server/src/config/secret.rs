use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use config::{Value, ValueKind};

/// From the setting `key`, or from the file that `key_file` names. The value is of any type, since the library's message
/// about a wrong one would quote it.
pub(crate) fn read_secret(key: &str, value: Option<&Value>, file: Option<&Path>) -> Result<Option<String>> {
    match (value.map(|value| &value.kind), file) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) => bail!("set either `{key}` or `{key}_file`"),
        (Some(ValueKind::String(text)), None) => Ok(Some(text.clone())),
        // As a number, 1.10 has already become 1.1.
        (Some(_), None) => bail!("`{key}` must be in quotes"),
        (None, Some(path)) => {
            let text =
                fs::read_to_string(path).with_context(|| format!("cannot read `{key}_file` ({})", path.display()))?;
            Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()))
        }
    }
}

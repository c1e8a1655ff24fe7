//! Secrets, which are given in a setting or in a file that a setting names.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use config::{Value, ValueKind};

/// Reads the secret from the setting `key`, or from the file that `key_file` names.
///
/// `value` is untyped, because the error that the `config` crate gives for a wrong type would quote the secret.
pub(crate) fn read_secret(key: &str, value: Option<&Value>, file: Option<&Path>) -> Result<Option<String>> {
    match (value.map(|value| &value.kind), file) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) => bail!("set either `{key}` or `{key}_file`"),
        (Some(ValueKind::String(text)), None) => Ok(Some(text.clone())),
        // An unquoted secret may already have changed: the number 1.10 is read as 1.1.
        (Some(_), None) => bail!("`{key}` must be in quotes"),
        (None, Some(path)) => {
            let text =
                fs::read_to_string(path).with_context(|| format!("cannot read `{key}_file` ({})", path.display()))?;
            Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()))
        }
    }
}

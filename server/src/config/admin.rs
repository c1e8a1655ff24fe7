//! The `[admin]` section: the user that a new data folder starts with.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use config::{Value, ValueKind};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Section {
    user: Option<String>,
    /// Of any type, since the library's message about a wrong one would quote it.
    password: Option<Value>,
    password_file: Option<PathBuf>,
}

impl Section {
    /// The name and the password, if they are set.
    pub(super) fn credentials(&self) -> Result<Option<(String, String)>> {
        match (&self.user, self.password()?) {
            (None, None) => Ok(None),
            (Some(user), Some(password)) => {
                ensure!((1..=255).contains(&user.len()), "`admin.user` must be 1 to 255 bytes long");
                ensure!(!password.is_empty(), "the password of `admin.user` is empty");
                Ok(Some((user.clone(), password)))
            }
            _ => bail!("`admin.user` goes together with `admin.password` or `admin.password_file`"),
        }
    }

    fn password(&self) -> Result<Option<String>> {
        match (self.password.as_ref().map(|value| &value.kind), &self.password_file) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => bail!("set either `admin.password` or `admin.password_file`"),
            (Some(ValueKind::String(text)), None) => Ok(Some(text.clone())),
            // As a number, 1.10 has already become 1.1.
            (Some(_), None) => bail!("`admin.password` must be in quotes"),
            (None, Some(path)) => {
                let cannot = || format!("cannot read `admin.password_file` ({})", path.display());
                let text = fs::read_to_string(path).with_context(cannot)?;
                Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()))
            }
        }
    }
}

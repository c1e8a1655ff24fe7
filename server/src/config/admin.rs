//! The `[admin]` section: the user and the vhost that a new data folder starts with.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use config::Value;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Section {
    user: Option<String>,
    password: Option<Value>,
    password_file: Option<PathBuf>,
    pub vhost: Option<String>,
}

impl Section {
    /// The administrator's name and password, if they are set.
    pub(super) fn credentials(&self) -> Result<Option<(String, String)>> {
        match (&self.user, super::read_secret("admin.password", self.password.as_ref(), self.password_file.as_deref())?)
        {
            (None, None) => Ok(None),
            (Some(user), Some(password)) => {
                ensure!((1..=255).contains(&user.len()), "`admin.user` must be 1 to 255 bytes long");
                ensure!(!password.is_empty(), "the password of `admin.user` is empty");
                Ok(Some((user.clone(), password)))
            }
            _ => bail!("`admin.user` goes together with `admin.password` or `admin.password_file`"),
        }
    }
}

//! Finding and reading `plain_acl.yml` and `acl/*.yml`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::options::DuplicateKeyPolicy;

pub(super) const MAIN_FILE: &str = "plain_acl.yml";

/// Ends a loop of links.
const MAX_DEPTH: usize = 8;

/// Each file with its bytes, in the order in which they count.
pub(super) type Files = Vec<(PathBuf, Vec<u8>)>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Document {
    pub global_white_remote_addresses: Option<Vec<Option<String>>>,
    pub accounts: Option<Vec<Option<AccountEntry>>>,
}

#[derive(Default)]
pub(super) struct AccountEntry {
    pub access_key: Option<String>,
    pub secret_key: Option<String>,
    pub white_remote_address: Option<String>,
    pub admin: Option<String>,
    pub default_topic_perm: Option<String>,
    pub default_group_perm: Option<String>,
    pub topic_perms: Option<Vec<Option<String>>>,
    pub group_perms: Option<Vec<Option<String>>>,
    pub unknown_keys: usize,
}

impl<'de> Deserialize<'de> for AccountEntry {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

/// RocketMQ finds an account's keys in any letter case, and with any `_` or `-` in them.
impl<'de> Visitor<'de> for AccountEntry {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an account")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match &*key.trim().to_lowercase().replace(['_', '-'], "") {
                "accesskey" => self.access_key = map.next_value()?,
                "secretkey" => self.secret_key = map.next_value()?,
                "whiteremoteaddress" => self.white_remote_address = map.next_value()?,
                "admin" => self.admin = map.next_value()?,
                "defaulttopicperm" => self.default_topic_perm = map.next_value()?,
                "defaultgroupperm" => self.default_group_perm = map.next_value()?,
                "topicperms" => self.topic_perms = map.next_value()?,
                "groupperms" => self.group_perms = map.next_value()?,
                _ => self.unknown_keys += map.next_value::<IgnoredAny>().map(|_| 1)?,
            }
        }
        Ok(self)
    }
}

fn unless_missing<T>(path: &Path, read: io::Result<T>) -> Result<Option<T>, String> {
    match read {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|error| format!("cannot read {}: {error}", path.display())),
    }
}

fn find_in(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<(), String> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = unless_missing(folder, listed)?.unwrap_or_default();
    // Editors keep their copies under such names, and Kubernetes the versions of a mounted secret.
    paths.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    paths.sort();
    for path in paths {
        if path.is_dir() && depth < MAX_DEPTH {
            find_in(&path, depth + 1, found)?;
        } else if path.extension().is_some_and(|it| it == "yml" || it == "yaml") {
            found.push(path);
        }
    }
    Ok(())
}

pub(super) fn read_all(folder: &Path) -> Result<Files, String> {
    let mut paths = Vec::new();
    find_in(&folder.join("acl"), 0, &mut paths)?;
    paths.push(folder.join(MAIN_FILE));
    let read = |path: PathBuf| Ok(unless_missing(&path, fs::read(&path))?.map(|bytes| (path, bytes)));
    paths.into_iter().map(read).filter_map(Result::transpose).collect()
}

/// An error never quotes the file, which has secrets.
pub(super) fn parse(bytes: &[u8]) -> Result<Document, String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, with_snippet: false };
    match serde_saphyr::from_str_with_options::<Option<Document>>(&text, options) {
        Ok(document) => Ok(document.unwrap_or_default()),
        Err(error) => Err(error.to_string()),
    }
}

//! What the ACL files say: who a request is from, and what that account may do.

use std::net::IpAddr;

use crossdock_rocketmq_format::signature::ACCESS_KEY;
use foldhash::HashMap;

use super::addresses::Addresses;
use super::files::{self, AccountEntry, Files};
use crate::codec::frame::Frame;
use crate::fault::{Code, Refusal, Result};
use crate::names::{TRACE_TOPIC, group_of_retries, retry_topic};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Perm {
    Pub = 1,
    Sub = 2,
}

/// A set of [`Perm`]s. `DENY` is the empty one.
type Perms = u8;

#[derive(Default)]
pub(super) struct Rules {
    white: Addresses,
    accounts: HashMap<String, Account>,
    /// What the files get wrong, but RocketMQ reads all the same.
    pub warnings: Vec<String>,
}

pub(super) struct Account {
    key: String,
    secret: String,
    white: Addresses,
    is_admin: bool,
    default_topic: Perms,
    default_group: Perms,
    /// By topic. A group is here under the name of its retry topic.
    listed: HashMap<String, Perms>,
}

impl Rules {
    pub(super) fn of(files: &Files) -> Result<Self, String> {
        let mut rules = Self::default();
        for (path, bytes) in files {
            let (mut warnings, in_file) = (Vec::new(), |problem| format!("{}: {problem}", path.display()));
            rules.add(bytes, &mut warnings).map_err(in_file)?;
            rules.warnings.extend(warnings.into_iter().map(in_file));
        }
        if rules.accounts.is_empty() {
            rules.warnings.push("the ACL files have no `accounts`".into());
        }
        Ok(rules)
    }

    fn add(&mut self, file: &[u8], warnings: &mut Vec<String>) -> Result<(), String> {
        let document = files::parse(file)?;
        for pattern in document.global_white_remote_addresses.iter().flatten().flatten() {
            self.white.add(pattern).map_err(|problem| format!("globalWhiteRemoteAddresses: {problem}"))?;
        }
        for entry in document.accounts.into_iter().flatten().flatten() {
            let account = Account::of(entry, warnings)?;
            match self.accounts.contains_key(&account.key) {
                true => {
                    warnings.push(format!("the account '{}' is repeated, and only its first entry counts", account.key))
                }
                false => drop(self.accounts.insert(account.key.clone(), account)),
            }
        }
        Ok(())
    }

    /// The account that has signed the request. `None` is a white address, which may do anything.
    pub(super) fn sender(&self, request: &Frame<'_>, from: IpAddr) -> Result<Option<&Account>> {
        let key = request.optional(ACCESS_KEY);
        let problem = match key.and_then(|key| self.accounts.get(key)) {
            _ if self.white.contains(from) => return Ok(None),
            Some(account) if account.white.contains(from) => return Ok(None),
            Some(account) if request.is_signed_with(account.secret.as_bytes()) => return Ok(Some(account)),
            _ if key.is_none() => "the request has no access key, and its address is not a white one",
            _ => "wrong access key or secret key",
        };
        Err(Refusal::new(Code::NoPermission, problem))
    }
}

impl Account {
    fn of(entry: AccountEntry, warnings: &mut Vec<String>) -> Result<Self, String> {
        let key = entry.access_key.filter(|key| !key.is_empty()).ok_or("an account has no accessKey")?;
        let of_account = |problem: &str| format!("account '{key}': {problem}");
        let secret = entry.secret_key.filter(|it| !it.is_empty()).ok_or_else(|| of_account("it has no secretKey"))?;
        if entry.unknown_keys > 0 {
            warnings.push(of_account(&format!("{} of its keys are unknown, and have no effect", entry.unknown_keys)));
        }
        if !key.is_ascii() || !secret.is_ascii() {
            warnings.push(of_account(
                "its accessKey or secretKey is not ASCII, and a client must have the very same bytes",
            ));
        }
        let mut white = Addresses::default();
        white.add(&entry.white_remote_address.unwrap_or_default()).map_err(|problem| of_account(&problem))?;
        let is_admin = match &*entry.admin.unwrap_or_default().trim().to_lowercase() {
            "true" | "yes" | "on" | "1" => true,
            "false" | "no" | "off" | "0" | "" => false,
            _ => return Err(of_account("admin must be true or false")),
        };
        let mut perms = |text: Option<&str>| match text.map_or("DENY", str::trim) {
            "PUB" => Perm::Pub as Perms,
            "SUB" => Perm::Sub as Perms,
            "PUB|SUB" | "SUB|PUB" => Perm::Pub as Perms | Perm::Sub as Perms,
            "DENY" => 0,
            other => {
                warnings.push(of_account(&format!("{other:?} is not PUB, SUB or PUB|SUB, and so means DENY")));
                0
            }
        };
        let mut listed = HashMap::default();
        for (items, are_groups) in [(entry.group_perms, true), (entry.topic_perms, false)] {
            for item in items.into_iter().flatten().flatten() {
                let pair = item.split_once('=').filter(|(name, rest)| !name.is_empty() && !rest.contains('='));
                let (name, given) = pair.ok_or_else(|| of_account(&format!("{item:?} is not like orders=PUB")))?;
                let name = if are_groups { retry_topic(name.trim()) } else { name.trim().to_owned() };
                listed.insert(name, perms(Some(given)));
            }
        }
        let [default_topic, default_group] =
            [entry.default_topic_perm, entry.default_group_perm].map(|it| perms(it.as_deref()));
        Ok(Self { key, secret, white, is_admin, default_topic, default_group, listed })
    }

    pub(super) fn key(&self) -> &str {
        &self.key
    }

    pub(super) fn require_admin(&self) -> Result<()> {
        let refusal = || Refusal::new(Code::NoPermission, format!("the account '{}' is no admin", self.key));
        self.is_admin.then_some(()).ok_or_else(refusal)
    }

    /// A retry topic stands for its group.
    pub(super) fn require(&self, perm: Perm, topic: &str) -> Result<()> {
        let (kind, name, default) = match group_of_retries(topic) {
            Some(group) => ("group", group, self.default_group),
            None => ("topic", topic, self.default_topic),
        };
        if self.listed.get(topic).unwrap_or(&default) & perm as Perms != 0
            || (self.is_admin && self.listed.is_empty())
            || (perm, topic) == (Perm::Pub, TRACE_TOPIC)
        {
            return Ok(());
        }
        let perm = if perm == Perm::Pub { "PUB" } else { "SUB" };
        Err(Refusal::new(Code::NoPermission, format!("the account '{}' lacks {perm} on {kind} '{name}'", self.key)))
    }

    pub(super) fn require_group(&self, group: &str) -> Result<()> {
        self.require(Perm::Sub, &retry_topic(group))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(files: &[&str]) -> Result<Rules, String> {
        Rules::of(&files.iter().map(|text| ("a.yml".into(), text.as_bytes().into())).collect())
    }

    #[test]
    fn secret_that_looks_like_a_number_stays_as_it_is_written() {
        for secret in ["20240131", "00123489", "1.50", "1e10", "true", "0x1F"] {
            let file =
                format!("\u{feff}accounts:\r\n- accessKey: 1234567\r\n  secretKey: {secret}  \r\n  admin: True\r\n");
            let account = &rules(&[&file]).unwrap().accounts["1234567"];
            assert_eq!((&*account.secret, account.is_admin), (secret, true));
        }
    }

    #[test]
    fn first_entry_of_an_account_counts_and_an_unknown_perm_denies() {
        let account = |perm| format!("accounts:\n- {{accessKey: a, secretKey: s, defaultTopicPerm: {perm}}}");
        let rules = rules(&["", "# nothing\n", "accounts:\n", &account("pub"), &account("PUB")]).unwrap();
        assert!(rules.accounts["a"].require(Perm::Pub, "orders").is_err());
        assert_eq!(rules.warnings.len(), 2);
    }

    #[test]
    fn admin_with_a_list_is_bound_by_it_and_by_the_defaults() {
        let file = "accounts:\n- {accessKey: a, secretKey: s, admin: true, Topic_Perms: [orders = SUB]}";
        let account = &rules(&[file]).unwrap().accounts["a"];
        assert!(account.require_admin().and(account.require(Perm::Sub, "orders")).is_ok());
        assert!(account.require(Perm::Sub, "prices").is_err() && account.require_group("billing").is_err());
    }

    #[test]
    fn error_names_the_file_and_quotes_no_secret() {
        let problem = rules(&["accounts:\n- accessKey: a\n  secretKey: \"hidden\n"]).err().unwrap();
        assert!(problem.starts_with("a.yml: ") && !problem.contains("hidden"), "{problem}");
    }
}

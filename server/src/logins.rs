//! The `[logins]` section: the back ends that know users, and their order.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use crossdock_core::login::{Backend, LoginRules, LoginStep};
use crossdock_logins::http::HttpLogins;
use crossdock_logins::ldap::LdapLogins;
use crossdock_logins::oauth2::TokenLogins;
use crossdock_logins::{Words, http, ldap, oauth2};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    backends: Option<Words>,
    local_users: Option<Words>,
    http: http::Settings,
    ldap: ldap::Settings,
    oauth2: oauth2::Settings,
}

/// The back ends that are in use. Each is made once, however many listeners name it.
pub(crate) struct Backends<'a> {
    section: &'a Section,
    made: BTreeMap<String, Backend>,
    pub tokens: Option<Arc<TokenLogins>>,
}

impl<'a> Backends<'a> {
    pub(crate) fn new(section: &'a Section) -> Self {
        Self { section, made: BTreeMap::new(), tokens: None }
    }

    /// The rules of a listener that has none of its own.
    pub(crate) fn rules(&mut self) -> Result<LoginRules> {
        let mut rules = LoginRules::default();
        if let Some(names) = &self.section.backends {
            rules.chain = self.chain(names).context("in `logins.backends`")?;
        }
        self.section.local_users.iter().for_each(|names| rules.local_users.clone_from(&names.0));
        Ok(rules)
    }

    /// In `ldap+internal`, the first checks the password and the second gives the rights.
    pub(crate) fn chain(&mut self, Words(names): &Words) -> Result<Vec<LoginStep>> {
        let step = |name: &String| {
            let (first, second) = name.split_once('+').map_or((&**name, None), |(first, second)| (first, Some(second)));
            let second = second.filter(|second| second.trim() != first.trim());
            Ok(LoginStep {
                authenticate: self.named(first)?,
                authorize: second.map(|name| self.named(name)).transpose()?,
            })
        };
        names.iter().map(step).collect()
    }

    fn named(&mut self, name: &str) -> Result<Backend> {
        let name = name.trim().to_ascii_lowercase();
        if let Some(made) = self.made.get(&name) {
            return Ok(made.clone());
        }
        let section = || format!("in the section `logins.{name}`");
        let backend = match &*name {
            "internal" => Backend::Internal,
            "http" => Backend::Outside(Arc::new(HttpLogins::new(&self.section.http).with_context(section)?)),
            "ldap" => Backend::Outside(Arc::new(LdapLogins::new(&self.section.ldap).with_context(section)?)),
            "oauth2" => {
                let tokens = Arc::new(TokenLogins::new(&self.section.oauth2).with_context(section)?);
                Backend::Outside(self.tokens.insert(tokens).clone())
            }
            _ => bail!("a back end is internal, http, ldap or oauth2, not {name:?}"),
        };
        self.made.insert(name, backend.clone());
        Ok(backend)
    }
}

//! An LDAP directory checks the password, and queries like RabbitMQ's decide tags and permissions.

mod directory;
mod query;
mod term;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use crossdock_core::login::{Admission, Authenticator, Authority, Denial, Login, Question, Subject};
use ldap3::Scope;
use serde::Deserialize;

use self::directory::{Directory, Session};
use self::query::{Facts, Query, fill_dn};
use crate::settings::{ClientTls, Timeout, Words};

/// The `[logins.ldap]` section.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    servers: Words,
    starttls: bool,
    user_dn_pattern: Option<String>,
    user_bind_pattern: Option<String>,
    lookup_attribute: Option<String>,
    lookup_base: Option<String>,
    /// Who looks a user's DN up. Empty is anonymous, and unset is the user.
    lookup_dn: Option<String>,
    lookup_password: String,
    /// Who runs the queries, in the same way.
    query_dn: Option<String>,
    query_password: String,
    group_base: Option<String>,
    vhost_access: Option<String>,
    resource_access: Option<String>,
    topic_access: Option<String>,
    tags: Option<String>,
    timeout: Timeout,
    tls: ClientTls,
}

struct Rules {
    settings: Settings,
    directory: Directory,
    vhost_access: Query,
    resource_access: Query,
    topic_access: Query,
    tags: Vec<(String, Query)>,
}

pub struct LdapLogins(Arc<Rules>);

impl LdapLogins {
    pub fn new(settings: &Settings) -> Result<Self> {
        let Settings { lookup_attribute, lookup_base, .. } = settings;
        ensure!(lookup_attribute.is_none() || lookup_base.is_some(), "`lookup_attribute` needs `lookup_base`");
        let query = |key: &str, source: &Option<String>| {
            source
                .as_deref()
                .map_or(Ok(Query::Constant(true)), Query::parse)
                .with_context(|| format!("cannot read `{key}`"))
        };
        Ok(Self(Arc::new(Rules {
            directory: Directory::new(settings)?,
            vhost_access: query("vhost_access", &settings.vhost_access)?,
            resource_access: query("resource_access", &settings.resource_access)?,
            topic_access: query("topic_access", &settings.topic_access)?,
            tags: Query::parse_tags(settings.tags.as_deref().unwrap_or("[]")).context("cannot read `tags`")?,
            settings: settings.clone(),
        })))
    }

    /// Checks the password if there is one, and finds the user's DN.
    async fn identify(
        &self,
        session: &mut Session<'_>,
        login: Login<'_>,
        password: Option<&str>,
    ) -> Result<User, Denial> {
        let settings = &self.0.settings;
        let (dn, bind) = Default::default();
        let client_id = login.context.client_id.map(String::from);
        let mut user = User { rules: self.0.clone(), name: login.user.into(), dn, bind, client_id };
        let [dn_pattern, bind_pattern] = [&settings.user_dn_pattern, &settings.user_bind_pattern].map(Option::as_deref);
        let fill = |pattern: Option<&str>| fill_dn(pattern.unwrap_or("${username}"), &user.variables());
        let (mut dn, mut bind_name) = (fill(dn_pattern), fill(bind_pattern.or(dn_pattern)));
        if let Some((attribute, base)) = settings.lookup_attribute.as_ref().zip(settings.lookup_base.as_ref()) {
            match (&settings.lookup_dn, password) {
                (Some(name), _) => bind_for_broker(session, name, &settings.lookup_password).await?,
                (None, Some(password)) => session.bind(&bind_name, password).await?,
                (None, None) => user.bind_for_queries(session).await?,
            }
            let found = session.find(base, Scope::Subtree, attribute, login.user).await?;
            [dn] = found.try_into().map_err(|_| Denial::Refused("the directory has no single such user".into()))?;
            if settings.lookup_dn.is_some() {
                bind_name.clone_from(&dn);
            }
        }
        if let Some(password) = password {
            session.bind(&bind_name, password).await?;
            user.bind = settings.query_dn.is_none().then(|| (bind_name, password.to_owned()));
        }
        Ok(User { dn, ..user })
    }
}

/// A refusal of the broker's own login is a failure, and no wrong guess of the client's.
async fn bind_for_broker(session: &mut Session<'_>, name: &str, password: &str) -> Result<(), Denial> {
    session.bind(name, password).await.map_err(|denial| Denial::Failed(format!("cannot bind as '{name}': {denial}")))
}

#[async_trait]
impl Authenticator for LdapLogins {
    async fn admit(&self, login: Login<'_>) -> Result<Admission, Denial> {
        // A directory takes an empty password as an anonymous login, and says yes.
        let password = login.password.map(|password| str::from_utf8(password).unwrap_or_default());
        if login.user.is_empty() || password == Some("") {
            return Err(Denial::Refused("the name or the password is empty".into()));
        }
        let admit = |mut session| async move {
            let user = self.identify(&mut session, login, password).await?;
            if user.bind.is_none() {
                user.bind_for_queries(&mut session).await?;
            }
            let mut tags = Vec::new();
            for (tag, query) in &self.0.tags {
                if user.run(query, &user.variables(), &mut session).await? {
                    tags.push(tag.clone());
                }
            }
            Ok(Admission { user: user.name.clone(), tags, expires_at: None, authority: Arc::new(user) })
        };
        self.0.directory.with(admit).await
    }
}

struct User {
    rules: Arc<Rules>,
    name: String,
    dn: String,
    /// The user's own name and password, if the queries run as the user.
    bind: Option<(String, String)>,
    client_id: Option<String>,
}

impl User {
    fn variables(&self) -> Vec<(&str, &str)> {
        let mut variables = vec![("username", &*self.name), ("user_dn", &self.dn)];
        variables.extend(
            self.name
                .split_once('\\')
                .into_iter()
                .flat_map(|(domain, user)| [("ad_domain", domain), ("ad_user", user)]),
        );
        variables.extend(self.client_id.as_deref().map(|id| ("client_id", id)));
        variables
    }

    fn query_for<'a>(&'a self, question: Question<'a>) -> (&'a Query, Vec<(&'a str, &'a str)>) {
        let Question { subject, right, vhost, name, key } = question;
        let (query, resource) = match subject {
            Subject::Vhost => (&self.rules.vhost_access, ""),
            Subject::Queue => (&self.rules.resource_access, "queue"),
            Subject::Exchange => (&self.rules.resource_access, "exchange"),
            Subject::Topic => (&self.rules.topic_access, "topic"),
        };
        let mut variables = self.variables();
        variables.push(("vhost", vhost));
        if subject != Subject::Vhost {
            variables.extend([
                ("resource", resource),
                ("name", name),
                ("permission", right.name()),
                ("routing_key", key),
            ]);
        }
        (query, variables)
    }

    async fn bind_for_queries(&self, session: &mut Session<'_>) -> Result<(), Denial> {
        let Settings { query_dn, query_password, .. } = &self.rules.settings;
        match &self.bind {
            Some((name, password)) => session.bind(name, password).await,
            None => bind_for_broker(session, query_dn.as_deref().unwrap_or_default(), query_password).await,
        }
    }

    async fn run(&self, query: &Query, variables: &[(&str, &str)], session: &mut Session<'_>) -> Result<bool, Denial> {
        let mut facts = Facts::new();
        loop {
            match query.decide(variables, &facts) {
                Ok(answer) => return Ok(answer),
                Err(lookup) => {
                    let values = session.look_up(&lookup, &self.dn).await?;
                    facts.insert(lookup, values);
                }
            }
        }
    }
}

#[async_trait]
impl Authority for User {
    fn decide(&self, question: Question<'_>) -> Option<bool> {
        let (query, variables) = self.query_for(question);
        query.decide(&variables, &Facts::new()).ok()
    }

    async fn ask(&self, question: Question<'_>) -> Result<bool, Denial> {
        let (query, variables) = self.query_for(question);
        let variables = &variables;
        let ask = |mut session| async move {
            self.bind_for_queries(&mut session).await?;
            self.run(query, variables, &mut session).await
        };
        self.rules.directory.with(ask).await
    }

    fn asks(&self) -> bool {
        true
    }

    fn restricts_topics(&self) -> bool {
        !self.rules.topic_access.is_always_true()
    }
}

//! A login service over HTTP, asked as RabbitMQ's `auth_backend_http` asks it.

use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use crossdock_core::login::{Admission, Authenticator, Authority, Denial, Login, Question, Subject};
use serde::Deserialize;

use crate::settings::{ClientTls, Timeout};
use crate::web::{Web, check_url};

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Method {
    #[serde(alias = "GET")]
    Get,
    /// Passwords then stay out of the service's access log.
    #[default]
    #[serde(alias = "POST")]
    Post,
}

/// The `[logins.http]` section.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    user_url: Option<String>,
    vhost_url: Option<String>,
    resource_url: Option<String>,
    topic_url: Option<String>,
    method: Method,
    timeout: Timeout,
    tls: ClientTls,
}

type Form = Vec<(&'static str, String)>;

struct Service {
    settings: Settings,
    web: Web,
}

pub struct HttpLogins(Arc<Service>);

impl HttpLogins {
    pub fn new(settings: &Settings) -> Result<Self> {
        let Settings { user_url, vhost_url, resource_url, topic_url, .. } = settings;
        ensure!(user_url.is_some(), "`user_url` is not set");
        for (key, url) in
            [("user_url", user_url), ("vhost_url", vhost_url), ("resource_url", resource_url), ("topic_url", topic_url)]
        {
            url.iter().try_for_each(|url| check_url(key, url, false))?;
        }
        Ok(Self(Arc::new(Service { web: Web::new(&settings.tls, settings.timeout)?, settings: settings.clone() })))
    }
}

impl Service {
    /// The words after `allow`, or `None` for `deny`. A question without a URL is denied.
    async fn ask(&self, url: Option<&str>, form: Form) -> Result<Option<Vec<String>>, Denial> {
        let Some(url) = url else { return Ok(None) };
        let (target, method) = (url.to_owned(), self.settings.method);
        let send = move |agent: &ureq::Agent| match method {
            Method::Get => agent.get(target).query_pairs(form).call(),
            Method::Post => agent.post(target).send_form(form),
        };
        let answer = self.web.text(url, send).await?;
        let mut words = answer.split_whitespace();
        match words.next().map(str::to_ascii_lowercase).as_deref() {
            Some("allow") => Ok(Some(words.map(String::from).collect())),
            Some("deny") => Ok(None),
            _ => Err(Denial::Failed("the login service's answer is neither allow nor deny".into())),
        }
    }
}

#[async_trait]
impl Authenticator for HttpLogins {
    async fn admit(&self, login: Login<'_>) -> Result<Admission, Denial> {
        let refused = |reason: &str| Denial::Refused(reason.into());
        if login.user.is_empty() {
            return Err(refused("there is no user name"));
        }
        let password =
            login.password.map(str::from_utf8).transpose().map_err(|_| refused("the password is not text"))?;
        let fields = [
            ("username", Some(login.user)),
            ("password", password),
            ("vhost", login.context.vhost),
            ("client_id", login.context.client_id),
        ];
        let form = fields.into_iter().filter_map(|(name, value)| Some((name, value?.to_owned()))).collect();
        let tags = self.0.ask(self.0.settings.user_url.as_deref(), form).await?;
        let tags = tags.ok_or_else(|| refused("the login service denies it"))?;
        let authority = Arc::new(User {
            service: self.0.clone(),
            name: login.user.into(),
            tags: tags.join(" "),
            ip: login.peer.address.ip().to_canonical().to_string(),
            client_id: login.context.client_id.map(String::from),
        });
        Ok(Admission { user: login.user.into(), tags, expires_at: None, authority })
    }
}

struct User {
    service: Arc<Service>,
    name: String,
    tags: String,
    ip: String,
    client_id: Option<String>,
}

#[async_trait]
impl Authority for User {
    fn decide(&self, _: Question<'_>) -> Option<bool> {
        None
    }

    async fn ask(&self, Question { subject, right, vhost, name, key }: Question<'_>) -> Result<bool, Denial> {
        let settings = &self.service.settings;
        let mut form = vec![("username", &*self.name), ("vhost", vhost), ("tags", &self.tags)];
        let resource = |kind| [("resource", kind), ("name", name), ("permission", right.name())];
        let url = match subject {
            Subject::Vhost => {
                form.push(("ip", &self.ip));
                &settings.vhost_url
            }
            Subject::Queue | Subject::Exchange => {
                form.extend(resource(if subject == Subject::Queue { "queue" } else { "exchange" }));
                &settings.resource_url
            }
            Subject::Topic => {
                form.extend(resource("topic"));
                form.extend([
                    ("routing_key", key),
                    ("variable_map.username", &self.name),
                    ("variable_map.vhost", vhost),
                ]);
                &settings.topic_url
            }
        };
        let client_id = if subject == Subject::Topic { "variable_map.client_id" } else { "client_id" };
        form.extend(self.client_id.as_deref().map(|id| (client_id, id)));
        let form = form.into_iter().map(|(name, value)| (name, value.to_owned())).collect();
        Ok(self.service.ask(url.as_deref(), form).await?.is_some())
    }

    fn asks(&self) -> bool {
        true
    }

    fn restricts_topics(&self) -> bool {
        self.service.settings.topic_url.is_some()
    }
}

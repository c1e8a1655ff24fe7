//! The `[listeners.NAME]` tables: listeners with their own TLS and their own rules for logins.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use config::Value;
use crossdock_core::login::{AnonymousLogin, Backend, LoginRules, LoginStep};
use crossdock_core::{Adapter, Broker};
use crossdock_logins::Words;
use crossdock_logins::mosquitto::{self, DeviceLogins};
use serde::Deserialize;
use tokio::signal::unix::Signal;
use tokio::sync::Semaphore;

use crate::config::{Addresses, Choice, Count, InRange, NamedValues, read_secret};
use crate::logins::Backends;
use crate::protocols::Protocol;
use crate::transport::Layers;
use crate::transport::tls::{self, Tls};

/// What a client's certificate is good for, besides the handshake.
#[derive(Clone, Copy, PartialEq)]
enum CertificateLogin {
    Off,
    /// A client that gives no password is the user that it names.
    User,
    /// Every client is who it names, and needs no account.
    Any,
}

impl NamedValues for CertificateLogin {
    const NAMES: &[(&str, Self)] = &[("off", Self::Off), ("user", Self::User), ("any", Self::Any)];
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    protocol: String,
    listen: Addresses,
    secure: Option<bool>,
    websocket: bool,
    proxy_protocol: bool,
    max_connections: Option<Count>,
    tls: Option<tls::Section>,
    backends: Option<Words>,
    password_login: Option<bool>,
    certificate_login: Option<Choice<CertificateLogin>>,
    allow_anonymous: Option<bool>,
    anonymous_user: Option<String>,
    anonymous_password: Option<Value>,
    password_file: Option<PathBuf>,
    acl_file: Option<PathBuf>,
    user_is_client_id: bool,
}

/// What a listener does differently from one that a key such as `mqtt.listen` opens.
#[derive(Default)]
pub(crate) struct ListenerRules {
    /// The setting that opens it.
    pub key: Option<String>,
    pub tls: Option<Arc<Tls>>,
    pub proxy_protocol: bool,
    pub connection_slots: Option<Arc<Semaphore>>,
    pub logins: Option<Arc<LoginRules>>,
    pub ignores_certificate_user: bool,
}

/// An address to listen on, with all that applies there.
pub(crate) struct Endpoint {
    pub address: SocketAddr,
    pub adapter: Arc<dyn Adapter>,
    pub layers: Layers,
    pub rules: Arc<ListenerRules>,
}

/// Every listener of the configuration.
#[derive(Default)]
pub(crate) struct Endpoints {
    /// In the order in which they start to listen.
    pub all: Vec<Endpoint>,
    pub own_tls: Vec<Arc<Tls>>,
    devices: Vec<DeviceLogins>,
}

/// What a listener inherits.
pub(crate) struct Defaults<'a> {
    pub protocols: &'a [Protocol],
    pub logins: &'a LoginRules,
    pub tls: Option<&'a Arc<Tls>>,
    pub mqtt_vhost: &'a str,
}

impl Endpoints {
    pub(crate) fn new(
        sections: &BTreeMap<String, Section>,
        defaults: &Defaults<'_>,
        backends: &mut Backends<'_>,
    ) -> Result<Self> {
        let mut endpoints = Self::default();
        for (name, section) in sections {
            endpoints
                .add(name, section, defaults, backends)
                .with_context(|| format!("in the section `listeners.{name}`"))?;
        }
        let rules = Arc::<ListenerRules>::default();
        for Protocol { adapter, endpoints: own, .. } in defaults.protocols {
            for &(address, layers) in own {
                ensure!(
                    !layers.tls || defaults.tls.is_some(),
                    "`{}` needs `tls.certificate` and `tls.key`",
                    layers.key(adapter.name())
                );
                endpoints.all.push(Endpoint { address, adapter: adapter.clone(), layers, rules: rules.clone() });
            }
        }
        Ok(endpoints)
    }

    fn add(
        &mut self,
        name: &str,
        section: &Section,
        defaults: &Defaults<'_>,
        backends: &mut Backends<'_>,
    ) -> Result<()> {
        let names = || defaults.protocols.iter().map(|it| it.adapter.name()).collect::<Vec<_>>().join(", ");
        let protocol = defaults.protocols.iter().find(|it| it.adapter.name().eq_ignore_ascii_case(&section.protocol));
        let protocol = protocol.with_context(|| format!("`protocol` must be one of {}", names()))?;
        let tls = section
            .tls
            .as_ref()
            .map(|tls| tls.load()?.context("`tls` needs `certificate` and `key`"))
            .transpose()?
            .map(Arc::new);
        let secure = section.secure.unwrap_or(tls.is_some());
        ensure!(secure || tls.is_none(), "it has a `tls` table, but `secure` is false");
        let used_tls = tls.as_ref().or(defaults.tls).filter(|_| secure);
        ensure!(!secure || used_tls.is_some(), "`secure` needs `tls.certificate` and `tls.key`, here or in `[tls]`");
        let layers = protocol.kinds.iter().find(|it| it.tls == secure && it.websocket.is_some() == section.websocket);
        let &layers = layers.with_context(|| format!("{} has no WebSocket", section.protocol))?;
        let by_certificate = section.certificate_login.map_or(CertificateLogin::User, |Choice(it)| it);
        let has_certificates = used_tls.is_some_and(|tls| tls.asks_for_certificates());
        ensure!(
            by_certificate != CertificateLogin::Any || has_certificates,
            "`certificate_login` needs `tls.client_ca`"
        );
        let slots = section.max_connections.within("max_connections", Count(1)..=Count(u32::MAX.into()))?;

        let rules = Arc::new(ListenerRules {
            key: Some(format!("listeners.{name}.listen")),
            proxy_protocol: section.proxy_protocol,
            connection_slots: slots.map(|Count(count)| Arc::new(Semaphore::new(count as usize))),
            logins: Some(Arc::new(self.login_rules(section, by_certificate, defaults, backends)?)),
            ignores_certificate_user: by_certificate == CertificateLogin::Off,
            tls: tls.clone(),
        });
        self.own_tls.extend(tls);
        let endpoint = |&address| Endpoint { address, adapter: protocol.adapter.clone(), layers, rules: rules.clone() };
        self.all.extend(section.listen.0.iter().map(endpoint));
        Ok(())
    }

    fn login_rules(
        &mut self,
        section: &Section,
        by_certificate: CertificateLogin,
        defaults: &Defaults<'_>,
        backends: &mut Backends<'_>,
    ) -> Result<LoginRules> {
        let mut rules = defaults.logins.clone();
        if let Some(names) = &section.backends {
            let is_signed = section.protocol.eq_ignore_ascii_case("rocketmq");
            ensure!(!is_signed, "RocketMQ's clients sign their requests, so `backends` cannot apply");
            rules.chain = backends.chain(names)?;
        }
        rules.takes_passwords = section.password_login.unwrap_or(true);
        rules.user_is_client_id = section.user_is_client_id;
        let password = read_secret("anonymous_password", section.anonymous_password.as_ref(), None)?;
        match (section.allow_anonymous, section.anonymous_user.clone(), password) {
            (Some(false), None, None) => rules.anonymous = AnonymousLogin::Refused,
            (Some(false), ..) => bail!("`allow_anonymous` is false, but an anonymous login is set"),
            (_, Some(user), Some(password)) => rules.anonymous = AnonymousLogin::Password { user, password },
            (_, Some(user), None) => rules.anonymous = AnonymousLogin::User(user),
            (_, None, Some(_)) => bail!("`anonymous_password` needs `anonymous_user`"),
            (_, None, None) => {}
        }

        let allow_anonymous = section.allow_anonymous == Some(true) && section.anonymous_user.is_none();
        let takes_any_certificate = by_certificate == CertificateLogin::Any;
        let has_devices = allow_anonymous || takes_any_certificate || section.password_file.is_some();
        let is_for_mqtt = has_devices || section.acl_file.is_some() || section.user_is_client_id;
        ensure!(
            !is_for_mqtt || section.protocol.eq_ignore_ascii_case("mqtt"),
            "only MQTT has clients without an account: for anonymous ones, set `anonymous_user`"
        );
        let has_accounts = !rules.chain.is_empty();
        ensure!(
            has_devices || !has_accounts || section.acl_file.is_none(),
            "`acl_file` applies only to clients without an account"
        );
        if !is_for_mqtt {
            return Ok(rules);
        }
        let (password_file, acl_file) = (section.password_file.clone(), section.acl_file.clone());
        let devices = DeviceLogins::new(mosquitto::Settings {
            vhost: defaults.mqtt_vhost.into(),
            password_file,
            acl_file,
            allow_anonymous,
        })?;
        self.devices.push(devices.clone());
        let devices = Arc::new(devices);
        if allow_anonymous {
            rules.anonymous = AnonymousLogin::Outside(devices.clone());
        }
        if takes_any_certificate {
            rules.certificate_users = Some(devices.clone());
        }
        // Beside accounts, a wrong password must not end as a login without one.
        if section.password_file.is_some() || !has_accounts {
            rules.chain.insert(0, LoginStep { authenticate: Backend::Outside(devices), authorize: None });
        }
        if !has_accounts {
            rules.local_users.clear();
        }
        Ok(rules)
    }

    /// Reads the password and ACL files again at each signal.
    pub(crate) fn reload_on(&self, mut signal: Signal, broker: Broker) -> impl Future<Output = ()> + use<> {
        let devices = self.devices.clone();
        async move {
            while !devices.is_empty() && signal.recv().await.is_some() {
                let (devices, broker) = (devices.clone(), broker.clone());
                let reload = move || {
                    let problems: Vec<_> = devices.iter().filter_map(|files| files.reload().err()).collect();
                    broker.recheck_logins();
                    match problems.first() {
                        Some(problem) => tracing::error!("keeping the previous passwords and ACL: {problem:#}"),
                        None => tracing::info!("reloaded the password and ACL files; other settings need a restart"),
                    }
                };
                let _ = tokio::task::spawn_blocking(reload).await;
            }
        }
    }
}

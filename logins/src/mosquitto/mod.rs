//! MQTT clients without an account: anonymous ones, those of a password file, and those that a certificate names. They
//! may use the topics of one vhost, as far as an ACL file allows, and nothing else.

mod acl;
mod passwords;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use crossdock_core::login::{Admission, Authenticator, Authority, Denial, Login, Question, Right, Subject};
use parking_lot::RwLock;
use tokio::sync::Semaphore;

use self::acl::{Acl, Names};
use self::passwords::{Hash, Passwords};
use crate::settings::read_file;

/// How listings show a client that has given no name.
const ANONYMOUS: &str = "anonymous";
const EXCHANGE: &str = "amq.topic";
const QUEUE_PREFIX: &str = "mqtt-subscription-";
/// How many passwords are hashed at once.
const MAX_HASHES: usize = 4;

pub struct Settings {
    pub vhost: String,
    pub password_file: Option<PathBuf>,
    pub acl_file: Option<PathBuf>,
    /// Whether a client needs no name. Without a password file, it may then also give any.
    pub allow_anonymous: bool,
}

#[derive(Default)]
struct Contents {
    passwords: Passwords,
    acl: Acl,
}

struct Shared {
    settings: Settings,
    contents: RwLock<Contents>,
    hashing: Arc<Semaphore>,
}

#[derive(Clone)]
pub struct DeviceLogins(Arc<Shared>);

impl DeviceLogins {
    pub fn new(settings: Settings) -> Result<Self> {
        let logins = Self(Arc::new(Shared {
            settings,
            contents: RwLock::default(),
            hashing: Arc::new(Semaphore::new(MAX_HASHES)),
        }));
        logins.reload()?;
        Ok(logins)
    }

    /// Reads the files again, and blocks meanwhile. If either has a fault, the earlier rules stay.
    pub fn reload(&self) -> Result<()> {
        let Settings { password_file, acl_file, .. } = &self.0.settings;
        let passwords = parse_file(password_file.as_deref(), |text| passwords::parse(lines(text)))?;
        let acl = parse_file(acl_file.as_deref(), |text| Acl::parse(lines(text)))?;
        let _earlier = std::mem::replace(&mut *self.0.contents.write(), Contents { passwords, acl });
        Ok(())
    }

    async fn check_password(&self, user: &str, password: &[u8]) -> Option<Arc<Hash>> {
        let hash = self.0.contents.read().passwords.get(user)?.clone();
        let (turn, password) = (self.0.hashing.clone().acquire_owned().await, password.to_vec());
        let verify = move || {
            let _turn = turn;
            hash.verify(&password).then_some(hash)
        };
        tokio::task::spawn_blocking(verify).await.ok()?
    }
}

fn parse_file<T: Default>(path: Option<&Path>, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let Some(path) = path else { return Ok(T::default()) };
    let bytes = read_file(path)?;
    let parsed = match bytes.contains(&0) {
        true => Err(anyhow::anyhow!("it is not UTF-8 text")),
        false => {
            let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
            let garbled = lines(&text).find(|(_, line)| line.contains('\u{fffd}')).map(|(number, _)| number);
            garbled.map_or_else(|| parse(&text), |number| Err(anyhow::anyhow!("line {number} is not UTF-8 text")))
        }
    };
    parsed.with_context(|| format!("cannot use {}", path.display()))
}

/// The lines that are neither empty nor comments, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

#[async_trait]
impl Authenticator for DeviceLogins {
    async fn admit(&self, Login { user, password, context, .. }: Login<'_>) -> Result<Admission, Denial> {
        let Settings { password_file, allow_anonymous, .. } = &self.0.settings;
        let refused = || Denial::Refused("the password file does not admit it".into());
        let proof = match password {
            Some(password) if password_file.is_some() && !user.is_empty() => {
                Some((self.check_password(user, password).await.ok_or_else(refused)?, password.into()))
            }
            None if !user.is_empty() => None,
            _ => allow_anonymous.then_some(None).ok_or_else(refused)?,
        };
        let device = Device {
            shared: self.0.clone(),
            user: Some(user).filter(|user| !user.is_empty()).map(Box::from),
            client_id: context.client_id.ok_or_else(refused)?.into(),
            proof,
        };
        let user = device.user.as_deref().unwrap_or(ANONYMOUS).to_owned();
        Ok(Admission { user, tags: Vec::new(), expires_at: None, authority: Arc::new(device) })
    }
}

struct Device {
    shared: Arc<Shared>,
    user: Option<Box<str>>,
    client_id: Box<str>,
    /// The line of the password file that has let it in, and its password, which a changed line is checked against.
    proof: Option<(Arc<Hash>, Box<[u8]>)>,
}

impl Authority for Device {
    fn decide(&self, Question { subject, right, vhost, name, key }: Question<'_>) -> Option<bool> {
        Some(match subject {
            Subject::Vhost => vhost == self.shared.settings.vhost,
            // The core keeps it out of other devices' queues.
            Subject::Queue => name.starts_with(QUEUE_PREFIX),
            Subject::Exchange => name == EXCHANGE && right != Right::Configure,
            Subject::Topic => {
                let names = Names { user: self.user.as_deref(), client_id: &self.client_id };
                self.shared.contents.read().acl.allows(right, key, names)
            }
        })
    }

    fn restricts_topics(&self) -> bool {
        self.shared.settings.acl_file.is_some()
    }

    fn filters_messages(&self) -> bool {
        self.restricts_topics()
    }

    fn is_current(&self) -> bool {
        let Some(((earlier, password), user)) = self.proof.as_ref().zip(self.user.as_deref()) else { return true };
        let current = self.shared.contents.read().passwords.get(user).cloned();
        current.is_some_and(|current| current == *earlier || current.verify(password))
    }
}

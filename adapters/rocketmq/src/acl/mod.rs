//! The accounts of RocketMQ's `plain_acl.yml`. They are no users of the broker, and each request is judged by itself.

mod addresses;
mod files;
mod needs;
mod rules;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, io, thread};

use parking_lot::RwLock;

use self::files::{Files, MAIN_FILE};
use self::rules::Rules;
use crate::codec::frame::Frame;
use crate::fault::Result;
use crate::session::Session;

/// Reading works on every kind of mount, where a notice of a change does not.
const READ_EVERY: Duration = Duration::from_millis(250);

/// The ACL files of a folder, as they are now.
pub struct Acl(RwLock<Arc<Rules>>);

impl Acl {
    /// Reads the files, and again whenever they change for as long as the result lives.
    pub fn watch(folder: &Path) -> io::Result<Arc<Self>> {
        let files = files::read_all(folder).map_err(io::Error::other)?;
        if !files.iter().any(|(path, _)| path.ends_with(MAIN_FILE)) {
            return Err(io::Error::other(format!("{} does not exist", folder.join(MAIN_FILE).display())));
        }
        let acl = Arc::new(Self(RwLock::new(load(&files).map_err(io::Error::other)?)));
        let (watched, folder) = (Arc::downgrade(&acl), folder.to_owned());
        thread::Builder::new().name("rocketmq-acl".into()).spawn(move || follow(&watched, folder, files))?;
        Ok(acl)
    }

    /// The access key of the account that has signed the request, or `None` for a white address.
    pub(crate) fn sender(&self, request: &Frame<'_>, from: IpAddr) -> Result<Option<String>> {
        Ok(self.0.read().sender(request, from)?.map(|account| account.key().to_owned()))
    }

    /// The outer error says that the request is from nobody, and the inner that its account may not make it.
    pub(crate) fn judge(&self, request: &Frame<'_>, session: &Session) -> Result<Result<()>> {
        let rules = self.0.read().clone();
        Ok(rules.sender(request, session.peer.ip())?.map_or(Ok(()), |it| needs::check(it, request, session)))
    }
}

impl fmt::Debug for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acl").finish_non_exhaustive()
    }
}

fn load(files: &Files) -> Result<Arc<Rules>, String> {
    let rules = Rules::of(files)?;
    rules.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(Arc::new(rules))
}

fn follow(acl: &Weak<Acl>, folder: PathBuf, first: Files) {
    let mut handled = Ok(first);
    let mut last = handled.clone();
    loop {
        thread::sleep(READ_EVERY);
        let Some(acl) = acl.upgrade() else { return };
        // A file that is being written would lack its last lines, which may be those that deny.
        let before = std::mem::replace(&mut last, files::read_all(&folder));
        if last != before || last == handled {
            continue;
        }
        handled = before;
        match handled.as_ref().map_err(String::clone).and_then(load) {
            Ok(rules) => {
                *acl.0.write() = rules;
                tracing::info!(folder = %folder.display(), "read RocketMQ's ACL files again");
            }
            Err(problem) => {
                tracing::error!(%problem, "RocketMQ's ACL files cannot be used, so the earlier ones still count")
            }
        }
    }
}

//! The control socket in the data folder, which serves the HTTP API to the broker's own user without a login.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crossdock_cli::socket::{self, SOCKET_NAME};
use crossdock_core::{Broker, Connection, Peer};
use crossdock_http::Http;
use rustix::process::{Signal, geteuid, getpid, kill_process};
use tokio::net::{UnixListener, UnixSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

const BACKLOG: u32 = 128;

/// Further ones wait. They come out of the descriptors that are kept from clients, so they work at the limit too.
const MAX_CONNECTIONS: usize = 8;

/// Dropping it closes the socket and removes its file. Do that while the data folder is still locked.
pub(crate) struct ControlSocket {
    path: PathBuf,
    accepting: JoinHandle<()>,
}

impl ControlSocket {
    /// Some file systems have no sockets, which is no reason not to serve clients.
    pub(crate) fn open(broker: &Broker, http: &Arc<Http>) -> Option<Self> {
        let path = broker.options().data_dir.join(SOCKET_NAME);
        match socket::with_short_path(&broker.options().data_dir, listen) {
            Ok(listener) => {
                Some(Self { path, accepting: tokio::spawn(accept(listener, broker.clone(), http.clone())) })
            }
            Err(error) => {
                tracing::warn!(path = %path.display(), %error, "`crossdock ctl` will not work: cannot open its socket");
                None
            }
        }
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        self.accepting.abort();
        let _ = fs::remove_file(&self.path);
    }
}

fn listen(path: &std::path::Path) -> io::Result<UnixListener> {
    // The folder is locked, so a socket that is there is that of a broker which was killed.
    match fs::symlink_metadata(path) {
        Ok(found) if found.file_type().is_socket() => fs::remove_file(path)?,
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    // Nobody can connect before it listens.
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    socket.listen(BACKLOG)
}

async fn accept(listener: UnixListener, broker: Broker, http: Arc<Http>) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = http.stop_requested() => break,
        };
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // Some file systems ignore the mode, and Kubernetes opens a volume's files to a group.
        if stream.peer_cred().is_ok_and(|peer| [0, geteuid().as_raw()].contains(&peer.uid())) {
            let (broker, http) = (broker.clone(), http.clone());
            tokio::spawn(async move {
                http.serve_owner(Connection::new(stream, Peer::new(address, address)), broker).await;
                drop(slot);
            });
        }
    }
    // The broker then stops as it does for anyone who sends it the signal.
    let _ = kill_process(getpid(), Signal::TERM);
}

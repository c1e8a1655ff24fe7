//! Reaching a broker through the control socket in its data folder.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport};
use ureq::{Agent, Error};

pub const SOCKET_NAME: &str = "control.sock";

/// A socket's address holds 108 bytes on Linux, and 104 elsewhere.
const MAX_ADDRESS_LEN: usize = 100;

/// Calls `work` with a path of the socket in `folder` that fits a socket's address, however long the folder's is.
pub fn with_short_path<T>(folder: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = folder.join(SOCKET_NAME);
    if path.as_os_str().len() <= MAX_ADDRESS_LEN {
        return work(&path);
    }
    let folder = File::open(folder)?;
    work(Path::new(&format!("/proc/self/fd/{}/{SOCKET_NAME}", folder.as_raw_fd())))
}

pub(crate) fn agent(folder: &Path) -> Agent {
    // The broker serves only a few connections here, so none is kept idle.
    let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
    Agent::with_parts(config.max_idle_connections(0).build(), InFolder(folder.to_owned()), NoLookup)
}

#[derive(Debug)]
struct NoLookup;

impl Resolver for NoLookup {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        let mut addresses = self.empty();
        addresses.push(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
        Ok(addresses)
    }
}

#[derive(Debug)]
struct InFolder(PathBuf);

impl Connector for InFolder {
    type Out = Socket;

    fn connect(&self, details: &ConnectionDetails, _: Option<()>) -> Result<Option<Socket>, Error> {
        let stream = with_short_path(&self.0, |path| UnixStream::connect(path))?;
        let buffers = LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(Socket { stream, buffers }))
    }
}

#[derive(Debug)]
struct Socket {
    stream: UnixStream,
    buffers: LazyBuffers,
}

fn failure(error: io::Error, timeout: NextTimeout) -> Error {
    if error.kind() == ErrorKind::WouldBlock { Error::Timeout(timeout.reason) } else { error.into() }
}

impl Transport for Socket {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.stream.set_write_timeout(timeout.not_zero().map(|time| *time))?;
        self.stream.write_all(&self.buffers.output()[..amount]).map_err(|error| failure(error, timeout))
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.stream.set_read_timeout(timeout.not_zero().map(|time| *time))?;
        let amount = self.stream.read(self.buffers.input_append_buf()).map_err(|error| failure(error, timeout))?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    /// Only a connection that is kept idle is asked.
    fn is_open(&mut self) -> bool {
        false
    }
}

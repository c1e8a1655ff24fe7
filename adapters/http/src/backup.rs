//! A backup, sent as a tar archive of a data folder.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use axum::body::{Body, Bytes};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use tokio::sync::{mpsc, oneshot};

use crate::caller::Caller;
use crate::problem::{Problem, Result};

const BLOCK: u64 = 512;
const CHUNK: usize = 256 << 10;

pub(crate) async fn download(caller: Caller) -> Result<Response> {
    caller.require_administrator()?;
    let backup = caller.admin.backup().await?;
    let ((announce, size), (sender, mut chunks)) = (oneshot::channel(), mpsc::channel(4));
    tokio::task::spawn_blocking(move || {
        let files = match list(backup.path()) {
            Ok(files) => files,
            Err(error) => return drop(announce.send(Err(error))),
        };
        let size = files.iter().map(|(_, len)| BLOCK + len.next_multiple_of(BLOCK)).sum::<u64>() + 2 * BLOCK;
        let _ = announce.send(Ok(size));
        let mut archive = tar::Builder::new(BufWriter::with_capacity(CHUNK, Chunks(sender)));
        let written = files.iter().try_for_each(|(name, len)| append(&mut archive, backup.path(), name, *len));
        // Before the last bytes go, so that whoever has them all can start another.
        drop(backup);
        // After a failure the answer is shorter than announced, which tells the client.
        match written.and_then(|()| archive.into_inner()?.flush()) {
            Ok(()) => caller.audit_log().log_change("a backup has been sent", None, format_args!("{size} bytes")),
            Err(error) => caller.audit_log().log_error("a backup has been broken off", error),
        }
    });
    let size = size.await.map_err(Problem::internal)?.map_err(Problem::internal)?;
    let body = futures_util::stream::poll_fn(move |cx| chunks.poll_recv(cx).map(|chunk| chunk.map(io::Result::Ok)));
    let headers = [
        (CONTENT_TYPE, "application/x-tar".to_owned()),
        (CONTENT_LENGTH, size.to_string()),
        (CONTENT_DISPOSITION, "attachment; filename=\"crossdock-backup.tar\"".to_owned()),
    ];
    Ok((headers, Body::from_stream(body)).into_response())
}

/// The files under `root` with their sizes. Those at the top, which make it a data folder, come last.
fn list(root: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
    let (mut files, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            let (name, metadata) = (folder.join(entry.file_name()), entry.metadata()?);
            if metadata.is_dir() { folders.push(name) } else { files.push((name, metadata.len())) }
        }
    }
    files.reverse();
    Ok(files)
}

fn append(archive: &mut tar::Builder<impl Write>, root: &Path, name: &Path, len: u64) -> io::Result<()> {
    let (file, mut header) = (File::open(root.join(name))?, tar::Header::new_gnu());
    header.set_metadata(&file.metadata()?);
    header.set_size(len);
    // It holds messages and the hashes of passwords.
    header.set_mode(0o600);
    archive.append_data(&mut header, name, file)
}

struct Chunks(mpsc::Sender<Bytes>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Bytes::copy_from_slice(bytes));
        sent.map(|()| bytes.len()).map_err(|_| io::Error::other("the client has gone"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! `GET /api/backup`: a snapshot of the data folder, streamed as a tar archive.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use axum::body::{Body, Bytes};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use tokio::sync::{mpsc, oneshot};

use crate::caller::Caller;
use crate::error::{ApiError, Result};

const TAR_BLOCK_BYTES: u64 = 512;
const CHUNK_BYTES: usize = 256 << 10;

pub(crate) async fn download(caller: Caller) -> Result<Response> {
    caller.require_administrator()?;
    let backup = caller.admin.backup().await?;
    let (size_sender, size) = oneshot::channel();
    let (sender, mut chunks) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let files = match list_files(backup.path()) {
            Ok(files) => files,
            Err(error) => return drop(size_sender.send(Err(error))),
        };
        let size = files.iter().map(|(_, len)| TAR_BLOCK_BYTES + len.next_multiple_of(TAR_BLOCK_BYTES)).sum::<u64>()
            + 2 * TAR_BLOCK_BYTES;
        let _ = size_sender.send(Ok(size));
        let mut archive = tar::Builder::new(BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter(sender)));
        let written = files.iter().try_for_each(|(name, len)| append(&mut archive, backup.path(), name, *len));
        // Only one backup can exist. Release it before the last bytes are sent, so that the client can start the next
        // at once.
        drop(backup);
        // After a failure the body is shorter than its `Content-Length`, which tells the client.
        match written.and_then(|()| archive.into_inner()?.flush()) {
            Ok(()) => caller.audit_log().log_change("a backup has been sent", None, format_args!("{size} bytes")),
            Err(error) => caller.audit_log().log_error("a backup has been broken off", error),
        }
    });
    let size = size.await.map_err(ApiError::internal)?.map_err(ApiError::internal)?;
    let body = futures_util::stream::poll_fn(move |cx| chunks.poll_recv(cx).map(|chunk| chunk.map(io::Result::Ok)));
    let headers = [
        (CONTENT_TYPE, "application/x-tar".to_owned()),
        (CONTENT_LENGTH, size.to_string()),
        (CONTENT_DISPOSITION, "attachment; filename=\"crossdock-backup.tar\"".to_owned()),
    ];
    Ok((headers, Body::from_stream(body)).into_response())
}

/// Lists the files under `root` with their sizes. The top-level files, which mark a data folder as one, come last.
fn list_files(root: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
    let mut files = Vec::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            let name = folder.join(entry.file_name());
            let metadata = entry.metadata()?;
            if metadata.is_dir() { folders.push(name) } else { files.push((name, metadata.len())) }
        }
    }
    files.reverse();
    Ok(files)
}

fn append(archive: &mut tar::Builder<impl Write>, root: &Path, name: &Path, len: u64) -> io::Result<()> {
    let file = File::open(root.join(name))?;
    let mut header = tar::Header::new_gnu();
    header.set_metadata(&file.metadata()?);
    header.set_size(len);
    // The files hold messages and password hashes.
    header.set_mode(0o600);
    archive.append_data(&mut header, name, file)
}

struct ChunkWriter(mpsc::Sender<Bytes>);

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Bytes::copy_from_slice(bytes));
        sent.map(|()| bytes.len()).map_err(|_| io::Error::other("the client has gone"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! `crossdock backup`: downloading a backup and unpacking it into a new folder.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use indicatif::ProgressStyle;
use serde_json::json;

use crate::output::{bytes, progress, shell_quote};
use crate::{Api, Format};

#[derive(Args)]
#[command(after_help = "The result is a data folder. To restore it, start a broker on a copy of it.")]
pub struct Backup {
    /// The folder to make
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Backup {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let shown = self.folder.display().to_string();
        let Some(name) = self.folder.file_name().filter(|_| self.folder.symlink_metadata().is_err()) else {
            bail!("{shown} exists already. Name a new folder.");
        };
        // The folder gets its final name only once it is complete.
        let partial = self.folder.with_file_name(format!("{}.partial", name.display()));
        DirBuilder::new().mode(0o700).create(&partial).with_context(|| format!("cannot make {}", partial.display()))?;
        let bar =
            progress("copying", None).with_style(ProgressStyle::with_template("{spinner} {msg} {bytes} ({elapsed})")?);
        let size = api
            .download("backup")
            .and_then(|archive| unpack(bar.wrap_read(archive), &partial).context("the backup was broken off"))
            .inspect_err(|_| drop(fs::remove_dir_all(&partial)))?;
        fs::rename(&partial, &self.folder).with_context(|| format!("cannot rename {}", partial.display()))?;
        File::open(self.folder.join(".."))?.sync_all()?;
        drop(bar);
        format.show(&json!({ "folder": shown, "bytes": size }), |_| {
            format!("Saved {}. To verify it: crossdock check --data-dir {}", bytes(size), shell_quote(&shown))
        })
    }
}

/// Unpacks and fsyncs the archive, and returns the size of its files.
fn unpack(mut archive: impl Read, folder: &Path) -> io::Result<u64> {
    tar::Archive::new(&mut archive).unpack(folder)?;
    // Read to the end, since only that shows whether the response is complete.
    io::copy(&mut archive, &mut io::sink())?;
    sync(folder)
}

fn sync(path: &Path) -> io::Result<u64> {
    let metadata = path.symlink_metadata()?;
    let mut size = metadata.len();
    if metadata.is_dir() {
        size = fs::read_dir(path)?.map(|entry| sync(&entry?.path())).sum::<io::Result<_>>()?;
    }
    File::open(path)?.sync_all().map(|()| size)
}

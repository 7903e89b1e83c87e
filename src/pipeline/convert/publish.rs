//! Gives a finished file its name in one step. Until then it has none, so a killed run leaves nothing behind.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Context;
use tokio::runtime::Handle;

use crate::storage::{FileAccess, FileContent, Location};

const UPLOAD_CHUNK_BYTES: u64 = 1 << 20;

/// On the file system of a local `target`.
pub fn draft_for(target: &Location) -> anyhow::Result<File> {
    let file = match target.parent().filter(Location::is_local) {
        Some(directory) => tempfile::tempfile_in(directory.path()),
        None => tempfile::tempfile(),
    };
    file.with_context(|| format!("cannot write {target}"))
}

pub fn publish(mut draft: File, target: &Location, runtime: &Handle) -> anyhow::Result<()> {
    draft.rewind()?;
    let directory = target
        .parent()
        .with_context(|| format!("{target} is not a file's name"))?;
    if target.is_local() {
        return replace(&draft, directory.path().as_ref(), target.path().as_ref())
            .with_context(|| format!("cannot write {target}"));
    }
    let size = draft.metadata()?.len();
    let chunks = std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        let read = (&draft).take(UPLOAD_CHUNK_BYTES).read_to_end(&mut chunk);
        read.map(|length| (length > 0).then(|| chunk.into()))
            .transpose()
    });
    let hidden = directory.join(&format!(".{}", uuid::Uuid::new_v4().simple()));
    let upload = async {
        directory.make_directories(&FileAccess::default()).await?;
        hidden
            .create(
                FileContent {
                    size,
                    chunks: Box::pin(futures::stream::iter(chunks)),
                },
                &FileAccess::default(),
            )
            .await?;
        hidden.rename(target).await
    };
    runtime.block_on(upload).map_err(anyhow::Error::from)
}

/// Writes a small file whole or not at all.
pub fn write_file(target: &Location, bytes: &[u8], runtime: &Handle) -> anyhow::Result<()> {
    let mut draft = draft_for(target)?;
    draft.write_all(bytes)?;
    publish(draft, target, runtime)
}

fn replace(mut draft: &File, directory: &Path, target: &Path) -> io::Result<()> {
    // Only some file systems of Linux can give a name to a file that has none.
    let hidden = tempfile::Builder::new().make_in(directory, |path| match link(draft, path) {
        Ok(()) => draft.try_clone(),
        Err(_) => File::create_new(path)
            .and_then(|mut copy| io::copy(&mut draft, &mut copy).map(|_| copy)),
    })?;
    if let Ok(replaced) = target.metadata() {
        hidden.as_file().set_permissions(replaced.permissions())?;
    }
    hidden.as_file().sync_data()?;
    Ok(hidden.persist(target).map(drop)?)
}

fn link(file: &File, path: &Path) -> io::Result<()> {
    let from = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let to = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: both paths are valid C strings that outlive the call.
    match unsafe {
        libc::linkat(
            libc::AT_FDCWD,
            from.as_ptr(),
            libc::AT_FDCWD,
            to.as_ptr(),
            libc::AT_SYMLINK_FOLLOW,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

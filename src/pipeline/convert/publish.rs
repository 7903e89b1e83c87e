//! Gives a finished file its name in one step. Until then it has none, so a killed run leaves nothing behind.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::Context;
use futures::StreamExt;
use rustix::fs::{AtFlags, CWD, linkat};
use tokio::runtime::Handle;

use crate::storage::{FileAccess, FileContent, Location};

const UPLOAD_CHUNK_BYTES: u64 = 1 << 20;

/// Makes a file without a name. For a local `target` it is on the same file system, so it need not be copied later.
pub(crate) fn draft_for(target: &Location) -> anyhow::Result<File> {
    let file = match target.parent().filter(Location::is_local) {
        Some(directory) => tempfile::tempfile_in(directory.path()),
        None => tempfile::tempfile(),
    };
    file.with_context(|| format!("cannot write {target}"))
}

/// Puts `draft` at `target`, in the place of any file that is there.
pub(crate) fn publish(mut draft: File, target: &Location, runtime: &Handle) -> anyhow::Result<()> {
    draft.rewind()?;
    let directory = target
        .parent()
        .with_context(|| format!("{target} is not a file's name"))?;
    if target.is_local() {
        publish_locally(&draft, directory.path().as_ref(), target.path().as_ref())
            .with_context(|| format!("cannot write {target}"))
    } else {
        runtime.block_on(upload(draft, &directory, target))
    }
}

/// Writes a small file whole or not at all.
pub(crate) fn write_file(target: &Location, bytes: &[u8], runtime: &Handle) -> anyhow::Result<()> {
    let mut draft = draft_for(target)?;
    draft.write_all(bytes)?;
    publish(draft, target, runtime)
}

/// Uploads under a name that readers ignore, and then renames.
async fn upload(draft: File, directory: &Location, target: &Location) -> anyhow::Result<()> {
    let size = draft.metadata()?.len();
    let chunks = std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        match (&draft).take(UPLOAD_CHUNK_BYTES).read_to_end(&mut chunk) {
            Ok(0) => None,
            Ok(_) => Some(Ok(chunk.into())),
            Err(error) => Some(Err(error)),
        }
    });
    let content = FileContent {
        size,
        chunks: futures::stream::iter(chunks).boxed(),
    };
    let hidden = directory.join(&format!(".{}", uuid::Uuid::new_v4().simple()));
    directory.make_directories(&FileAccess::default()).await?;
    hidden.create(content, &FileAccess::default()).await?;
    Ok(hidden.rename(target).await?)
}

/// A link cannot replace a file, so the draft first gets a temporary name, and is then renamed.
fn publish_locally(draft: &File, directory: &Path, target: &Path) -> io::Result<()> {
    let hidden = tempfile::Builder::new().make_in(directory, |path| link_or_copy(draft, path))?;
    if let Ok(replaced) = target.metadata() {
        hidden.as_file().set_permissions(replaced.permissions())?;
    }
    hidden.as_file().sync_data()?;
    hidden.persist(target)?;
    Ok(())
}

/// Only some file systems of Linux can give a name to a file that has none. Elsewhere it is copied.
fn link_or_copy(mut draft: &File, path: &Path) -> io::Result<File> {
    let descriptor = format!("/proc/self/fd/{}", draft.as_raw_fd());
    if linkat(CWD, descriptor, CWD, path, AtFlags::SYMLINK_FOLLOW).is_ok() {
        return draft.try_clone();
    }
    let mut copy = File::create_new(path)?;
    io::copy(&mut draft, &mut copy)?;
    Ok(copy)
}

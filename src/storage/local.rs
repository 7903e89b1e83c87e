//! Storage in the directories of a local POSIX file system.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;

use super::{DirectoryEntry, Fault, FileAccess, FileContent, Storage};

const CHUNK_BYTES: usize = 256 << 10;

/// The local file system. Each call runs on one of the runtime's blocking threads.
pub(super) struct LocalFileSystem;

#[async_trait]
impl Storage for LocalFileSystem {
    fn origin(&self) -> &str {
        ""
    }

    async fn stat(&self, path: &str) -> Result<DirectoryEntry, Fault> {
        blocking_on_path(path, |path| Ok(entry(path, &path.metadata()?))).await
    }

    async fn list(&self, directory: &str) -> Result<Vec<DirectoryEntry>, Fault> {
        blocking_on_path(directory, |directory| {
            let mut entries = Vec::new();
            for child in directory.read_dir()? {
                let path = child?.path();
                // A dangling link is listed, so that reading it gives an error instead of silently leaving it out.
                match path.metadata().or_else(|_| path.symlink_metadata()) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    metadata => entries.push(entry(&path, &metadata?)),
                }
            }
            Ok(entries)
        })
        .await
    }

    async fn open(&self, path: &str) -> Result<BoxStream<'static, Result<Bytes, Fault>>, Fault> {
        let file = blocking_on_path(path, |path| Ok(File::open(path)?)).await?;
        let next = |file: File| {
            blocking(move || {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                let length = (&file).take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
                Ok((length > 0).then(|| (chunk.into(), file)))
            })
        };
        Ok(futures::stream::try_unfold(file, next).boxed())
    }

    async fn create(
        &self,
        path: &str,
        content: FileContent,
        access: &FileAccess,
    ) -> Result<(), Fault> {
        let access = access.clone();
        blocking_on_path(path, move |path| {
            let mut file = File::options()
                .write(true)
                .create_new(true)
                .mode(access.mode.unwrap_or(0o666))
                .open(path)?;
            let is_empty = content.size == 0;
            let write = || {
                set_access(&file, &access)?;
                for chunk in futures::executor::block_on_stream(content.chunks) {
                    file.write_all(&chunk?)?;
                }
                Ok(file.sync_all()?)
            };
            let written: Result<(), Fault> = write();
            // The partial file may be what fills the disk. An empty file stays, since others may already rely on it.
            if written.is_err() && !is_empty {
                let _ = fs::remove_file(path);
            }
            written
        })
        .await
    }

    async fn make_directory(&self, path: &str, access: &FileAccess) -> Result<(), Fault> {
        let access = access.clone();
        blocking_on_path(path, move |path| {
            match DirBuilder::new()
                .mode(access.mode.unwrap_or(0o777))
                .create(path)
            {
                Ok(()) if access.mode.is_some() => set_access(&File::open(path)?, &access),
                Err(_) if path.is_dir() => Ok(()),
                made => Ok(made?),
            }
        })
        .await
    }

    async fn rename(&self, from: &str, to: &str) -> Result<(), Fault> {
        let to = to.to_owned();
        match blocking_on_path(from, move |from| Ok(fs::rename(from, to)?)).await {
            Err(Fault::NotEmpty) => Err(Fault::AlreadyExists),
            renamed => renamed,
        }
    }

    async fn delete(&self, path: &str) -> Result<(), Fault> {
        blocking_on_path(path, |path| {
            if path.is_dir() {
                fs::remove_dir(path)?;
            } else {
                fs::remove_file(path)?;
            }
            Ok(())
        })
        .await
    }

    async fn delete_tree(&self, path: &str) -> Result<(), Fault> {
        blocking_on_path(path, |path| Ok(fs::remove_dir_all(path)?)).await
    }

    async fn sync_entry(&self, path: &str) -> Result<(), Fault> {
        blocking_on_path(path, |path| {
            Ok(File::open(path.parent().unwrap_or(path))?.sync_all()?)
        })
        .await
    }

    fn needs_directory_sync(&self) -> bool {
        true
    }

    async fn sync_directory(&self, path: &str) -> Result<(), Fault> {
        blocking_on_path(path, |path| Ok(File::open(path)?.sync_all()?)).await
    }
}

fn entry(path: &Path, metadata: &Metadata) -> DirectoryEntry {
    DirectoryEntry {
        name: path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
        is_directory: metadata.is_dir(),
        size: metadata.len(),
        access: FileAccess {
            mode: Some(metadata.mode() & 0o7777),
            group: Some(metadata.gid().to_string()),
        },
    }
}

fn set_access(file: &File, access: &FileAccess) -> Result<(), Fault> {
    if let Some(group) = access.group.as_ref().and_then(|group| group.parse().ok()) {
        fchown(file, None, Some(group))
            .or_else(|error| access.tolerate_group_failure(error.into()))?;
    }
    // The mode is set again, because the umask took some of its bits away at creation.
    if let Some(mode) = access.mode {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    Ok(())
}

/// Runs `work` on a blocking thread, with a copy of `path`.
async fn blocking_on_path<T: Send + 'static>(
    path: &str,
    work: impl FnOnce(&Path) -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let path = PathBuf::from(path);
    blocking(move || work(&path)).await
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Fault::Other(error.to_string()))?
}

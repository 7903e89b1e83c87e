//! A file system in memory that knows which of its changes would survive a failover or a power loss.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::storage::{DirectoryEntry, Fault, FileAccess};

type Inode = usize;
/// A directory, and a name in it.
type EntryName = (Inode, String);
const ROOT: Inode = 0;

/// A tree of files in two versions: the one that calls see, and the one that a crash would leave.
#[derive(Default)]
pub(crate) struct Disk {
    /// The content of each inode but the root. A directory has `None`.
    contents: Vec<Option<Bytes>>,
    visible: BTreeMap<EntryName, Inode>,
    durable: BTreeMap<EntryName, Inode>,
    /// The changes from `durable` to `visible`, in order.
    changes: Vec<DiskChange>,
    /// How many changes were ever made.
    pub clock: u64,
}

/// One change of names, such as a rename. It survives a crash whole or not at all.
#[derive(Default)]
struct DiskChange {
    unlink: Option<EntryName>,
    link: Option<(EntryName, Inode)>,
    at: u64,
    synced: bool,
}

impl Disk {
    pub(crate) fn stat(&self, path: &str) -> Result<DirectoryEntry, Fault> {
        Ok(self.entry("", self.find(path)?))
    }

    pub(crate) fn list(&self, path: &str) -> Result<Vec<DirectoryEntry>, Fault> {
        let mut children: Vec<_> = self.children(self.find(path)?).collect();
        // They are sorted by creation, since random names must not decide what a seed does.
        children.sort_by_key(|(_, inode)| **inode);
        Ok(children
            .into_iter()
            .map(|((_, name), &inode)| self.entry(name, inode))
            .collect())
    }

    pub(crate) fn read(&self, path: &str) -> Result<Bytes, Fault> {
        self.content(self.find(path)?)
            .cloned()
            .ok_or(Fault::NotFound)
    }

    /// The paths of all files below a directory.
    pub(crate) fn files(&self, path: &str) -> Vec<String> {
        let below = |entry: DirectoryEntry| {
            let path = format!("{path}/{}", entry.name);
            if entry.is_directory {
                self.files(&path)
            } else {
                vec![path]
            }
        };
        self.list(path)
            .unwrap_or_default()
            .into_iter()
            .flat_map(below)
            .collect()
    }

    pub(crate) fn create(&mut self, path: &str, content: Option<Bytes>) -> Result<(), Fault> {
        let name = self.name(path)?;
        if self.visible.contains_key(&name) {
            return if content.is_none() {
                Ok(())
            } else {
                Err(Fault::AlreadyExists)
            };
        }
        self.contents.push(content);
        self.change(DiskChange {
            link: Some((name, self.contents.len())),
            ..DiskChange::default()
        });
        Ok(())
    }

    pub(crate) fn truncate(&mut self, path: &str) {
        if let Ok(inode) = self.find(path) {
            self.contents[inode - 1] = Some(Bytes::new());
        }
    }

    pub(crate) fn rename(&mut self, from: &str, to: &str) -> Result<(), Fault> {
        let inode = self.find(from)?;
        let target = self.name(to)?;
        if self
            .visible
            .get(&target)
            .is_some_and(|&old| self.children(old).next().is_some())
        {
            return Err(Fault::AlreadyExists);
        }
        self.change(DiskChange {
            unlink: Some(self.name(from)?),
            link: Some((target, inode)),
            ..DiskChange::default()
        });
        Ok(())
    }

    pub(crate) fn delete(&mut self, path: &str) -> Result<(), Fault> {
        if self.children(self.find(path)?).next().is_some() {
            Err(Fault::NotEmpty)
        } else {
            self.delete_tree(path)
        }
    }

    pub(crate) fn delete_tree(&mut self, path: &str) -> Result<(), Fault> {
        self.find(path)?;
        self.change(DiskChange {
            unlink: Some(self.name(path)?),
            ..DiskChange::default()
        });
        Ok(())
    }

    /// Makes a change of no consequence, which still has its place in the journal.
    pub(crate) fn touch(&mut self, path: &str) -> Result<(), Fault> {
        self.find(path)?;
        self.change(DiskChange::default());
        Ok(())
    }

    /// Makes the names in a directory durable, as POSIX does. A rename belongs to the directory of its target.
    pub(crate) fn sync_directory(&mut self, path: &str) -> Result<(), Fault> {
        let directory = self.find(path)?;
        for change in &mut self.changes {
            let name = change
                .link
                .as_ref()
                .map(|(name, _)| name)
                .or(change.unlink.as_ref());
            change.synced |= name.is_some_and(|name| name.0 == directory);
        }
        Ok(())
    }

    /// Makes every change up to `clock` durable, as the journal of HDFS does.
    pub(crate) fn journal(&mut self, clock: u64) {
        let count = self.changes.partition_point(|change| change.at <= clock);
        for change in self.changes.drain(..count) {
            change.apply(&mut self.durable);
        }
    }

    /// Undoes the changes that are not durable, except those that `survives` spares.
    /// As on a journalling file system, no change outlives the directory that it leads into.
    pub(crate) fn crash(&mut self, mut survives: impl FnMut() -> bool) {
        for change in self.changes.drain(..) {
            let exists = |directory| {
                directory == ROOT || self.durable.values().any(|&inode| inode == directory)
            };
            if (change.synced || survives())
                && change.link.as_ref().is_none_or(|(name, _)| exists(name.0))
            {
                change.apply(&mut self.durable);
            }
        }
        self.visible = self.durable.clone();
    }

    fn change(&mut self, change: DiskChange) {
        self.clock += 1;
        change.apply(&mut self.visible);
        self.changes.push(DiskChange {
            at: self.clock,
            ..change
        });
    }

    fn find(&self, path: &str) -> Result<Inode, Fault> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(ROOT, |inode, name| {
            self.visible
                .get(&(inode, name.to_owned()))
                .copied()
                .ok_or(Fault::NotFound)
        })
    }

    fn name(&self, path: &str) -> Result<EntryName, Fault> {
        let (parent, name) = path.rsplit_once('/').unwrap();
        Ok((self.find(parent)?, name.to_owned()))
    }

    fn children(&self, directory: Inode) -> impl Iterator<Item = (&EntryName, &Inode)> {
        self.visible
            .range((directory, String::new())..(directory + 1, String::new()))
    }

    fn content(&self, inode: Inode) -> Option<&Bytes> {
        self.contents.get(inode.checked_sub(1)?)?.as_ref()
    }

    fn entry(&self, name: &str, inode: Inode) -> DirectoryEntry {
        DirectoryEntry {
            name: name.to_owned(),
            is_directory: self.content(inode).is_none(),
            size: 0,
            access: FileAccess::default(),
        }
    }
}

impl DiskChange {
    fn apply(&self, names: &mut BTreeMap<EntryName, Inode>) {
        if let Some(name) = &self.unlink {
            names.remove(name);
        }
        names.extend(self.link.clone());
    }
}

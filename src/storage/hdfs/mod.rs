//! Storage on HDFS, through hdfs-native.

mod blocks;
mod datanodes;
mod hadoop_xml;
mod settings;
mod upload;
mod viewfs;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use hadoop_native::config::Configuration;
use hdfs_native::client::FileStatus;
use hdfs_native::{Client, ClientBuilder, HdfsError};
use parking_lot::Mutex;

use self::blocks::BlockRpc;
use self::datanodes::DataNodeMonitor;
use self::hadoop_xml::HadoopProperties;
pub(crate) use self::settings::HdfsSettings;
use self::viewfs::MountLink;
use super::{DirectoryEntry, Fault, FileAccess, FileContent, Storage};

const UMASK: &str = "fs.permissions.umask-mode";
/// A settings directory with no files in it. If hdfs-native is given none, it adds the settings of `$HADOOP_CONF_DIR`
/// to ours.
const NO_CONF_DIR: &str = "/dev/null";

/// The client of one HDFS cluster.
pub(super) struct Hdfs {
    client: Client,
    /// The scheme and authority by which the user knows the cluster, which may be a viewfs table.
    origin: String,
    link: MountLink,
    /// The bits of a mode that the umask may take away.
    masked_bits: u32,
    timeout: Duration,
    datanodes: Arc<DataNodeMonitor>,
}

impl Hdfs {
    /// Returns the client of the cluster that holds `path`. Clients are kept and shared, because one that has written a
    /// file is never freed.
    pub(crate) fn shared(
        origin: &str,
        path: &str,
        settings: &HdfsSettings,
    ) -> anyhow::Result<Arc<Self>> {
        static CLIENTS: Mutex<Vec<(HdfsSettings, Arc<Hdfs>)>> = Mutex::new(Vec::new());
        let properties = settings.hadoop_properties()?;
        let (origin, link) = locate(origin, path, &properties)?;
        let mut clients = CLIENTS.lock();
        let is_same = |(known, client): &&(_, Arc<Self>)| {
            known == settings && client.origin == origin && client.link == link
        };
        if let Some((_, client)) = clients.iter().find(is_same) {
            return Ok(client.clone());
        }
        let client = Arc::new(Self::new(origin, link, properties, settings)?);
        clients.push((settings.clone(), client.clone()));
        Ok(client)
    }

    fn new(
        origin: String,
        link: MountLink,
        mut properties: HadoopProperties,
        settings: &HdfsSettings,
    ) -> anyhow::Result<Self> {
        // hdfs-native applies the umask itself. It also sends the unmasked mode, which a default ACL goes by.
        let umask = properties
            .get(UMASK)
            .or(properties.get("dfs.umaskmode"))
            .map_or("022", String::as_str);
        let octal_umask = u32::from_str_radix(umask, 8).ok();
        if let Some(umask) = octal_umask {
            properties.insert(UMASK.into(), format!("{umask:03o}"));
        }

        let url = format!("hdfs://{}", link.authority);
        let mut builder = ClientBuilder::new()
            .with_url(&url)
            .with_config_dir(NO_CONF_DIR)
            .with_config(properties.clone());
        if let Some(user) = &settings.user {
            builder = builder.with_user(user);
        }
        if let Some(principal) = &settings.principal {
            builder = builder.with_kerberos_principal(principal);
        }
        if let Some(keytab) = &settings.keytab {
            ensure!(
                settings.principal.is_some(),
                "`lake.hdfs.keytab` needs `lake.hdfs.principal`"
            );
            std::fs::File::open(keytab)
                .with_context(|| format!("cannot read the keytab {}", keytab.display()))?;
            builder = builder.with_kerberos_keytab(keytab.to_string_lossy());
        }
        let client = builder.build().with_context(|| {
            format!("cannot use {url}: give a NameNode with its port, or a name service that hdfs-site.xml defines")
        })?;
        let configuration = Configuration::new(
            Some(NO_CONF_DIR.into()),
            Some(properties.into_iter().collect()),
        )?;
        let timeout = settings.timeout();
        let datanodes = DataNodeMonitor::new(
            BlockRpc::new(&client, &link.authority, configuration, settings)?,
            timeout / 5,
        );
        Ok(Self {
            client,
            origin,
            link,
            masked_bits: octal_umask.unwrap_or(0o777),
            timeout,
            datanodes,
        })
    }

    /// Sets the mode again if the umask may have taken bits from it. A mode that is given, such as that of a table's
    /// directory, must apply in full.
    async fn restore_mode(&self, path: &str, access: &FileAccess) -> Result<(), Fault> {
        let Some(mode) = self.masked_mode(access) else {
            return Ok(());
        };
        Ok(self.client.set_permission(path, mode).await?)
    }

    /// The mode of `access`, if it has bits that the umask may take away.
    fn masked_mode(&self, access: &FileAccess) -> Option<u32> {
        access
            .mode
            .map(|mode| mode & 0o777)
            .filter(|mode| mode & self.masked_bits != 0)
    }
}

/// Returns the origin, completed from `fs.defaultFS` if it has no authority, and the link to the cluster that holds
/// `path`.
fn locate(
    origin: &str,
    path: &str,
    properties: &HadoopProperties,
) -> anyhow::Result<(String, MountLink)> {
    ensure!(
        !origin.contains('@'),
        "an HDFS URL takes no user; set `lake.hdfs.user` or HADOOP_USER_NAME"
    );
    let default = properties
        .get("fs.defaultFS")
        .filter(|default| origin.ends_with("://") && default.starts_with(origin));
    let (scheme, authority) = default
        .map_or(origin, String::as_str)
        .split_once("://")
        .unwrap_or_default();
    let authority = authority.trim_end_matches('/');
    let mut link = match (scheme, authority) {
        ("viewfs", "") => MountLink::find("default", path, properties)?,
        ("viewfs", table) => MountLink::find(table, path, properties)?,
        _ => MountLink::direct(authority),
    };
    ensure!(
        !link.authority.is_empty(),
        "the URL names no NameNode: write `hdfs://namenode:8020/...`, or set HADOOP_CONF_DIR"
    );
    // Hadoop ignores a port after the name of a name service.
    if let Some((host, _)) = link.authority.rsplit_once(':')
        && properties.contains_key(&format!("dfs.ha.namenodes.{host}"))
    {
        link.authority = host.to_owned();
    }
    Ok((format!("{scheme}://{authority}"), link))
}

#[async_trait]
impl Storage for Hdfs {
    fn origin(&self) -> &str {
        &self.origin
    }

    async fn stat(&self, path: &str) -> Result<DirectoryEntry, Fault> {
        Ok(self
            .client
            .get_file_info(&self.link.resolve(path)?)
            .await?
            .into())
    }

    async fn list(&self, directory: &str) -> Result<Vec<DirectoryEntry>, Fault> {
        let directory = self.link.resolve(directory)?;
        Ok(self
            .client
            .list_status_iter(&directory, false)
            .into_stream()
            .map_ok(DirectoryEntry::from)
            .try_collect()
            .await?)
    }

    async fn open(&self, path: &str) -> Result<BoxStream<'static, Result<Bytes, Fault>>, Fault> {
        let reader = self.client.read(&self.link.resolve(path)?).await?;
        Ok(reader
            .read_range_stream(0, reader.file_length())
            .map_err(Fault::from)
            .boxed())
    }

    async fn create(
        &self,
        path: &str,
        content: FileContent,
        access: &FileAccess,
    ) -> Result<(), Fault> {
        upload::write_file(self, &self.link.resolve(path)?, content, access).await
    }

    async fn make_directory(&self, path: &str, access: &FileAccess) -> Result<(), Fault> {
        let path = &self.link.resolve(path)?;
        // `mkdirs` does not tell whether the directory is new, and one that exists keeps its mode.
        if self.masked_mode(access).is_some()
            && self
                .client
                .get_file_info(path)
                .await
                .is_ok_and(|found| found.isdir)
        {
            return Ok(());
        }
        // HDFS gives a new directory the group of its parent, so the group need not be set.
        self.client
            .mkdirs(path, access.mode.unwrap_or(0o777), false)
            .await?;
        self.restore_mode(path, access).await
    }

    async fn rename(&self, from: &str, to: &str) -> Result<(), Fault> {
        match self
            .client
            .rename(&self.link.resolve(from)?, &self.link.resolve(to)?, true)
            .await
        {
            // The NameNode throws a plain `IOException` for this, so only Hadoop's wording tells it apart.
            Err(HdfsError::RPCError(_, text)) if text.contains("is not empty") => {
                Err(Fault::AlreadyExists)
            }
            renamed => Ok(renamed?),
        }
    }

    async fn delete(&self, path: &str) -> Result<(), Fault> {
        let existed = self.client.delete(&self.link.resolve(path)?, false).await?;
        if existed {
            Ok(())
        } else {
            Err(Fault::NotFound)
        }
    }

    async fn delete_tree(&self, path: &str) -> Result<(), Fault> {
        let existed = self.client.delete(&self.link.resolve(path)?, true).await?;
        if existed {
            Ok(())
        } else {
            Err(Fault::NotFound)
        }
    }

    /// The NameNode shows a change before it is in its journal, but answers a later change only after both are there.
    /// So this makes a harmless change, to the modification time.
    async fn sync_entry(&self, path: &str) -> Result<(), Fault> {
        const UNCHANGED: u64 = u64::MAX;
        Ok(self
            .client
            .set_times(
                &self.link.resolve(path)?,
                jiff::Timestamp::now().as_millisecond() as u64,
                UNCHANGED,
            )
            .await?)
    }

    fn needs_directory_sync(&self) -> bool {
        false
    }

    async fn sync_directory(&self, _: &str) -> Result<(), Fault> {
        Ok(())
    }
}

impl From<FileStatus> for DirectoryEntry {
    fn from(status: FileStatus) -> Self {
        Self {
            name: status
                .path
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .to_owned(),
            is_directory: status.isdir,
            size: status.length as u64,
            access: FileAccess {
                mode: Some(u32::from(status.permission) & 0o1777),
                group: Some(status.group),
            },
        }
    }
}

impl From<HdfsError> for Fault {
    fn from(error: HdfsError) -> Self {
        // The NameNode's messages end in a Java stack trace.
        let first_line = |text: &str| text.lines().next().unwrap_or_default().to_owned();
        match error {
            HdfsError::FileNotFound(_) => Self::NotFound,
            HdfsError::AlreadyExists(_) => Self::AlreadyExists,
            HdfsError::PermissionDenied(text) => Self::Denied(first_line(&text)),
            HdfsError::RPCError(class, text) => {
                match class.rsplit('.').next().unwrap_or_default() {
                    "PathIsNotEmptyDirectoryException" => Self::NotEmpty,
                    "SafeModeException"
                    | "StandbyException"
                    | "RetriableException"
                    | "NotReplicatedYetException" => Self::Unavailable(first_line(&text)),
                    _ => Self::Other(first_line(&text)),
                }
            }
            HdfsError::GSSAPIError(.., text) => {
                // This only shortens the message. If the library changes its wording, all of it is shown.
                let cause = text.rsplit("more information: ").next().unwrap_or_default();
                Self::Unavailable(format!(
                    "Kerberos login failed: {cause}; check the KDC, and the keytab or ticket cache"
                ))
            }
            HdfsError::IsADirectoryError(_)
            | HdfsError::InvalidPath(_)
            | HdfsError::InvalidArgument(_)
            | HdfsError::UnsupportedFeature(_) => Self::Other(error.to_string()),
            HdfsError::IOError(error) => Self::Unavailable(format!(
                "{error}; check that HDFS is up, and that the URL names the NameNode's RPC port, often 8020"
            )),
            _ => Self::Unavailable(first_line(&error.to_string())),
        }
    }
}

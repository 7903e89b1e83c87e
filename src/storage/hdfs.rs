//! HDFS, through hdfs-native.

use std::path::PathBuf;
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
use serde::Deserialize;

use super::hadoop_xml::Properties;
use super::hdfs_blocks::BlockCalls;
use super::hdfs_datanodes::DataNodes;
use super::viewfs::Link;
use super::{DirectoryEntry, Fault, FileAccess, FileContent, Storage, hadoop_xml};

const UMASK: &str = "fs.permissions.umask-mode";
/// Holds no site files. Without a directory, hdfs-native would add the settings of `$HADOOP_CONF_DIR` to ours.
const NO_CONF_DIR: &str = "/dev/null";

/// The `[lake.hdfs]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HdfsSettings {
    /// Where `core-site.xml` and `hdfs-site.xml` are. The default is `$HADOOP_CONF_DIR` or `$HADOOP_HOME/etc/hadoop`.
    pub conf_dir: Option<PathBuf>,
    /// Hadoop settings that win over those files.
    #[serde(default)]
    pub properties: Properties,
    /// The user on a cluster without Kerberos; with Kerberos, the user to impersonate.
    pub user: Option<String>,
    pub principal: Option<String>,
    pub keytab: Option<PathBuf>,
    /// The deadline of one call.
    #[serde(
        default,
        with = "jiff::fmt::serde::unsigned_duration::friendly::compact::optional"
    )]
    pub timeout: Option<Duration>,
}

pub(super) struct Hdfs {
    pub client: Client,
    origin: String,
    link: Link,
    /// The bits of a mode that the umask may take away.
    masked_bits: u32,
    pub timeout: Duration,
    pub datanodes: Arc<DataNodes>,
}

impl HdfsSettings {
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(20))
    }

    fn hadoop_properties(&self) -> anyhow::Result<Properties> {
        let variable = |name| {
            std::env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let directory = (self.conf_dir.clone())
            .or_else(|| variable("HADOOP_CONF_DIR"))
            .or_else(|| {
                Some(variable("HADOOP_HOME")?.join("etc/hadoop"))
                    .filter(|directory| directory.is_dir())
            });
        let mut properties = hadoop_xml::load(directory.as_deref(), &self.properties)?;

        // The client turns to the other NameNode only when its own timeout ends before our deadline.
        let patience = (self.timeout() / 3).as_millis().to_string();
        let ours = [
            ("ipc.client.rpc-timeout.ms", patience.as_str()),
            ("ipc.client.connect.timeout", &patience),
            ("dfs.client.socket-timeout", &patience),
            ("dfs.client.failover.max.attempts", "4"),
        ];
        for (name, value) in ours
            .into_iter()
            .filter(|(name, _)| !self.properties.contains_key(*name))
        {
            properties.insert(name.into(), value.into());
        }
        // Without this, a three-node cluster takes no writes while one node is down.
        let best_effort = "dfs.client.block.write.replace-datanode-on-failure.best-effort";
        properties
            .entry(best_effort.into())
            .or_insert("true".into());
        if self.keytab.is_some() {
            properties
                .entry("hadoop.security.authentication".into())
                .or_insert("kerberos".into());
        }
        // An observer may show a commit log as it was.
        for (name, value) in &mut properties {
            if name.starts_with("dfs.client.failover.proxy.provider") && value.contains("Observer")
            {
                *value =
                    "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
                        .into();
            }
        }
        Ok(properties)
    }
}

impl Hdfs {
    /// The cluster that holds `path`. There is one client for each, because a client that has written is never freed.
    pub fn shared(origin: &str, path: &str, settings: &HdfsSettings) -> anyhow::Result<Arc<Self>> {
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
        link: Link,
        mut properties: Properties,
        settings: &HdfsSettings,
    ) -> anyhow::Result<Self> {
        // hdfs-native applies the umask and sends the mode without it too, which is what a default ACL goes by.
        let umask = properties
            .get(UMASK)
            .or(properties.get("dfs.umaskmode"))
            .map_or("022", String::as_str);
        let octal_umask = u32::from_str_radix(umask, 8).ok();
        properties.extend(octal_umask.map(|umask| (UMASK.into(), format!("{umask:03o}"))));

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
        let datanodes = DataNodes::new(
            BlockCalls::new(&client, &link.authority, configuration, settings)?,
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

    /// A mode that is given, such as that of a table's directory, is meant whole.
    pub async fn restore_mode(&self, path: &str, access: &FileAccess) -> Result<(), Fault> {
        let Some(mode) = self.masked_mode(access) else {
            return Ok(());
        };
        Ok(self.client.set_permission(path, mode).await?)
    }

    fn masked_mode(&self, access: &FileAccess) -> Option<u32> {
        access
            .mode
            .map(|mode| mode & 0o777)
            .filter(|mode| mode & self.masked_bits != 0)
    }
}

/// The origin in full, and the cluster that holds `path`.
fn locate(origin: &str, path: &str, properties: &Properties) -> anyhow::Result<(String, Link)> {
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
        ("viewfs", "") => Link::find("default", path, properties)?,
        ("viewfs", table) => Link::find(table, path, properties)?,
        _ => Link::direct(authority),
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
        self.upload(&self.link.resolve(path)?, content, access)
            .await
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
        // The group is always the parent's.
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
            Err(HdfsError::RPCError(_, text)) if text.contains("is not empty") => {
                Err(Fault::AlreadyExists)
            }
            renamed => Ok(renamed?),
        }
    }

    async fn delete(&self, path: &str) -> Result<(), Fault> {
        self.client
            .delete(&self.link.resolve(path)?, false)
            .await?
            .then_some(())
            .ok_or(Fault::NotFound)
    }

    async fn delete_tree(&self, path: &str) -> Result<(), Fault> {
        self.client
            .delete(&self.link.resolve(path)?, true)
            .await?
            .then_some(())
            .ok_or(Fault::NotFound)
    }

    /// The NameNode shows a change before it is journalled, but answers a later change only after both are.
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

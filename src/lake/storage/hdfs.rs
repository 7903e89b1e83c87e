//! HDFS, through hdfs-native.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use hdfs_native::client::FileStatus;
use hdfs_native::{Client, ClientBuilder, HdfsError};
use parking_lot::Mutex;
use serde::Deserialize;

use super::hadoop_xml::{self, Properties};
use super::hdfs_upload::Setbacks;
use super::{Access, Content, Entry, Fault, Storage};

const UMASK: &str = "fs.permissions.umask-mode";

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
    #[serde(default, with = "jiff::fmt::serde::unsigned_duration::friendly::compact::optional")]
    pub timeout: Option<Duration>,
}

pub(super) struct Hdfs {
    pub client: Client,
    origin: String,
    pub umask: u32,
    pub timeout: Duration,
    pub setbacks: Setbacks,
}

impl HdfsSettings {
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(20))
    }

    fn hadoop_properties(&self) -> anyhow::Result<Properties> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let directory = (self.conf_dir.clone())
            .or_else(|| variable("HADOOP_CONF_DIR"))
            .or_else(|| Some(variable("HADOOP_HOME")?.join("etc/hadoop")).filter(|directory| directory.is_dir()));
        let mut properties = hadoop_xml::load(directory.as_deref(), &self.properties)?;

        // The client turns to the other NameNode only when its own timeout ends before our deadline.
        let patience = (self.timeout() / 3).as_millis().to_string();
        let ours = [
            ("ipc.client.rpc-timeout.ms", patience.as_str()),
            ("ipc.client.connect.timeout", &patience),
            ("dfs.client.socket-timeout", &patience),
            ("dfs.client.failover.max.attempts", "4"),
        ];
        for (name, value) in ours.into_iter().filter(|(name, _)| !self.properties.contains_key(*name)) {
            properties.insert(name.into(), value.into());
        }
        // Without this, a three-node cluster takes no writes while one node is down.
        let best_effort = "dfs.client.block.write.replace-datanode-on-failure.best-effort";
        properties.entry(best_effort.into()).or_insert("true".into());
        if self.keytab.is_some() {
            properties.entry("hadoop.security.authentication".into()).or_insert("kerberos".into());
        }
        // An observer may show a commit log as it was.
        for (name, value) in &mut properties {
            if name.starts_with("dfs.client.failover.proxy.provider") && value.contains("Observer") {
                *value = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider".into();
            }
        }
        Ok(properties)
    }
}

impl Hdfs {
    /// One client for each cluster, because a client that has written is never freed.
    pub fn shared(origin: &str, settings: &HdfsSettings) -> anyhow::Result<Arc<Self>> {
        static CLIENTS: Mutex<Vec<(String, HdfsSettings, Arc<Hdfs>)>> = Mutex::new(Vec::new());
        let mut clients = CLIENTS.lock();
        if let Some((.., client)) = clients.iter().find(|known| known.0 == origin && known.1 == *settings) {
            return Ok(client.clone());
        }
        let client = Arc::new(Self::new(origin, settings)?);
        clients.push((origin.to_owned(), settings.clone(), client.clone()));
        Ok(client)
    }

    fn new(origin: &str, settings: &HdfsSettings) -> anyhow::Result<Self> {
        ensure!(!origin.contains('@'), "an HDFS URL takes no user; set `lake.hdfs.user` or HADOOP_USER_NAME");
        let mut properties = settings.hadoop_properties()?;
        let mut origin = origin.to_owned();
        if origin.ends_with("://") {
            let default = properties.get("fs.defaultFS").filter(|default| default.starts_with(&origin));
            let advice = "the URL names no NameNode: write `hdfs://namenode:8020/...`, or set HADOOP_CONF_DIR";
            origin = default.context(advice)?.trim_end_matches('/').to_owned();
        }
        // The umask is applied here, so that a mode copied from a table's directory passes whole.
        let umask = properties.insert(UMASK.into(), "000".into()).unwrap_or("022".into());
        let umask = u32::from_str_radix(&umask, 8).with_context(|| format!("{UMASK} must be octal, like 022"))?;

        let mut builder = ClientBuilder::new().with_url(&origin).with_config(properties);
        if let Some(user) = &settings.user {
            builder = builder.with_user(user);
        }
        if let Some(principal) = &settings.principal {
            builder = builder.with_kerberos_principal(principal);
        }
        if let Some(keytab) = &settings.keytab {
            ensure!(settings.principal.is_some(), "`lake.hdfs.keytab` needs `lake.hdfs.principal`");
            std::fs::File::open(keytab).with_context(|| format!("cannot read the keytab {}", keytab.display()))?;
            builder = builder.with_kerberos_keytab(keytab.to_string_lossy());
        }
        let client = builder.build().with_context(|| {
            format!("cannot use {origin}: give a NameNode with its port, or a name service that hdfs-site.xml defines")
        })?;
        Ok(Self { client, origin, umask, timeout: settings.timeout(), setbacks: Setbacks::default() })
    }
}

#[async_trait]
impl Storage for Hdfs {
    fn origin(&self) -> &str {
        &self.origin
    }

    async fn stat(&self, path: &str) -> Result<Entry, Fault> {
        Ok(self.client.get_file_info(path).await?.into())
    }

    async fn list(&self, directory: &str) -> Result<Vec<Entry>, Fault> {
        Ok(self.client.list_status_iter(directory, false).into_stream().map_ok(Entry::from).try_collect().await?)
    }

    async fn open(&self, path: &str) -> Result<BoxStream<'static, Result<Bytes, Fault>>, Fault> {
        let reader = self.client.read(path).await?;
        Ok(reader.read_range_stream(0, reader.file_length()).map_err(Fault::from).boxed())
    }

    async fn create(&self, path: &str, content: Content, access: &Access) -> Result<(), Fault> {
        self.upload(path, content, access).await
    }

    async fn make_directory(&self, path: &str, access: &Access) -> Result<(), Fault> {
        // The group is always the parent's.
        Ok(self.client.mkdirs(path, access.mode.unwrap_or(0o777 & !self.umask), false).await?)
    }

    async fn rename(&self, from: &str, to: &str) -> Result<(), Fault> {
        match self.client.rename(from, to, true).await {
            Err(HdfsError::RPCError(_, text)) if text.contains("is not empty") => Err(Fault::AlreadyExists),
            renamed => Ok(renamed?),
        }
    }

    async fn delete(&self, path: &str) -> Result<(), Fault> {
        self.client.delete(path, false).await?.then_some(()).ok_or(Fault::NotFound)
    }

    async fn delete_tree(&self, path: &str) -> Result<(), Fault> {
        self.client.delete(path, true).await?.then_some(()).ok_or(Fault::NotFound)
    }

    /// The NameNode shows a change before it is journalled, but answers a later change only after both are.
    async fn sync_entry(&self, path: &str) -> Result<(), Fault> {
        const UNCHANGED: u64 = u64::MAX;
        Ok(self.client.set_times(path, jiff::Timestamp::now().as_millisecond() as u64, UNCHANGED).await?)
    }

    fn needs_directory_sync(&self) -> bool {
        false
    }

    async fn sync_directory(&self, _: &str) -> Result<(), Fault> {
        Ok(())
    }
}

impl From<FileStatus> for Entry {
    fn from(status: FileStatus) -> Self {
        Self {
            name: status.path.rsplit('/').next().unwrap_or_default().to_owned(),
            is_directory: status.isdir,
            size: status.length as u64,
            access: Access { mode: Some(u32::from(status.permission) & 0o1777), group: Some(status.group) },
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
            HdfsError::RPCError(class, text) => match class.rsplit('.').next().unwrap_or_default() {
                "PathIsNotEmptyDirectoryException" => Self::NotEmpty,
                "SafeModeException" | "StandbyException" | "RetriableException" | "NotReplicatedYetException" => {
                    Self::Unavailable(first_line(&text))
                }
                _ => Self::Other(first_line(&text)),
            },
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

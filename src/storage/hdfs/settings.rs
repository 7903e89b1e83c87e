//! The settings for HDFS, and the Hadoop properties that they lead to.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::hadoop_xml::{self, HadoopProperties};

/// The `[lake.hdfs]` section of the settings file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HdfsSettings {
    /// Where `core-site.xml` and `hdfs-site.xml` are. The default is `$HADOOP_CONF_DIR` or `$HADOOP_HOME/etc/hadoop`.
    pub conf_dir: Option<PathBuf>,
    /// Hadoop settings that win over those files.
    #[serde(default)]
    pub properties: HadoopProperties,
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

impl HdfsSettings {
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(20))
    }

    /// Reads Hadoop's site files, and adds the properties that lakefeed relies on.
    pub(super) fn hadoop_properties(&self) -> anyhow::Result<HadoopProperties> {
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
        let client_timeout = (self.timeout() / 3).as_millis().to_string();
        let ours = [
            ("ipc.client.rpc-timeout.ms", client_timeout.as_str()),
            ("ipc.client.connect.timeout", &client_timeout),
            ("dfs.client.socket-timeout", &client_timeout),
            ("dfs.client.failover.max.attempts", "4"),
        ];
        for (name, value) in ours {
            if !self.properties.contains_key(name) {
                properties.insert(name.into(), value.into());
            }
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
        // An observer NameNode may show an old state of a commit log, so only the active one is asked.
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

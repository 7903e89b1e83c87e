//! The NameNode calls about a file's last block that hdfs-native does not offer. They are made only when a write has
//! failed or is slow.

use std::sync::Arc;

use anyhow::Context;
use hadoop_native::HadoopError;
use hadoop_native::config::Configuration;
use hadoop_native::rpc::{RpcCallError, RpcConnection, RpcConnectionSettings};
use hadoop_native::security::{ClientAuth, KerberosCredentials, KerberosServerPrincipal};
use hdfs_native::{Client, HdfsError};
use prost::Message;

use super::HdfsSettings;

/// A connection of lakefeed's own to the active NameNode, for adding, finding and abandoning blocks.
pub(super) struct BlockRpc {
    /// The name under which hdfs-native holds the leases of its files. Only their holder may add or abandon a block.
    client_name: String,
    /// A name service, or a host and port.
    authority: String,
    namenodes: Vec<String>,
    configuration: Configuration,
    user: Option<String>,
    auth: Option<Arc<ClientAuth>>,
    active: tokio::sync::Mutex<ActiveNameNode>,
}

/// The NameNode that is believed to be the active one.
#[derive(Default)]
struct ActiveNameNode {
    /// Its place in the list of NameNodes, modulo the length of that list.
    index: usize,
    connection: Option<Arc<RpcConnection<()>>>,
}

// These messages have the fields that are needed here, numbered as in Hadoop's `ClientNamenodeProtocol.proto` and
// `hdfs.proto`. A message that only travels back to the NameNode is kept as its bytes.

/// A block, and the DataNodes that it is written to.
#[derive(Clone, Message)]
pub(super) struct LocatedBlock {
    #[prost(bytes = "vec", required, tag = "1")]
    id: Vec<u8>,
    #[prost(message, repeated, tag = "3")]
    pub datanodes: Vec<DataNode>,
}

/// A DataNode as the NameNode describes it.
#[derive(Clone, Message)]
pub(super) struct DataNode {
    #[prost(bytes = "vec", required, tag = "1")]
    id: Vec<u8>,
    /// The NameNode finds an excluded DataNode by its rack and address.
    #[prost(string, optional, tag = "8")]
    rack: Option<String>,
}

/// The address of a DataNode, decoded from [`DataNode::id`].
#[derive(Message)]
struct DataNodeId {
    #[prost(string, required, tag = "1")]
    ip_address: String,
    #[prost(string, required, tag = "2")]
    host_name: String,
    #[prost(uint32, required, tag = "4")]
    transfer_port: u32,
}

/// The request of `addBlock`.
#[derive(Message)]
struct AddBlock {
    #[prost(string, required, tag = "1")]
    path: String,
    #[prost(string, required, tag = "2")]
    client_name: String,
    #[prost(message, repeated, tag = "4")]
    excluded: Vec<DataNode>,
}

/// The answer to `addBlock`.
#[derive(Message)]
struct AddedBlock {
    #[prost(message, required, tag = "1")]
    block: LocatedBlock,
}

/// The request of `abandonBlock`.
#[derive(Message)]
struct AbandonBlock {
    #[prost(bytes = "vec", required, tag = "1")]
    block: Vec<u8>,
    #[prost(string, required, tag = "2")]
    path: String,
    #[prost(string, required, tag = "3")]
    client_name: String,
}

/// The request of `getBlockLocations`.
#[derive(Message)]
struct GetBlockLocations {
    #[prost(string, required, tag = "1")]
    path: String,
    #[prost(uint64, required, tag = "2")]
    offset: u64,
    #[prost(uint64, required, tag = "3")]
    length: u64,
}

/// The answer to `getBlockLocations`.
#[derive(Message)]
struct BlockLocations {
    #[prost(message, optional, tag = "1")]
    file: Option<FileBlocks>,
}

/// What the NameNode knows about the last block of a file.
#[derive(Message)]
struct FileBlocks {
    #[prost(message, optional, tag = "4")]
    last: Option<LocatedBlock>,
    #[prost(bool, required, tag = "5")]
    is_last_complete: bool,
}

impl BlockRpc {
    pub(crate) fn new(
        client: &Client,
        authority: &str,
        configuration: Configuration,
        settings: &HdfsSettings,
    ) -> anyhow::Result<Self> {
        let address =
            |name: &str| configuration.get(&format!("dfs.namenode.rpc-address.{authority}.{name}"));
        let namenodes = match configuration.get(&format!("dfs.ha.namenodes.{authority}")) {
            Some(names) => names
                .split(',')
                .filter_map(address)
                .map(str::to_owned)
                .collect(),
            None => vec![authority.to_owned()],
        };
        let keytab = settings
            .keytab
            .as_ref()
            .map(|keytab| keytab.to_string_lossy().into_owned());
        Ok(Self {
            client_name: client_name(client)
                .context("hdfs-native does not show its client name")?,
            authority: authority.to_owned(),
            namenodes,
            configuration,
            user: settings.user.clone(),
            auth: KerberosCredentials::new(settings.principal.clone(), keytab, None)?
                .map(ClientAuth::new),
            active: Default::default(),
        })
    }

    /// Gives an empty file its first block. When hdfs-native then asks for one, the NameNode takes that for a repeated
    /// call and answers with this block.
    pub(crate) async fn add_first(
        &self,
        path: &str,
        excluded: Vec<DataNode>,
    ) -> Result<LocatedBlock, HdfsError> {
        let request = AddBlock {
            path: path.into(),
            client_name: self.client_name.clone(),
            excluded,
        };
        Ok(self.call::<AddedBlock>("addBlock", request).await?.block)
    }

    /// The block that is being written, if there is one.
    pub(crate) async fn unfinished(&self, path: &str) -> Result<Option<LocatedBlock>, HdfsError> {
        let request = GetBlockLocations {
            path: path.into(),
            offset: 0,
            length: 0,
        };
        let file = self
            .call::<BlockLocations>("getBlockLocations", request)
            .await?
            .file;
        Ok(file
            .filter(|file| !file.is_last_complete)
            .and_then(|file| file.last))
    }

    /// Frees the room that the NameNode has reserved for a block on its DataNodes. Deleting the file does not: the
    /// reservation then stays for up to twenty minutes, and enough of them leave no room for any client.
    pub(crate) async fn abandon(&self, path: &str, block: LocatedBlock) -> Result<(), HdfsError> {
        let request = AbandonBlock {
            block: block.id,
            path: path.into(),
            client_name: self.client_name.clone(),
        };
        self.call("abandonBlock", request).await
    }

    /// The host and port that hdfs-native sends this DataNode's bytes to.
    pub(crate) fn address_of(&self, datanode: &DataNode) -> String {
        let id = DataNodeId::decode(&datanode.id[..]).unwrap_or_default();
        let by_name = self
            .configuration
            .get_boolean("dfs.client.use.datanode.hostname", false);
        format!(
            "{}:{}",
            if by_name { id.host_name } else { id.ip_address },
            id.transfer_port
        )
    }

    /// Makes one call, trying each NameNode in turn. The first is tried once more at the end, because its connection
    /// may only have been idle for too long. That is safe, since all these calls can be repeated.
    async fn call<T: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> Result<T, HdfsError> {
        let request = request.encode_length_delimited_to_vec();
        let mut attempts_left = self.namenodes.len();
        loop {
            let (error, failed_connection) = match self.connection().await {
                Ok(connection) => match connection.call(method, &request).await {
                    Ok(bytes) => return Ok(T::decode_length_delimited(bytes)?),
                    Err(error) => (RpcCallError::into_error(error), Some(connection)),
                },
                Err(error) => (error, None),
            };
            if attempts_left == 0 || !may_be_inactive(&error) {
                return Err(error.into());
            }
            if let Some(connection) = failed_connection {
                self.fail_over_from(&connection).await;
            }
            attempts_left -= 1;
        }
    }

    async fn connection(&self) -> Result<Arc<RpcConnection<()>>, HadoopError> {
        let mut active = self.active.lock().await;
        if let Some(connection) = active
            .connection
            .clone()
            .filter(|connection| connection.is_alive())
        {
            return Ok(connection);
        }
        let address = &self.namenodes[active.index % self.namenodes.len()];
        let server_principal = match self
            .configuration
            .get("dfs.namenode.kerberos.principal")
            .filter(|name| !name.is_empty())
        {
            Some(principal) => KerberosServerPrincipal::Configured(principal.into()),
            None => KerberosServerPrincipal::Pattern(
                self.configuration
                    .get("dfs.namenode.kerberos.principal.pattern")
                    .unwrap_or("*")
                    .into(),
            ),
        };
        let settings = RpcConnectionSettings {
            protocol: "org.apache.hadoop.hdfs.protocol.ClientProtocol",
            token_kind: "HDFS_DELEGATION_TOKEN",
            token_service: &format!("ha-hdfs:{}", self.authority),
            token_service_aliases: &[self.configuration.token_service(address), address.clone()],
            token: None,
            effective_user: self.user.clone(),
            auth: self.auth.clone(),
            server_principal: Some(server_principal),
        };
        let runtime = tokio::runtime::Handle::current();
        let connected =
            RpcConnection::connect(address, settings, None, &self.configuration, &runtime).await;
        let connection = Arc::new(connected.inspect_err(|_| active.index += 1)?);
        Ok(active.connection.insert(connection).clone())
    }

    /// Moves on to the next NameNode. If several calls fail on one connection, only the first of them does so.
    async fn fail_over_from(&self, failed: &Arc<RpcConnection<()>>) {
        let mut active = self.active.lock().await;
        if active
            .connection
            .take_if(|connection| Arc::ptr_eq(connection, failed))
            .is_some()
        {
            active.index += 1;
        }
    }
}

/// Whether the error may mean that another NameNode is the active one.
fn may_be_inactive(error: &HadoopError) -> bool {
    match error {
        HadoopError::RPCError(class, _) => {
            class.ends_with("StandbyException") || class.contains("Observer")
        }
        _ => true,
    }
}

/// Reads the name under which hdfs-native holds its leases. The library shows it only in its `Debug` output, so its
/// version is pinned, and the test below fails if an upgrade changes that text.
fn client_name(client: &Client) -> Option<String> {
    let description = format!("{client:?}");
    let name = &description[description.find("hdfs_native_client-")?..];
    Some(name.split('"').next()?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn hdfs_native_still_shows_its_client_name() {
        let client = hdfs_native::ClientBuilder::new()
            .with_url("hdfs://127.0.0.1:1")
            .build()
            .unwrap();
        let name = client_name(&client).unwrap();
        assert!(
            uuid::Uuid::try_parse(&name["hdfs_native_client-".len()..]).is_ok(),
            "{name}"
        );
    }
}

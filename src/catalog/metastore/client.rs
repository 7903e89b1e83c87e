//! The few calls that lakefeed makes to a Hive metastore. All of them exist from Hive 2.3 to 4.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::timeout;

use super::HiveSettings;
use super::connection::ThriftConnection;
use super::field_ids::{
    add_partitions, alter_table, create_database, create_table, database, get_database,
    get_partition_names, get_table, set_meta_conf, set_ugi, table_name,
};
use super::thrift::{EXCEPTION_MESSAGE, Fields, RESULT, ThriftValue};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Changing the columns of every partition of a large table takes a while.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
const TIMED_OUT: &str = "no answer in time";

/// A connection to a metastore, for the tables of one database.
pub(crate) struct MetastoreClient {
    connection: ThriftConnection,
    pub database: String,
}

/// An exception that the metastore has answered with. The connection can still be used.
#[derive(Debug, thiserror::Error)]
#[error("the metastore refused {method}: {message}")]
pub(crate) struct MetastoreException {
    method: &'static str,
    /// The id of the exception among those that the method declares.
    exception: i16,
    message: String,
}

/// Checks that the metastore answers, and changes nothing.
pub(crate) async fn probe(settings: &HiveSettings) -> Result<()> {
    MetastoreClient::connect(settings)
        .await?
        .has_database()
        .await
        .map(drop)
}

impl MetastoreClient {
    /// Connects to the first of the configured metastores that answers, and logs in.
    pub(crate) async fn connect(settings: &HiveSettings) -> Result<Self> {
        let mut failure = anyhow!("no metastore is named");
        for (host, port) in &settings.metastore.0 {
            let connected = timeout(CONNECT_TIMEOUT, Self::connect_to(host, *port, settings)).await;
            match connected.context(TIMED_OUT).flatten() {
                Ok(metastore) => return Ok(metastore),
                Err(error) => {
                    failure = error.context(format!(
                        "cannot reach the metastore at {host}:{port}, which `hive.metastore` names"
                    ))
                }
            }
        }
        Err(failure)
    }

    async fn connect_to(host: &str, port: u16, settings: &HiveSettings) -> Result<Self> {
        let connection = ThriftConnection::open(host, port).await?;
        let mut metastore = Self {
            connection,
            database: settings.database.to_lowercase(),
        };
        if let Some(service) = &settings.service_principal {
            let service = service.replace("_HOST", &host.to_lowercase());
            metastore
                .connection
                .authenticate(service, settings.client.clone())
                .await?;
        } else {
            // Hive's own client names its user too. The metastore then looks at the files as the user who wrote them.
            let user = settings
                .client
                .user
                .clone()
                .or_else(|| std::env::var("HADOOP_USER_NAME").ok());
            let user = user.map_or_else(whoami::username, Ok)?;
            let arguments = Fields::default()
                .with(set_ugi::USER, user.as_str())
                .with(set_ugi::GROUPS, ThriftValue::texts([]));
            let greeted = metastore.call("set_ugi", arguments).await;
            greeted.context("if it uses Kerberos, set `hive.service_principal`")?;
        }
        Ok(metastore)
    }

    /// By default a metastore compares columns by position, so it refuses a new one before the meta columns or within
    /// a struct. Returns whether it has agreed not to, which Hive 2 never does.
    pub(crate) async fn allow_any_columns(&mut self) -> Result<bool> {
        let setting = "hive.metastore.disallow.incompatible.col.type.changes";
        let arguments = Fields::default()
            .with(set_meta_conf::KEY, setting)
            .with(set_meta_conf::VALUE, "false");
        let answer = self.call("setMetaConf", arguments).await;
        Ok(none_on_exception(set_meta_conf::META_EXCEPTION, answer)?.is_some())
    }

    async fn has_database(&mut self) -> Result<bool> {
        let arguments = Fields::default().with(get_database::NAME, self.database.as_str());
        let answer = self.call("get_database", arguments).await;
        Ok(none_on_exception(get_database::NO_SUCH_OBJECT_EXCEPTION, answer)?.is_some())
    }

    /// Fetches the table or view of this name, if there is one.
    pub(crate) async fn table(&mut self, name: &str) -> Result<Option<Fields>> {
        let arguments = Fields::default().with(get_table::REQUEST, self.table_arguments(name));
        let answer = self.call("get_table_req", arguments).await;
        let answer = none_on_exception(get_table::NO_SUCH_OBJECT_EXCEPTION, answer)?;
        Ok(answer.map(|answer| answer.fields(RESULT).fields(get_table::RESULT_TABLE)))
    }

    /// Creates a table or view, and its database if that is missing. It succeeds if another member was first.
    pub(crate) async fn create_table(&mut self, table: Fields) -> Result<()> {
        if !self.has_database().await? {
            let database = Fields::default().with(database::NAME, self.database.as_str());
            let arguments = Fields::default().with(create_database::DATABASE, database);
            let answer = self.call("create_database", arguments).await;
            none_on_exception(create_database::ALREADY_EXISTS_EXCEPTION, answer)?;
        }
        let arguments = Fields::default().with(create_table::TABLE, table);
        let answer = self.call("create_table", arguments).await;
        none_on_exception(create_table::ALREADY_EXISTS_EXCEPTION, answer)?;
        Ok(())
    }

    /// Replaces a table or view. The table's partitions take its new columns too.
    pub(crate) async fn alter_table(&mut self, name: &str, table: Fields) -> Result<()> {
        let arguments = self
            .table_arguments(name)
            .with(alter_table::NEW_TABLE, table)
            .with(alter_table::CASCADE, true);
        self.call("alter_table_with_cascade", arguments).await?;
        Ok(())
    }

    /// Lists a table's partitions. Their names are spelled like their directories.
    pub(crate) async fn partition_names(&mut self, table: &str) -> Result<HashSet<String>> {
        const NO_LIMIT: i16 = -1;
        let arguments = self
            .table_arguments(table)
            .with(get_partition_names::MAX_PARTITIONS, NO_LIMIT);
        let answer = self.call("get_partition_names", arguments).await?;
        Ok(answer
            .list(RESULT)
            .iter()
            .map(|name| name.text().to_owned())
            .collect())
    }

    /// Adds those of `partitions` that the table does not have yet.
    pub(crate) async fn add_partitions(
        &mut self,
        table: &str,
        partitions: Vec<Fields>,
    ) -> Result<()> {
        let request = self
            .table_arguments(table)
            .with(add_partitions::PARTITIONS, ThriftValue::structs(partitions))
            .with(add_partitions::IF_NOT_EXISTS, true)
            .with(add_partitions::NEED_RESULT, false);
        let arguments = Fields::default().with(add_partitions::REQUEST, request);
        self.call("add_partitions_req", arguments).await?;
        Ok(())
    }

    fn table_arguments(&self, table: &str) -> Fields {
        Fields::default()
            .with(table_name::DATABASE, self.database.as_str())
            .with(table_name::TABLE, table)
    }

    /// Makes one call. An exception that the method declares becomes a [`MetastoreException`].
    async fn call(&mut self, method: &'static str, arguments: Fields) -> Result<Fields> {
        let exchange = self.connection.call(method, arguments);
        let answer = timeout(CALL_TIMEOUT, exchange)
            .await
            .context(TIMED_OUT)
            .flatten()
            .context(method)?;
        match answer.0.iter().find(|(id, _)| **id != RESULT) {
            Some((&exception, cause)) => {
                let message = cause
                    .fields()
                    .text(EXCEPTION_MESSAGE)
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .to_owned();
                Err(MetastoreException {
                    method,
                    exception,
                    message,
                }
                .into())
            }
            None => Ok(answer),
        }
    }
}

/// Turns one of the method's declared exceptions into `None`.
fn none_on_exception(exception: i16, answer: Result<Fields>) -> Result<Option<Fields>> {
    match answer {
        Err(error)
            if error
                .downcast_ref::<MetastoreException>()
                .is_some_and(|refused| refused.exception == exception) =>
        {
            Ok(None)
        }
        answer => answer.map(Some),
    }
}

//! The few calls that lakefeed makes to a Hive metastore. All of them exist from Hive 2.3 to 4.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use tokio::time::timeout;

use super::HiveSettings;
use super::connection::Connection;
use super::thrift::{Fields, Value};

const DEFAULT_PORT: u16 = 9083;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Changing the columns of every partition of a large table takes a while.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
const NOT_ANSWERING: &str = "no answer in time";

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct MetastoreAddress(Vec<(String, u16)>);

pub struct Metastore {
    connection: Connection,
    pub database: String,
}

/// The metastore has answered with an exception, so the connection is still good.
#[derive(Debug, thiserror::Error)]
#[error("the metastore refused {method}: {message}")]
pub struct Refused {
    method: &'static str,
    /// Which of the method's exceptions it is.
    exception: i16,
    message: String,
}

/// Checks that the metastore answers, and changes nothing.
pub async fn probe(settings: &HiveSettings) -> Result<()> {
    Metastore::connect(settings)
        .await?
        .has_database()
        .await
        .map(drop)
}

impl Metastore {
    pub async fn connect(settings: &HiveSettings) -> Result<Self> {
        let mut failure = anyhow!("no metastore is named");
        for (host, port) in &settings.metastore.0 {
            let connected = timeout(CONNECT_TIMEOUT, Self::connect_to(host, *port, settings)).await;
            match connected.context(NOT_ANSWERING).flatten() {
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
        let connection = Connection::open(host, port).await?;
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
            // As Hive's own client does, so that the metastore looks at the files as the user who wrote them.
            let user = settings
                .client
                .user
                .clone()
                .or_else(|| std::env::var("HADOOP_USER_NAME").ok());
            let user = user.map_or_else(whoami::username, Ok)?;
            let greeted = metastore
                .call(
                    "set_ugi",
                    Fields::default()
                        .with(1, user.as_str())
                        .with(2, Value::texts([])),
                )
                .await;
            greeted.context("if it uses Kerberos, set `hive.service_principal`")?;
        }
        Ok(metastore)
    }

    /// By default a metastore compares columns by position, so it refuses a new one before the meta columns or within
    /// a struct. Returns whether it has agreed not to, which Hive 2 never does.
    pub async fn allow_any_columns(&mut self) -> Result<bool> {
        let setting = "hive.metastore.disallow.incompatible.col.type.changes";
        Ok(unless(
            1,
            self.call(
                "setMetaConf",
                Fields::default().with(1, setting).with(2, "false"),
            )
            .await,
        )?
        .is_some())
    }

    async fn has_database(&mut self) -> Result<bool> {
        let arguments = Fields::default().with(1, self.database.as_str());
        Ok(unless(1, self.call("get_database", arguments).await)?.is_some())
    }

    pub async fn table(&mut self, name: &str) -> Result<Option<Fields>> {
        let request = Fields::default()
            .with(1, self.database.as_str())
            .with(2, name);
        let answer = unless(
            2,
            self.call("get_table_req", Fields::default().with(1, request))
                .await,
        )?;
        Ok(answer.map(|answer| answer.fields(0).fields(1)))
    }

    /// It is no failure if another member was first.
    pub async fn create_table(&mut self, table: Fields) -> Result<()> {
        if !self.has_database().await? {
            let database = Fields::default().with(1, self.database.as_str());
            unless(
                1,
                self.call("create_database", Fields::default().with(1, database))
                    .await,
            )?;
        }
        unless(
            1,
            self.call("create_table", Fields::default().with(1, table))
                .await,
        )
        .map(drop)
    }

    /// The table's partitions take its new columns too.
    pub async fn alter_table(&mut self, name: &str, table: Fields) -> Result<()> {
        self.call(
            "alter_table_with_cascade",
            self.naming(name).with(3, table).with(4, true),
        )
        .await
        .map(drop)
    }

    /// They are spelled as their directories are.
    pub async fn partition_names(&mut self, table: &str) -> Result<HashSet<String>> {
        let answer = self
            .call("get_partition_names", self.naming(table).with(3, -1_i16))
            .await?;
        Ok(answer
            .list(0)
            .iter()
            .map(|name| name.text().to_owned())
            .collect())
    }

    /// Adds those that are missing.
    pub async fn add_partitions(&mut self, table: &str, partitions: Vec<Fields>) -> Result<()> {
        let request = self
            .naming(table)
            .with(3, Value::structs(partitions))
            .with(4, true)
            .with(5, false);
        self.call("add_partitions_req", Fields::default().with(1, request))
            .await
            .map(drop)
    }

    fn naming(&self, table: &str) -> Fields {
        Fields::default()
            .with(1, self.database.as_str())
            .with(2, table)
    }

    async fn call(&mut self, method: &'static str, arguments: Fields) -> Result<Fields> {
        let exchange = self.connection.call(method, arguments);
        let answer = timeout(CALL_TIMEOUT, exchange)
            .await
            .context(NOT_ANSWERING)
            .flatten()
            .context(method)?;
        match answer.0.iter().find(|(id, _)| **id != 0) {
            Some((&exception, cause)) => {
                let message = cause
                    .fields()
                    .text(1)
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .to_owned();
                Err(Refused {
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
fn unless(exception: i16, answer: Result<Fields>) -> Result<Option<Fields>> {
    match answer {
        Err(error)
            if error
                .downcast_ref::<Refused>()
                .is_some_and(|refused| refused.exception == exception) =>
        {
            Ok(None)
        }
        answer => answer.map(Some),
    }
}

impl TryFrom<String> for MetastoreAddress {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let address = |text: &str| match url::Url::parse(text.trim()) {
            Ok(url) if url.scheme() == "thrift" && url.has_host() => Ok((
                url.host_str().unwrap_or_default().to_owned(),
                url.port().unwrap_or(DEFAULT_PORT),
            )),
            _ => bail!("write the metastore's address like `thrift://host:9083`"),
        };
        text.split(',')
            .map(address)
            .collect::<Result<_>>()
            .map(Self)
    }
}

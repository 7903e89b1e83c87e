//! The arguments that the batch commands share, and the lake and stream that they name.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::runtime::Handle;

use crate::config::Config;
use crate::error::{ErrorKind, OrKind};
use crate::lake::Lake;
use crate::normalize::InputKind;
use crate::pipeline::LakeDestination;
use crate::pipeline::convert::Setup;
use crate::source::http::Address;
use crate::source::registry::Registry;
use crate::{config, lake};

// Says which table the rows are for, and how they are normalized.
#[derive(Debug, clap::Args)]
pub(crate) struct StreamArgs {
    /// Commit the rows to this lake: a directory or an hdfs:// URL
    #[arg(long, value_name = "URL", requires = "table")]
    pub lake: Option<String>,
    /// The table that the rows are for
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// Borrow the keys of the table's stream, and how to reach the servers, from this settings file
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Set a stream key, such as columns.total.type=decimal(12,2)
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
    /// The schema registry, for framed Avro and for `schema` subjects
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
}

impl StreamArgs {
    pub(crate) fn config(&self) -> anyhow::Result<Option<Config>> {
        self.config.as_deref().map(Config::load).transpose()
    }

    pub(crate) fn setup(
        &self,
        config: Option<&Config>,
        input: Option<InputKind>,
        runtime: &Handle,
    ) -> anyhow::Result<Setup> {
        let stream = config::stream(config, self.table.as_deref(), input, &self.sets)?;
        let registry = match (
            &self.registry,
            config.and_then(|config| config.registry.as_ref()),
        ) {
            (Some(url), _) => {
                let address = Address::try_from(url.clone())
                    .map_err(|why| ErrorKind::Usage.because(format!("--registry: {why}")))?;
                Some(Registry::new(&address.into())?)
            }
            (None, settings) => settings.map(Registry::new).transpose()?,
        };
        Setup::new(stream, registry.map(Arc::new), runtime)
    }

    /// The lake to commit to, if the arguments name one and a table.
    pub(crate) fn lake(&self, config: Option<&Config>) -> anyhow::Result<Option<Lake>> {
        if self.table.is_some() {
            open_lake(self.lake.as_deref(), config)
        } else {
            Ok(None)
        }
    }
}

/// Opens the lake at `url`, or else the one in the settings. Either way, the settings say how to reach it.
pub(crate) fn open_lake(
    url: Option<&str>,
    config: Option<&Config>,
) -> anyhow::Result<Option<Lake>> {
    let configured = config.and_then(|config| config.lake().ok()).cloned();
    let settings = match (url, configured) {
        (Some(url), Some(settings)) => Some(lake::Settings {
            url: url.to_owned(),
            ..settings
        }),
        (Some(url), None) => Some(lake::Settings::new(url)),
        (None, settings) => settings,
    };
    settings
        .as_ref()
        .map(Lake::open)
        .transpose()
        .or_kind(ErrorKind::Settings)
}

/// Pairs `lake` with the settings' metastore, if the settings are for this very lake.
pub(crate) fn destination(config: Option<&Config>, lake: Lake) -> LakeDestination {
    let is_its_lake = |config: &&Config| {
        config
            .lake()
            .and_then(Lake::open)
            .is_ok_and(|own| own.root().url() == lake.root().url())
    };
    let hive = config
        .filter(is_its_lake)
        .and_then(|config| config.hive.clone());
    LakeDestination::new(lake, hive)
}

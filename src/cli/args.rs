//! Arguments that several commands share.

use std::path::PathBuf;

use crate::config::Config;

#[derive(Debug, clap::Args)]
pub struct ConfigFile {
    /// The settings file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
}

impl ConfigFile {
    pub fn load(&self) -> anyhow::Result<Config> {
        Config::load(&self.config)
    }
}

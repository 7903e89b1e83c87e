//! The options for logs, which every command takes.

use tracing::level_filters::LevelFilter;

use crate::telemetry::logs::LogFormat;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Logs")]
#[group(id = "logs")]
pub(crate) struct Args {
    /// How to write logs, which go to stderr
    #[arg(
        long,
        global = true,
        value_enum,
        default_value = "text",
        value_name = "FORMAT"
    )]
    pub log_format: LogFormat,
    /// The least severe level to log: error, warn, info or debug
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL")]
    pub log_level: LevelFilter,
}

impl clap::ValueEnum for LogFormat {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Text, Self::Json]
    }

    fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
        Some(match self {
            Self::Text => "text".into(),
            Self::Json => "json".into(),
        })
    }
}

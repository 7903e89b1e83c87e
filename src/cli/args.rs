//! Arguments that several commands share, and the prompt for a confirmation.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantArray;

use crate::config::Config;

// The `--config` option of a command that cannot do without it.
#[derive(Debug, clap::Args)]
pub(crate) struct ConfigFile {
    /// The settings file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
}

impl ConfigFile {
    pub(crate) fn load(&self) -> anyhow::Result<Config> {
        Config::load(&self.config)
    }
}

// The `--topic` option, which narrows a command to some topics.
#[derive(Debug, clap::Args)]
pub(crate) struct TopicArgs {
    /// Only this topic; may be given several times
    #[arg(long = "topic", value_name = "NAME")]
    pub names: Vec<String>,
}

/// Parses an enum by the names of its variants, and gives those names to `--help` and to completions.
pub(crate) fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + Into<&'static str> + Copy + Send + Sync,
{
    let name_of = |variant: &T| -> &'static str { (*variant).into() };
    PossibleValuesParser::new(T::VARIANTS.iter().map(name_of)).try_map(move |typed| {
        // An argument with `ignore_case` passes its value on as it was typed.
        let is_typed = |variant: &&T| name_of(variant).eq_ignore_ascii_case(&typed);
        T::VARIANTS
            .iter()
            .find(is_typed)
            .copied()
            .ok_or("unknown value")
    })
}

/// Asks whether to go on. Without a terminal the answer is no.
pub(crate) fn confirm() -> io::Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(false);
    }
    eprint!("Carry out this plan? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

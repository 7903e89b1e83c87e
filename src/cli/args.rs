//! Arguments that several commands share.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantArray;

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

#[derive(Debug, clap::Args)]
pub struct Topics {
    /// Only this topic; may be given several times
    #[arg(long = "topic", value_name = "NAME")]
    pub names: Vec<String>,
}

/// Parses an enum by the names of its variants, and gives those names to `--help` and to completions.
pub fn one_of<T>() -> impl TypedValueParser<Value = T>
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

/// A date, a time, or how long ago, as epoch milliseconds.
pub fn parse_time(text: &str) -> Result<i64, String> {
    let ago = || {
        let span = text
            .trim_end_matches("ago")
            .trim()
            .parse::<jiff::Span>()
            .ok()?;
        let now = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC);
        Some(
            now.checked_sub(span.abs())
                .ok()?
                .timestamp()
                .as_millisecond(),
        )
    };
    crate::normalize::instant_millis(text, None).or_else(ago).ok_or_else(|| {
        "write a time like 2024-03-01 or 2024-03-01T10:00:00Z (UTC unless it says), or an age like 7d".into()
    })
}

/// As `parse_time`. A truncate in the future would hide every change until then.
pub fn parse_past_time(text: &str) -> Result<i64, String> {
    let time = parse_time(text)?;
    let is_past = time <= jiff::Timestamp::now().as_millisecond();
    if is_past {
        Ok(time)
    } else {
        Err("that time is in the future".into())
    }
}

/// Asks whether to go on. Without a terminal the answer is no.
pub fn confirm() -> io::Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(false);
    }
    eprint!("Carry out this plan? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

//! A setting that is never printed.

use std::fmt;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A password or token, which neither `Debug` nor an error in the settings shows. In the settings it may be written as
/// text, a number or a boolean.
#[derive(Clone)]
pub(crate) struct Secret(String);

impl Secret {
    /// The secret itself. Pass it only to the client that sends it.
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[REDACTED]")
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl<'de> Deserialize<'de> for Secret {
    // Serde's own complaint about a wrong type would quote the value.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => Ok(text.into()),
            toml::Value::Integer(number) => Ok(number.to_string().into()),
            toml::Value::Boolean(flag) => Ok(flag.to_string().into()),
            toml::Value::Table(_) => Err(D::Error::custom(
                "expected text; a key with dots in it needs quotes",
            )),
            other => Err(D::Error::custom(format_args!(
                "expected text, not {}",
                other.type_str()
            ))),
        }
    }
}

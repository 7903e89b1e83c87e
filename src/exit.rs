//! Exit codes, and how an error comes to carry one.

use std::fmt;

/// The failures that a script may want to tell apart. Any other exits with 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Usage = 2,
    /// Some input was rejected, and the rest was written.
    Rejected = 65,
    Unreachable = 69,
    Settings = 78,
}

impl Exit {
    pub fn because(self, message: impl fmt::Display) -> anyhow::Error {
        self.wrap(anyhow::anyhow!("{message}"))
    }

    /// Gives `error` this code, unless it has one already.
    pub fn wrap(self, error: impl Into<anyhow::Error>) -> anyhow::Error {
        let error = error.into();
        if Self::of(&error).is_some() { error } else { Coded { exit: self, error }.into() }
    }

    pub fn of(error: &anyhow::Error) -> Option<Self> {
        error.chain().find_map(|cause| cause.downcast_ref::<Coded>()).map(|coded| coded.exit)
    }
}

pub trait OrExit<T> {
    fn or_exit(self, exit: Exit) -> anyhow::Result<T>;
}

impl<T, E: Into<anyhow::Error>> OrExit<T> for Result<T, E> {
    fn or_exit(self, exit: Exit) -> anyhow::Result<T> {
        self.map_err(|error| exit.wrap(error))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{error:#}")]
struct Coded {
    exit: Exit,
    error: anyhow::Error,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_code_survives_context() {
        let error = Exit::Settings.wrap(Exit::Unreachable.because("no answer").context("reading the schema"));
        assert_eq!(Exit::of(&error), Some(Exit::Unreachable));
        assert_eq!(format!("{error:#}"), "reading the schema: no answer");
    }
}

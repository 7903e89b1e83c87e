//! Works out a table's types from what a source declares or sends.

pub(super) mod adopt;
pub(super) mod derive;
pub(super) mod evolve;

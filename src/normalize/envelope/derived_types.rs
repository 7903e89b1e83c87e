//! A cache of the struct types that envelopes make out of declared ones.
//!
//! Each new struct type costs a new plan, so the same derivation must give the same type each time.

use std::cell::RefCell;

use foldhash::HashMap;

use crate::normalize::source_type::SourceType;

const MAX_TYPES: usize = 4_096;

/// How a struct type is made from others, which are given by their ids.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Derivation {
    /// A row, with the columns that only its Kafka key has.
    WithKeyColumns { row: u64, key: u64 },
    /// A Kafka key of MongoDB, with `id` renamed to `_id`.
    MongoDbKey(u64),
    /// A row of YugabyteDB, with each cell replaced by its value.
    WithoutCells(u64),
}

/// The struct types that have been derived so far.
#[derive(Default)]
pub(crate) struct DerivedTypes(RefCell<HashMap<Derivation, SourceType>>);

impl DerivedTypes {
    /// Returns the type for `derivation`, and calls `members` to make it if it is new.
    pub(crate) fn get(
        &self,
        derivation: Derivation,
        members: impl FnOnce() -> Vec<(String, SourceType)>,
    ) -> SourceType {
        let mut types = self.0.borrow_mut();
        if types.len() >= MAX_TYPES {
            types.clear();
        }
        types
            .entry(derivation)
            .or_insert_with(|| SourceType::structure(members()))
            .clone()
    }
}

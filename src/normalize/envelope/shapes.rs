//! Shapes that an envelope makes out of declared ones. They are kept, because each new shape costs a new plan.

use std::cell::RefCell;

use foldhash::HashMap;

use crate::normalize::source_type::{SourceType, StructType};

const MOST: usize = 4_096;

/// How a shape comes from others, which are given by their ids.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Derivation {
    WithKeyColumns { row: u64, key: u64 },
    MongoDbKey(u64),
    WithoutCells(u64),
}

#[derive(Default)]
pub struct DerivedShapes(RefCell<HashMap<Derivation, SourceType>>);

impl DerivedShapes {
    pub fn get(
        &self,
        derivation: Derivation,
        members: impl FnOnce() -> Vec<(String, SourceType)>,
    ) -> SourceType {
        let mut shapes = self.0.borrow_mut();
        if shapes.len() >= MOST {
            shapes.clear();
        }
        shapes
            .entry(derivation)
            .or_insert_with(|| SourceType::Struct(StructType::new(members())))
            .clone()
    }
}

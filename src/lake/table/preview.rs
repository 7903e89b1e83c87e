//! Where a row would go, without writing it.

use super::{Layout, Router, Unroutable, check_name};
use crate::error::{Error, Result};
use crate::normalize::{EncodedRow, Rejection};

impl Layout {
    /// The row's directory, relative to the lake, or why its message would be rejected.
    pub fn directory(&self, row: &EncodedRow<'_>) -> Result<Result<String, Rejection>> {
        check_name(&row.table.name)?;
        let (mut router, mut directory) = (
            Router::new(&self.partition_by, row.table)?,
            row.table.name.clone(),
        );
        match router.route(
            &row.table.schema.record,
            row.bytes,
            row.time,
            &mut directory,
        ) {
            Ok(()) => Ok(Ok(directory)),
            Err(Unroutable::Rejected(rejection)) => Ok(Err(rejection)),
            Err(Unroutable::Corrupt) => Err(Error::bug("a row does not match its table")),
        }
    }
}

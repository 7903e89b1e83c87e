//! The order of a table's rows, which decides what is current. `catalog/current.rs` has the same order in SQL.
//!
//! Rows sort by their stamp, `meta_order`, which never falls within a partition or a file. So there the offset alone
//! decides, and between them the time of sending does.

/// What the meta columns say of a row's place. Any of them is null in a file of the batch layer.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowPlace<'a> {
    /// It is a snapshot row, or the truncate that ends a complete snapshot, which has no offset.
    pub is_of_snapshot: bool,
    /// `meta_order`, in epoch microseconds.
    pub order: Option<i64>,
    /// `meta_time`, in epoch milliseconds.
    pub time: Option<i64>,
    pub position: Option<&'a [u8]>,
    pub topic: Option<&'a [u8]>,
    pub partition: Option<i64>,
    pub offset: Option<i64>,
    pub row: Option<i64>,
}

impl<'a> RowPlace<'a> {
    /// A row of release 0.1.0 has no `meta_order`, and gets the one that its `meta_time` would give it. Those of a
    /// snapshot lose a tie, as an extract's do.
    fn stamp(&self) -> Option<i64> {
        self.order.or_else(|| {
            Some(
                self.time?
                    .saturating_mul(1_000)
                    .saturating_sub(self.is_of_snapshot.into()),
            )
        })
    }

    /// A later row has a greater rank. The partition and the topic only make the order total.
    pub fn rank(&self) -> impl Ord + use<'a> {
        (
            self.stamp(),
            self.offset,
            self.row,
            self.partition,
            self.topic,
        )
    }

    /// Only a table's last truncate counts. Truncates have no key, so Kafka spreads them over partitions.
    pub fn truncate_rank(&self) -> impl Ord + use<'a> {
        (self.stamp(), self.position, self.offset, self.row)
    }

    pub fn is_retired_by(&self, truncate: &Self) -> bool {
        if self.stamp() != truncate.stamp() {
            return self.stamp() < truncate.stamp();
        }
        if (self.topic, self.partition) == (truncate.topic, truncate.partition) {
            return (self.offset, self.row) < (truncate.offset, truncate.row);
        }
        match self.position.zip(truncate.position) {
            Some((own, other)) => own < other,
            None => self.time < truncate.time,
        }
    }
}

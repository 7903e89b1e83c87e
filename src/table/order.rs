//! The order of a table's rows, which decides what is current. `catalog` has the same order in SQL.
//!
//! Rows sort by their *stamp*, the column `meta_order`: the highest time of sending in their partition or file so far.
//! A stamp never falls within a partition or a file, so there the offset alone decides. Between partitions and files
//! the time of sending decides.

/// The meta columns that give a row its place in the order. Any of them is null in a file of the batch layer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RowPlace<'a> {
    /// Whether the row is from a snapshot, or is the truncate that ends a complete one, which has no offset.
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
    /// The row's stamp. A row of release 0.1.0 has no `meta_order`, so its `meta_time` stands in. For a snapshot's row
    /// that is one microsecond less, so that it loses a tie as an extract's row does.
    fn stamp(&self) -> Option<i64> {
        self.order.or_else(|| {
            Some(
                self.time?
                    .saturating_mul(1_000)
                    .saturating_sub(self.is_of_snapshot.into()),
            )
        })
    }

    /// The value to sort rows by: a later row has a greater one. The partition and the topic only make the order total.
    pub(crate) fn rank(&self) -> impl Ord + use<'a> {
        (
            self.stamp(),
            self.offset,
            self.row,
            self.partition,
            self.topic,
        )
    }

    /// The value to sort truncates by, since only a table's last truncate counts. Truncates have no key, so Kafka
    /// spreads them over partitions, and the source's position says more than the offset.
    pub(crate) fn truncate_rank(&self) -> impl Ord + use<'a> {
        (self.stamp(), self.position, self.offset, self.row)
    }

    /// Whether `truncate` removes this row. On equal stamps the offset decides within one partition. Between partitions
    /// the source's position decides, or else its time.
    pub(crate) fn is_retired_by(&self, truncate: &Self) -> bool {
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

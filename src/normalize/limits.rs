//! The limits past which a message is refused, so that no input can exhaust memory or the stack.

use std::cell::{Cell, OnceCell};

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

pub use crate::table::limits::{COLUMN_DEPTH, COLUMNS, SCHEMA_TYPES};

/// The size of one message, or of one entity or record of a file.
pub const MESSAGE_BYTES: usize = 64 << 20;
/// Values in one message. It bounds the memory that a message of tiny values takes once read.
pub const VALUES: usize = 4_000_000;
/// The most levels of objects, arrays and elements within a message.
pub const DEPTH: usize = 100;
/// The most digits of a decimal that is kept as text.
pub const DECIMAL_DIGITS: usize = 200_000;
/// The most memory that reading one message, or its rows, may take, however large the message is.
const WORKING_BYTES: usize = 1 << 30;
/// The memory that any message may take, however small it is.
const BASE_BYTES: usize = 64 << 20;
/// Between those two limits, the memory that a message may take for each of its own bytes.
const BYTES_PER_BYTE: usize = 64;
/// The memory that a message may take before it must wait for [`LARGE_MESSAGE`].
const SMALL_BYTES: usize = 8 << 20;

/// Only one message in the process grows past [`SMALL_BYTES`] at a time. Otherwise the worst case would be one whole
/// allowance for each core. The holder only computes, so it cannot keep the others waiting for a service.
static LARGE_MESSAGE: ReentrantMutex<()> = ReentrantMutex::new(());

/// The memory that one message may take. Its size alone does not bound that, since a few bytes can stand for a record
/// of thousands of empty fields.
#[derive(Default)]
pub(super) struct Allowance {
    granted: Cell<usize>,
    names: Cell<usize>,
    large_message: OnceCell<ReentrantMutexGuard<'static, ()>>,
}

impl Allowance {
    pub(crate) const EXCEEDED: &str =
        "the message's rows would take over 64 MiB and over 64 times its size, or over 1 GiB";

    /// Raises the allowance by what this many bytes of input may take.
    #[inline]
    pub(crate) fn grant(&self, input_bytes: usize) {
        self.granted
            .update(|granted| granted.saturating_add(input_bytes.saturating_mul(BYTES_PER_BYTE)));
    }

    /// Counts the names of a nested record's fields. They take no room in Avro, but they do when it is printed as JSON.
    #[inline]
    pub(crate) fn count_names(&self, bytes: usize) {
        self.names.update(|names| names + bytes);
    }

    /// Whether the rows so far, and the scratch memory, are each within the allowance. It waits while another
    /// thread works on a large message, if this one has become large too.
    #[inline]
    pub(crate) fn covers(&self, row_bytes: usize, scratch_bytes: usize) -> bool {
        let bytes = (row_bytes + self.names.get()).max(scratch_bytes);
        bytes <= SMALL_BYTES || self.covers_large(bytes)
    }

    #[cold]
    fn covers_large(&self, bytes: usize) -> bool {
        self.large_message.get_or_init(|| LARGE_MESSAGE.lock());
        bytes <= self.granted.get().clamp(BASE_BYTES, WORKING_BYTES)
    }
}

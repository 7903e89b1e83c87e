//! Makes the threads of a converter hand over their chunks in the order of the input.

use parking_lot::{Condvar, Mutex};

/// Tells which chunk's turn it is. It is a chunk's turn when all the chunks before it have been handed over.
#[derive(Default)]
pub(super) struct ChunkOrder {
    state: Mutex<ChunkOrderState>,
    changed: Condvar,
}

/// How far the handing over has come.
#[derive(Default)]
struct ChunkOrderState {
    /// The number of the chunk whose turn it is.
    chunk: u64,
    is_stopped: bool,
    /// The index of the input that the last chunk was from.
    latest_input: usize,
    /// The `meta_order` of that input's latest row.
    latest_stamp: Option<i64>,
}

/// Stops the run when it is dropped, unless it was disarmed. Whether a thread fails or panics, the others must not wait
/// for its turn to pass.
pub(super) struct StopGuard<'a>(Option<&'a ChunkOrder>);

impl ChunkOrder {
    /// Waits for the turn of the chunk with this `number`. Returns false if the run has stopped.
    pub(crate) fn wait_for_turn(&self, number: u64) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| {
            state.chunk != number && !state.is_stopped
        });
        !state.is_stopped
    }

    /// The `meta_order` of the latest row of `input` that has been handed over.
    pub(crate) fn latest_stamp(&self, input: usize) -> Option<i64> {
        let state = self.state.lock();
        state.latest_stamp.filter(|_| state.latest_input == input)
    }

    /// Gives the turn to the next chunk. The current one was from `input`, whose latest row has `latest_stamp`.
    pub(crate) fn end_turn(&self, input: usize, latest_stamp: Option<i64>) {
        let mut state = self.state.lock();
        state.latest_input = input;
        state.latest_stamp = latest_stamp;
        state.chunk += 1;
        self.changed.notify_all();
    }

    pub(crate) fn stop_guard(&self) -> StopGuard<'_> {
        StopGuard(Some(self))
    }
}

impl StopGuard<'_> {
    pub(crate) fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        if let Some(order) = self.0 {
            order.state.lock().is_stopped = true;
            order.changed.notify_all();
        }
    }
}

//! Hands each batch to the store, and to the summary of the run.

use monitor_core::ids::{BootTime, ProcessId, UnixOffset};
use monitor_core::rows::{Loss, Rows};
use monitor_store::{FrameWriter, Framer, Store, StoreError};
use monitor_wire::cupti::Selection;

use crate::batch::Batch;
use crate::summary::{Summary, Tally};

/// Records a run. It blocks if the disk is far behind, so it belongs on a thread of its own.
pub struct Recorder {
    framer: Framer,
    writer: FrameWriter,
    tally: Option<Tally>,
}

impl Recorder {
    /// A recorder for the records of `selection`. It keeps a summary only if `summarise`.
    pub fn new(
        store: Option<Store>,
        selection: &Selection,
        summarise: bool,
        offset: UnixOffset,
    ) -> Result<Self, StoreError> {
        let framer = Framer::new(selection, offset);
        Ok(Self {
            writer: FrameWriter::new(store, framer.empty_frames())?,
            framer,
            tally: summarise.then(Tally::default),
        })
    }

    /// Has `report` told of each process's device work as soon as it is stored, or the count of its
    /// loss is.
    pub fn on_settled(&mut self, report: impl Fn(ProcessId, u64) + Send + Sync + 'static) {
        self.writer.on_stored(report);
    }

    /// Frames rows, and takes them as [`Self::add_batch`] does.
    #[expect(clippy::needless_pass_by_value, reason = "the released signature")]
    pub fn add(&mut self, rows: Rows) {
        let batch = Batch::new(&mut self.framer, &rows);
        self.add_batch(batch);
    }

    /// Takes a batch, and writes the tables that have a file's worth.
    pub fn add_batch(&mut self, batch: Batch) {
        if let Some(tally) = &mut self.tally {
            tally.add(&batch);
        }
        self.writer.add(batch.frames);
    }

    /// Writes the open calls, the stalls and their processes, ahead of the next flush.
    pub fn flush_waits(&mut self) {
        self.writer.flush_urgent();
    }

    /// The rows that could not be written since the last call.
    pub fn take_losses(&mut self, now: BootTime) -> Vec<Loss> {
        let losses = self.writer.take_losses(now);
        if let Some(tally) = &mut self.tally {
            tally.add_losses(&losses);
        }
        losses
    }

    /// Sends all rows on their way to the disk. `offset` replaces the one in use if the wall clock
    /// has been stepped.
    pub fn flush(&mut self, now: BootTime, offset: UnixOffset) {
        let closed = self.writer.flush(now);
        if let Some(tally) = &mut self.tally {
            tally.add_kernel_stats(&closed);
        }
        self.framer.follow_clock(offset);
        self.writer.set_offset(self.framer.offset());
    }

    /// Writes all rows, the open minutes too, and sums the run up.
    pub fn finish(mut self, now: BootTime) -> Result<Summary, StoreError> {
        let closed = self.writer.finish(now);
        self.take_losses(now);
        let Some(mut tally) = self.tally else {
            return Ok(Summary::default());
        };
        tally.add_kernel_stats(&closed);
        Ok(tally.finish()?)
    }
}

#[cfg(test)]
mod tests;

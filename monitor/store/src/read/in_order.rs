//! Sorts the rows of a scan by time, without holding all of them.

/// Puts the rows of a scan in order of time. It holds only the rows of files that overlap.
pub struct InOrder<T>(Vec<(i64, T)>);

impl<T> Default for InOrder<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> InOrder<T> {
    /// Adds a row. Rows of equal time keep their order.
    #[inline]
    pub fn push(&mut self, time: i64, row: T) {
        self.0.push((time, row));
    }

    /// Removes and returns the rows up to `horizon`, which is included, in order of time.
    pub fn take_until(&mut self, horizon: i64) -> impl Iterator<Item = (i64, T)> {
        self.0.sort_by_key(|(time, _)| *time);
        let ready = self.0.partition_point(|(time, _)| *time <= horizon);
        self.0.drain(..ready)
    }
}

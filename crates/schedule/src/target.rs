//! What scheduling knows of the processor.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// Elements in a vector of the loop IR: 4, 8 or 16. With 64-bit elements, a vector takes two registers.
    pub lanes: i64,
    /// How many vector registers there are.
    pub registers: i64,
    /// Of one core's second-level cache.
    pub cache_bytes: i64,
}

impl Target {
    /// How many bytes a kernel may expect to keep in that cache, beside what it streams through it.
    pub(crate) fn resident_bytes(self) -> i64 {
        self.cache_bytes / 4 * 3
    }

    /// The columns of the usual register tile, whose six rows take three quarters of the registers.
    pub(crate) fn panel(self) -> i64 {
        self.lanes * self.registers / 8
    }

    /// The length, filled up to whole vectors.
    pub(crate) fn padded(self, length: i64) -> i64 {
        (length + self.lanes - 1) / self.lanes * self.lanes
    }
}

//! What scheduling assumes of the processor.

/// Elements in a vector of the loop IR. With 64-bit elements, a vector takes two registers.
pub(crate) const LANES: i64 = 8;
pub(crate) const REGISTERS: i64 = 16;
/// How many bytes a kernel may expect to keep in the second-level cache, beside what it streams through it.
pub(crate) const RESIDENT_BYTES: i64 = 384 * 1024;

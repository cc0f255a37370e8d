//! Math functions expanded into arithmetic and bit primitives.

use primfuse_ir::{DType, Elementwise, Graph};

/// The scalar graph that computes `op`, or `None` if back ends implement it directly.
pub fn expansion(_op: &Elementwise, _operands: &[DType]) -> Option<&'static Graph> {
    None
}

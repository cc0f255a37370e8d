//! The AVX2 emitter: `select` and `avx2` choose instructions, `machine` has them allocated, `encode` writes them.

mod avx2;
mod encode;
mod machine;
mod select;

use primfuse_ir::Result;

use crate::vir::Function;

pub(crate) fn is_available() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

/// Position-independent code for the System V convention, to be placed on a page boundary, and the offset of
/// its entry.
pub(crate) fn emit(function: &Function) -> Result<(Vec<u8>, usize)> {
    let machine = select::select(function);
    encode::encode(&machine, &machine.allocate()?)
}

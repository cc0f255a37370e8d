//! The AVX2 emitter: `select` and `avx2` choose instructions, `machine` has them allocated, `encode` writes them.

mod avx2;
mod encode;
mod machine;
mod select;

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};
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

/// What [`emit`] gave, in Intel's syntax. Addresses count from the first constant.
pub(crate) fn disassemble(bytes: &[u8], entry: usize) -> String {
    let (mut formatter, mut text) = (IntelFormatter::new(), String::new());
    formatter.options_mut().set_space_after_operand_separator(true);
    formatter.options_mut().set_branch_leading_zeros(false);
    for instruction in Decoder::with_ip(64, &bytes[entry..], entry as u64, DecoderOptions::NONE) {
        text += &format!("{:04X}  ", instruction.ip());
        formatter.format(&instruction, &mut text);
        text.push('\n');
    }
    text
}

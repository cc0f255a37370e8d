//! The emitter for AVX2 and AVX-512, which a function's width tells apart.
//!
//! `select` and `vector` choose instructions by their AVX2 names, and `widen` gives those of AVX-512. `avx512` has what
//! is done otherwise there. `encode` writes them.

mod avx512;
mod encode;
mod instruction;
mod select;
mod vector;
mod widen;

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};
use regalloc2::{PReg, PRegSet, RegClass};

pub(crate) use self::encode::Assembler;
pub(crate) use self::instruction::Instruction;
pub(crate) use self::select::State;
use crate::machine::{Machine, int_register};

/// rdi, rsi, rdx and rcx. The System V convention is used on Windows too.
pub(crate) const PARAMETERS: [usize; 4] = [7, 6, 2, 1];
pub(crate) type Entry = extern "sysv64" fn(i64, i64, i64, i64);

/// The allocator's third class holds AVX-512's mask registers.
const MASK: RegClass = RegClass::Vector;

impl Machine {
    fn is_avx512(&self) -> bool {
        self.width == 16
    }

    /// Those that may be allocated, by class.
    pub(crate) fn registers(&self) -> [PRegSet; 3] {
        let (vectors, masks) = if self.is_avx512() { (0..32, 1..8) } else { (0..16, 0..0) };
        [
            // rsp and rbp hold the frame.
            (0..16).filter(|number| !matches!(number, 4 | 5)).map(int_register).collect(),
            vectors.map(|number| PReg::new(number, RegClass::Float)).collect(),
            masks.map(|number| PReg::new(number, MASK)).collect(),
        ]
    }
}

/// The processor keeps its instruction cache coherent.
pub(crate) fn publish(_: &[u8]) {}
pub(crate) fn prepare_to_call(_: &[u8]) {}

/// In Intel's syntax. Addresses count from the first constant.
pub(crate) fn disassemble(bytes: &[u8], entry: usize) -> String {
    let (mut formatter, mut text) = (IntelFormatter::new(), String::new());
    formatter.options_mut().set_space_after_operand_separator(true);
    formatter.options_mut().set_branch_leading_zeros(false);
    formatter.options_mut().set_hex_prefix("0x");
    formatter.options_mut().set_hex_suffix("");
    for instruction in Decoder::with_ip(64, &bytes[entry..], entry as u64, DecoderOptions::NONE) {
        text += &format!("{:04X}  ", instruction.ip());
        formatter.format(&instruction, &mut text);
        text.push('\n');
    }
    text
}

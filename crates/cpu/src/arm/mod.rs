//! The emitter for NEON on 64-bit Arm.
//!
//! `select`, `memory` and `vector` choose instructions, each as a closure that `dynasm` encodes once its registers are
//! known. `encode` has the frame, the moves and the jumps.

#[macro_use]
mod instruction;
mod encode;
mod memory;
mod select;
mod vector;

pub(crate) use dynasmrt::cache_control::{
    prepare_for_execution as prepare_to_call, synchronize_icache as publish,
};
use regalloc2::{PReg, PRegSet, RegClass};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

pub(crate) use self::encode::Assembler;
pub(crate) use self::instruction::Instruction;
pub(crate) use self::select::State;
use crate::machine::{Machine, int_register};

pub(crate) const PARAMETERS: [usize; 4] = [0, 1, 2, 3];
pub(crate) type Entry = extern "C" fn(i64, i64, i64, i64);

impl Machine {
    /// Those that may be allocated, by class.
    pub(crate) fn registers(&self) -> [PRegSet; 3] {
        [
            // x15 points to the constants, x16 and x17 serve within an instruction, and x18 is the platform's.
            (0..15).chain(19..29).map(int_register).collect(),
            (0..32).map(|number| PReg::new(number, RegClass::Float)).collect(),
            PRegSet::empty(),
        ]
    }
}

/// Addresses count from the first constant.
pub(crate) fn disassemble(bytes: &[u8], entry: usize) -> String {
    let line = |(number, word): (usize, &[u8])| {
        let decoded = InstDecoder::default().decode(&mut U8Reader::new(word));
        format!(
            "{:04X}  {}\n",
            entry + 4 * number,
            decoded.map_or_else(|error| error.to_string(), |own| own.to_string())
        )
    };
    bytes[entry..].chunks(4).enumerate().map(line).collect()
}

//! Encodes allocated instructions. The constants come first, then the code.

use dynasmrt::{DynamicLabel, DynasmApi};
use primfuse_ir::{Error, ErrorKind, Result};
use regalloc2::{Allocation, Block, RegClass};

use super::instruction::{Code, Instruction, Unit, move_integer, transfer};
use crate::machine::{Machine, SLOT_BYTES, Test};

const STACK_POINTER: u8 = 31;
const LOOP_ALIGNMENT: usize = 16;
/// The floating-point control register. At 0 it rounds to nearest, keeps denormals, and traps nothing.
const FPCR: u32 = 0x5a20;

pub(crate) struct Assembler {
    code: Code,
    /// By block.
    labels: Vec<DynamicLabel>,
    spill_bytes: usize,
}

fn number(allocation: Allocation) -> u8 {
    allocation.as_reg().expect("a register").hw_enc() as u8
}

impl Assembler {
    pub fn after_constants(machine: &Machine, spill_slots: usize) -> Self {
        let mut code = Code::new(0);
        machine.constants.iter().for_each(|&word| code.push_u32(word));
        let labels = machine.blocks.iter().map(|_| code.new_dynamic_label()).collect();
        Self { code, labels, spill_bytes: (spill_slots * SLOT_BYTES).next_multiple_of(16) }
    }

    pub fn position(&self) -> usize {
        self.code.offset().0
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        self.code
            .finalize()
            .map_err(|error| Error::new(ErrorKind::Internal, format!("cannot encode a jump: {error}")))
    }

    pub fn start_block(&mut self, block: Block, is_loop: bool) {
        while is_loop && !self.position().is_multiple_of(LOOP_ALIGNMENT) {
            arm!(self.code; nop);
        }
        arm!(self.code; =>self.labels[block.index()]);
    }

    pub fn jump(&mut self, test: Option<Test>, target: Block) {
        let label = self.labels[target.index()];
        match test {
            None => arm!(self.code; b =>label),
            Some(Test::Less) => arm!(self.code; b.lt =>label),
            Some(Test::AtLeast) => arm!(self.code; b.ge =>label),
            Some(Test::Equal) => arm!(self.code; b.eq =>label),
            Some(Test::NotEqual) => arm!(self.code; b.ne =>label),
        }
    }

    pub fn prologue(&mut self) {
        const PAGE: usize = 4096;
        let to_constants = -(self.position() as i64);
        arm!(self.code; here: ; adr x15, <here);
        move_integer(&mut self.code, 16, to_constants);
        arm!(self.code; add x15, x15, x16; stp x29, x30, [sp, -16]!; mov x29, sp);
        (19..29).step_by(2).for_each(|first: u8| arm!(self.code; stp X(first), X(first + 1), [sp, -16]!));
        (8..16).step_by(2).for_each(|first: u8| arm!(self.code; stp D(first), D(first + 1), [sp, -16]!));
        // Setting the mode is slow on some cores, and it is nearly always right already.
        arm!(self.code; mrs x16, FPCR; str x16, [sp, -16]!; cbz x16, >set; msr FPCR, xzr; set:);
        // The stack is touched page by page, so that a large frame cannot step over its guard.
        for start in (0..self.spill_bytes).step_by(PAGE / 2) {
            let step = (self.spill_bytes - start).min(PAGE / 2) as u32;
            arm!(self.code; sub sp, sp, step; str xzr, [sp]);
        }
    }

    pub fn epilogue(&mut self) {
        move_integer(&mut self.code, 16, self.spill_bytes as i64);
        arm!(self.code; add sp, sp, x16, UXTX; ldr x16, [sp], 16; cbz x16, >set; msr FPCR, x16; set:);
        (8..16).step_by(2).rev().for_each(|first: u8| arm!(self.code; ldp D(first), D(first + 1), [sp], 16));
        (19..29).step_by(2).rev().for_each(|first: u8| arm!(self.code; ldp X(first), X(first + 1), [sp], 16));
        arm!(self.code; ldp x29, x30, [sp], 16; ret);
    }

    pub fn copy(&mut self, from: Allocation, to: Allocation) {
        let held = from.as_reg().or(to.as_reg()).expect("the allocator moves through a register");
        let (register, is_int) = (held.hw_enc() as u8, held.class() == RegClass::Int);
        match from.as_stack().or(to.as_stack()) {
            Some(slot) => {
                let (unit, offset) =
                    (if is_int { Unit::Int(8) } else { Unit::Vector(16) }, slot.index() * SLOT_BYTES);
                transfer(&mut self.code, to.is_reg(), unit, register, STACK_POINTER, offset as i64);
            }
            None if is_int => arm!(self.code; mov X(number(to)), X(register)),
            None => arm!(self.code; mov V(number(to)).B16, V(register).B16),
        }
    }

    pub fn plain(&mut self, instruction: &Instruction, allocations: &[Allocation]) {
        instruction(&mut self.code, &Vec::from_iter(allocations.iter().copied().map(number)));
    }
}

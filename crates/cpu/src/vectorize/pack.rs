//! The registers that hold one value of a loop body.

use primfuse_ir::{DType, Literal};

use super::Vectorizer;
use crate::vir::{Lane, Op, Reg};

/// Bools are masks. An element of 8 or 16 bits lies in the low bits of its lane, and the rest is arbitrary.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pack {
    pub dtype: DType,
    /// Whether lanes have 64 bits. A mask has the width of what was compared.
    pub wide: bool,
    pub regs: Vec<Reg>,
}

impl Pack {
    pub fn new(dtype: DType, regs: Vec<Reg>) -> Pack {
        Pack { dtype, wide: dtype.bytes() == 8, regs }
    }

    pub fn lane(&self) -> Lane {
        match (self.dtype, self.wide) {
            (DType::F32, _) => Lane::F32,
            (DType::F64, _) => Lane::F64,
            (_, false) => Lane::I32,
            (_, true) => Lane::I64,
        }
    }

    /// The registers for each vector of 32-bit lanes.
    pub fn parts(&self) -> usize {
        1 + usize::from(self.wide)
    }

    pub fn with(&self, regs: Vec<Reg>) -> Pack {
        Pack { regs, ..*self }
    }

    pub fn retyped(self, dtype: DType) -> Pack {
        Pack { dtype, ..self }
    }
}

pub(super) fn registers(packs: &[Pack]) -> Vec<Reg> {
    packs.iter().flat_map(|pack| pack.regs.iter().copied()).collect()
}

/// The reverse of `registers`.
pub(super) fn regroup(like: &[Pack], registers: &[Reg]) -> Vec<Pack> {
    let mut registers = registers.iter().copied();
    like.iter().map(|pack| pack.with(registers.by_ref().take(pack.regs.len()).collect())).collect()
}

impl Vectorizer<'_> {
    pub(super) fn repeat(&self, dtype: DType, reg: Reg) -> Pack {
        Pack::new(dtype, vec![reg; self.step.vectors * if dtype.bytes() == 8 { 2 } else { 1 }])
    }

    pub(super) fn constant(&mut self, literal: Literal) -> Pack {
        let bits = match literal.dtype() {
            DType::Bool => literal.bits().wrapping_neg(),
            dtype if dtype.is_int() => literal.to_i64() as u64,
            _ => literal.bits(),
        };
        let reg = self.b.splat(bits, literal.dtype().bytes() == 8);
        self.repeat(literal.dtype(), reg)
    }

    /// The bits in every lane, with the shape and dtype of another value.
    pub(super) fn bits_like(&mut self, other: &Pack, bits: u64) -> Pack {
        other.with(vec![self.b.splat(bits, other.wide); other.regs.len()])
    }

    pub(super) fn is_uniform(&self, pack: &Pack) -> bool {
        pack.regs.iter().all(|&reg| reg == pack.regs[0]) && self.b.is_uniform(pack.regs[0], pack.wide)
    }

    /// Applies the operation register by register. The result is like the last operand.
    pub(super) fn each(&mut self, op: Op, operands: &[&Pack]) -> Pack {
        let like = operands[operands.len() - 1];
        let apply = |n: usize| self.b.pure(op, &operands.iter().map(|pack| pack.regs[n]).collect::<Vec<_>>());
        like.with((0..like.regs.len()).map(apply).collect())
    }

    /// The operation and operands that gave each register, if the operation is the same for all.
    pub(super) fn definition(&self, pack: &Pack) -> Option<(Op, [Pack; 3])> {
        let definitions: Vec<_> =
            pack.regs.iter().map(|&reg| self.b.definition(reg)).collect::<Option<_>>()?;
        let op = definitions[0].0;
        let operand = |n: usize| pack.with(definitions.iter().map(|(_, operands)| operands[n]).collect());
        definitions.iter().all(|&(other, _)| other == op).then(|| (op, std::array::from_fn(operand)))
    }

    /// The bits in each lane, if the value is a constant.
    pub(super) fn as_splat(&self, pack: &Pack) -> Option<u64> {
        self.b.as_splat(pack.regs[0], pack.wide).filter(|_| pack.regs.iter().all(|&reg| reg == pack.regs[0]))
    }
}

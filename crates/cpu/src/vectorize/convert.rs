//! Conversions between dtypes, and between lane widths.

use primfuse_ir::{Comparison, DType, Elementwise, Literal};

use super::Vectorizer;
use super::pack::Pack;
use crate::vir::{Access, Format, Lane, LaneOp, Op, Reg};

impl Vectorizer<'_> {
    pub(super) fn convert(&mut self, x: &Pack, to: DType) -> Pack {
        use DType::*;
        if x.dtype == to {
            return x.clone();
        }
        if let Some(bits) = self.as_splat(x) {
            return self.constant(Literal::from_bits(x.dtype, bits).convert(to));
        }
        let through = |this: &mut Self, step: DType| {
            let halfway = this.convert(x, step);
            this.convert(&halfway, to)
        };
        match (x.dtype, to) {
            (BF16, F32) => Pack::new(to, x.regs.iter().map(|&reg| self.raise_half(reg)).collect()),
            (F16, F32) => self.widen_float16(x),
            (F32, F16) => self.each(Op::FloatToHalf, &[x]).retyped(to),
            (Bool, _) => {
                let one = self.constant(Literal::from_i64(to, 1));
                let zero = self.bits_like(&one, 0);
                self.select(x, &one, &zero)
            }
            (F16 | BF16, _) => through(self, F32),
            (from, F16 | BF16) if from != F32 => through(self, F32),
            (_, Bool) => {
                let zero = self.bits_like(x, 0);
                self.compare(Comparison::NotEqual, x, &zero)
            }
            (from, _) => {
                if let Some(expansion) = primfuse_math::expansion(&Elementwise::Convert(to), &[from]) {
                    return self.call(expansion, &[x]).remove(0);
                }
                let x = if to.is_int() && to.bytes() <= x.dtype.bytes() { x.clone() } else { self.extend(x) };
                self.change_lanes(&x, Pack::new(to, Vec::new()).lane()).retyped(to)
            }
        }
    }

    /// `x`, if the register is `x >> 16`.
    pub(super) fn lowered_half(&self, reg: Reg) -> Option<Reg> {
        let (op, [x, count, _]) = self.b.definition(reg)?;
        (op == Op::Lanes(LaneOp::ShiftRightLogical, Lane::I32) && self.b.as_splat(count, false) == Some(16))
            .then_some(x)
    }

    /// Moves the low 16 bits of each lane up.
    pub(super) fn raise_half(&mut self, reg: Reg) -> Reg {
        let (op, x, bits) = match self.lowered_half(reg) {
            Some(x) => (LaneOp::And, x, 0xffff_0000),
            None => (LaneOp::ShiftLeft, reg, 16),
        };
        let bits = self.b.splat(bits, false);
        self.b.lanes(op, Lane::I32, &[x, bits])
    }

    fn widen_float16(&mut self, x: &Pack) -> Pack {
        let widen = |&reg| match self.b.definition(reg) {
            Some((
                Op::Load(access @ Access { format: Format::Narrow { bytes: 2, .. }, .. }),
                [base, index, _],
            )) => self.b.pure(Op::Load(Access { format: Format::Half, ..access }), &[base, index]),
            _ => self.b.pure(Op::HalfToFloat, &[reg]),
        };
        Pack::new(DType::F32, x.regs.iter().map(widen).collect())
    }

    /// The dtype is left for the caller to set.
    fn change_lanes(&mut self, x: &Pack, to: Lane) -> Pack {
        let from = x.lane();
        let regs = match (from.is_wide(), to.is_wide()) {
            _ if from == to => x.regs.clone(),
            (false, true) => {
                let halves = x.regs.iter().flat_map(|&reg| [(reg, false), (reg, true)]);
                let widen = |(reg, high): (_, bool)| {
                    self.b.pure(Op::Widen { from, to, high: high && !self.b.is_uniform(reg, false) }, &[reg])
                };
                halves.map(widen).collect()
            }
            (true, false) => {
                x.regs.chunks(2).map(|pair| self.b.pure(Op::Narrow { from, to }, pair)).collect()
            }
            _ => self.each(Op::Convert { to }, &[x]).regs,
        };
        Pack { dtype: x.dtype, wide: to.is_wide(), regs }
    }

    pub(super) fn mask_of_width(&mut self, mask: &Pack, wide: bool) -> Pack {
        match self.as_splat(mask) {
            Some(bits) if mask.wide != wide => {
                let count = if wide { mask.regs.len() * 2 } else { mask.regs.len() / 2 };
                Pack {
                    dtype: DType::Bool,
                    wide,
                    regs: vec![self.b.splat(0u64.wrapping_sub(bits & 1), wide); count],
                }
            }
            _ => self
                .change_lanes(&mask.clone().retyped(DType::Bool), if wide { Lane::I64 } else { Lane::I32 }),
        }
    }

    /// Makes two masks of different widths narrow. Other values of one dtype always agree.
    pub(super) fn same_width(&mut self, a: &Pack, b: &Pack) -> (Pack, Pack) {
        if a.wide == b.wide {
            (a.clone(), b.clone())
        } else {
            (self.mask_of_width(a, false), self.mask_of_width(b, false))
        }
    }

    /// Makes the whole lane equal to an integer of 8 or 16 bits.
    pub(super) fn extend(&mut self, x: &Pack) -> Pack {
        if !x.dtype.is_int() || x.dtype.bytes() >= 4 {
            return x.clone();
        }
        if let Some(bits) = self.as_splat(x) {
            return self.constant(Literal::from_bits(x.dtype, bits));
        }
        let extending = Format::Narrow { bytes: x.dtype.bytes() as u8, signed: x.dtype != DType::U8 };
        let is_extended = |&reg| matches!(self.b.definition(reg), Some((Op::Load(access), _)) if access.format == extending);
        if x.regs.iter().all(is_extended) {
            x.clone()
        } else if x.dtype == DType::U8 {
            self.with_bits(LaneOp::And, x, 0xff)
        } else {
            let spare = u64::from(32 - x.dtype.bits());
            let raised = self.with_bits(LaneOp::ShiftLeft, x, spare);
            self.with_bits(LaneOp::ShiftRight, &raised, spare)
        }
    }
}

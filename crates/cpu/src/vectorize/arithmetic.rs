//! The elementwise primitives that need no expansion.

use primfuse_ir::{Binary, Comparison, DType, Elementwise, Literal, Unary};

use super::Vectorizer;
use super::pack::Pack;
use crate::vir::{Lane, LaneOp, Op};

fn sign_bit(pack: &Pack) -> u64 {
    if pack.wide { 1 << 63 } else { 1 << 31 }
}

fn all_ones(pack: &Pack) -> u64 {
    if pack.wide { u64::MAX } else { u32::MAX.into() }
}

impl Vectorizer<'_> {
    pub(super) fn apply(&mut self, op: &Elementwise, operands: &[&Pack]) -> Vec<Pack> {
        if let (&Elementwise::Convert(to), [x]) = (op, operands) {
            return vec![self.convert(x, to)];
        }
        if let Elementwise::Formula(formula) = op {
            let active = self.active_mask(false);
            return self.call_in_lanes(formula.graph(), operands, active);
        }
        let dtypes: Vec<DType> = operands.iter().map(|pack| pack.dtype).collect();
        if let Some(expansion) = primfuse_math::expansion(op, &dtypes) {
            return self.call(expansion, operands);
        }
        vec![match (op, operands) {
            (&Elementwise::Unary(op), [x]) => self.unary(op, x),
            (&Elementwise::Binary(op), [a, b]) => self.binary(op, a, b),
            (Elementwise::Fma, [a, b, c]) => self.fma(a, b, c),
            (&Elementwise::Compare(op), [a, b]) => self.compare(op, a, b),
            (Elementwise::Select, [mask, a, b]) => self.select(mask, a, b),
            (&Elementwise::Bitcast(to), [x]) => Pack::clone(x).retyped(to),
            (Elementwise::Lookup(table), [index]) => self.lookup(table, index),
            _ => unreachable!("{op:?} of {dtypes:?} has an expansion"),
        }]
    }

    pub(super) fn lanes(&mut self, op: LaneOp, operands: &[&Pack]) -> Pack {
        self.each(Op::Lanes(op, operands[operands.len() - 1].lane()), operands)
    }

    pub(super) fn with_bits(&mut self, op: LaneOp, x: &Pack, bits: u64) -> Pack {
        let bits = self.bits_like(x, bits);
        self.lanes(op, &[x, &bits])
    }

    /// `y`, if `x` is `y ^ bits`.
    fn flipped(&self, x: &Pack, bits: u64) -> Option<Pack> {
        let (op, [y, other, _]) = self.definition(x)?;
        (op == Op::Lanes(LaneOp::Xor, x.lane()) && self.as_splat(&other) == Some(bits)).then_some(y)
    }

    pub(super) fn not(&mut self, x: &Pack) -> Pack {
        self.flipped(x, all_ones(x)).unwrap_or_else(|| self.with_bits(LaneOp::Xor, x, all_ones(x)))
    }

    fn unary(&mut self, op: Unary, x: &Pack) -> Pack {
        let float = x.dtype.is_float();
        match op {
            Unary::Not => self.not(x),
            Unary::Neg if float => self.with_bits(LaneOp::Xor, x, sign_bit(x)),
            Unary::Abs if float => self.with_bits(LaneOp::And, x, !sign_bit(x)),
            Unary::Neg => {
                let zero = self.bits_like(x, 0);
                self.lanes(LaneOp::Sub, &[&zero, x])
            }
            Unary::Abs => {
                let x = self.extend(x);
                let negated = self.unary(Unary::Neg, &x);
                self.extreme(LaneOp::Max, &x, &negated)
            }
            Unary::Sqrt => self.lanes(LaneOp::Sqrt, &[x]),
            Unary::Floor => self.lanes(LaneOp::Floor, &[x]),
            Unary::Ceil => self.lanes(LaneOp::Ceil, &[x]),
            Unary::Trunc => self.lanes(LaneOp::Trunc, &[x]),
            Unary::Round => self.lanes(LaneOp::Round, &[x]),
            _ => unreachable!("{op:?} has an expansion"),
        }
    }

    pub(super) fn binary(&mut self, op: Binary, a: &Pack, b: &Pack) -> Pack {
        let (a, b) = match op {
            Binary::Min | Binary::Max | Binary::ShiftRight => (self.extend(a), self.extend(b)),
            Binary::ShiftLeft => (a.clone(), self.extend(b)),
            _ => self.same_width(a, b),
        };
        let op = match op {
            Binary::Min => return self.extreme(LaneOp::Min, &a, &b),
            Binary::Max => return self.extreme(LaneOp::Max, &a, &b),
            Binary::Add => LaneOp::Add,
            Binary::Sub => LaneOp::Sub,
            Binary::Mul => LaneOp::Mul,
            Binary::Div => LaneOp::Div,
            Binary::And => LaneOp::And,
            Binary::Or => LaneOp::Or,
            Binary::Xor => LaneOp::Xor,
            Binary::ShiftLeft => LaneOp::ShiftLeft,
            Binary::ShiftRight => LaneOp::ShiftRight,
            Binary::ShiftRightLogical => LaneOp::ShiftRightLogical,
            Binary::MulHigh => LaneOp::MulHigh,
            Binary::Rem | Binary::Pow | Binary::Zeta => unreachable!("{op:?} has an expansion"),
        };
        self.lanes(op, &[&a, &b])
    }

    fn extreme(&mut self, op: LaneOp, a: &Pack, b: &Pack) -> Pack {
        if a.lane() == Lane::I64 {
            let first_wins = self.lanes(LaneOp::Less, &if op == LaneOp::Min { [a, b] } else { [b, a] });
            return self.lanes(LaneOp::Select, &[&first_wins, a, b]);
        }
        // The instruction gives its second operand if either is NaN, or if they are equal.
        let number =
            |pack: &Pack| self.as_splat(pack).map(|bits| Literal::from_bits(pack.dtype, bits).to_f64());
        if !a.dtype.is_float() || number(a).is_some_and(|a| !a.is_nan()) {
            return self.lanes(op, &[a, b]);
        }
        if number(b).is_some_and(|b| !b.is_nan() && b != 0.0) {
            return self.lanes(op, &[b, a]);
        }
        let (extreme, is_nan) = (self.lanes(op, &[a, b]), self.lanes(LaneOp::NotEqual, &[a, a]));
        self.lanes(LaneOp::Or, &[&is_nan, &extreme])
    }

    pub(super) fn fma(&mut self, a: &Pack, b: &Pack, c: &Pack) -> Pack {
        let [(a, a_negated), (b, b_negated), (c, negate_addend)] =
            [a, b, c].map(|x| self.flipped(x, sign_bit(x)).map_or((x.clone(), false), |plain| (plain, true)));
        self.lanes(LaneOp::Fma { negate_product: a_negated != b_negated, negate_addend }, &[&a, &b, &c])
    }

    pub(super) fn compare(&mut self, op: Comparison, a: &Pack, b: &Pack) -> Pack {
        let (a, b) = if a.dtype == DType::Bool {
            // True is all ones, and so less than false.
            self.same_width(b, a)
        } else {
            (self.extend(a), self.extend(b))
        };
        let (op, operands, inverted) = match (op, a.dtype.is_float()) {
            (Comparison::Equal, _) => (LaneOp::Equal, [&a, &b], false),
            (Comparison::Less, _) => (LaneOp::Less, [&a, &b], false),
            (Comparison::NotEqual, true) => (LaneOp::NotEqual, [&a, &b], false),
            (Comparison::LessEqual, true) => (LaneOp::LessEqual, [&a, &b], false),
            (Comparison::NotEqual, false) => (LaneOp::Equal, [&a, &b], true),
            (Comparison::LessEqual, false) => (LaneOp::Less, [&b, &a], true),
        };
        let mask = self.lanes(op, &operands).retyped(DType::Bool);
        if inverted { self.not(&mask) } else { mask }
    }

    pub(super) fn select(&mut self, mask: &Pack, a: &Pack, b: &Pack) -> Pack {
        if let Some(opposite) = self.flipped(mask, all_ones(mask)) {
            return self.select(&opposite, b, a);
        }
        let (a, b) = self.same_width(a, b);
        if let Some((Op::Lanes(LaneOp::Less, lane), [less, greater, _])) = self.definition(mask)
            && lane == a.lane()
            && lane != Lane::I64
        {
            if (&less.regs, &greater.regs) == (&a.regs, &b.regs) {
                return self.lanes(LaneOp::Min, &[&a, &b]);
            } else if (&greater.regs, &less.regs) == (&a.regs, &b.regs) {
                return self.lanes(LaneOp::Max, &[&a, &b]);
            }
        }
        let mask = self.mask_of_width(mask, a.wide);
        match (self.as_splat(&a), self.as_splat(&b)) {
            (_, Some(0)) => self.lanes(LaneOp::And, &[&mask, &a]),
            (Some(0), _) => self.lanes(LaneOp::AndNot, &[&mask, &b]),
            _ => self.lanes(LaneOp::Select, &[&mask, &a, &b]),
        }
    }

    fn lookup(&mut self, table: &[Literal], index: &Pack) -> Pack {
        let dtype = table[0].dtype();
        let mut words = |shift: u32| {
            self.lookup_words(
                &table.iter().map(|entry| (entry.bits() >> shift) as u32).collect::<Vec<_>>(),
                index,
            )
        };
        let low = words(0);
        if dtype.bytes() == 4 {
            return low.retyped(dtype);
        }
        let high = words(32);
        let (low, high) = (self.convert(&low, DType::I64), self.convert(&high, DType::I64));
        let high = self.with_bits(LaneOp::ShiftLeft, &high, 32);
        let joined =
            low.regs.iter().zip(high.regs).map(|(&low, high)| self.b.blend(low, high, |word| word % 2 == 1));
        Pack::new(dtype, joined.collect())
    }

    fn lookup_words(&mut self, table: &[u32], index: &Pack) -> Pack {
        if table.len() <= self.width {
            let table = self.b.vector(|lane| table[lane % table.len()]);
            return self.each(Op::Permute, &[index, &index.with(vec![table; index.regs.len()])]);
        }
        let (low, high) = table.split_at(table.len() / 2);
        let bit = self.with_bits(LaneOp::And, index, low.len() as u64);
        let is_low = self.with_bits(LaneOp::Equal, &bit, 0);
        let (low, high) = (self.lookup_words(low, index), self.lookup_words(high, index));
        self.lanes(LaneOp::Select, &[&is_low, &low, &high])
    }
}

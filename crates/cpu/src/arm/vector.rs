//! Selects vector instructions.

use regalloc2::VReg;

use crate::machine::Selector;
use crate::vir::{Lane, LaneOp, Op, Reg, Source, splat};

/// The numbers of the bytes in a vector's first word.
const FIRST_BYTES: u32 = 0x0302_0100;
/// Times a word's number, this is how far on its bytes are.
const WORD_STEP: u32 = 0x0404_0404;

impl Selector<'_> {
    fn splat(&mut self, bits: u64, wide: bool) -> VReg {
        self.constant(splat(bits, wide))
    }

    /// It overwrites the mask.
    fn choose(&mut self, mask: VReg, ones: VReg, zeros: VReg) -> VReg {
        compute!(self, d over mask, a = ones, b = zeros; bsl V(d).B16, V(a).B16, V(b).B16)
    }

    fn all<const N: usize>(&mut self, operands: &[Reg]) -> [VReg; N] {
        std::array::from_fn(|number| self.register(operands[number]))
    }

    pub(super) fn vector_op(&mut self, op: Op, operands: &[Reg]) -> VReg {
        match op {
            Op::Lanes(op, lane) => return self.lane_op(op, lane, operands),
            Op::Permute => return self.permute(operands[0], operands[1]),
            _ => {}
        }
        let a = self.register(operands[0]);
        let b = operands.get(1).map_or(a, |&second| self.register(second));
        match op {
            Op::Convert { to: Lane::F32 } => lanewise!(self, false, scvtf a),
            Op::Convert { .. } => self.truncated(a, false),
            Op::Widen { from: Lane::F32, high: false, .. } => {
                compute!(self, d: Float, a = a; fcvtl V(d).D2, V(a).S2)
            }
            Op::Widen { from: Lane::F32, .. } => compute!(self, d: Float, a = a; fcvtl2 V(d).D2, V(a).S4),
            Op::Widen { to, high, .. } => {
                let wide = match high {
                    true => compute!(self, d: Float, a = a; sxtl2 V(d).D2, V(a).S4),
                    false => compute!(self, d: Float, a = a; sxtl V(d).D2, V(a).S2),
                };
                if to == Lane::F64 { lanewise!(self, true, scvtf wide) } else { wide }
            }
            Op::Narrow { to: Lane::F32, .. } => {
                let low = compute!(self, d: Float, a = a; fcvtn V(d).S2, V(a).D2);
                compute!(self, d over low, b = b; fcvtn2 V(d).S4, V(b).D2)
            }
            Op::Narrow { from, .. } => {
                let [a, b] =
                    [a, b].map(|part| if from == Lane::F64 { self.truncated(part, true) } else { part });
                lanewise!(self, false, uzp1 a, b)
            }
            Op::HalfToFloat => compute!(self, d: Float, a = a; xtn V(d).H4, V(a).S4; fcvtl V(d).S4, V(d).H4),
            Op::FloatToHalf => compute!(self, d: Float, a = self.packed_halves(a); uxtl V(d).S4, V(a).H4),
            Op::Swap { bytes: 4 } => compute!(self, d: Float, a = a; rev64 V(d).S4, V(a).S4),
            Op::Swap { .. } => compute!(self, d: Float, a = a; ext V(d).B16, V(a).B16, V(a).B16, 8),
            Op::Interleave { wide, high: false } => lanewise!(self, wide, zip1 a, b),
            Op::Interleave { wide, .. } => lanewise!(self, wide, zip2 a, b),
            Op::Blend { lanes } if lanes.is_power_of_two() => {
                compute!(self, d over a, b = b; ins V(d).S[lanes.ilog2()], V(b).S[lanes.ilog2()])
            }
            Op::Blend { lanes } => {
                let mask = self.constant(std::array::from_fn(|word| {
                    0u32.wrapping_sub((lanes >> (word % 4) & 1).into())
                }));
                self.choose(mask, b, a)
            }
            Op::JoinHalves => {
                let lows = self.splat(0xffff, false);
                self.choose(lows, a, b)
            }
            Op::Halve { bytes: 1 } => {
                compute!(self, d: Float, a = a, b = b; uzp1 V(d).B16, V(a).B16, V(b).B16)
            }
            Op::Halve { .. } => compute!(self, d: Float, a = a, b = b; uzp1 V(d).H8, V(a).H8, V(b).H8),
            Op::Splat(lane) if lane.is_wide() => compute!(self, d: Float, a = a; dup V(d).D2, X(a)),
            Op::Splat(_) => compute!(self, d: Float, a = a; dup V(d).S4, W(a)),
            Op::First => compute!(self, d: Int, a = a; fmov X(d), D(a)),
            _ => unreachable!("{op:?} is selected elsewhere"),
        }
    }

    /// `fcvtn d.4h, a.4s`, which `dynasm` does not know.
    pub(super) fn packed_halves(&mut self, floats: VReg) -> VReg {
        compute!(self, d: Float, a = floats; .u32 0x0e21_6800 | u32::from(a) << 5 | u32::from(d))
    }

    /// To int32s in lanes of the same width. The instruction would saturate, and give 0 for NaN.
    fn truncated(&mut self, x: VReg, wide: bool) -> VReg {
        let limit = if wide { 2f64.powi(31).to_bits() } else { 2f32.powi(31).to_bits().into() };
        let fits = lanewise!(self, wide, facgt self.splat(limit, wide), x);
        let (whole, least) = (lanewise!(self, wide, fcvtzs x), self.splat(1 << 31, wide));
        self.choose(fits, whole, least)
    }

    fn permute(&mut self, order: Reg, table: Reg) -> VReg {
        let bytes = match self.source(order) {
            Source::Vector(words) => self.constant(words.map(|word| word % 4 * WORD_STEP + FIRST_BYTES)),
            _ => {
                let (order, three) = (self.register(order), self.splat(3, false));
                let words = compute!(self, d: Float, a = order, b = three; and V(d).B16, V(a).B16, V(b).B16);
                let [first, step] = [FIRST_BYTES, WORD_STEP].map(|word| self.splat(word.into(), false));
                compute!(self, d over first, a = words, b = step; mla V(d).S4, V(a).S4, V(b).S4)
            }
        };
        compute!(self, d: Float, a = self.register(table), b = bytes; tbl V(d).B16, {V(a).B16 * 1}, V(b).B16)
    }

    fn lane_op(&mut self, op: LaneOp, lane: Lane, operands: &[Reg]) -> VReg {
        let (wide, float) = (lane.is_wide(), lane.is_float());
        match op {
            LaneOp::Fma { negate_product, negate_addend } => {
                return self.fma(wide, negate_product, negate_addend, operands);
            }
            LaneOp::Select => {
                let [mask, ones, zeros] = self.all(operands);
                return self.choose(mask, ones, zeros);
            }
            _ if op.is_shift() => return self.shift(op, wide, operands[0], operands[1]),
            _ => {}
        }
        let a = self.register(operands[0]);
        let b = operands.get(1).map_or(a, |&second| self.register(second));
        match op {
            LaneOp::Add if float => lanewise!(self, wide, fadd a, b),
            LaneOp::Add => lanewise!(self, wide, add a, b),
            LaneOp::Sub if float => lanewise!(self, wide, fsub a, b),
            LaneOp::Sub => lanewise!(self, wide, sub a, b),
            LaneOp::Mul if float => lanewise!(self, wide, fmul a, b),
            LaneOp::Mul if wide => self.multiply_wide(a, b),
            LaneOp::Mul => compute!(self, d: Float, a = a, b = b; mul V(d).S4, V(a).S4, V(b).S4),
            LaneOp::MulHigh => {
                let low = compute!(self, d: Float, a = a, b = b; umull V(d).D2, V(a).S2, V(b).S2);
                let high = compute!(self, d: Float, a = a, b = b; umull2 V(d).D2, V(a).S4, V(b).S4);
                lanewise!(self, false, uzp2 low, high)
            }
            LaneOp::Div => lanewise!(self, wide, fdiv a, b),
            // The instructions for these treat NaNs and zeros otherwise.
            LaneOp::Min | LaneOp::Max if float => {
                let (greater, less) = if op == LaneOp::Min { (b, a) } else { (a, b) };
                let first_wins = lanewise!(self, wide, fcmgt greater, less);
                self.choose(first_wins, a, b)
            }
            LaneOp::Min => compute!(self, d: Float, a = a, b = b; smin V(d).S4, V(a).S4, V(b).S4),
            LaneOp::Max => compute!(self, d: Float, a = a, b = b; smax V(d).S4, V(a).S4, V(b).S4),
            LaneOp::And => compute!(self, d: Float, a = a, b = b; and V(d).B16, V(a).B16, V(b).B16),
            LaneOp::AndNot => compute!(self, d: Float, a = a, b = b; bic V(d).B16, V(b).B16, V(a).B16),
            LaneOp::Or => compute!(self, d: Float, a = a, b = b; orr V(d).B16, V(a).B16, V(b).B16),
            LaneOp::Xor => compute!(self, d: Float, a = a, b = b; eor V(d).B16, V(a).B16, V(b).B16),
            LaneOp::Equal if float => lanewise!(self, wide, fcmeq a, b),
            LaneOp::Equal => lanewise!(self, wide, cmeq a, b),
            LaneOp::NotEqual => {
                compute!(self, d: Float, a = lanewise!(self, wide, fcmeq a, b); not V(d).B16, V(a).B16)
            }
            LaneOp::Less if float => lanewise!(self, wide, fcmgt b, a),
            LaneOp::Less => lanewise!(self, wide, cmgt b, a),
            LaneOp::LessEqual => lanewise!(self, wide, fcmge b, a),
            LaneOp::Sqrt => lanewise!(self, wide, fsqrt a),
            LaneOp::Floor => lanewise!(self, wide, frintm a),
            LaneOp::Ceil => lanewise!(self, wide, frintp a),
            LaneOp::Trunc => lanewise!(self, wide, frintz a),
            LaneOp::Round => lanewise!(self, wide, frintn a),
            _ => unreachable!("{op:?} is selected above"),
        }
    }

    /// A factor that lies only in its first lane is taken from there.
    fn fma(&mut self, wide: bool, negate_product: bool, negate_addend: bool, operands: &[Reg]) -> VReg {
        let is_element = |reg: &Reg| self.state.in_first_lane.get(reg) == Some(&wide);
        let (a, b) =
            if is_element(&operands[0]) { (operands[1], operands[0]) } else { (operands[0], operands[1]) };
        let element = self.value(b).filter(|_| is_element(&b));
        let [a, c] = self.all(&[a, operands[2]]);
        let (b, c) = (
            element.unwrap_or_else(|| self.register(b)),
            if negate_addend { lanewise!(self, wide, fneg c) } else { c },
        );
        macro_rules! accumulate {
            ($name:ident) => {
                match (element.is_some(), wide) {
                    (true, true) => compute!(self, d over c, a = a, b = b; $name V(d).D2, V(a).D2, V(b).D[0]),
                    (true, false) => compute!(self, d over c, a = a, b = b; $name V(d).S4, V(a).S4, V(b).S[0]),
                    (false, true) => compute!(self, d over c, a = a, b = b; $name V(d).D2, V(a).D2, V(b).D2),
                    (false, false) => compute!(self, d over c, a = a, b = b; $name V(d).S4, V(a).S4, V(b).S4),
                }
            };
        }
        if negate_product { accumulate!(fmls) } else { accumulate!(fmla) }
    }

    fn shift(&mut self, op: LaneOp, wide: bool, value: Reg, count: Reg) -> VReg {
        let (a, bits) = (self.register(value), if wide { 64 } else { 32 });
        if let Source::Vector(words @ [by, ..]) = self.source(count)
            && words == splat(by.into(), wide)
            && (1..bits).contains(&by)
        {
            return match (op, wide) {
                (LaneOp::ShiftLeft, true) => compute!(self, d: Float, a = a; shl V(d).D2, V(a).D2, by),
                (LaneOp::ShiftLeft, false) => compute!(self, d: Float, a = a; shl V(d).S4, V(a).S4, by),
                (LaneOp::ShiftRight, true) => compute!(self, d: Float, a = a; sshr V(d).D2, V(a).D2, by),
                (LaneOp::ShiftRight, false) => compute!(self, d: Float, a = a; sshr V(d).S4, V(a).S4, by),
                (_, true) => compute!(self, d: Float, a = a; ushr V(d).D2, V(a).D2, by),
                (_, false) => compute!(self, d: Float, a = a; ushr V(d).S4, V(a).S4, by),
            };
        }
        // The instruction takes the count's low byte, and shifts right if that is negative.
        let (count, width) = (self.register(count), self.splat(bits.into(), wide));
        let is_short = lanewise!(self, wide, cmhi width, count);
        let count = self.choose(is_short, count, width);
        match op {
            LaneOp::ShiftLeft => lanewise!(self, wide, ushl a, count),
            LaneOp::ShiftRight => lanewise!(self, wide, sshl a, lanewise!(self, wide, neg count)),
            _ => lanewise!(self, wide, ushl a, lanewise!(self, wide, neg count)),
        }
    }

    /// The product of the low halves, plus the two cross products moved up.
    fn multiply_wide(&mut self, a: VReg, b: VReg) -> VReg {
        let swapped = compute!(self, d: Float, b = b; rev64 V(d).S4, V(b).S4);
        let cross = compute!(self, d: Float, a = a, b = swapped;
            mul V(d).S4, V(a).S4, V(b).S4; uaddlp V(d).D2, V(d).S4; shl V(d).D2, V(d).D2, 32);
        let [a, b] = [a, b].map(|factor| compute!(self, d: Float, a = factor; xtn V(d).S2, V(a).D2));
        compute!(self, d over cross, a = a, b = b; umlal V(d).D2, V(a).S2, V(b).S2)
    }
}

//! Selects loads and stores.

use regalloc2::{Operand, RegClass, VReg};

use super::instruction::{Code, Unit, move_integer, transfer};
use crate::machine::Selector;
use crate::vir::{Access, Format, Reg, Source, Vector};

impl Selector<'_> {
    /// The address less its displacement. An access can add either an index or that, so the sum is shared.
    fn base(&mut self, access: Access, operands: &[Reg]) -> VReg {
        let key @ (base, index, scale) = (operands[0], operands[1], access.scale);
        if self.source(index) == Source::Int(0) {
            return self.register(base);
        }
        if let Some(&known) = self.state.addresses.get(&key) {
            return known;
        }
        let sum = compute!(self, d: Int, a = self.register(base), b = self.register(index); add X(d), X(a), X(b), LSL scale.ilog2());
        self.state.addresses.insert(key, sum);
        sum
    }

    fn transfer(&mut self, is_load: bool, unit: Unit, value: VReg, access: Access, operands: &[Reg]) {
        let base = Operand::reg_use(self.base(access, operands));
        let encode = move |code: &mut Code, own: &[u8]| {
            transfer(code, is_load, unit, own[0], own[1], access.displacement.into())
        };
        self.push(
            Box::new(encode),
            vec![if is_load { Operand::reg_def(value) } else { Operand::reg_use(value) }, base],
        );
    }

    fn read(&mut self, unit: Unit, access: Access, operands: &[Reg]) -> VReg {
        let value = self.fresh(if matches!(unit, Unit::Int(_)) { RegClass::Int } else { RegClass::Float });
        self.transfer(true, unit, value, access, operands);
        value
    }

    pub(super) fn load(&mut self, access: Access, operands: &[Reg], result: Reg) -> VReg {
        match access.format {
            Format::Whole => self.read(Unit::Vector(16), access, operands),
            Format::Int { bytes } => self.read(Unit::Int(bytes), access, operands),
            Format::Repeated { bytes } => {
                let element = self.read(Unit::Vector(bytes), access, operands);
                if matches!(bytes, 4 | 8) && self.state.is_only_a_factor(result) {
                    self.state.in_first_lane.insert(result, bytes == 8);
                    return element;
                }
                self.repeated(element, bytes)
            }
            Format::Half => {
                compute!(self, d: Float, a = self.read(Unit::Vector(8), access, operands); fcvtl V(d).S4, V(a).H4)
            }
            Format::Narrow { bytes, signed } => {
                let packed = self.read(Unit::Vector(4 * bytes), access, operands);
                let halves = match (bytes, signed) {
                    (1, true) => compute!(self, d: Float, a = packed; sxtl V(d).H8, V(a).B8),
                    (1, false) => compute!(self, d: Float, a = packed; uxtl V(d).H8, V(a).B8),
                    _ => packed,
                };
                match signed {
                    true => compute!(self, d: Float, a = halves; sxtl V(d).S4, V(a).H4),
                    false => compute!(self, d: Float, a = halves; uxtl V(d).S4, V(a).H4),
                }
            }
            Format::Masked => {
                let (zero, result) = (self.constant(Vector::default()), self.fresh(RegClass::Float));
                self.masked(
                    true,
                    vec![Operand::reg_use(zero), Operand::reg_reuse_def(result, 0)],
                    access,
                    operands,
                );
                result
            }
        }
    }

    pub(super) fn store(&mut self, access: Access, operands: &[Reg]) {
        let value = self.register(operands[2]);
        let (unit, value) = match access.format {
            Format::Whole => (Unit::Vector(16), value),
            Format::Int { bytes } => (Unit::Int(bytes), value),
            Format::Half => (Unit::Vector(8), self.packed_halves(value)),
            Format::Narrow { bytes: 1, .. } => (
                Unit::Vector(4),
                compute!(self, d: Float, a = value; xtn V(d).H4, V(a).S4; xtn V(d).B8, V(d).H8),
            ),
            Format::Narrow { .. } => {
                (Unit::Vector(8), compute!(self, d: Float, a = value; xtn V(d).H4, V(a).S4))
            }
            Format::Masked => return self.masked(false, vec![Operand::reg_use(value)], access, operands),
            Format::Repeated { .. } => unreachable!("only loads repeat an element"),
        };
        self.transfer(false, unit, value, access, operands);
    }

    /// NEON has no masked access, so it goes lane by lane. The vector is the first of the `values`.
    fn masked(&mut self, is_load: bool, mut values: Vec<Operand>, access: Access, operands: &[Reg]) {
        let (mask, first) = (operands[operands.len() - 1], values.len());
        let known = if let Source::Vector(words) = self.source(mask) { Some(words) } else { None };
        values.push(Operand::reg_use(self.base(access, operands)));
        values.extend(known.is_none().then(|| Operand::reg_use(self.register(mask))));
        let encode = move |code: &mut Code, own: &[u8]| {
            for lane in (0..4).filter(|&lane| known.is_none_or(|words| words[lane as usize] != 0)) {
                if known.is_none() {
                    arm!(code; umov w16, V(own[first + 1]).S[lane]; cbz w16, >skipped);
                }
                move_integer(code, 16, i64::from(access.displacement) + 4 * i64::from(lane));
                arm!(code; add x16, X(own[first]), x16);
                match is_load {
                    true => arm!(code; ld1 {V(own[0]).S * 1}[lane], [x16]; skipped:),
                    false => arm!(code; st1 {V(own[0]).S * 1}[lane], [x16]; skipped:),
                }
            }
        };
        self.push(Box::new(encode), values);
    }

    pub(super) fn prefetch(&mut self, access: Access, operands: &[Reg]) {
        let (base, offset) = (self.base(access, operands), access.displacement);
        let encode = move |code: &mut Code, own: &[u8]| {
            move_integer(code, 16, offset.into());
            // The hint 0 asks for a load into the first cache.
            arm!(code; prfm 0, [XSP(own[0]), x16]);
        };
        self.push(Box::new(encode), vec![Operand::reg_use(base)]);
    }
}

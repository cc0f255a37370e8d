//! What AVX-512 does otherwise than AVX2.
//!
//! A comparison's result stays in a mask register, with a bit for each of its lanes, and so does logic on such results.
//! It becomes a vector only where one is asked for.

use iced_x86::Code::{self, *};
use regalloc2::{RegClass, VReg};

use super::MASK;
use super::instruction::Width::{Full, Half, Mask};
use super::instruction::{Arg, Place};
use super::vector::{byte, full, half};
use crate::machine::Selector;
use crate::vir::{Access, Format, Lane, LaneOp, Op, Reg, Source, splat};

fn k(value: VReg) -> Arg {
    Arg::Use(value, Mask)
}

fn by_width(wide: bool, narrow_code: Code, wide_code: Code) -> Code {
    if wide { wide_code } else { narrow_code }
}

impl Selector<'_> {
    /// `None` leaves the operation to the form that it has in AVX2.
    pub(super) fn avx512_op(&mut self, op: Op, operands: &[Reg]) -> Option<VReg> {
        let (first, second) = (operands[0], operands[operands.len().min(2) - 1]);
        Some(match op {
            Op::Lanes(op, lane) => self.avx512_lane_op(op, lane, operands)?,
            Op::Load(access @ Access { format: Format::Masked, .. }) => {
                let (memory, (mask, wide)) = (self.address(access, operands), self.own_mask(operands[2]));
                let code = by_width(wide, EVEX_Vmovups_zmm_k1z_zmmm512, EVEX_Vmovupd_zmm_k1z_zmmm512);
                self.vector(code, &[Arg::Memory(memory), Arg::Mask { mask, zeroing: true }])
            }
            Op::Widen { to: Lane::I64, high, .. } if self.mask_width(first) == Some(false) => {
                let source = k(self.mask(first, false));
                match high {
                    true => self.new_mask(VEX_Kshiftrw_kr_kr_imm8, true, &[source, byte(8)]),
                    false => self.new_mask(VEX_Kmovb_kr_km8, true, &[source]),
                }
            }
            Op::Narrow { from: Lane::I64, .. } if self.are_masks(first, second, true) => {
                let [high, low] = [second, first].map(|part| k(self.mask(part, true)));
                self.new_mask(VEX_Kunpckbw_kr_kr_kr, false, &[high, low])
            }
            Op::Narrow { from: Lane::I64, .. } => {
                let evens = self.constant(std::array::from_fn(|word| 2 * word as u32));
                let (order, result) = (self.load_vector(evens), self.fresh(RegClass::Float));
                let (low, high) = (full(self.register(first)), self.operand(second));
                self.emit(
                    EVEX_Vpermi2d_zmm_k1z_zmm_zmmm512b32,
                    &[Arg::Update(order, result, Full), low, high],
                );
                result
            }
            Op::Blend { lanes } => {
                let (kept, taken) = (full(self.register(first)), self.operand(second));
                self.masked_blend(kept, taken, lanes)
            }
            Op::JoinHalves => {
                // Each bit comes from the last operand where the first has a one, or else from the middle one.
                let lows = self.constant(splat(0xffff, false));
                let (lows, result) = (self.load_vector(lows), self.fresh(RegClass::Float));
                let (high, low) = (full(self.register(second)), self.operand(first));
                let args = [Arg::Update(lows, result, Full), high, low, byte(0xac)];
                self.emit(EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8, &args);
                result
            }
            Op::Swap { bytes: bytes @ (16 | 32) } => {
                let (source, order) =
                    (full(self.register(first)), if bytes == 16 { 0b10_11_00_01 } else { 0b01_00_11_10 });
                self.vector(EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8, &[source, source, byte(order)])
            }
            Op::HalfToFloat => {
                let source = full(self.register(first));
                let packed = self.compute(EVEX_Vpmovdw_ymmm256_k1z_zmm, Half, &[source]);
                self.vector(EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae, &[half(packed)])
            }
            _ => return None,
        })
    }

    fn avx512_lane_op(&mut self, op: LaneOp, lane: Lane, operands: &[Reg]) -> Option<VReg> {
        let (a, b, wide) = (operands[0], operands[operands.len().min(2) - 1], lane.is_wide());
        let blend =
            by_width(wide, EVEX_Vpblendmd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpblendmq_zmm_k1z_zmm_zmmm512b64);
        Some(match op {
            LaneOp::Equal | LaneOp::Less | LaneOp::LessEqual | LaneOp::NotEqual => {
                let (a, b, predicate) = self.comparison(op, lane, a, b);
                let code = match lane {
                    Lane::I32 => EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8,
                    Lane::I64 => EVEX_Vpcmpq_kr_k1_zmm_zmmm512b64_imm8,
                    Lane::F32 => EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae,
                    Lane::F64 => EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae,
                };
                let (a, b) = (full(self.register(a)), self.operand(b));
                self.new_mask(code, wide, &[a, b, byte(predicate)])
            }
            LaneOp::And | LaneOp::AndNot | LaneOp::Or | LaneOp::Xor if self.are_masks(a, b, wide) => {
                let code = match op {
                    LaneOp::And => VEX_Kandw_kr_kr_kr,
                    LaneOp::AndNot => VEX_Kandnw_kr_kr_kr,
                    LaneOp::Or => VEX_Korw_kr_kr_kr,
                    _ => VEX_Kxorw_kr_kr_kr,
                };
                let masks = [a, b].map(|own| k(self.mask(own, wide)));
                self.new_mask(code, wide, &masks)
            }
            LaneOp::And | LaneOp::AndNot if self.mask_width(a) == Some(wide) => {
                let (mut mask, value) = (self.mask(a, wide), full(self.register(b)));
                if op == LaneOp::AndNot {
                    mask = self.new_mask(by_width(wide, VEX_Knotw_kr_kr, VEX_Knotb_kr_kr), wide, &[k(mask)]);
                }
                self.vector(blend, &[value, value, Arg::Mask { mask, zeroing: true }])
            }
            LaneOp::Select => {
                let (mask, skipped, taken) =
                    (self.mask(a, wide), full(self.register(operands[2])), self.operand(b));
                self.vector(blend, &[skipped, taken, Arg::Mask { mask, zeroing: false }])
            }
            LaneOp::Mul if lane == Lane::I64 => self.binary(EVEX_Vpmullq_zmm_k1z_zmm_zmmm512b64, a, b, &[]),
            LaneOp::ShiftRight if wide => {
                // A processor needs no such bound, but the emulator that tests this reads only the count's low half.
                let (count, most) = (full(self.register(b)), self.constant(splat(63, true)));
                let count = full(self.vector(EVEX_Vpminuq_zmm_k1z_zmm_zmmm512b64, &[count, most]));
                let value = full(self.register(a));
                self.vector(EVEX_Vpsravq_zmm_k1z_zmm_zmmm512b64, &[value, count])
            }
            _ => return None,
        })
    }

    /// Whether it has stored the value.
    pub(super) fn avx512_store(&mut self, access: Access, operands: &[Reg]) -> bool {
        let (code, mask) = match access.format {
            Format::Narrow { bytes: 1, .. } => (EVEX_Vpmovdb_xmmm128_k1z_zmm, None),
            Format::Narrow { .. } => (EVEX_Vpmovdw_ymmm256_k1z_zmm, None),
            Format::Masked => {
                let (mask, wide) = self.own_mask(operands[3]);
                let code = by_width(wide, EVEX_Vmovups_zmmm512_k1z_zmm, EVEX_Vmovupd_zmmm512_k1z_zmm);
                (code, Some(Arg::Mask { mask, zeroing: false }))
            }
            _ => return false,
        };
        let (value, memory) = (full(self.register(operands[2])), Arg::Memory(self.address(access, operands)));
        self.emit(code, &Vec::from_iter([memory, value].into_iter().chain(mask)));
        true
    }

    /// Clears the zero flag if any lane is set.
    pub(super) fn avx512_test(&mut self, reg: Reg) {
        let mask = k(self.own_mask(reg).0);
        self.emit(VEX_Kortestw_kr_kr, &[mask, mask]);
    }

    pub(super) fn masked_blend(&mut self, kept: Arg, taken: Arg, words: u16) -> VReg {
        let mask = self.constant_mask(words, false);
        self.vector(EVEX_Vpblendmd_zmm_k1z_zmm_zmmm512b32, &[kept, taken, Arg::Mask { mask, zeroing: false }])
    }

    /// The vector whose lanes are all ones where the mask register's bits are set.
    pub(super) fn spread(&mut self, mask: VReg) -> VReg {
        let wide = self.state.wide_masks.contains(&mask);
        self.vector(by_width(wide, EVEX_Vpmovm2d_zmm_kr, EVEX_Vpmovm2q_zmm_kr), &[k(mask)])
    }

    /// A mask of wide lanes has only its low 8 bits set.
    fn new_mask(&mut self, code: Code, wide: bool, args: &[Arg]) -> VReg {
        let mask = self.compute(code, Mask, args);
        self.state.wide_masks.extend(wide.then_some(mask));
        mask
    }

    fn constant_mask(&mut self, bits: u16, wide: bool) -> VReg {
        let place = Place::Constant(self.machine.constant(&[bits.into()]));
        self.new_mask(VEX_Kmovw_kr_km16, wide, &[Arg::Memory(place)])
    }

    /// Whether its lanes are wide, if the value is in a mask register.
    fn mask_width(&self, reg: Reg) -> Option<bool> {
        self.value(reg)
            .filter(|value| value.class() == MASK)
            .map(|mask| self.state.wide_masks.contains(&mask))
    }

    /// A bit for each lane, if the value is a constant mask.
    fn mask_bits(&self, reg: Reg, wide: bool) -> Option<u16> {
        let Source::Vector(words) = self.source(reg) else { return None };
        words.chunks(1 + usize::from(wide)).rev().try_fold(0, |bits, lane| {
            let is_all = |word: u32| lane.iter().all(|&own| own == word);
            (is_all(0) || is_all(u32::MAX)).then(|| bits << 1 | u16::from(lane[0] != 0))
        })
    }

    /// Whether one is in a mask register, and the other is too or could be loaded into one.
    fn are_masks(&self, a: Reg, b: Reg, wide: bool) -> bool {
        let is_held = |reg| self.mask_width(reg) == Some(wide);
        (is_held(a) || is_held(b))
            && [a, b].into_iter().all(|reg| is_held(reg) || self.mask_bits(reg, wide).is_some())
    }

    fn mask(&mut self, reg: Reg, wide: bool) -> VReg {
        match (self.value(reg), self.mask_bits(reg, wide)) {
            (Some(mask), _) if self.mask_width(reg) == Some(wide) => mask,
            (_, Some(bits)) => self.constant_mask(bits, wide),
            _ => {
                let source = full(self.register(reg));
                self.new_mask(by_width(wide, EVEX_Vpmovd2m_kr_zmm, EVEX_Vpmovq2m_kr_zmm), wide, &[source])
            }
        }
    }

    /// The mask in whichever width it has.
    fn own_mask(&mut self, reg: Reg) -> (VReg, bool) {
        let wide = self.mask_width(reg) == Some(true);
        (self.mask(reg, wide), wide)
    }
}

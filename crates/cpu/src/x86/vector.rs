//! Selects vector instructions, by their names in AVX2.

use iced_x86::Code::{self, *};
use regalloc2::{RegClass, VReg};

use super::instruction::Width::{self, Byte, Dword, Full, Half, Qword, Word, Xmm};
use super::instruction::{Arg, Slot};
use crate::machine::Selector;
use crate::vir::{Access, Format, Lane, LaneOp, Op, Reg, Source, splat};

pub(super) fn full(value: VReg) -> Arg {
    Arg::Use(value, Full)
}

pub(super) fn half(value: VReg) -> Arg {
    Arg::Use(value, Half)
}

pub(super) fn byte(value: u8) -> Arg {
    Arg::Plain(Slot::Byte(value))
}

/// Rounding modes, without the inexact exception.
const NEAREST: u8 = 8;
const DOWN: u8 = 9;
const UP: u8 = 10;
const TO_ZERO: u8 = 11;

/// The instruction `result = a op b`, for `[I32, I64, F32, F64]`, and whether it is commutative.
fn two_operand(op: LaneOp) -> ([Code; 4], bool) {
    let bitwise = |int, float| [int, int, float, float];
    match op {
        LaneOp::Add => (
            [
                VEX_Vpaddd_ymm_ymm_ymmm256,
                VEX_Vpaddq_ymm_ymm_ymmm256,
                VEX_Vaddps_ymm_ymm_ymmm256,
                VEX_Vaddpd_ymm_ymm_ymmm256,
            ],
            true,
        ),
        LaneOp::Sub => (
            [
                VEX_Vpsubd_ymm_ymm_ymmm256,
                VEX_Vpsubq_ymm_ymm_ymmm256,
                VEX_Vsubps_ymm_ymm_ymmm256,
                VEX_Vsubpd_ymm_ymm_ymmm256,
            ],
            false,
        ),
        LaneOp::Mul => (
            [VEX_Vpmulld_ymm_ymm_ymmm256, INVALID, VEX_Vmulps_ymm_ymm_ymmm256, VEX_Vmulpd_ymm_ymm_ymmm256],
            true,
        ),
        LaneOp::Div => ([INVALID, INVALID, VEX_Vdivps_ymm_ymm_ymmm256, VEX_Vdivpd_ymm_ymm_ymmm256], false),
        LaneOp::Min => (
            [VEX_Vpminsd_ymm_ymm_ymmm256, INVALID, VEX_Vminps_ymm_ymm_ymmm256, VEX_Vminpd_ymm_ymm_ymmm256],
            false,
        ),
        LaneOp::Max => (
            [VEX_Vpmaxsd_ymm_ymm_ymmm256, INVALID, VEX_Vmaxps_ymm_ymm_ymmm256, VEX_Vmaxpd_ymm_ymm_ymmm256],
            false,
        ),
        LaneOp::And => (bitwise(VEX_Vpand_ymm_ymm_ymmm256, VEX_Vandps_ymm_ymm_ymmm256), true),
        LaneOp::AndNot => (bitwise(VEX_Vpandn_ymm_ymm_ymmm256, VEX_Vandnps_ymm_ymm_ymmm256), false),
        LaneOp::Or => (bitwise(VEX_Vpor_ymm_ymm_ymmm256, VEX_Vorps_ymm_ymm_ymmm256), true),
        LaneOp::Xor => (bitwise(VEX_Vpxor_ymm_ymm_ymmm256, VEX_Vxorps_ymm_ymm_ymmm256), true),
        LaneOp::ShiftLeft => {
            ([VEX_Vpsllvd_ymm_ymm_ymmm256, VEX_Vpsllvq_ymm_ymm_ymmm256, INVALID, INVALID], false)
        }
        LaneOp::ShiftRight => ([VEX_Vpsravd_ymm_ymm_ymmm256, INVALID, INVALID, INVALID], false),
        LaneOp::ShiftRightLogical => {
            ([VEX_Vpsrlvd_ymm_ymm_ymmm256, VEX_Vpsrlvq_ymm_ymm_ymmm256, INVALID, INVALID], false)
        }
        LaneOp::Equal => {
            ([VEX_Vpcmpeqd_ymm_ymm_ymmm256, VEX_Vpcmpeqq_ymm_ymm_ymmm256, INVALID, INVALID], true)
        }
        _ => unreachable!("{op:?} is not one instruction of two operands"),
    }
}

/// The forms 132, 213 and 231, for float32 and for float64.
fn fma_forms(negate_product: bool, negate_addend: bool) -> [[Code; 3]; 2] {
    match (negate_product, negate_addend) {
        (false, false) => [
            [
                VEX_Vfmadd132ps_ymm_ymm_ymmm256,
                VEX_Vfmadd213ps_ymm_ymm_ymmm256,
                VEX_Vfmadd231ps_ymm_ymm_ymmm256,
            ],
            [
                VEX_Vfmadd132pd_ymm_ymm_ymmm256,
                VEX_Vfmadd213pd_ymm_ymm_ymmm256,
                VEX_Vfmadd231pd_ymm_ymm_ymmm256,
            ],
        ],
        (false, true) => [
            [
                VEX_Vfmsub132ps_ymm_ymm_ymmm256,
                VEX_Vfmsub213ps_ymm_ymm_ymmm256,
                VEX_Vfmsub231ps_ymm_ymm_ymmm256,
            ],
            [
                VEX_Vfmsub132pd_ymm_ymm_ymmm256,
                VEX_Vfmsub213pd_ymm_ymm_ymmm256,
                VEX_Vfmsub231pd_ymm_ymm_ymmm256,
            ],
        ],
        (true, false) => [
            [
                VEX_Vfnmadd132ps_ymm_ymm_ymmm256,
                VEX_Vfnmadd213ps_ymm_ymm_ymmm256,
                VEX_Vfnmadd231ps_ymm_ymm_ymmm256,
            ],
            [
                VEX_Vfnmadd132pd_ymm_ymm_ymmm256,
                VEX_Vfnmadd213pd_ymm_ymm_ymmm256,
                VEX_Vfnmadd231pd_ymm_ymm_ymmm256,
            ],
        ],
        (true, true) => [
            [
                VEX_Vfnmsub132ps_ymm_ymm_ymmm256,
                VEX_Vfnmsub213ps_ymm_ymm_ymmm256,
                VEX_Vfnmsub231ps_ymm_ymm_ymmm256,
            ],
            [
                VEX_Vfnmsub132pd_ymm_ymm_ymmm256,
                VEX_Vfnmsub213pd_ymm_ymm_ymmm256,
                VEX_Vfnmsub231pd_ymm_ymm_ymmm256,
            ],
        ],
    }
}

impl Selector<'_> {
    pub(super) fn vector(&mut self, code: Code, args: &[Arg]) -> VReg {
        self.compute(code, Full, args)
    }

    /// `code a, b` and then `more`, where `b` may be memory.
    pub(super) fn binary(&mut self, code: Code, a: Reg, b: Reg, more: &[Arg]) -> VReg {
        let (a, b) = (full(self.register(a)), self.operand(b));
        self.vector(code, &[&[a, b], more].concat())
    }

    /// Whether exchanging the operands saves a load.
    fn prefers_swap(&self, a: Reg, b: Reg) -> bool {
        self.is_in_memory(a) && !self.is_in_memory(b)
    }

    /// The operands in the order that saves a load, and the predicate for that order.
    pub(super) fn comparison(&self, op: LaneOp, lane: Lane, a: Reg, b: Reg) -> (Reg, Reg, u8) {
        let (predicate, mirrored) = match (op, lane.is_float()) {
            (LaneOp::Equal, _) => (0x00, 0x00),
            (LaneOp::NotEqual, _) => (0x04, 0x04),
            (LaneOp::Less, false) => (0x01, 0x06),
            (LaneOp::Less, true) => (0x11, 0x1e),
            _ => (0x12, 0x1d),
        };
        if self.prefers_swap(a, b) { (b, a, mirrored) } else { (a, b, predicate) }
    }

    fn high_half(&mut self, value: VReg) -> VReg {
        self.compute(VEX_Vextractf128_xmmm128_ymm_imm8, Half, &[full(value), byte(1)])
    }

    pub(super) fn vector_op(&mut self, op: Op, operands: &[Reg]) -> VReg {
        let first = operands[0];
        match op {
            Op::Lanes(op, lane) => self.lane_op(op, lane, operands),
            Op::Load(access) => self.load(access, operands),
            Op::Convert { to } => {
                let code =
                    if to == Lane::F32 { VEX_Vcvtdq2ps_ymm_ymmm256 } else { VEX_Vcvttps2dq_ymm_ymmm256 };
                let source = self.operand(first);
                self.vector(code, &[source])
            }
            Op::Widen { from, to, high } => {
                let code = match (from, to) {
                    (Lane::F32, _) => VEX_Vcvtps2pd_ymm_xmmm128,
                    (_, Lane::F64) => VEX_Vcvtdq2pd_ymm_xmmm128,
                    _ => VEX_Vpmovsxdq_ymm_xmmm128,
                };
                let source = self.register(first);
                let part = if high { self.high_half(source) } else { source };
                self.vector(code, &[half(part)])
            }
            Op::Narrow { from: Lane::I64, .. } => {
                let evens =
                    self.binary(VEX_Vshufps_ymm_ymm_ymmm256_imm8, first, operands[1], &[byte(0b10_00_10_00)]);
                self.vector(VEX_Vpermq_ymm_ymmm256_imm8, &[full(evens), byte(0b11_01_10_00)])
            }
            Op::Narrow { to, .. } => {
                let code =
                    if to == Lane::F32 { VEX_Vcvtpd2ps_xmm_ymmm256 } else { VEX_Vcvttpd2dq_xmm_ymmm256 };
                let [low, high] = [first, operands[1]].map(|part| {
                    let source = self.operand(part);
                    self.compute(code, Half, &[source])
                });
                self.vector(VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, &[full(low), half(high), byte(1)])
            }
            Op::HalfToFloat => {
                let packed = self.pack(first, 2);
                self.vector(VEX_Vcvtph2ps_ymm_xmmm128, &[half(packed)])
            }
            Op::FloatToHalf => {
                let source = self.register(first);
                let packed = self.compute(VEX_Vcvtps2ph_xmmm128_ymm_imm8, Half, &[full(source), byte(0)]);
                self.vector(VEX_Vpmovzxwd_ymm_xmmm128, &[half(packed)])
            }
            Op::Permute => self.binary(VEX_Vpermps_ymm_ymm_ymmm256, first, operands[1], &[]),
            Op::Blend { lanes } => {
                self.binary(VEX_Vpblendd_ymm_ymm_ymmm256_imm8, first, operands[1], &[byte(lanes as u8)])
            }
            Op::Interleave { wide, high } => {
                let codes = [
                    [VEX_Vpunpckldq_ymm_ymm_ymmm256, VEX_Vpunpckhdq_ymm_ymm_ymmm256],
                    [VEX_Vpunpcklqdq_ymm_ymm_ymmm256, VEX_Vpunpckhqdq_ymm_ymm_ymmm256],
                ];
                self.binary(codes[usize::from(wide)][usize::from(high)], first, operands[1], &[])
            }
            Op::JoinHalves => {
                self.binary(VEX_Vpblendw_ymm_ymm_ymmm256_imm8, first, operands[1], &[byte(0b1010_1010)])
            }
            Op::Halve { bytes } => {
                let code =
                    if bytes == 1 { VEX_Vpackuswb_ymm_ymm_ymmm256 } else { VEX_Vpackusdw_ymm_ymm_ymmm256 };
                self.binary(code, first, operands[1], &[])
            }
            Op::Swap { bytes } => {
                let source = full(self.register(first));
                match bytes {
                    4 => {
                        self.vector(VEX_Vshufps_ymm_ymm_ymmm256_imm8, &[source, source, byte(0b10_11_00_01)])
                    }
                    8 => {
                        self.vector(VEX_Vshufps_ymm_ymm_ymmm256_imm8, &[source, source, byte(0b01_00_11_10)])
                    }
                    _ => self.vector(VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, &[source, source, byte(1)]),
                }
            }
            Op::Splat(lane) => {
                let source = Arg::Use(self.register(first), Qword);
                let low = self.compute(VEX_Vmovq_xmm_rm64, Xmm, &[source]);
                self.vector(
                    if lane.is_wide() { VEX_Vpbroadcastq_ymm_xmmm64 } else { VEX_Vpbroadcastd_ymm_xmmm32 },
                    &[Arg::Use(low, Xmm)],
                )
            }
            Op::First => {
                let source = Arg::Use(self.register(first), Xmm);
                self.compute(VEX_Vmovq_rm64_xmm, Qword, &[source])
            }
            Op::Int(_) | Op::Store(_) | Op::Prefetch(_) => unreachable!("{op:?} gives no vector"),
        }
    }

    fn lane_op(&mut self, op: LaneOp, lane: Lane, operands: &[Reg]) -> VReg {
        let (a, b) = (operands[0], operands[operands.len().min(2) - 1]);
        let by_width = |narrow, wide| if lane.is_wide() { wide } else { narrow };
        let round = |this: &mut Self, mode| {
            let source = this.operand(a);
            this.vector(
                by_width(VEX_Vroundps_ymm_ymmm256_imm8, VEX_Vroundpd_ymm_ymmm256_imm8),
                &[source, byte(mode)],
            )
        };
        let constant_shift = match (op, lane) {
            (LaneOp::ShiftLeft, _) => Some(by_width(VEX_Vpslld_ymm_ymm_imm8, VEX_Vpsllq_ymm_ymm_imm8)),
            (LaneOp::ShiftRightLogical, _) => {
                Some(by_width(VEX_Vpsrld_ymm_ymm_imm8, VEX_Vpsrlq_ymm_ymm_imm8))
            }
            (LaneOp::ShiftRight, Lane::I32) => Some(VEX_Vpsrad_ymm_ymm_imm8),
            _ => None,
        };
        if let (Some(code), Source::Vector(count)) = (constant_shift, self.source(b))
            && count == splat((count[0] & 0xff).into(), lane.is_wide())
        {
            let source = full(self.register(a));
            return self.vector(code, &[source, byte(count[0] as u8)]);
        }
        match (op, lane) {
            (LaneOp::Equal | LaneOp::Less | LaneOp::LessEqual | LaneOp::NotEqual, Lane::F32 | Lane::F64) => {
                let (a, b, predicate) = self.comparison(op, lane, a, b);
                let code = by_width(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, VEX_Vcmppd_ymm_ymm_ymmm256_imm8);
                self.binary(code, a, b, &[byte(predicate)])
            }
            (LaneOp::Less, _) => {
                self.binary(by_width(VEX_Vpcmpgtd_ymm_ymm_ymmm256, VEX_Vpcmpgtq_ymm_ymm_ymmm256), b, a, &[])
            }
            (LaneOp::Round, _) => round(self, NEAREST),
            (LaneOp::Floor, _) => round(self, DOWN),
            (LaneOp::Ceil, _) => round(self, UP),
            (LaneOp::Trunc, _) => round(self, TO_ZERO),
            (LaneOp::Sqrt, _) => {
                let source = self.operand(a);
                self.vector(by_width(VEX_Vsqrtps_ymm_ymmm256, VEX_Vsqrtpd_ymm_ymmm256), &[source])
            }
            (LaneOp::Select, _) => {
                let mask = full(self.register(a));
                self.binary(VEX_Vblendvps_ymm_ymm_ymmm256_ymm, operands[2], b, &[mask])
            }
            (LaneOp::Fma { negate_product, negate_addend }, _) => self.fma(
                fma_forms(negate_product, negate_addend)[usize::from(lane.is_wide())],
                a,
                b,
                operands[2],
            ),
            (LaneOp::Mul, Lane::I64) => self.multiply_wide(a, b),
            (LaneOp::MulHigh, _) => self.multiply_high(a, b),
            (LaneOp::ShiftRight, Lane::I64) => {
                // Shifts the complement of a negative number, so that the zeros that come in end as ones.
                let (value, zero) = (full(self.register(a)), self.constant(splat(0, true)));
                let zero = full(self.load_vector(zero));
                let sign = full(self.vector(VEX_Vpcmpgtq_ymm_ymm_ymmm256, &[zero, value]));
                let (flipped, count) =
                    (full(self.vector(VEX_Vpxor_ymm_ymm_ymmm256, &[value, sign])), self.operand(b));
                let shifted = full(self.vector(VEX_Vpsrlvq_ymm_ymm_ymmm256, &[flipped, count]));
                self.vector(VEX_Vpxor_ymm_ymm_ymmm256, &[shifted, sign])
            }
            _ => {
                let (codes, commutative) = two_operand(op);
                let (a, b) = if commutative && self.prefers_swap(a, b) { (b, a) } else { (a, b) };
                self.binary(codes[lane as usize], a, b, &[])
            }
        }
    }

    /// The instruction overwrites one operand, so it takes the form in which that one is not needed again.
    fn fma(&mut self, [form_132, form_213, form_231]: [Code; 3], a: Reg, b: Reg, c: Reg) -> VReg {
        let is_spent = |reg| self.has_one_use(reg) && !self.is_in_memory(reg);
        let (a, b) = if self.prefers_swap(a, b) || is_spent(b) && !is_spent(a) { (b, a) } else { (a, b) };
        let (code, updated, middle, last) = if is_spent(c) || !is_spent(a) {
            (form_231, c, a, b)
        } else if self.is_in_memory(b) {
            (form_132, a, c, b)
        } else {
            (form_213, a, b, c)
        };
        let (updated, middle, last) =
            (self.register(updated), full(self.register(middle)), self.operand(last));
        let result = self.fresh(RegClass::Float);
        self.emit(code, &[Arg::Update(updated, result, Full), middle, last]);
        result
    }

    /// The high halves of 64-bit lanes, moved down.
    fn odd_words(&mut self, value: Arg) -> Arg {
        full(self.vector(VEX_Vpshufd_ymm_ymmm256_imm8, &[value, byte(0b11_11_01_01)]))
    }

    fn multiply_wide(&mut self, a: Reg, b: Reg) -> VReg {
        let (a, b) = (full(self.register(a)), full(self.register(b)));
        let (a_high, b_high) = (self.odd_words(a), self.odd_words(b));
        let [low, cross, other] = [[a, b], [a_high, b], [a, b_high]]
            .map(|pair| full(self.vector(VEX_Vpmuludq_ymm_ymm_ymmm256, &pair)));
        let cross = full(self.vector(VEX_Vpaddq_ymm_ymm_ymmm256, &[cross, other]));
        let high = full(self.vector(VEX_Vpsllq_ymm_ymm_imm8, &[cross, byte(32)]));
        self.vector(VEX_Vpaddq_ymm_ymm_ymmm256, &[low, high])
    }

    fn multiply_high(&mut self, a: Reg, b: Reg) -> VReg {
        let (a, b) = if self.prefers_swap(a, b) { (b, a) } else { (a, b) };
        let (b_even, b_odd) = match self.source(b) {
            Source::Vector(words) if words == splat(words[0].into(), false) => {
                (self.operand(b), self.operand(b))
            }
            _ => {
                let b = full(self.register(b));
                (b, self.odd_words(b))
            }
        };
        let a = full(self.register(a));
        let a_odd = self.odd_words(a);
        let [even, odd] =
            [[a, b_even], [a_odd, b_odd]].map(|pair| full(self.vector(VEX_Vpmuludq_ymm_ymm_ymmm256, &pair)));
        let even = self.odd_words(even);
        if self.machine.is_avx512() {
            return self.masked_blend(even, odd, 0xaaaa);
        }
        self.vector(VEX_Vpblendd_ymm_ymm_ymmm256_imm8, &[even, odd, byte(0b1010_1010)])
    }

    /// The low 1 or 2 bytes of each 32-bit lane, side by side.
    fn pack(&mut self, value: Reg, bytes: u8) -> VReg {
        let order = if bytes == 1 { [0x0c08_0400; 2] } else { [0x0504_0100, 0x0d0c_0908] };
        let (value, order) =
            (full(self.register(value)), self.constant(std::array::from_fn(|word| order[word % 2])));
        let halves = self.vector(VEX_Vpshufb_ymm_ymm_ymmm256, &[value, order]);
        let high = half(self.high_half(halves));
        let join = if bytes == 1 { VEX_Vpunpckldq_xmm_xmm_xmmm128 } else { VEX_Vpunpcklqdq_xmm_xmm_xmmm128 };
        self.compute(join, Half, &[half(halves), high])
    }

    fn load(&mut self, access: Access, operands: &[Reg]) -> VReg {
        let memory = Arg::Memory(self.address(access, operands));
        let (code, width) = match access.format {
            Format::Masked => {
                let mask = full(self.register(operands[2]));
                return self.vector(VEX_Vmaskmovps_ymm_ymm_m256, &[mask, memory]);
            }
            Format::Whole => (VEX_Vmovups_ymm_ymmm256, Full),
            Format::Half => (VEX_Vcvtph2ps_ymm_xmmm128, Full),
            Format::Narrow { bytes: 1, signed: true } => (VEX_Vpmovsxbd_ymm_xmmm64, Full),
            Format::Narrow { bytes: 1, signed: false } => (VEX_Vpmovzxbd_ymm_xmmm64, Full),
            Format::Narrow { signed: true, .. } => (VEX_Vpmovsxwd_ymm_xmmm128, Full),
            Format::Narrow { signed: false, .. } => (VEX_Vpmovzxwd_ymm_xmmm128, Full),
            Format::Repeated { bytes: 1 } => (VEX_Vpbroadcastb_ymm_xmmm8, Full),
            Format::Repeated { bytes: 2 } => (VEX_Vpbroadcastw_ymm_xmmm16, Full),
            Format::Repeated { bytes: 4 } => (VEX_Vbroadcastss_ymm_m32, Full),
            Format::Repeated { bytes: 8 } => (VEX_Vbroadcastsd_ymm_m64, Full),
            Format::Repeated { .. } => (VEX_Vbroadcastf128_ymm_m128, Full),
            Format::Int { bytes: 1 } => (Movzx_r32_rm8, Dword),
            Format::Int { bytes: 2 } => (Movzx_r32_rm16, Dword),
            Format::Int { bytes: 4 } => (Mov_r32_rm32, Dword),
            Format::Int { .. } => (Mov_r64_rm64, Qword),
        };
        self.compute(code, width, &[memory])
    }

    pub(super) fn store(&mut self, access: Access, operands: &[Reg]) {
        let value = match access.format {
            Format::Narrow { bytes, .. } => self.pack(operands[2], bytes),
            _ => self.register(operands[2]),
        };
        let memory = Arg::Memory(self.address(access, operands));
        let (code, width): (Code, Width) = match access.format {
            Format::Masked => {
                let mask = full(self.register(operands[3]));
                return self.emit(VEX_Vmaskmovps_m256_ymm_ymm, &[memory, mask, full(value)]);
            }
            Format::Half => {
                return self.emit(VEX_Vcvtps2ph_xmmm128_ymm_imm8, &[memory, full(value), byte(0)]);
            }
            Format::Whole => (VEX_Vmovups_ymmm256_ymm, Full),
            Format::Narrow { bytes: 1, .. } => (VEX_Vmovq_xmmm64_xmm, Half),
            Format::Narrow { .. } => (VEX_Vmovups_xmmm128_xmm, Half),
            Format::Int { bytes: 1 } => (Mov_rm8_r8, Byte),
            Format::Int { bytes: 2 } => (Mov_rm16_r16, Word),
            Format::Int { bytes: 4 } => (Mov_rm32_r32, Dword),
            Format::Int { .. } => (Mov_rm64_r64, Qword),
            Format::Repeated { .. } => unreachable!("only loads repeat an element"),
        };
        self.emit(code, &[memory, Arg::Use(value, width)]);
    }
}

//! Runs the vector IR on any processor. It also defines what an emitter's code has to compute.
#![allow(unsafe_code)]

use std::sync::Arc;

use half::f16;

#[cfg(feature = "recording")]
use crate::recording;
use crate::vir::{
    Access, Condition, Format, Function, Inst, Lane, LaneOp, MAX_WIDTH, Op, Reg, Source, Vector, splat,
};

/// # Safety
/// The function's loads and stores must be valid for these parameters.
pub(crate) unsafe fn run(function: &Arc<Function>, params: [i64; Function::PARAMS]) {
    #[cfg(feature = "recording")]
    recording::begin(function, params);
    let initial = |source: &Source| match *source {
        Source::Computed(_) => Vector::default(),
        Source::Int(value) => from_int(value),
        Source::Vector(words) => words,
    };
    let mut machine =
        Machine { width: function.width, registers: function.registers.iter().map(initial).collect() };
    machine.registers[..params.len()].copy_from_slice(&params.map(from_int));
    // SAFETY: the caller's promise.
    unsafe { machine.block(&function.body) }
}

/// An integer lies in the first 8 bytes of its register.
struct Machine {
    width: usize,
    registers: Vec<Vector>,
}

fn from_int(value: i64) -> Vector {
    splat(value as u64, true)
}

fn lane(vector: &Vector, wide: bool, lane: usize) -> u64 {
    if wide {
        u64::from(vector[2 * lane]) | u64::from(vector[2 * lane + 1]) << 32
    } else {
        vector[lane].into()
    }
}

impl Machine {
    /// The words past the width are zero.
    fn vector(&self, wide: bool, bits: impl Fn(usize) -> u64) -> Vector {
        let mut vector = Vector::default();
        for (lane, words) in vector[..self.width].chunks_mut(1 + usize::from(wide)).enumerate() {
            let bits = bits(lane);
            words.copy_from_slice(&[bits as u32, (bits >> 32) as u32][..words.len()]);
        }
        vector
    }

    fn words(&self, word: impl Fn(usize) -> u32) -> Vector {
        self.vector(false, |number| word(number).into())
    }

    fn int(&self, reg: Reg) -> i64 {
        lane(&self.registers[reg.index()], true, 0) as i64
    }

    fn holds(&self, condition: Condition) -> bool {
        match condition {
            Condition::Less(a, b) => self.int(a) < self.int(b),
            Condition::NotEqual(a, b) => self.int(a) != self.int(b),
            Condition::Any(mask) => self.registers[mask.index()][..self.width].iter().any(|&word| word != 0),
        }
    }

    /// Reads all sources before it writes any destination.
    fn assign(&mut self, moves: impl Iterator<Item = (Reg, Reg)>) {
        let values: Vec<(Reg, Vector)> = moves.map(|(to, from)| (to, self.registers[from.index()])).collect();
        values.into_iter().for_each(|(to, value)| self.registers[to.index()] = value);
    }

    unsafe fn block(&mut self, insts: &[Inst]) {
        for inst in insts {
            match inst {
                Inst::Op { op, operands, result } => {
                    let value = match *op {
                        // SAFETY: the promise made to `run`.
                        Op::Load(access) => unsafe { self.load(access, operands) },
                        Op::Store(access) => {
                            // SAFETY: the promise made to `run`.
                            unsafe { self.store(access, operands) };
                            continue;
                        }
                        _ => self.compute(*op, operands),
                    };
                    if let Some(result) = result {
                        self.registers[result.index()] = value;
                    }
                }
                Inst::Loop { carried, body, repeat } => {
                    self.assign(carried.iter().map(|value| (value.param, value.first)));
                    loop {
                        // SAFETY: the promise made to `run`.
                        unsafe { self.block(body) };
                        if !self.holds(*repeat) {
                            break;
                        }
                        self.assign(carried.iter().map(|value| (value.param, value.next)));
                    }
                    self.assign(carried.iter().map(|value| (value.result, value.next)));
                }
                Inst::If { condition, body, merged } => {
                    let taken = self.holds(*condition);
                    if taken {
                        // SAFETY: the promise made to `run`.
                        unsafe { self.block(body) };
                    }
                    self.assign(
                        merged
                            .iter()
                            .map(|value| (value.result, if taken { value.taken } else { value.skipped })),
                    );
                }
            }
        }
    }

    /// The address of each element that an access touches, and the bytes in one.
    fn elements(&self, access: Access, operands: &[Reg]) -> ([Option<*mut u8>; MAX_WIDTH], usize) {
        let offset =
            self.int(operands[1]).wrapping_mul(access.scale.into()).wrapping_add(access.displacement.into());
        let start: *mut u8 =
            std::ptr::with_exposed_provenance_mut(self.int(operands[0]).wrapping_add(offset) as usize);
        let mask = self.registers[operands[operands.len() - 1].index()];
        let (bytes, touches): (u8, &dyn Fn(usize) -> bool) = match access.format {
            Format::Whole => (4, &|_| true),
            Format::Masked => (4, &|lane| mask[lane] != 0),
            Format::Narrow { bytes, .. } => (bytes, &|_| true),
            Format::Half => (2, &|_| true),
            Format::Repeated { bytes: 16 } => (4, &|lane| lane < 4),
            Format::Repeated { bytes } | Format::Int { bytes } => (bytes, &|lane| lane == 0),
        };
        let bytes = usize::from(bytes);
        (
            std::array::from_fn(|lane| {
                (lane < self.width && touches(lane)).then(|| start.wrapping_add(lane * bytes))
            }),
            bytes,
        )
    }

    unsafe fn load(&self, access: Access, operands: &[Reg]) -> Vector {
        let (addresses, bytes) = self.elements(access, operands);
        #[cfg(feature = "recording")]
        // SAFETY: the promise made to `run`.
        unsafe {
            recording::note(&addresses, bytes)
        };
        let elements = addresses.map(|address| {
            let mut bits = [0; 8];
            if let Some(address) = address {
                // SAFETY: the promise made to `run`.
                unsafe { address.copy_to_nonoverlapping(bits.as_mut_ptr(), bytes) };
            }
            u64::from_le_bytes(bits)
        });
        let spare = 64 - 8 * bytes;
        match access.format {
            Format::Int { .. } => from_int(elements[0] as i64),
            Format::Repeated { bytes: 16 } => std::array::from_fn(|lane| elements[lane % 4] as u32),
            Format::Repeated { .. } => splat(elements[0] * (u64::MAX / (u64::MAX >> spare)), true),
            Format::Narrow { signed: true, .. } => {
                elements.map(|bits| ((bits << spare) as i64 >> spare) as u32)
            }
            Format::Half => elements.map(|bits| half_to_float(bits as u32)),
            _ => elements.map(|bits| bits as u32),
        }
    }

    unsafe fn store(&self, access: Access, operands: &[Reg]) {
        let (addresses, bytes) = self.elements(access, operands);
        #[cfg(feature = "recording")]
        // SAFETY: the promise made to `run`.
        unsafe {
            recording::note(&addresses, bytes)
        };
        let value = &self.registers[operands[2].index()];
        for (number, address) in addresses.into_iter().enumerate() {
            let Some(address) = address else { continue };
            let bits = match access.format {
                Format::Half => float_to_half(value[number]).into(),
                _ => lane(value, bytes == 8, number),
            };
            // SAFETY: the promise made to `run`.
            unsafe { address.copy_from_nonoverlapping(bits.to_le_bytes().as_ptr(), bytes) };
        }
        #[cfg(feature = "recording")]
        // SAFETY: the promise made to `run`.
        unsafe {
            recording::note(&addresses, bytes)
        };
    }

    fn compute(&self, op: Op, operands: &[Reg]) -> Vector {
        let [a, b, c] =
            std::array::from_fn(|n| &self.registers[operands.get(n).unwrap_or(&operands[0]).index()]);
        match op {
            Op::Int(op) => from_int(op.apply(self.int(operands[0]), self.int(operands[1]))),
            Op::Lanes(op, ty) => {
                self.vector(ty.is_wide(), |n| lane_op(op, ty, [a, b, c].map(|x| lane(x, ty.is_wide(), n))))
            }
            Op::Convert { to } => a.map(|bits| {
                convert(if to == Lane::I32 { Lane::F32 } else { Lane::I32 }, to, bits.into()) as u32
            }),
            Op::Widen { from, to, high } => {
                self.vector(true, |n| convert(from, to, a[n + usize::from(high) * self.width / 2].into()))
            }
            Op::Narrow { from, to } => self.vector(false, |n| {
                convert(from, to, lane([a, b][n / (self.width / 2)], true, n % (self.width / 2)))
            }),
            Op::HalfToFloat => a.map(half_to_float),
            Op::FloatToHalf => a.map(float_to_half),
            Op::Permute => a.map(|index| b[index as usize % self.width]),
            Op::Swap { bytes } => self.words(|n| a[n ^ usize::from(bytes / 4)]),
            Op::Interleave { wide, high } => self.vector(wide, |n| {
                let group = if wide { 2 } else { 4 };
                lane([a, b][n % 2], wide, n - n % group + n % group / 2 + usize::from(high) * group / 2)
            }),
            Op::Blend { lanes } => std::array::from_fn(|n| if lanes >> n & 1 == 1 { b[n] } else { a[n] }),
            Op::JoinHalves => std::array::from_fn(|n| a[n] & 0xffff | b[n] & 0xffff_0000),
            Op::Halve { bytes } => self.words(|n| {
                let halve = |word: u32| if bytes == 1 { word & 0xff | word >> 8 & 0xff00 } else { word };
                let (source, first) = ([a, b][n % 4 / 2], n / 4 * 4 + n % 2 * 2);
                halve(source[first]) | halve(source[first + 1]) << 16
            }),
            Op::Splat(ty) => splat(lane(a, true, 0), ty.is_wide()),
            Op::First | Op::Prefetch(_) => *a,
            Op::Load(_) | Op::Store(_) => unreachable!("memory is accessed by `block`"),
        }
    }
}

fn half_to_float(bits: u32) -> u32 {
    f16::from_bits(bits as u16).to_f32().to_bits()
}

fn float_to_half(bits: u32) -> u32 {
    f16::from_f32(f32::from_bits(bits)).to_bits().into()
}

fn to_float(ty: Lane, bits: u64) -> f64 {
    if ty == Lane::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

fn from_float(ty: Lane, value: f64) -> u64 {
    if ty == Lane::F32 { (value as f32).to_bits().into() } else { value.to_bits() }
}

fn to_int(ty: Lane, bits: u64) -> i64 {
    if ty == Lane::I32 { (bits as i32).into() } else { bits as i64 }
}

fn convert(from: Lane, to: Lane, bits: u64) -> u64 {
    match (from.is_float(), to.is_float()) {
        (true, true) => from_float(to, to_float(from, bits)),
        (true, false) if to_float(from, bits).abs() < 2f64.powi(31) => to_float(from, bits) as i32 as u64,
        (true, false) => i32::MIN as u64,
        (false, true) => from_float(to, to_int(from, bits) as f64),
        (false, false) => to_int(from, bits) as u64,
    }
}

/// Float32 arithmetic is done in float64, which rounds the same for all but `Fma`.
fn lane_op(op: LaneOp, ty: Lane, [a, b, c]: [u64; 3]) -> u64 {
    let mask = |holds: bool| 0u64.wrapping_sub(holds.into());
    let [x, y, z] = [a, b, c].map(|bits| to_float(ty, bits));
    let (width, float) = (if ty.is_wide() { 64 } else { 32 }, ty.is_float());
    let less = |a, b| if float { to_float(ty, a) < to_float(ty, b) } else { to_int(ty, a) < to_int(ty, b) };
    match op {
        LaneOp::Add if float => from_float(ty, x + y),
        LaneOp::Sub if float => from_float(ty, x - y),
        LaneOp::Mul if float => from_float(ty, x * y),
        LaneOp::Add => a.wrapping_add(b),
        LaneOp::Sub => a.wrapping_sub(b),
        LaneOp::Mul => a.wrapping_mul(b),
        LaneOp::Div => from_float(ty, x / y),
        LaneOp::Min => {
            if less(a, b) {
                a
            } else {
                b
            }
        }
        LaneOp::Max => {
            if less(b, a) {
                a
            } else {
                b
            }
        }
        LaneOp::And => a & b,
        LaneOp::AndNot => !a & b,
        LaneOp::Or => a | b,
        LaneOp::Xor => a ^ b,
        LaneOp::ShiftLeft | LaneOp::ShiftRightLogical if b >= width => 0,
        LaneOp::ShiftLeft => a << b,
        LaneOp::ShiftRightLogical => a >> b,
        LaneOp::ShiftRight => (to_int(ty, a) >> b.min(width - 1)) as u64,
        LaneOp::MulHigh => (a * b) >> 32,
        LaneOp::Equal => mask(if float { x == y } else { a == b }),
        LaneOp::Less => mask(less(a, b)),
        LaneOp::NotEqual => mask(x != y),
        LaneOp::LessEqual => mask(x <= y),
        LaneOp::Sqrt => from_float(ty, x.sqrt()),
        LaneOp::Floor => from_float(ty, x.floor()),
        LaneOp::Ceil => from_float(ty, x.ceil()),
        LaneOp::Trunc => from_float(ty, x.trunc()),
        LaneOp::Round => from_float(ty, x.round_ties_even()),
        LaneOp::Fma { negate_product, negate_addend } => {
            let (x, z) = (if negate_product { -x } else { x }, if negate_addend { -z } else { z });
            from_float(
                ty,
                if ty.is_wide() { x.mul_add(y, z) } else { (x as f32).mul_add(y as f32, z as f32).into() },
            )
        }
        LaneOp::Select => a & b | !a & c,
    }
}

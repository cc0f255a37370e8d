//! Sizes, addresses and index values.

use primfuse_ir::{Atom, DType, Size, Term};
use primfuse_schedule::{Address, Place};

use super::pack::Pack;
use super::{Argument, Vectorizer};
use crate::vir::{Access, Format, IntOp, Lane, LaneOp, Op, Reg};

/// The address `base + index * scale + displacement`.
#[derive(Clone, Copy)]
pub(super) struct Pointer {
    base: Reg,
    index: Reg,
    scale: u8,
    displacement: i32,
}

impl Pointer {
    pub fn access(self, format: Format) -> Access {
        Access { format, scale: self.scale, displacement: self.displacement }
    }

    /// The operands of a load or a store: those of the address, then `more`.
    pub fn operands(self, more: &[Reg]) -> Vec<Reg> {
        [&[self.base, self.index], more].concat()
    }
}

/// How a size changes from one lane to the next.
pub(super) enum Progression {
    Uniform,
    Linear(Size),
    Irregular,
}

impl Vectorizer<'_> {
    fn is_fixed(&self, atom: &Atom) -> bool {
        !atom.any_symbol(&mut |symbol| !self.plan.is_fixed(symbol))
    }

    fn argument(&mut self, argument: Argument) -> Reg {
        let slot = self.arguments.iter().position(|known| *known == argument).unwrap_or_else(|| {
            self.arguments.push(argument);
            self.arguments.len() - 1
        });
        let pointer = self.pointer_at(self.argument_base, 8 * slot as i64);
        self.b.pure(Op::Load(pointer.access(Format::Int { bytes: 8 })), &pointer.operands(&[]))
    }

    fn atom(&mut self, atom: &Atom) -> Reg {
        let (op, a, b) = match atom {
            Atom::Symbol(symbol) => return self.symbols[symbol],
            Atom::FloorDiv(a, b) => (IntOp::FloorDiv, a, b),
            Atom::Min(a, b) => (IntOp::Min, a, b),
            Atom::Max(a, b) => (IntOp::Max, a, b),
        };
        let (a, b) = (self.plain_size(a), self.plain_size(b));
        self.b.int_op(op, a, b)
    }

    /// Combines the shallowest first, so that as much as possible leaves the inner loops.
    fn chain(&mut self, op: IntOp, mut operands: Vec<Reg>) -> Option<Reg> {
        operands.sort_by_key(|&operand| self.b.depth(operand));
        operands.into_iter().reduce(|a, b| self.b.int_op(op, a, b))
    }

    /// The size, less its constant, as products `(variable, coefficient)`. Whatever is the same throughout a
    /// call is worked out by the caller, and arrives as one argument.
    fn products(&mut self, size: &Size) -> Vec<(Reg, Reg)> {
        let mut groups: Vec<(Vec<Atom>, Size)> = Vec::new();
        for term in size.terms() {
            let (factors, variable): (Vec<Atom>, Vec<Atom>) =
                term.factors.iter().cloned().partition(|atom| self.is_fixed(atom));
            let coefficient = Size::from(Term { factors, coefficient: term.coefficient });
            match groups.iter_mut().find(|(other, _)| *other == variable) {
                Some((_, sum)) => *sum = &*sum + coefficient,
                None => groups.push((variable, coefficient)),
            }
        }
        let product = |(variable, coefficient): (Vec<Atom>, Size)| {
            let factors = variable.iter().map(|atom| self.atom(atom)).collect();
            let variable = self.chain(IntOp::Mul, factors).unwrap_or_else(|| self.b.int(1));
            match coefficient.as_const() {
                Some(constant) => (variable, self.b.int(constant)),
                None => (variable, self.argument(Argument::Size(coefficient))),
            }
        };
        groups.into_iter().map(product).collect()
    }

    fn sum(&mut self, start: Reg, products: &[(Reg, Reg)]) -> Reg {
        let terms =
            products.iter().map(|&(variable, coefficient)| self.b.int_op(IntOp::Mul, variable, coefficient));
        let terms = [start].into_iter().chain(terms).collect();
        self.chain(IntOp::Add, terms).expect("at least the start")
    }

    pub(super) fn size(&mut self, size: &Size) -> Reg {
        let size = self.in_this_copy(size);
        self.plain_size(&size)
    }

    fn plain_size(&mut self, size: &Size) -> Reg {
        let (products, constant) = (self.products(size), self.b.int(size.constant_term()));
        self.sum(constant, &products)
    }

    pub(super) fn pointer_at(&mut self, base: Reg, bytes: i64) -> Pointer {
        let index = self.b.int(0);
        self.displaced(Pointer { base, index, scale: 1, displacement: 0 }, bytes)
    }

    pub(super) fn displaced(&mut self, pointer: Pointer, bytes: i64) -> Pointer {
        match i32::try_from(i64::from(pointer.displacement).wrapping_add(bytes)) {
            Ok(displacement) => Pointer { displacement, ..pointer },
            Err(_) => Pointer { base: self.b.add_int(pointer.base, bytes), ..pointer },
        }
    }

    /// Moves the pointer by a number of bytes that is known only at run time.
    pub(super) fn advanced(&mut self, pointer: Pointer, bytes: Reg) -> Pointer {
        if let Some(bytes) = self.b.as_int(bytes) {
            return self.displaced(pointer, bytes);
        }
        let scale = self.b.int(pointer.scale.into());
        let scaled = self.b.int_op(IntOp::Mul, pointer.index, scale);
        Pointer { index: self.b.int_op(IntOp::Add, scaled, bytes), scale: 1, ..pointer }
    }

    pub(super) fn indexed(&mut self, base: Reg, index: Reg, scale: u8, displacement: i64) -> Pointer {
        match self.b.as_int(index) {
            Some(index) => self.pointer_at(base, displacement.wrapping_add(index.wrapping_mul(scale.into()))),
            None => self.displaced(Pointer { base, index, scale, displacement: 0 }, displacement),
        }
    }

    /// The address of the first lane. Only the part that changes in the innermost loop becomes the index.
    pub(super) fn pointer(&mut self, address: &Address) -> Pointer {
        let buffer = &self.plan.buffers[address.buffer.0];
        let mut start = self.argument(Argument::Buffer(address.buffer));
        if buffer.place == Place::Scratch {
            start = self.b.int_op(IntOp::Add, self.scratch, start);
        }
        let bytes = self.in_this_copy(&address.offset) * buffer.dtype.bytes() as i64;
        let mut displacement = bytes.constant_term();
        let mut products = self.products(&bytes);
        products.retain(|&(variable, coefficient)| {
            let known = self.b.as_int(variable).zip(self.b.as_int(coefficient));
            known.map(|(a, b)| displacement = displacement.wrapping_add(a.wrapping_mul(b))).is_none()
        });
        let deepest = products
            .iter()
            .map(|&(variable, _)| self.b.depth(variable))
            .fold(self.b.depth(start) + 1, usize::max);
        let (inner, outer): (Vec<_>, Vec<_>) =
            products.into_iter().partition(|&(variable, _)| self.b.depth(variable) == deepest);
        let base = self.sum(start, &outer);
        if let [(variable, coefficient)] = inner[..]
            && let Some(scale @ (1 | 2 | 4 | 8)) = self.b.as_int(coefficient)
        {
            return self.indexed(base, variable, scale as u8, displacement);
        }
        let zero = self.b.int(0);
        let index = self.sum(zero, &inner);
        self.indexed(base, index, 1, displacement)
    }

    pub(super) fn progression(&self, size: &Size) -> Progression {
        if self.lane_symbols.iter().any(|&(symbol, _)| size.mentions(symbol)) {
            return Progression::Irregular;
        }
        match self.step.counter.map(|counter| size.stride_along(counter)) {
            None => Progression::Uniform,
            Some(Some(stride)) if stride == Size::ZERO => Progression::Uniform,
            Some(Some(stride)) => Progression::Linear(stride),
            Some(None) => Progression::Irregular,
        }
    }

    fn splat_int(&mut self, value: Reg, dtype: DType) -> Pack {
        let lane = if dtype == DType::I64 { Lane::I64 } else { Lane::I32 };
        let reg = match self.b.as_int(value) {
            Some(known) => self.b.splat(known as u64, lane.is_wide()),
            None => self.b.pure(Op::Splat(lane), &[value]),
        };
        self.repeat(dtype, reg)
    }

    /// `0, stride, 2 * stride, ...` as a constant.
    fn ramp(&mut self, dtype: DType, stride: i64) -> Pack {
        let (parts, vectors) = (dtype.bytes() / 4, self.step.vectors);
        let word =
            |word: usize| (((word / parts) as i64).wrapping_mul(stride) >> (32 * (word % parts))) as u32;
        let vector = |reg: usize| self.b.vector(|lane| word(reg * self.width + lane));
        Pack::new(dtype, (0..vectors * parts).map(vector).collect())
    }

    /// The size in each lane, as an int32 or an int64.
    pub(super) fn index_value(&mut self, size: &Size, dtype: DType) -> Pack {
        let steps = match self.progression(size) {
            Progression::Irregular => return self.assemble(dtype, |this| this.size(size)),
            Progression::Uniform => None,
            Progression::Linear(stride) => Some(match stride.as_const() {
                Some(stride) => self.ramp(dtype, stride),
                None => {
                    let stride = self.size(&stride);
                    let (stride, lanes) = (self.splat_int(stride, dtype), self.ramp(dtype, 1));
                    self.lanes(LaneOp::Mul, &[&stride, &lanes])
                }
            }),
        };
        let first = self.size(size);
        let first = self.splat_int(first, dtype);
        steps.map_or(first.clone(), |steps| self.lanes(LaneOp::Add, &[&first, &steps]))
    }

    /// In a tail, the lanes that are in use.
    pub(super) fn active_mask(&mut self, wide: bool) -> Option<Pack> {
        let active = self.step.active?;
        let dtype = if wide { DType::I64 } else { DType::I32 };
        let lanes = self.ramp(dtype, 1);
        let mask = match self.b.as_int(active) {
            Some(count) => {
                let word =
                    |word: usize| 0u32.wrapping_sub(u32::from(((word / lanes.parts()) as i64) < count));
                let vector = |reg: usize| self.b.vector(|lane| word(reg * self.width + lane));
                lanes.with((0..lanes.parts()).map(vector).collect())
            }
            None => {
                let count = self.splat_int(active, dtype);
                self.lanes(LaneOp::Less, &[&lanes, &count])
            }
        };
        Some(mask.retyped(DType::Bool))
    }
}

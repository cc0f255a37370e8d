//! Loads and stores: whole vectors where elements are contiguous, and lane by lane where they are not.

use primfuse_ir::{DType, Size};
use primfuse_schedule::{Address, Nest};

use super::index::{Pointer, Progression};
use super::pack::Pack;
use super::{HEADER, Vectorizer};
use crate::memory::CACHE_LINE;
use crate::vir::{Format, IntOp, Lane, LaneOp, Op, Reg};

pub(super) fn contiguous_format(dtype: DType) -> Format {
    match dtype.bytes() {
        bytes @ (1 | 2) => {
            Format::Narrow { bytes: bytes as u8, signed: matches!(dtype, DType::I8 | DType::I16) }
        }
        _ => Format::Whole,
    }
}

fn lane_bytes(dtype: DType) -> usize {
    dtype.bytes().max(4)
}

impl Vectorizer<'_> {
    pub(super) fn read(&mut self, pointer: Pointer, format: Format, mask: &[Reg]) -> Reg {
        self.b.pure(Op::Load(pointer.access(format)), &pointer.operands(mask))
    }

    /// Reads memory that this nest also writes.
    pub(super) fn read_again(&mut self, pointer: Pointer, format: Format) -> Reg {
        self.b.pinned(Op::Load(pointer.access(format)), &pointer.operands(&[]))
    }

    pub(super) fn write(&mut self, pointer: Pointer, format: Format, value_and_mask: &[Reg]) {
        self.b.effect(Op::Store(pointer.access(format)), &pointer.operands(value_and_mask));
    }

    /// The address of each register of a contiguous value.
    fn vector_pointers(&mut self, first: Pointer, dtype: DType) -> Vec<Pointer> {
        let (count, bytes) =
            (self.step.vectors * lane_bytes(dtype) / 4, 4 * self.width * dtype.bytes() / lane_bytes(dtype));
        (0..count).map(|reg| self.displaced(first, (reg * bytes) as i64)).collect()
    }

    /// The address of each lane. Those past the end of a tail are left out, or else repeat the last.
    pub(super) fn lane_pointers(&mut self, address: &Address, stride: &Size, dtype: DType) -> Vec<Pointer> {
        let (first, step) = (self.pointer(address), self.size(&(stride * dtype.bytes() as i64)));
        let count = match self.step.active.map(|active| (active, self.b.as_int(active))) {
            None => self.step.vectors * self.width,
            Some((_, Some(active))) => active as usize,
            Some((active, None)) => {
                let (last, count) = (self.b.add_int(active, -1), self.width - 1);
                let pointer = |lane: usize| {
                    let lane = self.b.int(lane as i64);
                    let lane = self.b.int_op(IntOp::Min, lane, last);
                    let bytes = self.b.int_op(IntOp::Mul, lane, step);
                    self.advanced(first, bytes)
                };
                return (0..count).map(pointer).collect();
            }
        };
        std::iter::successors(Some(first), |&pointer| Some(self.advanced(pointer, step)))
            .take(count)
            .collect()
    }

    fn is_paired(&self) -> bool {
        self.pairs_lanes && self.step.vectors.is_multiple_of(2)
    }

    pub(super) fn load(&mut self, address: &Address) -> Pack {
        let dtype = self.plan.buffers[address.buffer.0].dtype;
        let element = dtype.bytes() as u8;
        let raw = match self.progression(&address.offset) {
            Progression::Uniform => {
                let pointer = self.pointer(address);
                let reg = self.read(pointer, Format::Repeated { bytes: element }, &[]);
                Some(self.repeat(dtype, reg))
            }
            Progression::Linear(_) if self.is_paired() => {
                let first = self.pointer(address);
                let pointers = self.vector_pointers(first, dtype);
                let evens = Pack::new(
                    dtype,
                    pointers.iter().step_by(2).map(|&at| self.read(at, Format::Whole, &[])).collect(),
                );
                let odds = self.with_bits(LaneOp::ShiftRightLogical, &evens, 16);
                Some(Pack::new(
                    dtype,
                    evens.regs.iter().zip(odds.regs).flat_map(|(&even, odd)| [even, odd]).collect(),
                ))
            }
            Progression::Linear(stride)
                if stride == Size::ONE && (self.step.active.is_none() || element >= 4) =>
            {
                let first = self.pointer(address);
                let (mask, pointers) = (self.active_mask(element == 8), self.vector_pointers(first, dtype));
                let read = |(reg, pointer): (usize, Pointer)| match &mask {
                    Some(mask) => self.read(pointer, Format::Masked, &[mask.regs[reg]]),
                    None => self.read(pointer, contiguous_format(dtype), &[]),
                };
                Some(Pack::new(dtype, pointers.into_iter().enumerate().map(read).collect()))
            }
            Progression::Linear(stride) => self
                .load_transposed(address, &stride, dtype)
                .or_else(|| self.load_nearby(address, &stride, dtype))
                .or_else(|| {
                    let lanes = self.lane_pointers(address, &stride, dtype);
                    Some(self.blend(&lanes, dtype))
                }),
            Progression::Irregular => self.gathered_pointers(address).map(|lanes| self.blend(&lanes, dtype)),
        };
        let raw = raw.unwrap_or_else(|| {
            self.assemble(dtype, |this| {
                let pointer = this.pointer(address);
                this.read(pointer, Format::Int { bytes: element }, &[])
            })
        });
        if dtype == DType::Bool { self.convert(&raw.retyped(DType::U8), DType::Bool) } else { raw }
    }

    /// Asks once for each cache line that a load of the address would start in.
    pub(super) fn prefetch(&mut self, address: &Address) {
        // One request serves all copies of the innermost jam, and two terms of a sum.
        if self.jams.last().is_some_and(|jam| jam.copy > 0)
            || self.unrolled.is_some_and(|(_, term)| term % 2 == 1)
        {
            return;
        }
        let bytes = match self.progression(&address.offset) {
            Progression::Uniform => 1,
            Progression::Linear(stride) if stride == Size::ONE => {
                self.step.vectors * self.width * self.plan.buffers[address.buffer.0].dtype.bytes()
            }
            _ => return,
        };
        let first = self.pointer(address);
        for line in (0..bytes).step_by(CACHE_LINE) {
            let pointer = self.displaced(first, line as i64);
            self.b.effect(Op::Prefetch(pointer.access(Format::Whole)), &pointer.operands(&[]));
        }
    }

    /// Loads elements that lie close together as whole vectors, none of which reaches past the outermost lanes.
    fn load_nearby(&mut self, address: &Address, stride: &Size, dtype: DType) -> Option<Pack> {
        let words = lane_bytes(dtype) / 4;
        let (width, lanes) = (self.width as i64, (self.width / words) as i64);
        let is_short = |stride: &i64| stride.abs() <= Nest::SHORT_STRIDE.min(lanes / 2);
        let stride = stride.as_const().filter(is_short).filter(|_| self.step.active.is_none())?;
        let (first, reach) = (self.pointer(address), (lanes - 1) * stride);
        let regs = 0..(self.step.vectors * words) as i64;
        let load = |reg: i64| {
            let pick = |all: Option<Reg>, window: i64| {
                let start = reach.min(0) + (window * lanes).min(reach.abs() + 1 - lanes);
                let pointer = self.displaced(first, (reg * lanes * stride + start) * dtype.bytes() as i64);
                let source = |word: usize| {
                    ((word / words) as i64 * stride - start) * words as i64 + (word % words) as i64
                };
                let loaded = self.read(pointer, contiguous_format(dtype), &[]);
                let picked = self.b.permute(loaded, |word| source(word).rem_euclid(width) as usize);
                Some(all.map_or(picked, |all| {
                    self.b.blend(all, picked, |word| (0..width).contains(&source(word)))
                }))
            };
            (0..=reach.abs() / lanes).fold(None, pick).expect("a window")
        };
        Some(Pack::new(dtype, regs.map(load).collect()))
    }

    /// The address of each lane of one whole vector, if only indices from data make them irregular.
    fn gathered_pointers(&mut self, address: &Address) -> Option<Vec<Pointer>> {
        let counter = self.step.counter.filter(|_| self.step.active.is_none() && self.step.vectors == 1)?;
        let stride = address.offset.stride_along(counter)?;
        let mut used = self.lane_symbols.clone();
        used.retain(|&(symbol, _)| address.offset.mentions(symbol));
        let staged: Vec<i64> =
            used.iter().enumerate().map(|(slot, (_, value))| self.stage(slot + 1, value)).collect();
        let lanes = 0..self.width as i64;
        let pointer = |lane: i64| {
            for (&(symbol, _), start) in used.iter().zip(&staged) {
                let pointer = self.pointer_at(self.scratch, start + 8 * lane);
                let value = self.read_again(pointer, Format::Int { bytes: 8 });
                self.symbols.insert(symbol, value);
            }
            self.pointer(&Address { offset: &address.offset + &stride * lane, ..*address })
        };
        Some(lanes.map(pointer).collect())
    }

    /// Loads each lane from an address of its own.
    fn blend(&mut self, lanes: &[Pointer], dtype: DType) -> Pack {
        let words = lane_bytes(dtype) / 4;
        let mut regs = Vec::new();
        for lanes in lanes.chunks(self.width / words) {
            let format = Format::Repeated { bytes: dtype.bytes() as u8 };
            let mut reg = self.read(lanes[0], format, &[]);
            for (lane, &pointer) in lanes.iter().enumerate().skip(1) {
                let element = self.read(pointer, format, &[]);
                reg = self.b.blend(reg, element, |word| word / words == lane);
            }
            regs.push(reg);
        }
        regs.resize(self.step.vectors * words, regs[0]);
        Pack::new(dtype, regs)
    }

    pub(super) fn store(&mut self, address: &Address, value: &Pack) {
        let value = &if value.dtype == DType::Bool { self.convert(value, DType::U8) } else { value.clone() };
        let (dtype, element) = (value.dtype, Format::Int { bytes: value.dtype.bytes() as u8 });
        let lanes = match self.progression(&address.offset) {
            Progression::Uniform => {
                let (pointer, first) = (self.pointer(address), self.b.pure(Op::First, &value.regs[..1]));
                return self.write(pointer, element, &[first]);
            }
            Progression::Linear(stride)
                if stride == Size::ONE && (self.step.active.is_none() || dtype.bytes() >= 4) =>
            {
                return self.store_contiguous(address, value);
            }
            Progression::Linear(stride) if self.interleaves(address, &stride) => {
                return self.store_interleaved(address, value);
            }
            Progression::Linear(stride)
                if self.step.active.is_none_or(|active| self.b.as_int(active).is_some()) =>
            {
                Some(self.lane_pointers(address, &stride, dtype))
            }
            Progression::Linear(_) => None,
            Progression::Irregular => self.gathered_pointers(address),
        };
        let staged = self.stage(0, value);
        match lanes {
            Some(lanes) => {
                for (lane, pointer) in lanes.into_iter().enumerate() {
                    let from = self.pointer_at(self.scratch, staged + (lane * lane_bytes(dtype)) as i64);
                    let bits = self.read_again(from, element);
                    self.write(pointer, element, &[bits]);
                }
            }
            None => self.each_lane(|this, lane| {
                let (from, to) = (
                    this.indexed(this.scratch, lane, lane_bytes(dtype) as u8, staged),
                    this.pointer(address),
                );
                let bits = this.read_again(from, element);
                this.write(to, element, &[bits]);
            }),
        }
    }

    fn store_contiguous(&mut self, address: &Address, value: &Pack) {
        let (first, mask) = (self.pointer(address), self.active_mask(value.wide));
        let pointers = self.vector_pointers(first, value.dtype);
        if self.is_paired() {
            for (pair, &pointer) in value.regs.chunks(2).zip(pointers.iter().step_by(2)) {
                let odd = self.lowered_half(pair[1]).unwrap_or_else(|| self.raise_half(pair[1]));
                let joined = self.b.pure(Op::JoinHalves, &[pair[0], odd]);
                self.write(pointer, Format::Whole, &[joined]);
            }
            return;
        }
        let together = lane_bytes(value.dtype) / value.dtype.bytes();
        if together > 1 && value.dtype != DType::F16 && self.step.vectors.is_multiple_of(together) {
            for (regs, &pointer) in value.regs.chunks(together).zip(pointers.iter().step_by(together)) {
                let joined = self.side_by_side(regs);
                self.write(pointer, Format::Whole, &[joined]);
            }
            return;
        }
        for (reg, pointer) in pointers.into_iter().enumerate() {
            match (&mask, self.b.definition(value.regs[reg])) {
                (Some(mask), _) => self.write(pointer, Format::Masked, &[value.regs[reg], mask.regs[reg]]),
                (None, Some((Op::FloatToHalf, [float, ..]))) if value.dtype.bytes() == 2 => {
                    self.write(pointer, Format::Half, &[float])
                }
                (None, _) => self.write(pointer, contiguous_format(value.dtype), &[value.regs[reg]]),
            }
        }
    }

    /// One vector of the low halves of the lanes of two, or of the low bytes of four.
    fn side_by_side(&mut self, regs: &[Reg]) -> Reg {
        let greatest = u64::from(u32::MAX >> (32 - 32 / regs.len()));
        let clear = |&reg: &Reg| {
            let is_small = |reg| self.b.as_splat(reg, false).is_some_and(|bits| bits <= greatest);
            match self.b.definition(reg) {
                Some((Op::Lanes(LaneOp::And | LaneOp::AndNot, _), [_, bits, _])) if is_small(bits) => reg,
                _ if regs.len() == 2 && self.lowered_half(reg).is_some() => reg,
                _ => {
                    let bits = self.b.splat(greatest, false);
                    self.b.lanes(LaneOp::And, Lane::I32, &[reg, bits])
                }
            }
        };
        let mut halved: Vec<Reg> = regs.iter().map(clear).collect();
        for bytes in [2, 1].into_iter().take(regs.len() / 2) {
            halved = halved.chunks(2).map(|pair| self.b.pure(Op::Halve { bytes }, pair)).collect();
        }
        // Each 16 bytes now hold a run of words from every register.
        let (from_each, run) = (self.width / regs.len(), 4 / regs.len());
        self.b.permute(halved[0], |word| word % from_each / run * 4 + word / from_each * run + word % run)
    }

    /// Where in the scratch the value with this number is staged.
    fn staging_slot(&mut self, slot: usize) -> i64 {
        let bytes = 2 * self.step.vectors * 4 * self.width;
        self.reserved = self.reserved.max(HEADER + (slot + 1) * bytes);
        (HEADER + slot * bytes) as i64
    }

    /// Stores the value's registers in the scratch, and says where.
    pub(super) fn stage(&mut self, slot: usize, value: &Pack) -> i64 {
        let start = self.staging_slot(slot);
        for (number, &reg) in value.regs.iter().enumerate() {
            let pointer = self.pointer_at(self.scratch, start + (number * 4 * self.width) as i64);
            self.write(pointer, Format::Whole, &[reg]);
        }
        start
    }

    /// Reads a staged value back.
    pub(super) fn unstage(&mut self, start: i64, dtype: DType) -> Pack {
        let count = self.step.vectors * lane_bytes(dtype) / 4;
        let read = |reg: usize| {
            let pointer = self.pointer_at(self.scratch, start + (reg * 4 * self.width) as i64);
            self.read_again(pointer, Format::Whole)
        };
        Pack::new(dtype, (0..count).map(read).collect())
    }

    /// A loop over the lanes in use, in which every symbol has the value of that lane.
    fn each_lane(&mut self, mut body: impl FnMut(&mut Self, Reg)) {
        let counter = self.step.counter.expect("only a vector loop has lanes that differ");
        let lane_symbols = self.lane_symbols.clone();
        let staged: Vec<i64> =
            lane_symbols.iter().enumerate().map(|(slot, (_, value))| self.stage(slot + 1, value)).collect();
        let (first, zero) = (self.symbols[&counter], self.b.int(0));
        let count = self.step.active.unwrap_or_else(|| self.b.int((self.step.vectors * self.width) as i64));
        self.count(zero, count, 1, Vec::new(), |this, lane, _| {
            this.symbols.insert(counter, this.b.int_op(IntOp::Add, first, lane));
            for (&(symbol, _), &start) in lane_symbols.iter().zip(&staged) {
                let pointer = this.indexed(this.scratch, lane, 8, start);
                let value = this.read_again(pointer, Format::Int { bytes: 8 });
                this.symbols.insert(symbol, value);
            }
            body(this, lane);
            Vec::new()
        });
        self.symbols.insert(counter, first);
    }

    /// Puts a value together from one integer for each lane.
    pub(super) fn assemble(&mut self, dtype: DType, mut lane_value: impl FnMut(&mut Self) -> Reg) -> Pack {
        let (start, bytes) = (self.staging_slot(0), lane_bytes(dtype) as u8);
        self.each_lane(|this, lane| {
            let (bits, pointer) = (lane_value(this), this.indexed(this.scratch, lane, bytes, start));
            this.write(pointer, Format::Int { bytes }, &[bits]);
        });
        let value = self.unstage(start, dtype);
        // Lanes out of use hold stale bits, which could be slow denormals.
        self.active_mask(value.wide).map_or(value.clone(), |mask| self.lanes(LaneOp::And, &[&mask, &value]))
    }
}

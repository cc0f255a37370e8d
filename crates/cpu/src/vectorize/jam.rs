//! Runs several iterations of an outer loop side by side in the innermost one.
//!
//! The body is emitted once for each copy. Whatever the copies have in common, the builder shares.

use primfuse_ir::{DType, Size, Symbol};
use primfuse_schedule::{Address, Jam, Loop, Nest};

use super::Vectorizer;
use super::access::contiguous_format;
use super::pack::Pack;
use crate::vir::{Format, IntOp, LaneOp, Op, Reg};

pub(super) struct OpenJam {
    counter: Symbol,
    pub copies: usize,
    /// The copy that is being emitted.
    pub copy: usize,
    /// The counter of each copy, unless they are consecutive.
    clamped: Option<Vec<Reg>>,
    /// What the earlier copies have to store, until the last stores it all.
    unstored: Vec<(Address, Pack)>,
}

impl Vectorizer<'_> {
    fn jam(
        &mut self,
        jam: OpenJam,
        first: Reg,
        body: &impl Fn(&mut Self, Vec<Pack>) -> Vec<Pack>,
    ) -> Vec<Pack> {
        self.symbols.insert(jam.counter, first);
        self.jams.push(jam);
        body(self, Vec::new());
        self.jams.pop();
        Vec::new()
    }

    /// Runs whole groups of copies, and then the remaining iterations one by one.
    pub(super) fn jammed_loop(
        &mut self,
        own: &Loop,
        copies: usize,
        body: impl Fn(&mut Self, Vec<Pack>) -> Vec<Pack>,
    ) -> Vec<Pack> {
        let whole = own.extent.floor_div(copies as i64) * copies as i64;
        for (start, end, copies) in [(&Size::ZERO, &whole, copies), (&whole, &own.extent, 1)] {
            self.range(start, end, copies as i64, Vec::new(), |this, counter, _| {
                this.jam(
                    OpenJam { counter: own.counter, copies, copy: 0, clamped: None, unstored: Vec::new() },
                    counter,
                    &body,
                )
            });
        }
        Vec::new()
    }

    /// Runs whole groups only. Copies past the end repeat the last iteration, which has to do no harm.
    pub(super) fn clamped_loop(
        &mut self,
        own: &Loop,
        copies: usize,
        body: impl Fn(&mut Self, Vec<Pack>) -> Vec<Pack>,
    ) -> Vec<Pack> {
        let (zero, end) = (self.b.int(0), self.size(&own.extent));
        let last = self.b.add_int(end, -1);
        self.count(zero, end, copies as i64, Vec::new(), |this, first, _| {
            let clamp = |copy: usize| {
                let counter = this.b.add_int(first, copy as i64);
                if copy == 0 { counter } else { this.b.int_op(IntOp::Min, counter, last) }
            };
            let clamped =
                (own.extent.modulo(copies as i64) != Size::ZERO).then(|| (0..copies).map(clamp).collect());
            this.jam(
                OpenJam { counter: own.counter, copies, copy: 0, clamped, unstored: Vec::new() },
                first,
                &body,
            )
        })
    }

    /// Calls `emit` for each combination of copies, those of the innermost jam changing fastest.
    pub(super) fn each_copy(&mut self, emit: &mut dyn FnMut(&mut Self)) {
        for number in 0..self.jams.iter().map(|jam| jam.copies).product() {
            self.select_copy(number);
            emit(self);
        }
        self.select_copy(0);
    }

    fn select_copy(&mut self, mut number: usize) {
        for jam in self.jams.iter_mut().rev() {
            (jam.copy, number) = (number % jam.copies, number / jam.copies);
            if let Some(counters) = &jam.clamped {
                self.symbols.insert(jam.counter, counters[jam.copy]);
            }
        }
    }

    /// Consecutive copies share their counter's register, so that they differ only in displacements.
    pub(super) fn in_this_copy(&self, size: &Size) -> Size {
        let copies =
            self.jams.iter().filter(|jam| jam.clamped.is_none()).map(|jam| (jam.counter, jam.copy as i64));
        let shifts = copies.chain(self.unrolled).filter(|&(_, shift)| shift > 0);
        if !shifts.clone().any(|(counter, _)| size.mentions(counter)) {
            return size.clone();
        }
        size.substitute(&|symbol| {
            shifts
                .clone()
                .find(|&(counter, _)| counter == symbol)
                .map(|(_, shift)| Size::from(symbol) + shift)
        })
    }

    /// Whether the copies together store one run of elements, which the nest does not load.
    pub(super) fn interleaves(&self, address: &Address, stride: &Size) -> bool {
        let [jam] = &self.jams[..] else { return false };
        self.may_repeat
            && self.step.active.is_none()
            && self.step.vectors == 1
            && jam.clamped.is_none()
            && stride
                .as_const()
                .is_some_and(|stride| stride == jam.copies as i64 && stride <= Nest::SHORT_STRIDE)
            && address.offset.stride_along(jam.counter) == Some(Size::ONE)
    }

    pub(super) fn store_interleaved(&mut self, address: &Address, value: &Pack) {
        let jam = &mut self.jams[0];
        jam.unstored.push((address.clone(), value.clone()));
        if jam.copy + 1 < jam.copies {
            return;
        }
        let copies: Vec<Pack> =
            jam.unstored.extract_if(.., |(to, _)| to == address).map(|(_, copy)| copy).collect();
        let (first, parts) = (
            self.pointer(&Address { offset: &address.offset + 1 - copies.len() as i64, ..*address }),
            value.parts(),
        );
        let width = self.width;
        for reg in 0..copies.len() * parts {
            let element = |word: usize| (reg * width + word) / parts;
            let source = |word: usize| element(word) / copies.len() * parts + word % parts;
            let mut joined = None;
            for (number, copy) in copies.iter().enumerate() {
                let part = self.b.permute(copy.regs[source(0) / width], source);
                let is_taken = |word| element(word) % copies.len() == number;
                joined = Some(joined.map_or(part, |all| self.b.blend(all, part, is_taken)));
            }
            let pointer = self.displaced(first, (element(0) * value.dtype.bytes()) as i64);
            self.write(pointer, contiguous_format(value.dtype), &[joined.expect("a copy")]);
        }
    }

    /// A strided load that is contiguous from copy to copy: one column of a block of rows.
    pub(super) fn load_transposed(&mut self, address: &Address, stride: &Size, dtype: DType) -> Option<Pack> {
        let (jam, columns) = (self.jams.last()?, Jam::BLOCK_ROW / dtype.bytes());
        if jam.clamped.is_some()
            || jam.copies % columns != 0
            || address.offset.stride_along(jam.counter)? != Size::ONE
        {
            return None;
        }
        let column = jam.copy % columns;
        let mut rows = self.lane_pointers(
            &Address { offset: &address.offset - column as i64, ..*address },
            stride,
            dtype,
        );
        rows.resize(self.step.vectors * self.width, rows[0]);
        let wide = dtype.bytes() == 8;
        let (in_block, word) = (if wide { 2 } else { 4 }, column * dtype.bytes() / 4);
        let mut regs = Vec::new();
        for rows in rows.chunks(self.width / 4 * in_block) {
            // Each 16 bytes of a register come from a row of their own.
            let join = |first: usize| {
                let blocks = rows[first..].iter().step_by(in_block).enumerate();
                let joined = blocks.fold(None, |all, (number, &row)| {
                    let block = self.read(row, Format::Repeated { bytes: Jam::BLOCK_ROW as u8 }, &[]);
                    Some(all.map_or(block, |all| self.b.blend(all, block, |word| word / 4 == number)))
                });
                joined.expect("a row")
            };
            let mut joined: Vec<Reg> = (0..in_block).map(join).collect();
            if !wide {
                joined = joined
                    .chunks(2)
                    .map(|pair| self.b.pure(Op::Interleave { wide: false, high: word >= 2 }, pair))
                    .collect();
            }
            regs.push(self.b.pure(
                Op::Interleave { wide: true, high: if wide { word >= 2 } else { word % 2 == 1 } },
                &joined,
            ));
        }
        // Narrower elements share a lane of the block.
        Some(match column * dtype.bytes() % 4 {
            0 => Pack::new(dtype, regs),
            bytes => self.with_bits(LaneOp::ShiftRightLogical, &Pack::new(dtype, regs), 8 * bytes as u64),
        })
    }
}

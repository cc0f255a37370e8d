//! Runs several iterations of an outer loop side by side in the innermost one.
//!
//! The body is emitted once for each copy. Whatever the copies have in common, the builder shares.

use primfuse_ir::{DType, Size, Symbol};
use primfuse_schedule::{Address, Jam, Loop};

use super::Vectorizer;
use super::pack::Pack;
use crate::vir::{Format, IntOp, LANES, LaneOp, Op, Reg};

pub(super) struct OpenJam {
    counter: Symbol,
    pub copies: usize,
    /// The copy that is being emitted.
    pub copy: usize,
    /// The counter of each copy, unless they are consecutive.
    clamped: Option<Vec<Reg>>,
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
                this.jam(OpenJam { counter: own.counter, copies, copy: 0, clamped: None }, counter, &body)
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
            this.jam(OpenJam { counter: own.counter, copies, copy: 0, clamped }, first, &body)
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
        rows.resize(self.step.vectors * LANES, rows[0]);
        let wide = dtype.bytes() == 8;
        let (in_half, word) = (if wide { 2 } else { 4 }, column * dtype.bytes() / 4);
        let mut regs = Vec::new();
        for rows in rows.chunks(2 * in_half) {
            let join = |row: usize| {
                let halves = [row, row + in_half]
                    .map(|row| self.read(rows[row], Format::Repeated { bytes: Jam::BLOCK_ROW as u8 }, &[]));
                self.b.pure(Op::Blend { lanes: 0xf0 }, &halves)
            };
            let mut joined: Vec<Reg> = (0..in_half).map(join).collect();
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

//! Serial loops, and vector loops with their tails.

use primfuse_ir::Size;
use primfuse_schedule::Loop;

use super::pack::{Pack, registers, regroup};
use super::{Step, Vectorizer};
use crate::vir::{Condition, IntOp, Op, Reg};

impl Vectorizer<'_> {
    /// A loop from `first` up to `end`, which is greater. It carries the state through `body`.
    pub(super) fn count(
        &mut self,
        first: Reg,
        end: Reg,
        step: i64,
        state: Vec<Pack>,
        body: impl FnOnce(&mut Self, Reg, Vec<Pack>) -> Vec<Pack>,
    ) -> Vec<Pack> {
        if self.b.as_int(first).zip(self.b.as_int(end)).is_some_and(|(first, end)| end - first <= step) {
            return body(self, first, state);
        }
        let params = self.b.begin_loop(&[&[first], &registers(&state)[..]].concat());
        let next = body(self, params[0], regroup(&state, &params[1..]));
        let counter = self.b.add_int(params[0], step);
        let last =
            self.b.end_loop(Condition::Less(counter, end), &[&[counter], &registers(&next)[..]].concat());
        regroup(&next, &last[1..])
    }

    pub(super) fn serial_loop(
        &mut self,
        own: &Loop,
        state: Vec<Pack>,
        body: impl FnOnce(&mut Self, Vec<Pack>) -> Vec<Pack>,
    ) -> Vec<Pack> {
        let (zero, end) = (self.b.int(0), self.size(&own.extent));
        self.count(zero, end, 1, state, |this, counter, state| {
            this.symbols.insert(own.counter, counter);
            body(this, state)
        })
    }

    /// Like `count`, for a range that may be empty.
    pub(super) fn range(
        &mut self,
        start: &Size,
        end: &Size,
        step: i64,
        state: Vec<Pack>,
        body: impl FnOnce(&mut Self, Reg, Vec<Pack>) -> Vec<Pack>,
    ) -> Vec<Pack> {
        self.unless_empty(start, end, false, state, |this, first, last, state| {
            this.count(first, last, step, state, body)
        })
    }

    fn unless_empty(
        &mut self,
        start: &Size,
        end: &Size,
        sealed: bool,
        state: Vec<Pack>,
        body: impl FnOnce(&mut Self, Reg, Reg, Vec<Pack>) -> Vec<Pack>,
    ) -> Vec<Pack> {
        let length = (end - start).as_const();
        if length == Some(0) {
            return state;
        }
        let (first, last) = (self.size(start), self.size(end));
        if length.is_some() {
            return body(self, first, last, state);
        }
        self.b.begin(sealed);
        let after = body(self, first, last, state.clone());
        regroup(&after, &self.b.end_if(Condition::Less(first, last), &registers(&after), &registers(&state)))
    }

    /// Runs `body` on `vectors` at a time, then on single vectors, then on the tail. `first` gives the state
    /// that they carry, and `merge` makes one state of two. Gives the state of all lanes together.
    pub(super) fn vector_loop(
        &mut self,
        own: &Loop,
        mut vectors: usize,
        first: impl FnOnce(&mut Self) -> Vec<Pack>,
        merge: impl Fn(&mut Self, &[Pack], &[Pack]) -> Vec<Pack>,
        body: impl Fn(&mut Self, Vec<Pack>) -> Vec<Pack>,
    ) -> Vec<Pack> {
        let lanes = self.width;
        let whole = |step: usize| own.extent.floor_div(step as i64) * step as i64;
        while vectors > 1 && whole(vectors * lanes) == Size::ZERO {
            vectors /= 2;
        }
        let (mut unrolled, singles) = (whole(vectors * lanes), whole(lanes));
        self.step = Step { counter: Some(own.counter), vectors, active: None };
        let mut state = first(self);
        let step = |this: &mut Self, counter, state| {
            this.symbols.insert(own.counter, counter);
            body(this, state)
        };
        // Where that does no harm, the last step overlaps the one before, which spares it a mask.
        let repeatable = own
            .extent
            .as_const()
            .filter(|&extent| self.may_repeat && state.is_empty() && extent >= lanes as i64);
        let overlapping = |this: &mut Self, start: &Size, extent: i64| {
            let width = (this.step.vectors * lanes) as i64;
            let last = this.b.int(extent - width);
            this.range(start, &own.extent, width, Vec::new(), |this, counter, state| {
                let counter = this.b.int_op(IntOp::Min, counter, last);
                step(this, counter, state)
            });
        };
        let width = (vectors * lanes) as i64;
        match repeatable.filter(|extent| 2 * (extent % width) > width) {
            Some(extent) => {
                overlapping(self, &Size::ZERO, extent);
                unrolled = own.extent.clone();
            }
            None => state = self.range(&Size::ZERO, &unrolled, width, state, step),
        }
        while self.step.vectors > 1 {
            self.step.vectors /= 2;
            let half = |pack: &Pack, part: usize| {
                pack.with(pack.regs.chunks(pack.regs.len() / 2).nth(part).expect("a half").to_vec())
            };
            let [low, high] =
                [0, 1].map(|part| state.iter().map(|pack| half(pack, part)).collect::<Vec<_>>());
            state = merge(self, &low, &high);
        }
        match repeatable {
            Some(extent) => overlapping(self, &unrolled, extent),
            None => {
                state = self.range(&unrolled, &singles, lanes as i64, state, step);
                state = self.unless_empty(&singles, &own.extent, true, state, |this, first, _, state| {
                    this.step.active = Some(this.size(&(&own.extent - &singles)));
                    step(this, first, state)
                });
            }
        }
        self.step = Step::SCALAR;
        for distance in (0..lanes.ilog2()).rev().map(|step| 1 << step) {
            let swapped: Vec<Pack> = state.iter().map(|pack| self.swap_lanes(pack, distance)).collect();
            state = merge(self, &state, &swapped);
        }
        state.iter().map(|pack| pack.with(vec![pack.regs[0]; pack.regs.len()])).collect()
    }

    /// Serial loops, one within the other, that all carry one state.
    pub(super) fn serial_loops(
        &mut self,
        loops: &[Loop],
        state: Vec<Pack>,
        body: &dyn Fn(&mut Self, Vec<Pack>) -> Vec<Pack>,
    ) -> Vec<Pack> {
        match loops {
            [] => body(self, state),
            [own, rest @ ..] => {
                self.serial_loop(own, state, |this, state| this.serial_loops(rest, state, body))
            }
        }
    }

    /// Exchanges each lane of one vector's worth with the lane `distance` away.
    fn swap_lanes(&mut self, pack: &Pack, distance: usize) -> Pack {
        match distance * pack.parts() {
            words if words == self.width => pack.with(vec![pack.regs[1], pack.regs[0]]),
            words => self.each(Op::Swap { bytes: 4 * words as u8 }, &[pack]),
        }
    }
}

//! The inner loops of a sum of products: one sum for each copy of the jammed loops, all in registers.

use primfuse_ir::{Binary, DType, Literal};
use primfuse_schedule::{Loop, Nest};

use super::Vectorizer;
use super::pack::Pack;

impl Vectorizer<'_> {
    pub(super) fn contract(&mut self, nest: &Nest, blocked: usize) {
        let sum = nest.body.reductions().next().expect("a contraction has a sum");
        let (output, zero) = (&sum.outputs[0], sum.identity[0]);
        let (outer, inner) = nest.reduced.split_at(blocked);
        let mut totals = if outer.is_empty() {
            self.sum_products(nest, inner, zero)
        } else {
            // There are no registers for a second set of sums. Slot 0 is for values that are put together.
            let zeros = self.zeros(zero);
            let staged: Vec<i64> =
                zeros.iter().enumerate().map(|(copy, zero)| self.stage(copy + 1, zero)).collect();
            self.serial_loops(outer, Vec::new(), &|this, _| {
                for (copy, block) in this.sum_products(nest, inner, zero).iter().enumerate() {
                    let total = this.add_staged(block, staged[copy], zero.dtype());
                    this.stage(copy + 1, &total);
                }
                Vec::new()
            });
            staged.iter().map(|&start| self.unstage(start, zero.dtype())).collect()
        };
        // Clamped copies share an address, so all of them load before any stores.
        if sum.accumulate {
            let mut totals = totals.iter_mut();
            self.each_copy(&mut |this| {
                let (total, earlier) = (totals.next().expect("one for each copy"), this.load(output));
                *total = this.binary(Binary::Add, total, &earlier);
            });
        }
        let mut totals = totals.iter();
        self.each_copy(&mut |this| this.store(output, totals.next().expect("one for each copy")));
    }

    fn add_staged(&mut self, value: &Pack, start: i64, dtype: DType) -> Pack {
        let staged = self.unstage(start, dtype);
        self.binary(Binary::Add, value, &staged)
    }

    fn zeros(&mut self, zero: Literal) -> Vec<Pack> {
        vec![self.constant(zero); self.jams.iter().map(|jam| jam.copies).product()]
    }

    fn sum_products(&mut self, nest: &Nest, loops: &[Loop], zero: Literal) -> Vec<Pack> {
        let Some((along, outer)) = loops.split_last().filter(|(own, _)| nest.vector == Some(own.counter))
        else {
            let zeros = self.zeros(zero);
            return self.serial_loops(loops, zeros, &|this, sums| this.multiply_add(nest, sums, false));
        };
        let add = |this: &mut Self, a: &[Pack], b: &[Pack]| -> Vec<Pack> {
            a.iter().zip(b).map(|(a, b)| this.binary(Binary::Add, a, b)).collect()
        };
        let across = |this: &mut Self| {
            this.vector_loop(
                along,
                1,
                |this| this.zeros(zero),
                add,
                |this, sums| this.multiply_add(nest, sums, true),
            )
        };
        if outer.is_empty() {
            return across(self);
        }
        let zeros = self.zeros(zero);
        self.serial_loops(outer, zeros, &|this, sums| {
            let part = across(this);
            add(this, &sums, &part)
        })
    }

    /// Each sum takes one more product. Where lanes are terms, those of a tail that are out of use add zero.
    fn multiply_add(&mut self, nest: &Nest, mut sums: Vec<Pack>, lanes_are_terms: bool) -> Vec<Pack> {
        let mut remaining = sums.iter_mut();
        self.each_copy(&mut |this| {
            let (sum, mut factors) = (remaining.next().expect("one for each copy"), this.body(nest));
            if lanes_are_terms && let Some(active) = this.active_mask(sum.wide) {
                let zero = this.bits_like(sum, 0);
                factors = factors.iter().map(|factor| this.select(&active, factor, &zero)).collect();
            }
            *sum = this.fma(&factors[0], &factors[1], sum);
        });
        sums
    }
}

//! The inner loops of a sum of products: one sum for each copy of the jammed loops, all in registers.

use primfuse_ir::{Binary, DType, Literal, Size};
use primfuse_schedule::{Address, Loop, Nest, NestKind};

use super::Vectorizer;
use super::pack::Pack;

/// How many multiply-adds the processor works on at once.
const SUMS_IN_FLIGHT: usize = 8;
const SHORTEST_CHAINED_SUM: i64 = 32;
const LONGEST_WINDOW: i64 = 7;
const UNROLLED_TERMS: i64 = 4;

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
            let Some((inner, outer)) = loops.split_last() else {
                return self.multiply_add(nest, zeros, false);
            };
            return self.serial_loops(outer, zeros, &|this, sums| this.serial_terms(nest, inner, sums, zero));
        };
        let across = |this: &mut Self| {
            let vectors = this.chains(zero);
            this.vector_loop(
                along,
                vectors,
                |this| this.zeros(zero),
                Self::add_sums,
                |this, sums| this.multiply_add(nest, sums, true),
            )
        };
        if outer.is_empty() {
            return across(self);
        }
        let zeros = self.zeros(zero);
        self.serial_loops(outer, zeros, &|this, sums| {
            let part = across(this);
            this.add_sums(&sums, &part)
        })
    }

    fn add_sums(&mut self, a: &[Pack], b: &[Pack]) -> Vec<Pack> {
        a.iter().zip(b).map(|(a, b)| self.binary(Binary::Add, a, b)).collect()
    }

    /// Into how many independent chains each sum has to be divided to keep the multipliers busy.
    fn chains(&mut self, zero: Literal) -> usize {
        let registers: usize = self.zeros(zero).iter().map(|sum| sum.regs.len()).sum();
        1 << (SUMS_IN_FLIGHT / registers).max(1).ilog2()
    }

    /// The innermost loop, where it takes one term at a time.
    fn serial_terms(&mut self, nest: &Nest, own: &Loop, sums: Vec<Pack>, zero: Literal) -> Vec<Pack> {
        let (chains, count) = (self.chains(zero), sums.len());
        let is_short = own.extent.as_const().is_some_and(|terms| terms < SHORTEST_CHAINED_SUM);
        // The remainder of a wider tile is too small a share of the time to be worth the code.
        let is_remainder = matches!(nest.kind, NestKind::Contraction { vectors, .. } if vectors * count > SUMS_IN_FLIGHT / 2);
        // Neighbouring rows of a depthwise window load the same vectors, which straight-line code shares.
        let varies = |from: &Address| nest.vector.is_some_and(|vector| from.offset.mentions(vector));
        if let Some(terms @ ..=LONGEST_WINDOW) =
            own.extent.as_const().filter(|_| nest.body.loads().all(varies))
        {
            return (0..terms).fold(sums, |sums, term| {
                self.symbols.insert(own.counter, self.b.int(term));
                self.multiply_add(nest, sums, false)
            });
        }
        if chains == 1 && !is_short {
            let whole = own.extent.floor_div(UNROLLED_TERMS) * UNROLLED_TERMS;
            let sums = self.range(&Size::ZERO, &whole, UNROLLED_TERMS, sums, |this, first, sums| {
                this.symbols.insert(own.counter, first);
                let sums = (0..UNROLLED_TERMS).fold(sums, |sums, term| {
                    this.unrolled = Some((own.counter, term));
                    this.multiply_add(nest, sums, false)
                });
                this.unrolled = None;
                sums
            });
            return self.range(&whole, &own.extent, 1, sums, |this, counter, sums| {
                this.symbols.insert(own.counter, counter);
                this.multiply_add(nest, sums, false)
            });
        }
        if chains == 1 || is_short || is_remainder {
            return self.serial_loop(own, sums, |this, sums| this.multiply_add(nest, sums, false));
        }
        let term = |this: &mut Self, counter, sums: &[Pack]| {
            this.symbols.insert(own.counter, counter);
            this.multiply_add(nest, sums.to_vec(), false)
        };
        let whole = own.extent.floor_div(chains as i64) * chains as i64;
        let state = [sums, vec![self.constant(zero); count * (chains - 1)]].concat();
        let state = self.range(&Size::ZERO, &whole, chains as i64, state, |this, first, state| {
            let chain = |(number, sums): (usize, &[Pack])| {
                let counter = this.b.add_int(first, number as i64);
                term(this, counter, sums)
            };
            state.chunks(count).enumerate().flat_map(chain).collect()
        });
        let sums = state
            .chunks(count)
            .skip(1)
            .fold(state[..count].to_vec(), |sums, chain| self.add_sums(&sums, chain));
        self.range(&whole, &own.extent, 1, sums, |this, counter, sums| term(this, counter, &sums))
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

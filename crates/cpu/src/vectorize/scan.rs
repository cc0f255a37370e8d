//! Running totals along the vector axis.

use primfuse_schedule::{Loop, Nest};

use super::Vectorizer;
use super::pack::Pack;

impl Vectorizer<'_> {
    pub(super) fn scan_lanes(&mut self, nest: &Nest, own: &Loop) {
        let is_exact = nest.body.reductions().all(|reduction| reduction.combine.is_exact());
        let step = |this: &mut Self, carried: Vec<Pack>| {
            let carried: Vec<Pack> =
                carried.iter().map(|pack| pack.with(vec![pack.regs[0]; pack.regs.len()])).collect();
            let terms = this.body(nest);
            let (totals, carried) = if is_exact {
                this.scan_by_doubling(nest, &carried, terms)
            } else {
                this.scan_in_order(nest, carried, &terms)
            };
            this.write_all_totals(nest, &totals);
            carried
        };
        // The last total goes unused, so there is nothing to merge.
        self.vector_loop(own, 1, |this| this.identities(nest, false), |_, state, _| state.to_vec(), step);
    }

    /// Gives the total in each lane, and the last of them in all lanes.
    fn scan_in_order(
        &mut self,
        nest: &Nest,
        mut carried: Vec<Pack>,
        terms: &[Pack],
    ) -> (Vec<Pack>, Vec<Pack>) {
        let mut totals = carried.clone();
        for lane in 0..self.width {
            let term = self.shuffle(terms, |_| lane);
            carried = self.combine_all(nest, &carried, &term);
            totals = self.take_lanes(&totals, &carried, |own| own == lane);
        }
        (totals, carried)
    }

    /// The same in fewer steps, for a function that gives one result however its operands are grouped.
    fn scan_by_doubling(
        &mut self,
        nest: &Nest,
        carried: &[Pack],
        mut runs: Vec<Pack>,
    ) -> (Vec<Pack>, Vec<Pack>) {
        for distance in (0..self.width.ilog2()).map(|step| 1 << step) {
            let earlier = self.shuffle(&runs, |lane| lane.saturating_sub(distance));
            let longer = self.combine_all(nest, &earlier, &runs);
            runs = self.take_lanes(&runs, &longer, |lane| lane >= distance);
        }
        let last = self.width - 1;
        let whole = self.shuffle(&runs, |_| last);
        (self.combine_all(nest, carried, &runs), self.combine_all(nest, carried, &whole))
    }

    /// Each lane takes the element of the lane that `source` names.
    fn shuffle(&mut self, packs: &[Pack], source: impl Fn(usize) -> usize) -> Vec<Pack> {
        let shuffle = |pack: &Pack| {
            let (parts, width) = (pack.parts(), self.width);
            let register = |reg: usize| {
                let from = |word: usize| source((reg * width + word) / parts) * parts + word % parts;
                let [first, last] =
                    [0, width - 1].map(|end| self.b.permute(pack.regs[from(end) / width], from));
                self.b.blend(first, last, |word| from(word) / width != from(0) / width)
            };
            pack.with((0..parts).map(register).collect())
        };
        packs.iter().map(shuffle).collect()
    }

    /// The lanes that `is_taken` come from `others`.
    fn take_lanes(&mut self, packs: &[Pack], others: &[Pack], is_taken: impl Fn(usize) -> bool) -> Vec<Pack> {
        let blend = |(pack, other): (&Pack, &Pack)| {
            let register = |reg: usize| {
                self.b.blend(pack.regs[reg], other.regs[reg], |word| {
                    is_taken((reg * self.width + word) / pack.parts())
                })
            };
            pack.with((0..pack.parts()).map(register).collect())
        };
        packs.iter().zip(others).map(blend).collect()
    }
}

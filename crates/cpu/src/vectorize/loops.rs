//! Loop nests: unrolling, tails and accumulators.

use primfuse_ir::{Binary, DType, Size};
use primfuse_schedule::{Address, Combine, Expr, Loop, Nest, Operand, Reduction, Sink};

use super::pack::{Pack, registers, regroup};
use super::{Step, Vectorizer};
use crate::vir::{Condition, Format, LANES, Op, Reg};

/// The most vectors in one iteration, and the most registers that its accumulators may take.
const MAX_UNROLL: usize = 4;
const MAX_ACCUMULATORS: usize = 8;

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

    /// The part of the vector loop from `start` to `end`, which may be empty. Its steps are whole unless it is
    /// the tail.
    fn section(
        &mut self,
        (start, end): (&Size, &Size),
        is_tail: bool,
        state: Vec<Pack>,
        body: &impl Fn(&mut Self, Vec<Pack>) -> Vec<Pack>,
    ) -> Vec<Pack> {
        let length = end - start;
        if length == Size::ZERO {
            return state;
        }
        let (first, last) = (self.size(start), self.size(end));
        let run = |this: &mut Self, counter, state| {
            this.symbols.insert(this.step.counter.expect("a vector loop"), counter);
            body(this, state)
        };
        let may_be_empty = length.as_const().is_none();
        if may_be_empty {
            self.b.begin(is_tail);
        }
        let after = if is_tail {
            self.step.active = Some(self.size(&length));
            run(self, first, state.clone())
        } else {
            self.count(first, last, (self.step.vectors * LANES) as i64, state.clone(), run)
        };
        self.step.active = None;
        if may_be_empty {
            return regroup(
                &after,
                &self.b.end_if(Condition::Less(first, last), &registers(&after), &registers(&state)),
            );
        }
        after
    }

    /// Runs `body` unrolled, then a vector at a time, then on the tail. If the loop folds, gives the totals.
    fn vector_loop(
        &mut self,
        nest: &Nest,
        own: &Loop,
        folds: bool,
        body: impl Fn(&mut Self, Vec<Pack>) -> Vec<Pack>,
    ) -> Vec<Pack> {
        let whole = |step: usize| own.extent.floor_div(step as i64) * step as i64;
        let mut vectors = self.unroll(nest);
        while vectors > 1 && whole(vectors * LANES) == Size::ZERO {
            vectors /= 2;
        }
        let (unrolled, singles) = (whole(vectors * LANES), whole(LANES));
        self.step = Step { counter: Some(own.counter), vectors, active: None };
        let mut state = if folds { self.identities(nest, false) } else { Vec::new() };
        state = self.section((&Size::ZERO, &unrolled), false, state, &body);
        while self.step.vectors > 1 {
            self.step.vectors /= 2;
            let half = |pack: &Pack, part: usize| {
                pack.with(pack.regs.chunks(pack.regs.len() / 2).nth(part).expect("a half").to_vec())
            };
            let [low, high] =
                [0, 1].map(|part| state.iter().map(|pack| half(pack, part)).collect::<Vec<_>>());
            state = self.combine_all(nest, &low, &high);
        }
        state = self.section((&unrolled, &singles), false, state, &body);
        state = self.section((&singles, &own.extent), true, state, &body);
        self.step = Step::SCALAR;
        for distance in [4, 2, 1] {
            let swapped: Vec<Pack> = state.iter().map(|pack| self.swap_lanes(pack, distance)).collect();
            state = self.combine_all(nest, &state, &swapped);
        }
        state.iter().map(|pack| pack.with(vec![pack.regs[0]; pack.regs.len()])).collect()
    }

    /// Enough vectors to hide latency, and few enough for their values to stay in registers.
    fn unroll(&self, nest: &Nest) -> usize {
        let is_wide = |dtype: DType| dtype.bytes() == 8;
        let mut weight = 0;
        for expr in &nest.body.exprs {
            weight += match expr {
                Expr::Apply(op, _) => primfuse_schedule::cost_of(op),
                Expr::Load(address) if matches!(self.stride_of(nest, address), Some(0 | 1)) => 1,
                Expr::Load(_) => 16,
                _ => 0,
            };
        }
        let wide_stores = nest.body.stores().any(|to| is_wide(self.plan.buffers[to.buffer.0].dtype))
            && nest.reduced.is_empty();
        let identities = nest.body.reductions().flat_map(|reduction| &reduction.identity);
        let accumulators: usize = identities.map(|identity| 1 + usize::from(is_wide(identity.dtype()))).sum();
        let mut vectors = match weight * if wide_stores { 2 } else { 1 } {
            ..40 => MAX_UNROLL,
            40..140 => 2,
            _ => 1,
        };
        while vectors > 1 && vectors * accumulators > MAX_ACCUMULATORS {
            vectors /= 2;
        }
        vectors
    }

    fn stride_of(&self, nest: &Nest, address: &Address) -> Option<i64> {
        address.offset.stride_along(nest.vector?)?.as_const()
    }

    /// Exchanges each lane of one vector's worth with the lane `distance` away.
    fn swap_lanes(&mut self, pack: &Pack, distance: usize) -> Pack {
        match distance * pack.parts() {
            LANES => pack.with(vec![pack.regs[1], pack.regs[0]]),
            words => self.each(Op::Swap { bytes: 4 * words as u8 }, &[pack]),
        }
    }

    pub(super) fn nest(&mut self, nest: &Nest) {
        self.kept_loops(nest, &nest.kept);
    }

    /// Gives no values, as the body of a loop that carries none.
    fn kept_loops(&mut self, nest: &Nest, loops: &[Loop]) -> Vec<Pack> {
        match loops {
            [own, rest @ ..] if nest.vector == Some(own.counter) => {
                self.vector_loop(nest, own, false, |this, _| this.kept_loops(nest, rest))
            }
            [own, rest @ ..] => self.serial_loop(own, Vec::new(), |this, _| this.kept_loops(nest, rest)),
            [] => {
                let mut totals = self.reduced_loops(nest, &nest.reduced);
                if nest.reduced.is_empty() {
                    // Even a single term is added to zero, which makes a negative zero positive.
                    let identities = self.identities(nest, false);
                    totals = self.combine_all(nest, &identities, &totals);
                }
                let mut totals = totals.into_iter();
                for reduction in nest.body.reductions() {
                    self.write_totals(reduction, totals.by_ref().take(reduction.outputs.len()).collect());
                }
                Vec::new()
            }
        }
    }

    /// The values of all reductions, folded over these loops.
    fn reduced_loops(&mut self, nest: &Nest, loops: &[Loop]) -> Vec<Pack> {
        let [own, rest @ ..] = loops else { return self.body(nest) };
        let fold = |this: &mut Self, state: Vec<Pack>| {
            let mut terms = this.reduced_loops(nest, rest);
            if nest.vector == Some(own.counter) && this.step.active.is_some() {
                let identities = this.identities(nest, false);
                let mask = |(term, identity): (&Pack, Pack)| {
                    let active = this.active_mask(term.wide).expect("a tail");
                    this.select(&active, term, &identity)
                };
                terms = terms.iter().zip(identities).map(mask).collect();
            }
            this.combine_all(nest, &state, &terms)
        };
        if nest.vector == Some(own.counter) {
            return self.vector_loop(nest, own, true, fold);
        }
        let state = self.identities(nest, !rest.is_empty());
        self.serial_loop(own, state, fold)
    }

    /// The outer levels of a float sum are float64.
    fn identities(&mut self, nest: &Nest, is_outer: bool) -> Vec<Pack> {
        let literals = nest.body.reductions().flat_map(|reduction| {
            let widens = is_outer && matches!(reduction.combine, Combine::FloatSum);
            reduction
                .identity
                .iter()
                .map(move |&literal| if widens { literal.convert(DType::F64) } else { literal })
        });
        literals.map(|literal| self.constant(literal)).collect()
    }

    /// Float sums keep the dtype of `state`.
    fn combine(&mut self, reduction: &Reduction<Address>, state: &[Pack], terms: &[Pack]) -> Vec<Pack> {
        let combined = match &reduction.combine {
            Combine::Function(function) => {
                self.call(function, &state.iter().chain(terms).collect::<Vec<_>>())
            }
            Combine::FloatSum => {
                let term = self.convert(&terms[0], state[0].dtype);
                vec![self.binary(Binary::Add, &state[0], &term)]
            }
        };
        self.canonical(combined)
    }

    fn combine_all(&mut self, nest: &Nest, state: &[Pack], terms: &[Pack]) -> Vec<Pack> {
        let mut combined = Vec::with_capacity(state.len());
        for reduction in nest.body.reductions().filter(|_| !state.is_empty()) {
            let own = combined.len()..combined.len() + reduction.inputs.len();
            combined.extend(self.combine(reduction, &state[own.clone()], &terms[own]));
        }
        combined
    }

    fn write_totals(&mut self, reduction: &Reduction<Address>, mut totals: Vec<Pack>) {
        if reduction.accumulate {
            let earlier: Vec<Pack> = reduction.outputs.iter().map(|address| self.load(address)).collect();
            totals = self.combine(reduction, &earlier, &totals);
        }
        for (address, total) in reduction.outputs.iter().zip(&totals) {
            let total = self.convert(total, self.plan.buffers[address.buffer.0].dtype);
            self.store(address, &total);
        }
    }

    /// One iteration. Gives the inputs of all reductions.
    fn body(&mut self, nest: &Nest) -> Vec<Pack> {
        let mut values: Vec<Vec<Pack>> = Vec::with_capacity(nest.body.exprs.len());
        fn get<'a>(values: &'a [Vec<Pack>], operand: &Operand) -> &'a Pack {
            &values[operand.expr][operand.result]
        }
        for expr in &nest.body.exprs {
            values.push(match expr {
                Expr::Constant(literal) => vec![self.constant(*literal)],
                Expr::Index(size, dtype) => vec![self.index_value(size, *dtype)],
                Expr::Load(address) => vec![self.load(address)],
                Expr::Apply(op, operands) => {
                    self.apply(op, &operands.iter().map(|operand| get(&values, operand)).collect::<Vec<_>>())
                }
                Expr::Prefetch(address) => {
                    self.prefetch(address);
                    Vec::new()
                }
                Expr::Bind(symbol, operand) => {
                    let value = get(&values, operand);
                    if self.step.counter.is_none() || self.is_uniform(value) {
                        self.symbols.insert(*symbol, self.b.pure(Op::First, &value.regs[..1]));
                    } else {
                        self.lane_symbols.push((*symbol, value.clone()));
                    }
                    Vec::new()
                }
            });
        }
        let mut terms = Vec::new();
        for sink in &nest.body.sinks {
            match sink {
                Sink::Store(address, value) => self.store(address, get(&values, value)),
                Sink::Reduce(reduction) => {
                    terms.extend(reduction.inputs.iter().map(|input| get(&values, input).clone()))
                }
                Sink::Check(condition, error) => {
                    let number = self.checks.iter().position(|known| known == error).unwrap_or_else(|| {
                        self.checks.push(error.clone());
                        self.checks.len() - 1
                    });
                    self.check(get(&values, condition), number);
                }
            }
        }
        self.lane_symbols.clear();
        self.canonical(terms)
    }

    /// Every primitive is safe on any input, so a kernel only notes a failure and goes on.
    fn check(&mut self, condition: &Pack, number: usize) {
        let mut failed = self.not(condition);
        if let Some(active) = self.active_mask(failed.wide) {
            failed = self.binary(Binary::And, &failed, &active);
        }
        let any_failed = self.any(&failed);
        self.b.begin(true);
        let (status, code) = (self.pointer_at(self.scratch, 0), self.b.int(number as i64 + 1));
        self.write(status, Format::Int { bytes: 8 }, &[code]);
        self.b.end_if(any_failed, &[], &[]);
    }
}

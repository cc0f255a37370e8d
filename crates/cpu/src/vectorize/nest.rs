//! Loop nests: their bodies and accumulators.

use primfuse_ir::{Binary, DType};
use primfuse_schedule::{Address, Combine, Expr, Loop, Nest, NestKind, Operand, Reduction, Sink};

use super::pack::Pack;
use super::{HEADER, Vectorizer};
use crate::vir::{Condition, Format, IntOp, Op};

/// The most vectors in one iteration.
const MAX_UNROLL: usize = 4;

impl Vectorizer<'_> {
    /// Enough vectors to hide latency, and few enough for their values to stay in registers.
    fn unroll(&self, nest: &Nest) -> usize {
        if let NestKind::Contraction { vectors, .. } = nest.kind {
            return vectors;
        } else if !nest.jams.is_empty()
            || nest.vector.is_some_and(|own| !nest.body.bound_along(own).is_empty())
        {
            return 1;
        }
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
        let mut vectors = match weight * if wide_stores { 32 } else { 16 } / self.registers as i64 {
            // Finding a gathered row costs as much as a few of its vectors.
            ..40 if accumulators == 1 && nest.body.bound_symbols().next().is_some() => 2 * MAX_UNROLL,
            ..40 => MAX_UNROLL,
            40..140 => 2,
            _ => 1,
        };
        while vectors > 1 && vectors * accumulators > self.registers / 2 {
            vectors /= 2;
        }
        vectors
    }

    fn can_pair_lanes(&self, nest: &Nest) -> bool {
        let is_paired = |address: &Address| match self.stride_of(nest, address) {
            Some(1) => matches!(self.plan.buffers[address.buffer.0].dtype, DType::BF16 | DType::I16),
            stride => stride == Some(0),
        };
        nest.body.accesses().all(is_paired)
            && nest.body.exprs.iter().all(|expr| !matches!(expr, Expr::Index(..) | Expr::Bind(..)))
    }

    fn stride_of(&self, nest: &Nest, address: &Address) -> Option<i64> {
        address.offset.stride_along(nest.vector?)?.as_const()
    }

    pub(super) fn nest(&mut self, nest: &Nest) {
        let slot = 8 * (self.reusable_nests + 1);
        let is_stale = nest.reuse_key.as_ref().filter(|_| slot < HEADER).map(|key| {
            self.reusable_nests += 1;
            let (key, pointer) = (self.size(&(key + 1)), self.pointer_at(self.scratch, slot as i64));
            let last_key = self.read_again(pointer, Format::Int { bytes: 8 });
            self.write(pointer, Format::Int { bytes: 8 }, &[key]);
            Condition::NotEqual(last_key, key)
        });
        // Memory changes between nests, so no load may be shared or hoisted across them.
        self.b.begin(true);
        self.pairs_lanes = self.can_pair_lanes(nest);
        self.may_repeat = nest.body.reductions().all(|reduction| !reduction.accumulate)
            && nest.body.stores().all(|to| nest.body.loads().all(|from| from.buffer != to.buffer));
        self.kept_loops(nest, &nest.kept);
        for symbol in nest.loops().map(|own| own.counter).chain(nest.body.bound_symbols()) {
            self.symbols.remove(&symbol);
        }
        match is_stale {
            Some(condition) => _ = self.b.end_if(condition, &[], &[]),
            None => self.b.end_scope(),
        }
    }

    /// Gives no values, as the body of a loop that carries none.
    fn kept_loops(&mut self, nest: &Nest, loops: &[Loop]) -> Vec<Pack> {
        let [own, rest @ ..] = loops else {
            match nest.kind {
                NestKind::Free => self.each_copy(&mut |this| this.fold_freely(nest)),
                NestKind::Ordered => match &nest.reduced[..] {
                    [own] if nest.vector == Some(own.counter) => self.scan_lanes(nest, own),
                    _ => self.fold_in_order(nest),
                },
                NestKind::Contraction { blocked, .. } => self.contract(nest, blocked),
            }
            return Vec::new();
        };
        let inner = |this: &mut Self, _| this.kept_loops(nest, rest);
        if nest.vector == Some(own.counter) {
            if nest.kind == NestKind::Ordered && nest.body.reductions().next().is_none() {
                // Nothing is carried, so the vector loop can be innermost and walk whole rows.
                return self.in_order(&nest.reduced, Vec::new(), &|this, _| {
                    this.kept_vectors(nest, own, |this, _| this.body(nest))
                });
            }
            return self.kept_vectors(nest, own, inner);
        }
        match nest.jams.iter().find(|jam| jam.counter == own.counter) {
            Some(jam) if nest.kind == NestKind::Free => self.jammed_loop(own, jam.copies, inner),
            Some(jam) => self.clamped_loop(own, jam.copies, inner),
            None => self.serial_loop(own, Vec::new(), inner),
        }
    }

    fn fold_freely(&mut self, nest: &Nest) {
        let mut totals = self.reduced_loops(nest, &nest.reduced);
        if nest.reduced.is_empty() {
            // Even a single term is added to zero, which makes a negative zero positive.
            let identities = self.identities(nest, false);
            totals = self.combine_all(nest, &identities, &totals);
        }
        self.write_all_totals(nest, &totals);
    }

    fn kept_vectors(
        &mut self,
        nest: &Nest,
        own: &Loop,
        body: impl Fn(&mut Self, Vec<Pack>) -> Vec<Pack>,
    ) -> Vec<Pack> {
        self.vector_loop(own, self.unroll(nest), |_| Vec::new(), |_, _, _| Vec::new(), body)
    }

    /// Serial loops in which an iteration may load what the one before has stored.
    fn in_order(
        &mut self,
        loops: &[Loop],
        state: Vec<Pack>,
        body: &dyn Fn(&mut Self, Vec<Pack>) -> Vec<Pack>,
    ) -> Vec<Pack> {
        self.serial_loops(loops, state, &|this, state| {
            this.b.begin(true);
            let next = body(this, state);
            this.b.end_scope();
            next
        })
    }

    fn fold_in_order(&mut self, nest: &Nest) {
        let identities = self.identities(nest, false);
        self.in_order(&nest.reduced, identities, &|this, state| {
            let terms = this.body(nest);
            let totals = this.combine_all(nest, &state, &terms);
            this.write_all_totals(nest, &totals);
            totals
        });
    }

    pub(super) fn write_all_totals(&mut self, nest: &Nest, totals: &[Pack]) {
        let mut totals = totals.iter().cloned();
        for reduction in nest.body.reductions() {
            self.write_totals(reduction, totals.by_ref().take(reduction.outputs.len()).collect());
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
            let merge = |this: &mut Self, a: &[Pack], b: &[Pack]| this.combine_all(nest, a, b);
            return self.vector_loop(
                own,
                self.unroll(nest),
                |this| this.identities(nest, false),
                merge,
                fold,
            );
        }
        let state = self.identities(nest, !rest.is_empty());
        self.serial_loop(own, state, fold)
    }

    /// The outer levels of a float sum are float64.
    pub(super) fn identities(&mut self, nest: &Nest, is_outer: bool) -> Vec<Pack> {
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
            Combine::FloatSum | Combine::Products => {
                let term = self.convert(&terms[0], state[0].dtype);
                vec![self.binary(Binary::Add, &state[0], &term)]
            }
        };
        self.canonical(combined)
    }

    pub(super) fn combine_all(&mut self, nest: &Nest, state: &[Pack], terms: &[Pack]) -> Vec<Pack> {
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
    pub(super) fn body(&mut self, nest: &Nest) -> Vec<Pack> {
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
        let (status, number) = (self.pointer_at(self.scratch, 0), self.b.int(number as i64));
        let earlier = self.read_again(status, Format::Int { bytes: 8 });
        let first = self.b.int_op(IntOp::Min, earlier, number);
        self.write(status, Format::Int { bytes: 8 }, &[first]);
        self.b.end_if(any_failed, &[], &[]);
    }
}

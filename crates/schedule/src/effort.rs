//! Counts what a kernel computes and moves, for profiles.

use primfuse_ir::{DType, Elementwise, Symbol};

use crate::{Combine, Expr, Kernel, Loop, Nest, Plan, Statement};

#[derive(Clone, Debug)]
pub struct Effort {
    /// A multiply-add counts as two, and any other arithmetic or math function on floats as one.
    pub float_operations: i64,
    /// How many elements are loaded or stored, by buffer.
    pub accesses: Vec<i64>,
}

impl Plan {
    /// `symbols` are the values of the program's.
    pub fn effort(&self, kernel: &Kernel, symbols: &[i64]) -> Effort {
        let mut counter = Counter { values: self.fixed_values(symbols) };
        let mut effort = Effort { float_operations: 0, accesses: vec![0; self.buffers.len()] };
        let mut iterations = vec![0; kernel.nests().len()];
        counter.repeat(
            &Loop { counter: kernel.task, extent: kernel.tasks.clone() },
            &kernel.body,
            &mut iterations,
        );
        for (nest, iterations) in kernel.nests().into_iter().zip(iterations) {
            effort.float_operations += iterations * self.float_operations(nest);
            nest.body.accesses().for_each(|address| effort.accesses[address.buffer.0] += iterations);
        }
        effort
    }

    /// Of one iteration.
    fn float_operations(&self, nest: &Nest) -> i64 {
        let (mut dtypes, mut count) = (Vec::<Vec<DType>>::new(), 0);
        for expr in &nest.body.exprs {
            dtypes.push(match expr {
                Expr::Constant(literal) => vec![literal.dtype()],
                Expr::Index(_, dtype) => vec![*dtype],
                Expr::Load(address) => vec![self.buffers[address.buffer.0].dtype],
                Expr::Bind(..) | Expr::Prefetch(_) => Vec::new(),
                Expr::Apply(op, operands) => {
                    let operands = Vec::from_iter(operands.iter().map(|own| dtypes[own.expr][own.result]));
                    count += match op {
                        _ if !operands.iter().any(|dtype| dtype.is_float()) => 0,
                        Elementwise::Fma => 2,
                        Elementwise::Unary(_) | Elementwise::Binary(_) | Elementwise::Formula(_) => 1,
                        _ => 0,
                    };
                    op.result_dtypes(&operands).expect("a body is well typed")
                }
            });
        }
        let floats =
            nest.body.reductions().filter(|own| own.identity.iter().any(|start| start.dtype().is_float()));
        count + floats.map(|own| if matches!(own.combine, Combine::Products) { 2 } else { 1 }).sum::<i64>()
    }
}

/// Walks the loops, since an extent may depend on outer counters.
struct Counter {
    /// By symbol.
    values: Vec<i64>,
}

impl Counter {
    fn set(&mut self, symbol: Symbol, value: i64) {
        let number = symbol.0 as usize;
        self.values.resize(self.values.len().max(number + 1), 0);
        self.values[number] = value;
    }

    /// Adds to the iterations of each nest in the body, and gives the number of those nests.
    fn repeat(&mut self, own: &Loop, body: &[Statement], iterations: &mut [i64]) -> usize {
        let mut nests = 0;
        for turn in 0..own.extent.evaluate(&self.values) {
            self.set(own.counter, turn);
            nests = 0;
            for statement in body {
                match statement {
                    Statement::Let(symbol, size) => self.set(*symbol, size.evaluate(&self.values)),
                    Statement::Loop(inner, body) => {
                        nests += self.repeat(inner, body, &mut iterations[nests..])
                    }
                    Statement::Nest(nest) => {
                        iterations[nests] += self.points(&Vec::from_iter(nest.loops()));
                        nests += 1;
                    }
                }
            }
        }
        nests
    }

    fn points(&mut self, loops: &[&Loop]) -> i64 {
        let Some((outer, inner)) = loops.split_first() else { return 1 };
        let extent = outer.extent.evaluate(&self.values);
        if !inner.iter().any(|own| own.extent.mentions(outer.counter)) {
            return extent * self.points(inner);
        }
        let at = |turn| {
            self.set(outer.counter, turn);
            self.points(inner)
        };
        (0..extent).map(at).sum()
    }
}

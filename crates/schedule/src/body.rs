//! What one iteration of a loop nest computes. `A` is how it names an element of memory.

use std::hash::Hash;
use std::sync::Arc;

use primfuse_ir::{Binary, DType, Elementwise, Error, Graph, Literal, Prim, Size, Symbol};
use rustc_hash::FxHashMap;

use crate::Address;

/// All expressions are evaluated, in order, before any sink takes effect.
#[derive(Clone, Debug)]
pub struct Body<A> {
    pub exprs: Vec<Expr<A>>,
    pub sinks: Vec<Sink<A>>,
}

/// A result of an earlier expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub expr: usize,
    pub result: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr<A> {
    Constant(Literal),
    /// A size, as an int32 (wrapped) or an int64.
    Index(Size, DType),
    Load(A),
    Apply(Elementwise, Vec<Operand>),
    /// Gives the symbol an int64 operand's value, so that later sizes may use it. It has no result.
    Bind(Symbol, Operand),
    /// Asks for memory that will be needed soon, and need not be valid. It has no result.
    Prefetch(A),
}

#[derive(Clone, Debug)]
pub enum Sink<A> {
    Store(A, Operand),
    Reduce(Reduction<A>),
    Check(Operand, Arc<Error>),
}

#[derive(Clone, Debug)]
pub struct Reduction<A> {
    pub combine: Combine,
    pub identity: Vec<Literal>,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<A>,
    /// Whether to combine the result with what the outputs already hold.
    pub accumulate: bool,
}

#[derive(Clone, Debug)]
pub enum Combine {
    /// Adds floats. Only the innermost loop may add in float32: all outer levels add in float64, and the total
    /// is converted to its buffer's dtype.
    FloatSum,
    /// Adds the products of its two inputs, in their dtype. It has one output.
    Products,
    /// A function of two tuples of scalars.
    Function(Arc<Graph>),
}

impl Combine {
    /// Whether nothing is rounded, so that the grouping of the terms does not matter.
    pub fn is_exact(&self) -> bool {
        let Combine::Function(graph) = self else { return false };
        graph.nodes_of(&graph.body).all(|node| {
            use Elementwise::{Binary as Of, Select};
            !graph[node.results[0]].dtype.is_float()
                || matches!(
                    node.prim,
                    Prim::Constant(_) | Prim::Elementwise(Select | Of(Binary::Min | Binary::Max))
                )
        })
    }
}

impl<A> Default for Body<A> {
    fn default() -> Self {
        Self { exprs: Vec::new(), sinks: Vec::new() }
    }
}

impl<A> Body<A> {
    pub fn loads(&self) -> impl Iterator<Item = &A> {
        self.exprs.iter().filter_map(|expr| if let Expr::Load(address) = expr { Some(address) } else { None })
    }

    pub fn stores(&self) -> impl Iterator<Item = &A> {
        self.sinks.iter().flat_map(|sink| match sink {
            Sink::Store(address, _) => std::slice::from_ref(address),
            Sink::Reduce(reduction) => &reduction.outputs[..],
            Sink::Check(..) => &[],
        })
    }

    pub fn accesses(&self) -> impl Iterator<Item = &A> {
        self.stores().chain(self.loads())
    }

    pub fn reductions(&self) -> impl Iterator<Item = &Reduction<A>> {
        self.sinks
            .iter()
            .filter_map(|sink| if let Sink::Reduce(reduction) = sink { Some(reduction) } else { None })
    }

    /// The symbols that take their values from data.
    pub fn bound_symbols(&self) -> impl Iterator<Item = Symbol> {
        self.exprs
            .iter()
            .filter_map(|expr| if let Expr::Bind(symbol, _) = expr { Some(*symbol) } else { None })
    }

    pub fn indices(&self) -> impl Iterator<Item = &Size> {
        self.exprs.iter().filter_map(|expr| if let Expr::Index(size, _) = expr { Some(size) } else { None })
    }

    /// The two factors, if the body is a sum of products.
    pub(crate) fn factors(&self) -> Option<[Operand; 2]> {
        match &self.sinks[..] {
            [Sink::Reduce(Reduction { combine: Combine::Products, inputs, .. })] => {
                inputs[..].try_into().ok()
            }
            _ => None,
        }
    }

    /// The same computation with other addresses and index values.
    pub(crate) fn map<B>(&self, mut address: impl FnMut(&A) -> B, index: impl Fn(&Size) -> Size) -> Body<B> {
        let exprs = self.exprs.iter().map(|expr| match expr {
            Expr::Constant(literal) => Expr::Constant(*literal),
            Expr::Index(size, dtype) => Expr::Index(index(size), *dtype),
            Expr::Load(from) => Expr::Load(address(from)),
            Expr::Apply(op, operands) => Expr::Apply(op.clone(), operands.clone()),
            Expr::Bind(symbol, value) => Expr::Bind(*symbol, *value),
            Expr::Prefetch(at) => Expr::Prefetch(address(at)),
        });
        let exprs = exprs.collect();
        let sinks = self.sinks.iter().map(|sink| match sink {
            Sink::Store(to, value) => Sink::Store(address(to), *value),
            Sink::Check(condition, error) => Sink::Check(*condition, error.clone()),
            Sink::Reduce(reduction) => Sink::Reduce(Reduction {
                combine: reduction.combine.clone(),
                identity: reduction.identity.clone(),
                inputs: reduction.inputs.clone(),
                outputs: reduction.outputs.iter().map(&mut address).collect(),
                accumulate: reduction.accumulate,
            }),
        });
        Body { exprs, sinks: sinks.collect() }
    }
}

impl<A> Expr<A> {
    fn operands_mut(&mut self) -> &mut [Operand] {
        match self {
            Expr::Apply(_, operands) => operands,
            Expr::Bind(_, value) => std::slice::from_mut(value),
            _ => &mut [],
        }
    }
}

impl<A: Clone> Body<A> {
    /// Only the expressions that the operand needs, which may use no bound symbol. The last gives the operand.
    pub(crate) fn extract(&self, operand: Operand) -> Body<A> {
        let mut exprs = self.exprs[..=operand.expr].to_vec();
        let mut needed = vec![false; exprs.len()];
        needed[operand.expr] = true;
        for (position, expr) in exprs.iter_mut().enumerate().rev() {
            if needed[position] {
                expr.operands_mut().iter().for_each(|used| needed[used.expr] = true);
            }
        }
        let mut is_needed = needed.iter();
        exprs.retain(|_| is_needed.next() == Some(&true));
        for used in exprs.iter_mut().flat_map(Expr::operands_mut) {
            used.expr = needed[..used.expr].iter().filter(|&&kept| kept).count();
        }
        Body { exprs, sinks: Vec::new() }
    }

    /// The expressions that give the first bound symbol its value, if it is this one.
    pub(crate) fn binding(&self, symbol: Symbol) -> Option<Body<A>> {
        match self.exprs.iter().find(|expr| matches!(expr, Expr::Bind(..)))? {
            Expr::Bind(first, value) if *first == symbol => Some(self.extract(*value)),
            _ => None,
        }
    }

    pub(crate) fn last(&self) -> Operand {
        Operand { expr: self.exprs.len() - 1, result: 0 }
    }
}

impl Body<Address> {
    /// The symbols that take their values from data, and may change with the counter.
    pub fn bound_along(&self, counter: Symbol) -> Vec<Symbol> {
        let (mut symbols, mut varies) = (Vec::new(), Vec::with_capacity(self.exprs.len()));
        for expr in &self.exprs {
            varies.push(match expr {
                Expr::Index(size, _) | Expr::Load(Address { offset: size, .. }) => {
                    size.any_symbol(&mut |symbol| symbol == counter || symbols.contains(&symbol))
                }
                Expr::Apply(_, operands) => operands.iter().any(|operand| varies[operand.expr]),
                Expr::Bind(symbol, value) => {
                    symbols.extend(Some(symbol).filter(|_| varies[value.expr]));
                    false
                }
                Expr::Constant(_) | Expr::Prefetch(_) => false,
            });
        }
        symbols
    }
    pub(crate) fn substitute(&self, replacement: impl Fn(Symbol) -> Option<Size>) -> Self {
        let replace = |size: &Size| size.substitute(&replacement);
        self.map(|address| Address { buffer: address.buffer, offset: replace(&address.offset) }, replace)
    }

    /// Every offset and index value.
    pub(crate) fn sizes(&self) -> impl Iterator<Item = &Size> {
        let prefetched =
            self.exprs.iter().filter_map(|expr| if let Expr::Prefetch(at) = expr { Some(at) } else { None });
        self.accesses().chain(prefetched).map(|address| &address.offset).chain(self.indices())
    }

    pub(crate) fn mentions(&self, symbol: Symbol) -> bool {
        self.sizes().any(|size| size.mentions(symbol))
    }
}

/// Builds a body in which equal expressions are shared.
pub(crate) struct BodyBuilder<A> {
    pub body: Body<A>,
    known: FxHashMap<Expr<A>, usize>,
}

impl<A> Default for BodyBuilder<A> {
    fn default() -> Self {
        Self { body: Body::default(), known: FxHashMap::default() }
    }
}

impl<A: Clone + Eq + Hash> BodyBuilder<A> {
    /// Gives the expression's first result.
    pub fn push(&mut self, expr: Expr<A>) -> Operand {
        let exprs = &mut self.body.exprs;
        let expr = *self.known.entry(expr).or_insert_with_key(|expr| {
            exprs.push(expr.clone());
            exprs.len() - 1
        });
        Operand { expr, result: 0 }
    }

    /// What this body last stores at the address.
    pub fn stored_at(&self, address: &A) -> Option<Operand> {
        self.body.sinks.iter().rev().find_map(|sink| match sink {
            Sink::Store(to, value) if to == address => Some(*value),
            _ => None,
        })
    }

    /// Appends a body that runs in the same iteration. It takes what this one stores straight from the source.
    /// Gives what became of its last expression.
    pub fn append(&mut self, body: Body<A>) -> Option<Operand> {
        let mut moved: Vec<Operand> = Vec::with_capacity(body.exprs.len());
        let follow = |moved: &[Operand], operand: &mut Operand| {
            let new = moved[operand.expr];
            *operand = Operand { expr: new.expr, result: new.result + operand.result };
        };
        for mut expr in body.exprs {
            expr.operands_mut().iter_mut().for_each(|operand| follow(&moved, operand));
            let forwarded = if let Expr::Load(address) = &expr { self.stored_at(address) } else { None };
            moved.push(forwarded.unwrap_or_else(|| self.push(expr)));
        }
        for mut sink in body.sinks {
            match &mut sink {
                Sink::Store(_, value) | Sink::Check(value, _) => follow(&moved, value),
                Sink::Reduce(reduction) => {
                    reduction.inputs.iter_mut().for_each(|input| follow(&moved, input))
                }
            }
            if let Sink::Store(address, _) = &sink {
                self.body.sinks.retain(|earlier| !matches!(earlier, Sink::Store(to, _) if to == address));
            }
            self.body.sinks.push(sink);
        }
        moved.pop()
    }
}

//! Lowers a kernel to the vector IR.
//!
//! Every value of a loop body has the same number of elements: the target's lanes times the unroll factor. Elements of 64
//! bits take twice the registers, and narrower ones are widened to 32 bits. What does not vary along the
//! vector axis is a vector of equal lanes, so there is no scalar arithmetic and no second formula for tails.

mod access;
mod arithmetic;
mod contraction;
mod convert;
mod function;
mod index;
mod jam;
mod loops;
mod nest;
mod pack;
mod scan;

use std::sync::Arc;

use primfuse_ir::{Error, Size, Symbol};
use primfuse_schedule::{BufferId, Kernel, Plan, Statement};
use rustc_hash::FxHashMap;

use self::jam::OpenJam;
use self::pack::Pack;
use crate::vir::{Builder, Function, Reg};

/// How to call a kernel's function, which takes `(arguments, scratch, first task, end of tasks)`.
pub(crate) struct Interface {
    /// What each 8-byte slot of the arguments holds.
    pub arguments: Vec<Argument>,
    /// If check `n` fails, the function lowers its status, the first 8 bytes of its scratch, to at most `n`.
    pub checks: Vec<Arc<Error>>,
    /// How many bytes at the start of the scratch the function keeps for itself.
    pub reserved: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Argument {
    /// The buffer's address or, for a scratch buffer, its distance in bytes from the start of the scratch.
    Buffer(BufferId),
    Size(Size),
}

/// The first bytes of the scratch hold the status, and then the key under which each reusable nest last ran,
/// plus one. A thread clears the keys before its first task of a launch. What follows is for staging vectors.
pub(crate) const HEADER: usize = 256;

/// The part of the vector loop that is being emitted.
#[derive(Clone, Copy)]
struct Step {
    counter: Option<Symbol>,
    /// How many vectors of 32-bit lanes a value fills.
    vectors: usize,
    /// In a tail, which is one vector: how many lanes are in use.
    active: Option<Reg>,
}

impl Step {
    const SCALAR: Step = Step { counter: None, vectors: 1, active: None };
}

struct Vectorizer<'a> {
    plan: &'a Plan,
    /// The 32-bit lanes in a vector, and the number of vector registers.
    width: usize,
    registers: usize,
    b: Builder,
    argument_base: Reg,
    scratch: Reg,
    arguments: Vec<Argument>,
    checks: Vec<Arc<Error>>,
    reserved: usize,
    reusable_nests: usize,
    /// The jammed loops that are open, outermost first.
    jams: Vec<OpenJam>,
    /// The kernel's symbols. That of the vector loop has the value of the first lane.
    symbols: FxHashMap<Symbol, Reg>,
    /// Those of its symbols that come from data and differ from lane to lane.
    lane_symbols: Vec<(Symbol, Pack)>,
    step: Step,
    /// Whether the nest walks only 16-bit elements, and does not care which lane each is in. Two vectors then
    /// hold the even and the odd elements of one load, which saves widening and narrowing.
    pairs_lanes: bool,
    /// Whether running one of the nest's kept iterations twice does no harm.
    may_repeat: bool,
    /// In an unrolled serial loop: its counter, and how far this iteration lies past the counter's register.
    unrolled: Option<(Symbol, i64)>,
}

pub(crate) fn vectorize(plan: &Plan, kernel: &Kernel) -> (Function, Interface) {
    let (width, registers) = (plan.target.lanes as usize, plan.target.registers as usize);
    let (b, [argument_base, scratch, first, end]) = Builder::new(width);
    let mut vectorizer = Vectorizer {
        plan,
        width,
        registers,
        b,
        argument_base,
        scratch,
        arguments: Vec::new(),
        checks: Vec::new(),
        reserved: HEADER,
        reusable_nests: 0,
        jams: Vec::new(),
        symbols: FxHashMap::default(),
        lane_symbols: Vec::new(),
        step: Step::SCALAR,
        pairs_lanes: false,
        may_repeat: false,
        unrolled: None,
    };
    vectorizer.count(first, end, 1, Vec::new(), |this, task, _| {
        this.symbols.insert(kernel.task, task);
        this.statements(&kernel.body)
    });
    let Vectorizer { b, arguments, checks, reserved, .. } = vectorizer;
    (b.finish(), Interface { arguments, checks, reserved })
}

impl Vectorizer<'_> {
    /// Gives no values, as the body of a loop that carries none.
    fn statements(&mut self, statements: &[Statement]) -> Vec<Pack> {
        self.b.begin(true);
        for statement in statements {
            match statement {
                Statement::Let(symbol, size) => {
                    let value = self.size(size);
                    self.symbols.insert(*symbol, value);
                }
                Statement::Loop(own, body) => {
                    _ = self.serial_loop(own, Vec::new(), |this, _| this.statements(body))
                }
                Statement::Nest(nest) => self.nest(nest),
            }
        }
        self.b.end_scope();
        Vec::new()
    }
}

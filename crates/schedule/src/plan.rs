//! The loop IR.

use std::sync::Arc;

use primfuse_ir::{DType, Guards, Origin, Size, Symbol};

use crate::{Body, Target};

/// Steps that run one after the other.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The program's guards, and what scheduling assumed.
    pub guards: Guards,
    pub target: Target,
    /// Further symbols that are the same throughout a call, in order.
    pub definitions: Vec<(Symbol, Size)>,
    pub buffers: Vec<Buffer>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Kernel(Kernel),
    Routine(Routine),
}

/// Work on whole buffers that no loop nest describes.
#[derive(Clone, Debug)]
pub struct Routine {
    pub kind: RoutineKind,
    pub reads: Vec<BufferId>,
    pub writes: Vec<BufferId>,
    pub origin: Arc<Origin>,
}

#[derive(Clone, Debug)]
pub enum RoutineKind {
    /// [`primfuse_ir::Prim::Sort`], from one contiguous buffer to another.
    Sort { rows: Size, length: Size, start: Size, count: Size },
    /// Runs the first plan if the first buffer that it reads is true, else the second. The other buffers are the
    /// plan's inputs and results.
    If(Box<[Plan; 2]>),
    /// Runs the second plan while the first gives true. Their inputs are what it reads, which starts with what
    /// it writes.
    While(Box<[Plan; 2]>),
}

impl Routine {
    pub fn plans(&self) -> &[Plan] {
        match &self.kind {
            RoutineKind::Sort { .. } => &[],
            RoutineKind::If(plans) | RoutineKind::While(plans) => &plans[..],
        }
    }
}

impl Step {
    /// The calls that it does some of the work of.
    pub fn origins(&self) -> &[Arc<Origin>] {
        match self {
            Step::Kernel(kernel) => &kernel.origins,
            Step::Routine(routine) => std::slice::from_ref(&routine.origin),
        }
    }

    /// For profilers, such as `addmm+relu`.
    pub fn name(&self) -> String {
        let mut names: Vec<&str> = Vec::new();
        for name in self.origins().iter().map(|origin| origin.short_name()) {
            if !name.is_empty() && !names.contains(&name) {
                names.push(name);
            }
        }
        if names.is_empty() { "copy".into() } else { names.join("+") }
    }

    pub fn reads(&self) -> Vec<BufferId> {
        match self {
            Step::Kernel(kernel) => distinct(kernel.nests().into_iter().flat_map(|nest| nest.body.loads())),
            Step::Routine(routine) => routine.reads.clone(),
        }
    }

    pub fn writes(&self) -> Vec<BufferId> {
        match self {
            Step::Kernel(kernel) => distinct(kernel.nests().into_iter().flat_map(|nest| nest.body.stores())),
            Step::Routine(routine) => routine.writes.clone(),
        }
    }
}

/// An index into [`Plan::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub usize);

#[derive(Clone, Debug)]
pub struct Buffer {
    pub dtype: DType,
    pub place: Place,
    /// From its first element to its last, if it has any.
    pub elements: Size,
    /// Of the tensor that it holds.
    pub strides: Vec<Size>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The program's parameter with this number.
    Input(usize),
    /// The program's result with this number.
    Result(usize),
    /// Passed from kernel to kernel.
    Temporary,
    /// Private to a thread, and dead at the end of each tile.
    Scratch,
}

/// An element of a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub buffer: BufferId,
    pub offset: Size,
}

/// Runs `body` once for each `task` below `tasks`, in any order and on any threads.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub task: Symbol,
    pub tasks: Size,
    pub body: Vec<Statement>,
    /// Roughly how many arithmetic operations all tasks take together.
    pub work: Size,
    pub origins: Vec<Arc<Origin>>,
}

#[derive(Clone, Debug)]
pub enum Statement {
    Let(Symbol, Size),
    Loop(Loop, Vec<Statement>),
    Nest(Nest),
}

/// Counts from zero to `extent`, which is positive and may depend on outer counters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loop {
    pub counter: Symbol,
    pub extent: Size,
}

/// The `reduced` loops inside the `kept` loops, around one body. The kept iterations are independent.
#[derive(Clone, Debug)]
pub struct Nest {
    pub kind: NestKind,
    pub kept: Vec<Loop>,
    pub reduced: Vec<Loop>,
    /// The counter to vectorise: that of the last kept or the last reduced loop.
    pub vector: Option<Symbol>,
    /// The kept loops, outermost first, of which several iterations run side by side in the innermost loop.
    pub jams: Vec<Jam>,
    pub body: Body<Address>,
    /// If this is as it was when the thread last ran the nest in this launch, its scratch still holds the result.
    pub reuse_key: Option<Size>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NestKind {
    /// Each reduced loop folds the body's reductions into accumulators of its own, in any order.
    Free,
    /// The reduced iterations run in order, and see each other's stores. A reduction stores every running total.
    Ordered,
    /// The only sink is a sum of products, which stays in registers throughout the reduced loops.
    Contraction {
        /// How many vectors the vector loop takes at a time.
        vectors: usize,
        /// How many of the outer reduced loops add up totals of their own, to keep rounding errors small.
        blocked: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Jam {
    pub counter: Symbol,
    pub copies: usize,
}

impl Jam {
    /// Loads that are contiguous from copy to copy are made as rows of this many bytes, and transposed.
    pub const BLOCK_ROW: usize = 16;
}

impl Nest {
    /// Up to this stride, a load takes whole vectors and picks its lanes from them.
    pub const SHORT_STRIDE: i64 = 4;
    pub(crate) fn new(kind: NestKind, kept: Vec<Loop>, reduced: Vec<Loop>, body: Body<Address>) -> Nest {
        Nest { kind, kept, reduced, vector: None, jams: Vec::new(), body, reuse_key: None }
    }

    pub fn loops(&self) -> impl DoubleEndedIterator<Item = &Loop> + Clone {
        self.kept.iter().chain(&self.reduced)
    }
}

impl Plan {
    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.steps.iter().filter_map(|step| if let Step::Kernel(kernel) = step { Some(kernel) } else { None })
    }

    pub fn routines(&self) -> impl Iterator<Item = &Routine> {
        self.steps
            .iter()
            .filter_map(|step| if let Step::Routine(routine) = step { Some(routine) } else { None })
    }
    /// Whether the symbol is the same throughout a call. All others belong to a kernel.
    pub fn is_fixed(&self, symbol: Symbol) -> bool {
        (symbol.0 as usize) < self.guards.hints().len()
            || self.definitions.binary_search_by_key(&symbol, |(defined, _)| *defined).is_ok()
    }

    /// The strides of each result that is in fresh memory, by its number.
    pub fn result_strides(&self) -> impl Iterator<Item = (usize, &[Size])> {
        self.buffers.iter().filter_map(|buffer| match buffer.place {
            Place::Result(number) => Some((number, &buffer.strides[..])),
            _ => None,
        })
    }

    /// The values of all fixed symbols, by number, given those of the program.
    pub fn fixed_values(&self, symbols: &[i64]) -> Vec<i64> {
        let mut values = symbols.to_vec();
        for (symbol, size) in &self.definitions {
            values.resize(symbol.0 as usize, 0);
            values.push(size.evaluate(&values));
        }
        values
    }
}

impl Kernel {
    /// Below this much work, waking other threads takes longer than they save.
    pub const PARALLEL_WORK: i64 = 400_000;

    pub fn nests(&self) -> Vec<&Nest> {
        fn collect<'a>(statements: &'a [Statement], nests: &mut Vec<&'a Nest>) {
            for statement in statements {
                match statement {
                    Statement::Let(..) => {}
                    Statement::Loop(_, body) => collect(body, nests),
                    Statement::Nest(nest) => nests.push(nest),
                }
            }
        }
        let mut nests = Vec::new();
        collect(&self.body, &mut nests);
        nests
    }
}

fn distinct<'a>(addresses: impl Iterator<Item = &'a Address>) -> Vec<BufferId> {
    let mut buffers: Vec<BufferId> = addresses.map(|address| address.buffer).collect();
    buffers.sort();
    buffers.dedup();
    buffers
}

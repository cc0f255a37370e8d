//! Turns a [`Program`] of primitives into a [`Plan`] of tiled loops.
//!
//! 1. `materialize` chooses the values that are stored. All others are recomputed where they are used.
//! 2. `lower` makes a stage for each: a loop nest in which views have become index arithmetic.
//! 3. `fuse` groups the stages that can share their outer axes.
//! 4. `tile` cuts those axes into tiles, and keeps what never leaves a group in per-thread scratch.
//! 5. `contraction` gives each sum of products its register tile, and packs its operands where that pays.
//! 6. `nest` orders, merges and coalesces the loops within a tile, and picks the axis to vectorise.
//!
//! Before all that, a program with constant parameters can have its work on them taken out, by `freeze`.
//!
//! Sorts, and branches and loops over whole tensors, pass through as `routine`s, and fuse with nothing.
//!
//! No pass knows an operator by name, an instruction set or the number of threads: of the processor, it has only
//! a [`Target`]. A plan is valid wherever its guards hold, and every loop in it runs at least once.
#![forbid(unsafe_code)]

mod axes;
mod body;
mod contraction;
mod cost;
mod effort;
mod freeze;
mod fuse;
mod lower;
mod materialize;
mod nest;
mod outer;
mod plan;
mod prefetch;
mod print;
mod routine;
mod stage;
mod target;
mod tile;

pub use body::{Body, Combine, Expr, Operand, Reduction, Sink};
pub use cost::of_elementwise as cost_of;
pub use effort::Effort;
pub use freeze::{Fold, FoldId, Folder, folding};
pub use plan::{
    Address, Buffer, BufferId, Jam, Kernel, Loop, Nest, NestKind, Place, Plan, Routine, RoutineKind,
    Statement, Step,
};
use primfuse_ir::Program;
pub use target::Target;

pub fn schedule(program: &Program, target: Target) -> Plan {
    let mut axes = axes::Axes::new(program.guards.clone(), target);
    let (stages, mut tensors) = lower::lower(program, &mut axes);
    let groups = fuse::fuse(stages, &tensors, &mut axes, program.inputs_overlap);
    let steps = tile::steps(&program.graph, groups, &mut tensors, &mut axes);
    Plan {
        definitions: axes.definitions(),
        guards: axes.guards,
        target,
        buffers: tensors.into_buffers(),
        steps,
    }
}

//! Turns a scheduled program into vector machine code, and runs it on threads.
//!
//! `vectorize` lowers each kernel to the vector IR in `vir`, inlining `math`'s expansions. An emitter (`x86`)
//! then only selects instructions; where there is none, `interpret` runs the same IR. Code is cached by the
//! IR's structure, and takes every symbolic size as an argument.

mod code;
mod executable;
mod interpret;
mod launch;
mod listing;
mod memory;
mod perf;
mod pool;
mod routine;
mod sort;
mod team;
mod vectorize;
mod vir;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use code::{Isa, kernels_generated};
pub use executable::{Executable, Host, Instance};
pub use memory::Memory;
pub use pool::Pool;

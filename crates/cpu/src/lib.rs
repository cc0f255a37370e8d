//! Turns a scheduled program into vector machine code, and runs it on threads.
//!
//! `vectorize` lowers each kernel to the vector IR in `vir`, inlining `math`'s expansions. An emitter (`x86` or
//! `arm`, on `machine`) then only selects instructions; where there is none, `interpret` runs the same IR. Code is cached by the
//! IR's structure, and takes every symbolic size as an argument.

#[cfg(target_arch = "aarch64")]
mod arm;
mod code;
mod executable;
mod interpret;
mod isa;
mod launch;
mod listing;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod machine;
mod memory;
mod perf;
mod pool;
#[cfg(feature = "recording")]
pub mod recording;
mod routine;
mod sort;
mod team;
mod vectorize;
mod vir;
#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(target_arch = "aarch64")]
use arm as native;
pub use code::kernels_generated;
pub use executable::{Executable, Host, Instance};
pub use isa::Isa;
pub use memory::Memory;
pub use pool::Pool;
#[cfg(target_arch = "x86_64")]
use x86 as native;

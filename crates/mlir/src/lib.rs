//! Writes graphs of primitives as one MLIR function, in linalg on tensors.
//!
//! A caller declares a [`Function`]'s arguments, says where each symbol comes from and what is assumed of it, inlines
//! graphs, and gets a [`Module`] that prints as text. Only upstream dialects appear in it.
//!
//! The elementwise work of one operator becomes one `linalg.generic`, and views become its indexing maps where they
//! can. All further fusion is left to the tools that read the text.
#![forbid(unsafe_code)]

mod access;
mod contraction;
mod control;
mod function;
mod generic;
mod grouping;
mod lower;
mod module;
mod rearrange;
mod scalar;
mod sequential;
mod sizes;
mod sort;
mod syntax;

pub use function::{Function, Tensor};
pub use module::Module;

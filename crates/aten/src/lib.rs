//! PyTorch's ATen operators, decomposed into primfuse's primitives.
//!
//! A [`Graph`] of operator calls comes in. A program of primitives goes out, with a recipe for each output
//! that gives it eager's strides and aliasing. Everything particular to PyTorch ends here: signatures, type
//! promotion, broadcasting, argument errors, views and mutation. The operators are in `ops`, by family.
#![forbid(unsafe_code)]

mod alias;
mod autocast;
mod builder;
mod control;
mod decompose;
mod dispatch;
mod effects;
mod elementwise;
mod error;
mod foreach;
mod graph;
mod item;
mod layout;
mod limits;
mod measure;
mod memory;
mod operator;
mod ops;
mod out;
mod promotion;
mod randomness;
mod reinterpret;
mod repeat;
mod scalar;
mod shape;
mod signature;
mod sliding;
mod taps;
mod tensor;
mod update;

pub use builder::{Aten, Node, Operand};
pub use decompose::decompose;
pub use dispatch::{is_supported, unsupported_operators};
pub use effects::{call_that_shows_strides, let_views_copy, written_inputs};
pub use graph::{Argument, Base, Call, Decomposed, Graph, Input, Output, Refusal, Site};
pub use limits::MAX_RANK;
pub use operator::operators;
pub use signature::{Parameter, Signature};

//! PyTorch's ATen operators, decomposed into primfuse's primitives.

mod graph;

pub use graph::{Argument, Base, Call, Decomposed, Graph, Input, Output, Refusal};

//! The primitive graph: what `aten` produces, and what every back end consumes.
//!
//! A [`Graph`] is pure SSA over tensors that have a dtype and a symbolic shape, but no layout. Primitives
//! never broadcast or promote, and are defined for every input. A [`Program`] adds where the graph's inputs
//! and results lie in memory, and the [`Guards`] under which it is valid.
#![forbid(unsafe_code)]

mod capture;
mod dtype;
mod error;
pub mod evaluate;
mod extents;
mod formula;
mod graph;
mod guards;
mod literal;
mod prim;
mod print;
mod program;
mod replay;
mod size;
pub mod trace;
mod typing;
mod value_ops;

pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use extents::Extents;
pub use formula::Formula;
pub use graph::{Graph, Node, NodeId, Origin, Region, TensorType, Value};
pub use guards::{Guard, Guards, Reason, Relation};
pub use literal::Literal;
pub use prim::{Binary, Comparison, Coordinate, Elementwise, Prim, Unary, Window};
pub use program::{Destination, Program, contiguous_strides};
pub use replay::Replay;
pub use size::{Atom, Size, Symbol, Term};
pub use value_ops::Operand;

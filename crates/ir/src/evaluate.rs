//! The reference evaluator: each primitive as its specification reads, with no thought for speed.
//!
//! Basic arithmetic is exact IEEE in the operand's dtype. Transcendental functions are computed in float64
//! and then rounded. The sign and payload of a NaN that arithmetic makes are unspecified.

mod element;
mod philox;
mod scalar;
mod special;
mod tensor;

pub use element::element;
pub use scalar::scalars;
pub use tensor::{Array, graph};

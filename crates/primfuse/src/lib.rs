//! Runs PyTorch models on the CPU, without PyTorch, Python or C++.
//!
//! A [`Program`] is loaded from the `.pt2` file that `torch.export.save` writes, or made by a [`Builder`]. It is
//! compiled to machine code at its first call, and serves any number of threads.
//!
//! ```
//! use primfuse::{Program, View};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples")).unwrap();
//! let program = Program::load("classifier.pt2")?;
//! let features = [0.5f32; 2 * 4];
//! let outputs = program.run([View::new(&features, &[2, 4])?])?;
//!
//! let probabilities = outputs.tensor("probabilities")?;
//! assert_eq!(probabilities.shape(), [2, 3]);
//! let total: f32 = probabilities.as_slice::<f32>()?.iter().sum();
//! assert!((total - 2.0).abs() < 1e-5);
//! # Ok::<(), primfuse::Error>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `cli` (default) | The `primfuse` command |
//! | `ndarray` | Conversions from and to `ndarray`'s arrays |

mod arguments;
#[cfg(feature = "ndarray")]
mod array;
mod builder;
#[cfg(feature = "cli")]
pub mod cli;
mod compiled;
mod description;
mod folds;
mod function;
mod mlir;
mod pattern;
mod prepared;
mod program;
mod run;
mod statistics;
mod tensor;
mod value;
mod view;
mod weights;

pub use builder::Builder;
pub use half::{bf16, f16};
pub use mlir::MlirWeights;
pub use primfuse_aten::{Argument, Aten, Node, Operand};
pub use primfuse_ir::{DType, Error, ErrorKind, Result};
pub use primfuse_mlir::Module as Mlir;
pub use primfuse_pt2::{Branch, Constant, Constraint, Dim, Key, Kind, Port, Signature, Tree};
pub use program::Program;
pub use statistics::{Statistics, statistics};
pub use tensor::{Element, Tensor};
pub use value::{Outputs, Selector, Value};
pub use view::View;

/// For a framework that owns its tensors and threads, as PyTorch does under `torch.compile`.
///
/// A [`Function`](host::Function) is an ATen graph with a cache of plans. The host describes a call's
/// [`Arguments`](host::Arguments), gets the [`Prepared`](host::Prepared) call that fits them, and runs it.
pub mod host {
    pub use primfuse_aten::{Base, Call, Graph, Refusal, Site, is_supported, operators};
    pub use primfuse_cpu::{Host, Pool};

    pub use crate::arguments::{Arguments, Layout, span};
    pub use crate::description::{Access, Kernel, Primitives};
    pub use crate::function::{Function, Tracing};
    pub use crate::pattern::Dynamic;
    pub use crate::prepared::{Output, Prepared};
    pub use crate::run::Lent;
}

/// Turns a panic into an error, so that a bug in the compiler never unwinds into the host.
fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(|payload| {
        let owned = payload.downcast_ref::<String>().map(String::as_str);
        let message = owned.or(payload.downcast_ref::<&str>().copied());
        Error::new(ErrorKind::Internal, message.unwrap_or("a panic without a message"))
    })
}

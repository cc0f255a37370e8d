//! Reads the `.pt2` file that `torch.export.save` writes.
//!
//! A path comes in. An ATen graph goes out, with its weights mapped where they lie in the file and a [`Signature`] that
//! checks a caller's inputs. The file is not trusted: every weight lies within its entry, nesting is bounded, and
//! nothing is unpickled or run.

mod archive;
mod expression;
mod graph;
mod model;
mod schema;
mod signature;
mod tree;
mod weights;

use std::collections::BTreeSet;
use std::path::Path;

use primfuse_aten::Graph;
use primfuse_ir::{Error, ErrorKind, Result};

pub use archive::Mapped;
pub use expression::{Expression, Property};
pub use signature::{Constant, Constraint, Dim, Given, Kind, Port, Signature};
pub use tree::{Branch, Key, Tree};
pub use weights::Weight;

/// An exported program.
pub struct Exported {
    /// It takes the weights, and then the signature's inputs that are no constants. It gives the signature's outputs
    /// that are no constants, each in contiguous memory of its own.
    pub graph: Graph,
    /// The numbers of the graph's inputs that it may write to.
    pub written: BTreeSet<usize>,
    /// The numbers of the signature's inputs whose examples were not contiguous.
    pub strided_examples: Vec<usize>,
    pub weights: Vec<Weight>,
    pub signature: Signature,
    pub torch_version: String,
}

pub fn read(path: &Path) -> Result<Exported> {
    let exported = archive::Archive::open(path).and_then(|archive| model::read(&archive));
    exported.map_err(|Error { kind, message }| {
        Error::new(kind, format!("cannot load {}: {message}", path.display()))
    })
}

/// For a file that no PyTorch would have written.
fn damaged(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Value, format!("the file is damaged: {what}. Copy or export it again"))
}

fn unsupported(what: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, what)
}

//! The operators, by family, each backward next to its forward. See `docs/adding-an-operator.md`.

mod arithmetic;
mod norm;

/// What operators are written with.
mod prelude {
    pub use primfuse_aten_macros::aten;
    pub use primfuse_ir::{DType, Result, Size};

    pub(crate) use crate::error::{bail, ensure, error, require};
    pub use crate::layout::MemoryFormat;
    pub use crate::promotion::{DEFAULT_DTYPE, Promotion, computed};
    pub use crate::scalar::Scalar;
    pub use crate::shape::{Ask, hints, same_sizes};
    pub use crate::signature::Options;
    pub use crate::tensor::Tensor;
}

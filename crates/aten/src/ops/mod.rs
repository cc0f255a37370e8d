//! The operators, by family, each backward next to its forward. See `docs/adding-an-operator.md`.

mod activation;
mod arithmetic;
mod assertion;
mod attention;
mod batch_norm;
mod compare;
mod convolution;
mod copy;
mod factory;
mod index;
mod logic;
mod loss;
mod math;
mod matmul;
mod norm;
mod pool;
mod python;
mod random;
mod recurrent;
mod reduce;
mod scan;
mod softmax;
mod special;
mod subscript;
mod transformer;
mod view;

/// What operators are written with.
mod prelude {
    pub use primfuse_aten_macros::aten;
    pub use primfuse_ir::{DType, Result, Size};

    pub(crate) use crate::error::{bail, ensure, error, require};
    pub use crate::layout::{Layout, MemoryFormat};
    pub use crate::promotion::{Promotion, computed, default_dtype, result_type};
    pub use crate::scalar::Scalar;
    pub use crate::shape::{Ask, check_expands, check_extents, hints, index_dtype, same_sizes};
    pub use crate::signature::Options;
    pub use crate::tensor::Tensor;
}

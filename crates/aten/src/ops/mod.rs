//! The operators, by family, each backward next to its forward. See `docs/adding-an-operator.md`.

mod activation;
mod arithmetic;
mod assertion;
mod attention;
mod batch_norm;
mod bessel;
mod choice;
mod compare;
mod composite;
mod convolution;
mod copy;
mod diagonal;
mod distance;
mod embedding_bag;
mod factory;
mod filter;
mod frame;
mod grid;
mod histogram;
mod index;
mod interpolate;
mod linear_loss;
mod logic;
mod loss;
mod margin_loss;
mod masked;
mod math;
mod matmul;
mod norm;
mod pad;
mod polynomial;
mod pool;
mod python;
mod random;
mod random_integer;
mod range;
mod rearrange;
mod recurrent;
mod reduce;
mod reparameterize;
mod representation;
mod sampler;
mod scan;
mod search;
mod segment;
mod selection;
mod softmax;
mod sort;
mod special;
mod subscript;
mod transformer;
mod unfold;
mod unique;
mod unpool;
mod vector_norm;
mod view;
mod window;
mod winograd;

/// What operators are written with.
mod prelude {
    pub use primfuse_aten_macros::aten;
    pub use primfuse_ir::{DType, Result, Size};

    pub use crate::elementwise::formula;
    pub(crate) use crate::error::{bail, ensure, error, require};
    pub use crate::layout::{Layout, MemoryFormat};
    pub use crate::measure::measure;
    pub use crate::promotion::{Promotion, computed, default_dtype, result_type};
    pub use crate::scalar::Scalar;
    pub use crate::shape::{Ask, check_expands, check_extents, hints, index_dtype, same_sizes};
    pub use crate::signature::Options;
    pub use crate::tensor::Tensor;
}

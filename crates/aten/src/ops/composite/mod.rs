//! Operators that PyTorch defines by calling others. Tracing for `torch.compile` takes them apart, but an exported
//! program keeps them.
//!
//! They call the others by name, as eager does, and so get the same promotion, rounding, strides and errors.

mod algebra;
mod calculus;
mod convert;
mod einsum;
mod join;
mod layer;
mod loss;
mod pointwise;
mod recurrent;
mod shape;
mod split;
mod statistics;
mod window;

/// `call_for!(Vec<Tensor>, split.Tensor(x, 2; dim = 1))` gives that operator's result, or returns its error.
macro_rules! call_for {
    ($result:ty, $packet:ident($($arguments:tt)*)) => {
        call_for!($result, $packet.default($($arguments)*))
    };
    ($result:ty, $packet:ident.$overload:ident($($positional:expr),* $(; $($name:ident = $value:expr),*)?)) => {
        <$result as $crate::item::FromItem>::from_item($crate::dispatch::dispatch(
            concat!("aten.", stringify!($packet), ".", stringify!($overload)),
            vec![$($positional.into()),*],
            vec![$($((stringify!($name), $value.into())),*)?],
        )?)?
    };
}

/// The same for one tensor.
macro_rules! call {
    ($($call:tt)*) => {
        call_for!(Tensor, $($call)*)
    };
}

mod prelude {
    pub use super::super::prelude::*;
    pub(super) use super::{call, call_for};
}
use {call, call_for};

//! Math functions expanded into arithmetic and bit primitives.
//!
//! An elementwise primitive goes in, and a graph of scalars comes out, which a back end inlines. The graph
//! holds only primitives that need no expansion. It is written for vectors: rare arguments sit behind a
//! branch, and every loop ends soon whatever bits a lane holds.
//!
//! The public functions are those with no primitive of their own. They take float32 or float64 scalars, may use
//! any elementwise primitive, and are meant as the body of a [`primfuse_ir::Formula`].
//!
//! Errors are in ULP, units in the last place of the exact result, denormals included. `docs/accuracy.md` lists
//! the bounds.
#![forbid(unsafe_code)]

mod airy;
mod arc;
mod bessel;
#[rustfmt::skip]
mod coefficients;
mod convert;
mod division;
mod erf;
mod erf_inverse;
mod exp;
mod float;
mod gamma;
mod hyperbolic;
mod incomplete_gamma;
mod log;
mod pair;
mod philox;
mod pow;
mod trig;
mod zeta;

use std::sync::{LazyLock, Mutex, PoisonError};

use primfuse_ir::{Binary, DType, Elementwise, Graph, Unary, Value, trace};
use rustc_hash::FxHashMap;

pub use airy::airy_ai;
pub use arc::{acos, asin, atan, atan2, hypot};
pub use bessel::{Order, bessel_i, bessel_j, bessel_k, bessel_y, scaled_bessel_i, scaled_bessel_k};
pub use erf::{coarse_ndtr, erfc, erfcx, log_ndtr, ndtr};
pub use erf_inverse::{erfinv, ndtri};
pub use float::{Float, either};
pub use hyperbolic::{acosh, asinh, atanh, cosh, sinh};
pub use incomplete_gamma::{igamma, igammac};
pub use log::{log2, log10};
pub use pow::exp2;
pub use trig::{sinc, spherical_bessel_j0, tan};

/// The scalar graph that computes `op`, or `None` if back ends implement it directly.
pub fn expansion(op: &Elementwise, operands: &[DType]) -> Option<&'static Graph> {
    type Cache = FxHashMap<(Elementwise, DType), &'static Graph>;
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

    // The operands of an expanded primitive all have one dtype.
    let dtype = *operands.first()?;
    let formula = Formula::of(op, dtype)?;
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let build = || &*Box::leak(Box::new(trace::scalar_function(operands, |args| formula.apply(args))));
    Some(cache.entry((op.clone(), dtype)).or_insert_with(build))
}

enum Formula {
    Unary(fn(Value) -> Value),
    Binary(fn(Value, Value) -> Value),
    Philox,
}

impl Formula {
    fn of(op: &Elementwise, dtype: DType) -> Option<Self> {
        use DType::{BF16, F32, F64, I64};
        Some(match *op {
            Elementwise::Unary(op) => Self::Unary(match op {
                Unary::Exp => exp::exp,
                Unary::Expm1 => exp::expm1,
                Unary::Tanh => exp::tanh,
                Unary::Log => log::log,
                Unary::Log1p => log::log1p,
                Unary::Sin => trig::sin,
                Unary::Cos => trig::cos,
                Unary::Erf => erf::erf,
                Unary::Lgamma => gamma::lgamma,
                Unary::Digamma => gamma::digamma,
                Unary::Trigamma => gamma::trigamma,
                _ => return None,
            }),
            Elementwise::Binary(op) => Self::Binary(match op {
                Binary::Div if dtype.is_int() => division::quotient,
                Binary::Rem if dtype.is_int() => division::remainder,
                Binary::Rem => division::fmod,
                Binary::Pow => pow::pow,
                Binary::Zeta => zeta::zeta,
                _ => return None,
            }),
            Elementwise::Convert(to) => Self::Unary(match (dtype, to) {
                (F32, BF16) => convert::f32_to_bf16,
                (F32, I64) => convert::f32_to_i64,
                (F64, I64) => convert::f64_to_i64,
                (I64, F32) => convert::i64_to_f32,
                (I64, F64) => convert::i64_to_f64,
                _ => return None,
            }),
            Elementwise::Philox => Self::Philox,
            _ => return None,
        })
    }

    fn apply(&self, args: &[Value]) -> Vec<Value> {
        match self {
            Self::Unary(function) => vec![function(args[0])],
            Self::Binary(function) => vec![function(args[0], args[1])],
            Self::Philox => philox::philox([args[0], args[1], args[2], args[3]], [args[4], args[5]]).to_vec(),
        }
    }
}

//! Elementwise methods and operators of [`Tensor`].
//!
//! They broadcast and promote, compute 16-bit floats in float32 without rounding in between, and fold
//! operands that are known. Numbers stay numbers until they meet a tensor. Integer `/` rounds toward zero.

use std::ops;

use primfuse_ir::{Binary, Comparison, DType, Elementwise, Literal, Unary, Value, evaluate, trace};

use crate::promotion::{computed, intermediate_dtype};
use crate::scalar::Scalar;
use crate::shape;
use crate::tensor::{Place, Tensor};

/// PyTorch's arithmetic on bools saturates.
pub fn saturating(op: Binary, dtype: DType) -> Binary {
    match (op, dtype) {
        (Binary::Add | Binary::Max, DType::Bool) => Binary::Or,
        (Binary::Mul | Binary::Min, DType::Bool) => Binary::And,
        _ => op,
    }
}

/// The operands' elements in the given dtypes, broadcast together, and the place of a result.
fn align<const N: usize>(operands: [(Tensor, DType); N]) -> ([Value; N], Place) {
    let shape = operands.iter().try_fold(Vec::new(), |all, (next, _)| shape::broadcast(&all, &next.shape()));
    let shape = shape.expect("an operator checks that its tensors broadcast");
    let values = operands.map(|(operand, dtype)| {
        Tensor::from(operand.unrounded_value().convert(dtype)).expand(&shape).unrounded_value()
    });
    let numbers = operands.iter().all(|(operand, _)| operand.is_number());
    (values, if numbers { Place::Number } else { Place::Temporary })
}

fn apply<const N: usize>(op: Elementwise, operands: [Tensor; N]) -> Tensor {
    let dtype = intermediate_dtype(&operands);
    let (values, place) = align(operands.map(|operand| (operand, computed(dtype))));
    let is_one = |value: Value| value.as_literal().is_some_and(|literal| literal.to_f64() == 1.0);
    let op = if let Elementwise::Binary(op) = op { Elementwise::Binary(saturating(op, dtype)) } else { op };
    let literals: Option<Vec<Literal>> = values.iter().map(|value| value.as_literal()).collect();
    let value = match (&op, &values[..], literals) {
        (_, _, Some(literals)) => trace::constant(evaluate::element(&op, &literals, 0), &values[0].shape()),
        (Elementwise::Binary(Binary::Mul | Binary::Div), &[a, b], _) if is_one(b) => a,
        (Elementwise::Fma, &[a, b, c], _) if is_one(b) => c + a,
        _ => trace::elementwise(op.clone(), &values)[0],
    };
    Tensor::new(value, if matches!(op, Elementwise::Compare(_)) { DType::Bool } else { dtype }, place)
}

/// Runs `build` on single elements of the operands, which are broadcast, and widened if they are 16-bit floats. It
/// may branch and loop with `trace::branch` and `trace::repeat_while`, and use no tensor from outside.
///
/// The results are as `build` gives them, so round them with `to`. See [`primfuse_ir::Formula`].
pub fn formula<const N: usize, const M: usize>(
    name: &'static str,
    operands: [Tensor; N],
    build: impl FnOnce([Value; N]) -> [Value; M],
) -> [Tensor; M] {
    let (values, _) = align(operands.map(|operand| (operand, computed(operand.dtype()))));
    let results = trace::formula(name, &values, |params| build(std::array::from_fn(|n| params[n])).into());
    std::array::from_fn(|n| results[n].into())
}

macro_rules! unary_methods {
    ($($method:ident $op:ident),*) => {$(
        pub fn $method(self) -> Tensor {
            apply(Elementwise::Unary(Unary::$op), [self])
        }
    )*};
}

macro_rules! binary_methods {
    ($($method:ident $op:ident),*) => {$(
        pub fn $method(self, other: impl Into<Tensor>) -> Tensor {
            apply(Elementwise::Binary(Binary::$op), [self, other.into()])
        }
    )*};
}

macro_rules! comparisons {
    ($($method:ident $op:ident $order:expr),*) => {$(
        pub fn $method(self, other: impl Into<Tensor>) -> Tensor {
            let operands = [self, other.into()];
            apply(Elementwise::Compare(Comparison::$op), $order.map(|n: usize| operands[n]))
        }
    )*};
}

impl Tensor {
    unary_methods!(
        abs Abs, sqrt Sqrt, floor Floor, ceil Ceil, trunc Trunc, round Round, exp Exp, expm1 Expm1, log Log,
        log1p Log1p, sin Sin, cos Cos, tanh Tanh, erf Erf, lgamma Lgamma, digamma Digamma, trigamma Trigamma
    );
    binary_methods!(min Min, max Max, shr_logical ShiftRightLogical, pow Pow, zeta Zeta);
    comparisons!(
        equal Equal [0, 1], not_equal NotEqual [0, 1], lt Less [0, 1], le LessEqual [0, 1], gt Less [1, 0],
        ge LessEqual [1, 0]
    );

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Into<Tensor>, addend: impl Into<Tensor>) -> Tensor {
        let operands @ [_, factor, addend] = [self, factor.into(), addend.into()];
        if intermediate_dtype(&operands).is_float() {
            apply(Elementwise::Fma, operands)
        } else {
            self * factor + addend
        }
    }

    /// `if self { then } else { otherwise }`.
    pub fn select(self, then: impl Into<Tensor>, otherwise: impl Into<Tensor>) -> Tensor {
        let choices @ [then, otherwise] = [then.into(), otherwise.into()];
        let dtype = intermediate_dtype(&choices);
        let narrow = choices.iter().all(|choice| choice.unrounded_value().dtype() == dtype);
        let held = if narrow { dtype } else { computed(dtype) };
        let ([condition, then, otherwise], place) =
            align([(self, DType::Bool), (then, held), (otherwise, held)]);
        let value = match self.known() {
            Some(0.0) => otherwise,
            Some(_) => then,
            None => condition.select(then, otherwise),
        };
        Tensor::new(value, dtype, place)
    }

    pub fn square(self) -> Tensor {
        self * self
    }

    pub fn rsqrt(self) -> Tensor {
        1.0 / self.sqrt()
    }

    pub fn sigmoid(self) -> Tensor {
        1.0 / (1.0 + (-self).exp())
    }

    /// NaN stays, and so does an element that equals a bound.
    pub fn clamp(self, low: impl Into<Tensor>, high: impl Into<Tensor>) -> Tensor {
        high.into().min(low.into().max(self))
    }

    pub fn is_nan(self) -> Tensor {
        self.not_equal(self)
    }

    pub fn is_infinite(self) -> Tensor {
        self.abs().equal(f64::INFINITY)
    }

    /// Whether a float has its sign bit set.
    pub fn sign_bit(self) -> Tensor {
        let value = self.unrounded_value().convert(computed(self.dtype()));
        value.bitcast(if value.dtype() == DType::F64 { DType::I64 } else { DType::I32 }).lt(0).into()
    }

    pub fn copysign(self, sign: Tensor) -> Tensor {
        sign.sign_bit().select(-self.abs(), self.abs())
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        operators!(@any $trait $method $op Tensor, Scalar);
        operators!(@number $trait $method $op f64, Tensor, Scalar);
        operators!(@number $trait $method $op i64, Tensor, Scalar);
    )*};
    (@any $trait:ident $method:ident $op:ident $($left:ty),*) => {$(
        impl<T: Into<Tensor>> ops::$trait<T> for $left {
            type Output = Tensor;
            fn $method(self, other: T) -> Tensor {
                apply(Elementwise::Binary(Binary::$op), [self.into(), other.into()])
            }
        }
    )*};
    (@number $trait:ident $method:ident $op:ident $number:ty, $($right:ty),*) => {$(
        impl ops::$trait<$right> for $number {
            type Output = Tensor;
            fn $method(self, other: $right) -> Tensor {
                Tensor::from(self).$method(other)
            }
        }
    )*};
}
operators!(
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And, BitOr bitor Or,
    BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight
);

macro_rules! unary_operators {
    ($($trait:ident $method:ident for $type:ty),*) => {$(
        impl ops::$trait for $type {
            type Output = Tensor;
            fn $method(self) -> Tensor {
                apply(Elementwise::Unary(Unary::$trait), [self.into()])
            }
        }
    )*};
}
unary_operators!(Neg neg for Tensor, Neg neg for Scalar, Not not for Tensor);

//! Logical and bitwise operators.

use super::prelude::*;

#[aten(pointwise = ToBool)]
fn logical_not(x: Tensor) -> Tensor {
    !x
}

#[aten(pointwise = ToBool)]
fn logical_and(x: Tensor, other: Tensor) -> Tensor {
    x & other
}

#[aten(pointwise = ToBool)]
fn logical_or(x: Tensor, other: Tensor) -> Tensor {
    x | other
}

#[aten(pointwise = ToBool)]
fn logical_xor(x: Tensor, other: Tensor) -> Tensor {
    x ^ other
}

#[aten(pointwise = Bits)]
fn bitwise_not(x: Tensor) -> Tensor {
    !x
}

#[aten(
    bitwise_and.Tensor, bitwise_and.Scalar, bitwise_and.Scalar_Tensor, __and__.Tensor, __and__.Scalar,
    pointwise = Bits
)]
fn bitwise_and(x: Tensor, other: Tensor) -> Tensor {
    x & other
}

#[aten(
    bitwise_or.Tensor, bitwise_or.Scalar, bitwise_or.Scalar_Tensor, __or__.Tensor, __or__.Scalar,
    pointwise = Bits
)]
fn bitwise_or(x: Tensor, other: Tensor) -> Tensor {
    x | other
}

#[aten(
    bitwise_xor.Tensor, bitwise_xor.Scalar, bitwise_xor.Scalar_Tensor, __xor__.Tensor, __xor__.Scalar,
    pointwise = Bits
)]
fn bitwise_xor(x: Tensor, other: Tensor) -> Tensor {
    x ^ other
}

#[aten(
    bitwise_left_shift.Tensor, bitwise_left_shift.Tensor_Scalar, bitwise_left_shift.Scalar_Tensor,
    __lshift__.Tensor, __lshift__.Scalar, pointwise = Integers
)]
fn bitwise_left_shift(x: Tensor, other: Tensor) -> Tensor {
    x << other
}

#[aten(
    bitwise_right_shift.Tensor, bitwise_right_shift.Tensor_Scalar, bitwise_right_shift.Scalar_Tensor,
    __rshift__.Tensor, __rshift__.Scalar, pointwise = Integers
)]
fn bitwise_right_shift(x: Tensor, other: Tensor) -> Tensor {
    x >> other
}

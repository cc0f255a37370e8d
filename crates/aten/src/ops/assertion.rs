//! Checks that tracing leaves in a graph.

use super::prelude::*;

#[aten]
fn _assert_scalar(x: Scalar, assert_msg: String) -> Result<()> {
    require(x.not_equal(0), || error!(Runtime, "{assert_msg}"))
}

#[aten]
fn sym_constrain_range(size: Scalar, min: Option<i64>, max: Option<i64>) -> Result<()> {
    let (min, max) = (min.unwrap_or(i64::MIN), max.unwrap_or(i64::MAX));
    require(size.ge(min) & size.le(max), || error!(Runtime, "a number is not between {min} and {max}"))
}

#[aten]
fn sym_constrain_range_for_size(size: Scalar, min: Option<i64>, max: Option<i64>) -> Result<()> {
    ensure!(max.is_none_or(|max| max > 2), Runtime, "max must be greater than 2");
    sym_constrain_range(size, min.or(Some(0)), max)
}

#[aten(_assert_async, _assert_async.msg)]
fn _assert_async(x: Tensor, #[default("the tensor is zero")] assert_msg: String) -> Result<()> {
    ensure!(x.numel().equals(1), Runtime, "only a tensor with one element has a truth value");
    require(x.not_equal(0), || error!(Runtime, "{assert_msg}"))
}

#[aten]
fn _assert_tensor_metadata(
    a: Tensor,
    size: Option<Vec<Size>>,
    stride: Option<Vec<Size>>,
    dtype: Option<DType>,
    device: Option<String>,
    layout: Option<String>,
) -> Result<()> {
    ensure!(size.is_none_or(|size| same_sizes(&size, &a.shape())), Runtime, "tensor sizes mismatch");
    ensure!(
        stride.is_none_or(|stride| same_sizes(&stride, &a.layout().strides)),
        Runtime,
        "tensor strides mismatch"
    );
    ensure!(dtype.is_none_or(|dtype| dtype == a.dtype()), Runtime, "tensor dtype mismatch");
    ensure!(device.is_none_or(|device| device == "cpu"), Runtime, "tensor device mismatch");
    ensure!(layout.is_none_or(|layout| layout == "strided"), Runtime, "tensor layout mismatch");
    Ok(())
}

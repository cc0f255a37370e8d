//! The window functions of signal processing, rounded at each step as eager's are.

use std::f64::consts::{PI, TAU};

use super::prelude::*;

/// Gives `shape` the points' numbers, and the number of the last point of the symmetric window.
fn window(
    length: i64,
    periodic: bool,
    options: Options,
    shape: impl FnOnce(Tensor, f64) -> Tensor,
) -> Result<Tensor> {
    let dtype = options.dtype.unwrap_or(default_dtype());
    ensure!(dtype.is_float(), Runtime, "a window must have a floating-point dtype");
    ensure!(length >= 0, Runtime, "window_length must not be negative");
    let (last, length) = (length - i64::from(!periodic), Size::from(length));
    if length.less(2) {
        return Ok(Tensor::full(1, dtype, &[length]));
    }
    Ok(shape(Tensor::iota(index_dtype(&length), length).to(dtype), last as f64))
}

fn scaled_cosine(angle: Tensor, factor: impl Into<Tensor>) -> Tensor {
    (angle.rounded().cos().rounded() * factor).rounded()
}

#[aten(hamming_window, hamming_window.periodic, hamming_window.periodic_alpha, hamming_window.periodic_alpha_beta)]
fn hamming_window(
    window_length: i64,
    #[default(true)] periodic: bool,
    #[default(0.54)] alpha: Scalar,
    #[default(0.46)] beta: Scalar,
    options: Options,
) -> Result<Tensor> {
    window(window_length, periodic, options, |n, last| {
        scaled_cosine(n * (TAU / last), -beta) + alpha.to(n.dtype())
    })
}

#[aten(hann_window, hann_window.periodic)]
fn hann_window(window_length: i64, #[default(true)] periodic: bool, options: Options) -> Result<Tensor> {
    let half = Scalar::of(0.5.into());
    hamming_window(window_length, periodic, half, half, options)
}

#[aten(blackman_window, blackman_window.periodic)]
fn blackman_window(window_length: i64, #[default(true)] periodic: bool, options: Options) -> Result<Tensor> {
    window(window_length, periodic, options, |n, last| {
        let angle = (n * (PI / last)).rounded();
        (scaled_cosine(angle * 4, 0.08) - scaled_cosine(angle * 2, 0.5)).rounded()
            + Tensor::from(0.42).to(n.dtype())
    })
}

#[aten(bartlett_window, bartlett_window.periodic)]
fn bartlett_window(window_length: i64, #[default(true)] periodic: bool, options: Options) -> Result<Tensor> {
    window(window_length, periodic, options, |n, last| {
        let rising = (n * (2.0 / last)).rounded();
        Tensor::iota(index_dtype(&n.numel()), n.numel()).le(last as i64 / 2).select(rising, 2 - rising)
    })
}

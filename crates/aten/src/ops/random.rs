//! Random tensors and dropout. The distributions are eager's, and the stream is not.

use std::f64::consts::TAU;

use super::factory::Blank;
use super::prelude::*;
use crate::randomness::{Generator, draw};
use crate::shape::broadcast;
use crate::tensor::greatest_finite;

/// The top bits of a word, as a multiple of `2^-bits` in [0, 1).
fn fraction(word: Tensor, bits: i32, dtype: DType) -> Tensor {
    word.shr_logical(32 - i64::from(bits)).to(dtype) * 0.5f64.powi(bits)
}

fn unit_f32(word: Tensor) -> Tensor {
    fraction(word, 24, DType::F32)
}

fn unit_f64(high: Tensor, low: Tensor) -> Tensor {
    fraction(low, 26, DType::F64).fma(0.5f64.powi(27), fraction(high, 27, DType::F64))
}

/// Uniform in [0, 1), in the dtype that `dtype` is computed in.
fn unit(shape: &[Size], dtype: DType) -> Result<Tensor> {
    Ok(match Promotion::Floats.apply(dtype)? {
        DType::F64 => draw(shape, |[a, b, c, d]| [unit_f64(a, b), unit_f64(c, d)]),
        _ => unit_f32(draw(shape, |words| words)),
    })
}

/// The least float of the dtype that is not below `bound`.
fn round_up(bound: Tensor, dtype: DType) -> Tensor {
    let nearest = bound.to(dtype);
    let bits = nearest.bitcast(if dtype.is_half() { DType::I16 } else { DType::I32 });
    nearest.to(DType::F64).lt(bound).select(bits.lt(0).select(bits - 1, bits + 1).bitcast(dtype), nearest)
}

/// Uniform in [from, to). As in eager, what rounds to outside that goes to its start.
fn between(shape: &[Size], dtype: DType, from: Tensor, to: Tensor) -> Result<Tensor> {
    let unit = unit(shape, dtype)?;
    if (from.known(), to.known()) == (Some(0.0), Some(1.0)) && !dtype.is_half() {
        return Ok(unit);
    }
    let low = if dtype == DType::F64 { from.to(dtype) } else { round_up(from, dtype) };
    let (low, high) = (low.to(DType::F64).lt(to).select(low, from.to(dtype)), to.to(dtype));
    let sample = unit.fma(to - from, from).to(dtype);
    Ok((sample.ge(low) & sample.lt(high)).select(sample, low))
}

#[aten(uniform, uniform_)]
fn uniform(
    x: Tensor,
    #[default(0.0)] from: Scalar,
    #[default(1.0)] to: Scalar,
    _generator: Generator,
) -> Result<Tensor> {
    let (from, to, greatest) = (from * 1.0, to * 1.0, greatest_finite(Promotion::Floats.apply(x.dtype())?));
    require(from.le(to), || error!(Runtime, "from must not exceed to"))?;
    let finite = from.ge(-greatest) & to.le(greatest) & (to - from).le(greatest);
    require(finite, || error!(Runtime, "the bounds and their distance must be finite in {}", x.dtype()))?;
    Ok(between(&x.shape(), x.dtype(), from, to)?.like(x))
}

fn uniformly(blank: Blank) -> Result<Tensor> {
    let sample = between(&blank.shape, blank.dtype, 0.0.into(), 1.0.into())?;
    Ok(blank.holding(sample))
}

#[aten(rand, rand.generator)]
fn rand(size: Vec<Size>, _generator: Generator, options: Options) -> Result<Tensor> {
    uniformly(Blank::new(size, options, default_dtype(), None)?)
}

#[aten]
fn rand_like(x: Tensor, options: Options, memory_format: Option<MemoryFormat>) -> Result<Tensor> {
    uniformly(Blank::like(x, options, memory_format)?)
}

/// Two independent standard normals from two uniforms.
fn box_muller(u: Tensor, v: Tensor) -> [Tensor; 2] {
    let (radius, angle) = (((1 - u).log() * -2).sqrt(), (v - 0.5) * TAU);
    [radius * angle.cos(), radius * angle.sin()]
}

/// Standard normal, unrounded.
fn gaussian(shape: &[Size], dtype: DType) -> Result<Tensor> {
    if Promotion::Floats.apply(dtype)? == DType::F64 {
        return Ok(draw(shape, |[a, b, c, d]| box_muller(unit_f64(a, b), unit_f64(c, d))));
    }
    let sample = draw(shape, |words| {
        let [a, b, c, d] = words.map(unit_f32);
        let ([a, b], [c, d]) = (box_muller(a, b), box_muller(c, d));
        [a, b, c, d]
    });
    Ok(sample.to_unrounded(dtype))
}

fn normally(blank: Blank) -> Result<Tensor> {
    let sample = gaussian(&blank.shape, blank.dtype)?;
    Ok(blank.holding(sample))
}

#[aten(randn, randn.generator)]
fn randn(size: Vec<Size>, _generator: Generator, options: Options) -> Result<Tensor> {
    normally(Blank::new(size, options, default_dtype(), None)?)
}

#[aten]
fn randn_like(x: Tensor, options: Options, memory_format: Option<MemoryFormat>) -> Result<Tensor> {
    normally(Blank::like(x, options, memory_format)?)
}

fn scaled_gaussian(shape: &[Size], dtype: DType, mean: Tensor, std: Tensor) -> Result<Tensor> {
    require(std.ge(0), || error!(Runtime, "std must not be negative"))?;
    Ok(gaussian(shape, dtype)?.fma(std, mean))
}

#[aten(normal_functional, normal_)]
fn normal_functional(
    x: Tensor,
    #[default(0.0)] mean: Scalar,
    #[default(1.0)] std: Scalar,
    _generator: Generator,
) -> Result<Tensor> {
    Ok(scaled_gaussian(&x.shape(), x.dtype(), *mean, *std)?.like(x))
}

#[aten(normal.Tensor_Tensor, normal.Tensor_float, normal.float_Tensor)]
fn normal(mean: Tensor, #[default(1.0)] std: Tensor, _generator: Generator) -> Result<Tensor> {
    let dtype = if mean.is_number() { std.dtype() } else { mean.dtype() };
    Ok(scaled_gaussian(&broadcast(&mean.shape(), &std.shape())?, dtype, mean, std)?.to(dtype))
}

#[aten(normal.float_float)]
fn normal_of_size(
    mean: Scalar,
    std: Scalar,
    size: Vec<Size>,
    _generator: Generator,
    options: Options,
) -> Result<Tensor> {
    let Blank { shape, dtype, .. } = Blank::new(size, options, default_dtype(), None)?;
    scaled_gaussian(&shape, dtype, *mean, *std)
}

fn check_probability(p: Tensor) -> Result<()> {
    require(p.ge(0) & p.le(1), || error!(Runtime, "a probability has to be between 0 and 1"))
}

/// True with probability `p`, a number. Whole words are compared with a threshold, to 32 bits.
fn coin(shape: &[Size], p: Tensor) -> Tensor {
    let threshold = ((p - 0.5) * 2f64.powi(32)).round().min(i64::from(i32::MAX)).to(DType::I32);
    p.equal(1).select(true, draw(shape, |words| words).lt(threshold))
}

#[aten(bernoulli.p, bernoulli_.float)]
fn bernoulli_number(x: Tensor, #[default(0.5)] p: Scalar, _generator: Generator) -> Result<Tensor> {
    check_probability(*p)?;
    Ok(coin(&x.shape(), *p).to(x.dtype()))
}

#[aten(bernoulli.Tensor, bernoulli_.Tensor)]
fn bernoulli_tensor(x: Tensor, p: Tensor, _generator: Generator) -> Result<Tensor> {
    check_expands(&p.shape(), &x.shape())?;
    check_probability(p)?;
    Ok(unit(&x.shape(), p.dtype())?.lt(p).to(x.dtype()).like(x))
}

#[aten]
fn bernoulli(x: Tensor, generator: Generator) -> Result<Tensor> {
    Ok(bernoulli_tensor(x, x, generator)?.contiguous())
}

/// The result, and the mask of the elements that were kept.
#[aten]
fn native_dropout(input: Tensor, p: Scalar, train: Option<bool>) -> Result<[Tensor; 2]> {
    if train == Some(false) {
        return Ok([input.like(input), Tensor::full(true, DType::Bool, &input.shape()).like(input)]);
    }
    check_probability(*p)?;
    ensure!(input.dtype().is_float(), Runtime, "result type float32 can't be cast to {}", input.dtype());
    let mask = coin(&input.shape(), 1.0 - p).like(input);
    Ok([masked(input, mask, p.equal(1).select(0, 1.0 / (1.0 - p))), mask])
}

#[aten]
fn native_dropout_backward(grad_output: Tensor, mask: Tensor, scale: Scalar) -> Result<Tensor> {
    broadcast(&grad_output.shape(), &mask.shape())?;
    ensure!(mask.dtype() == DType::Bool, Unsupported, "the mask is not a bool tensor");
    Ok(masked(grad_output, mask, *scale))
}

/// Multiplies, so that a dropped NaN or infinity gives NaN as in eager.
fn masked(x: Tensor, mask: Tensor, scale: Tensor) -> Tensor {
    let scale = scale.to_unrounded(if x.dtype().is_float() { x.dtype() } else { default_dtype() });
    (x * mask.select(scale, scale * 0.0)).like_result_of(&[x, mask])
}

//! Random tensors and dropout. The distributions are eager's, and the stream is not.

use std::f64::consts::{PI, TAU};

use primfuse_ir::Literal;

use super::activation::{leaky_relu, leaky_relu_backward};
use super::factory::Blank;
use super::prelude::*;
use super::representation::neighbour;
use crate::randomness::{Generator, draw, open_unit};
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
    nearest.to(DType::F64).lt(bound).select(neighbour(nearest, true.into()), nearest)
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

#[aten(rand_like, rand_like.generator)]
fn rand_like(
    x: Tensor,
    _generator: Generator,
    options: Options,
    memory_format: Option<MemoryFormat>,
) -> Result<Tensor> {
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

#[aten(randn_like, randn_like.generator)]
fn randn_like(
    x: Tensor,
    _generator: Generator,
    options: Options,
    memory_format: Option<MemoryFormat>,
) -> Result<Tensor> {
    normally(Blank::like(x, options, memory_format)?)
}

fn scaled_gaussian(shape: &[Size], dtype: DType, mean: Tensor, std: Tensor) -> Result<Tensor> {
    require(std.ge(0), || error!(Runtime, "std must not be negative"))?;
    Ok(gaussian(shape, dtype)?.fma(std, mean))
}

/// Eager does not look at the dtype of a tensor with nothing to fill.
fn drawn_dtype(x: Tensor) -> DType {
    if !x.dtype().is_float() && x.is_empty() { DType::F32 } else { x.dtype() }
}

#[aten(normal_functional, normal_)]
fn normal_functional(
    x: Tensor,
    #[default(0.0)] mean: Scalar,
    #[default(1.0)] std: Scalar,
    _generator: Generator,
) -> Result<Tensor> {
    Ok(scaled_gaussian(&x.shape(), drawn_dtype(x), *mean, *std)?.to(x.dtype()).like(x))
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

#[aten(log_normal, log_normal_)]
fn log_normal(
    x: Tensor,
    #[default(1.0)] mean: Scalar,
    #[default(2.0)] std: Scalar,
    _generator: Generator,
) -> Result<Tensor> {
    require(std.gt(0), || error!(Runtime, "std must be positive"))?;
    Ok(scaled_gaussian(&x.shape(), drawn_dtype(x), *mean, *std)?.exp().to(x.dtype()).like(x))
}

/// Uniform in (0, 1). It is float64 whatever it becomes, since both tails of an inverted distribution come
/// from its ends.
pub fn fine_unit(shape: &[Size]) -> Tensor {
    draw(shape, |[a, b, c, d]| {
        [(a, b), (c, d)].map(|(high, low)| open_unit(high.value(), low.value()).into())
    })
}

#[aten(cauchy, cauchy_)]
fn cauchy(
    x: Tensor,
    #[default(0.0)] median: Scalar,
    #[default(1.0)] sigma: Scalar,
    _generator: Generator,
) -> Result<Tensor> {
    require(sigma.gt(0), || error!(Runtime, "sigma must be positive"))?;
    ensure!(x.dtype().is_float(), Runtime, "a continuous distribution needs a float dtype");
    let angle = (fine_unit(&x.shape()) - 0.5) * PI;
    Ok((angle.sin() / angle.cos()).fma(sigma, median).to(x.dtype()).like(x))
}

/// At a finite rate it never rounds to 0, since callers divide by it and take its logarithm.
#[aten(exponential, exponential_)]
fn exponential(x: Tensor, #[default(1.0)] lambd: Scalar, _generator: Generator) -> Result<Tensor> {
    require(lambd.gt(0), || error!(Runtime, "lambd must be positive"))?;
    let dtype = drawn_dtype(x);
    ensure!(dtype.is_float(), Runtime, "a continuous distribution needs a float dtype");
    let least = lambd.equal(f64::INFINITY).select(0.0, Literal::from_bits(dtype, 1).to_f64());
    Ok((fine_unit(&x.shape()).log() * (-1.0 / lambd)).max(least).to(x.dtype()).like(x))
}

/// The trials up to and including the first success.
#[aten(geometric, geometric_)]
fn geometric(x: Tensor, p: Scalar, _generator: Generator) -> Result<Tensor> {
    require(p.gt(0) & p.lt(1), || error!(Runtime, "p must be greater than 0 and less than 1"))?;
    Promotion::Numbers.apply(drawn_dtype(x))?;
    Ok((fine_unit(&x.shape()).log() / (p * -1.0).log1p()).ceil().to(x.dtype()).like(x))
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

/// The result, and the noise that training stores: a random slope where `x` is not positive, and 1 elsewhere.
#[aten]
fn rrelu_with_noise_functional(
    x: Tensor,
    noise: Tensor,
    #[default(0.125)] lower: Scalar,
    #[default(1.0 / 3.0)] upper: Scalar,
    #[default(false)] training: bool,
    _generator: Generator,
) -> Result<[Tensor; 2]> {
    ensure!(same_sizes(&noise.shape(), &x.shape()), Runtime, "noise must have the input's shape");
    let dtype = Promotion::Floats.apply(x.dtype())?;
    if !training {
        return Ok([leaky_relu(x, mean_slope(lower, upper)).like(x), noise.like(noise)]);
    }
    ensure!(dtype != DType::F16, NotImplemented, "not implemented for {dtype}");
    noise.check_like("noise", dtype, &x.shape())?;
    let (lower, width) = (lower * 1.0, upper * 1.0 - lower);
    let valid = width.ge(0) & width.lt(f64::INFINITY);
    if valid.known() != Some(1.0) {
        require(valid | !x.le(0), || {
            error!(Runtime, "the slopes must be finite, with lower not above upper")
        })?;
    }
    let slope = x.le(0).select(unit(&x.shape(), dtype)?.fma(width, lower), 1).to(dtype);
    Ok([(x * slope).like(x), slope.like(noise)])
}

fn mean_slope(lower: Scalar, upper: Scalar) -> Scalar {
    Scalar::of((lower + upper) / 2.0)
}

#[aten(rrelu_with_noise, rrelu_with_noise_)]
fn rrelu_with_noise(
    x: Tensor,
    noise: Tensor,
    #[default(0.125)] lower: Scalar,
    #[default(1.0 / 3.0)] upper: Scalar,
    #[default(false)] training: bool,
    generator: Generator,
) -> Result<Tensor> {
    let [result, slope] = rrelu_with_noise_functional(x, noise, lower, upper, training, generator)?;
    if training {
        noise.overwrite(slope)?;
    }
    Ok(result.contiguous())
}

#[aten]
fn rrelu_with_noise_backward(
    grad_output: Tensor,
    x: Tensor,
    noise: Tensor,
    lower: Scalar,
    upper: Scalar,
    training: bool,
    self_is_result: bool,
) -> Result<Tensor> {
    let other = if training { noise } else { x };
    broadcast(&grad_output.shape(), &other.shape())?;
    let dtype = result_type(&[grad_output, other]);
    let gradient = if training {
        noise.to(dtype) * grad_output.to(dtype)
    } else {
        let dtype = Promotion::Floats.apply(dtype)?;
        leaky_relu_backward(grad_output.to(dtype), x.to(dtype), mean_slope(lower, upper), self_is_result)?
    };
    Ok(gradient.like_result_of(&[other, grad_output]))
}

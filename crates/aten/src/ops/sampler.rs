//! Samplers that loop: the gamma, Dirichlet, Poisson and binomial distributions. They compute in float64.

use std::f64::consts::TAU;

use primfuse_ir::{Literal, Operand, Value, trace};
use primfuse_math::{Float, either};

use super::prelude::*;
use super::representation::{exponent_bias, precision};
use crate::randomness::{Generator, Stream, open_unit, sample_each};
use crate::shape::broadcast;

/// Each proposal is accepted with a chance above 0.7, so a sample misses all of them with a chance below
/// 1e-33.
const MOST_PROPOSALS: i64 = 64;
/// The mean from which counts are drawn by rejection, and below which by inversion.
const LARGE_MEAN: f64 = 10.0;
/// Below that mean, a count exceeds this with a chance below 1e-30.
const LARGEST_SMALL_COUNT: f64 = 64.0;

/// Eager takes float32 or float64, and does not promote.
pub fn check_parameters(parameters: &[Tensor]) -> Result<()> {
    let dtype = parameters[0].dtype();
    ensure!(parameters.iter().all(|each| each.dtype() == dtype), Runtime, "the tensors must have one dtype");
    parameters.iter().try_fold(Vec::new(), |all, each| broadcast(&all, &each.shape()))?;
    Promotion::WideFloats.apply(dtype).map(drop)
}

/// The first sample that is not rejected, where it is `wanted`. `propose` makes a sample and the verdict from
/// a block.
fn until_accepted(stream: Stream, wanted: Value, propose: impl FnOnce([Value; 4]) -> [Value; 2]) -> Value {
    let [first, nothing] =
        [DType::I32, DType::F64].map(|dtype| trace::constant(Literal::from_i64(dtype, 0), &[]));
    trace::repeat_while(
        &[first, nothing, wanted],
        |state| state[2] & state[0].lt(MOST_PROPOSALS),
        |state| [&[state[0] + 1][..], &propose(stream.block(state[0]))].concat(),
    )[1]
}

/// A uniform in (0, 1) that no proposal depends on.
fn spare_uniform(stream: Stream) -> Value {
    let [high, low, ..] = stream.block(MOST_PROPOSALS);
    open_unit(high, low)
}

/// A gamma sample as `base * exp(exponent)`, since it often underflows for a small `alpha`.
///
/// From Marsaglia and Tsang, "A simple method for generating gamma variables". Below 1, it draws for `alpha +
/// 1` and multiplies by `uniform^(1 / alpha)`.
fn gamma(alpha: Tensor) -> [Tensor; 2] {
    sample_each("gamma", [alpha.to(DType::F64)], |[alpha], stream| {
        let small = alpha.lt(1.0);
        let mode = small.select(alpha + 1.0, alpha) - 1.0 / 3.0;
        let spread = 1.0 / (3.0 * mode.sqrt());
        let base = until_accepted(stream, mode.gt(0.0), |[high, low, angle, level]| {
            let normal = (-2.0 * open_unit(high, low).log()).sqrt() * (open_unit(angle, low) * TAU).cos();
            let y = normal * spread;
            // The cube of `1 + y` is expanded, so that less cancels for a large `alpha`.
            let bound = 0.5 * normal * normal + mode * (3.0 * (y.log1p() - y) - y * y * (3.0 + y));
            let sample = mode * (1.0 + y) * (1.0 + y) * (1.0 + y);
            [sample, y.le(-1.0) | open_unit(level, low).log().gt(bound)]
        });
        let exponent = || (spare_uniform(stream).log() / alpha.abs()).max(f64::MIN);
        [alpha.is_nan().select(alpha, base), either(small, exponent, || 0.0.like(alpha))]
    })
}

fn least_normal(dtype: DType) -> f64 {
    2f64.powi(1 - exponent_bias(dtype) as i32)
}

#[aten]
fn _standard_gamma(x: Tensor, _generator: Generator) -> Result<Tensor> {
    check_parameters(&[x])?;
    let [base, exponent] = gamma(x);
    Ok((base * exponent.exp()).max(least_normal(x.dtype())).to(x.dtype()))
}

/// Gamma samples over their sum, kept inside (0, 1). Their ratios hold even if all of them would underflow.
#[aten]
fn _sample_dirichlet(x: Tensor, _generator: Generator) -> Result<Tensor> {
    check_parameters(&[x])?;
    let ([base, exponent], last) = (gamma(x), x.dims(&[-1])?);
    let weight = base * (exponent - exponent.amax(&last)).exp();
    let below_one = 1.0 - 0.5f64.powi(precision(x.dtype()) as i32);
    Ok((weight / weight.sum(&last)).clamp(least_normal(x.dtype()), below_one).to(x.dtype()))
}

/// A count of at most `most` by inversion, given the chance of 0 and the `ratio` of the chances of `k + 1`
/// and `k`.
fn search(stream: Stream, most: Value, of_zero: Value, ratio: impl FnOnce(Value) -> Value) -> Value {
    trace::repeat_while(
        &[0.0.like(most), of_zero, spare_uniform(stream)],
        |state| state[2].gt(state[1]) & state[0].lt(most.min(LARGEST_SMALL_COUNT)),
        |state| vec![state[0] + 1.0, state[1] * ratio(state[0]), state[2] - state[1]],
    )[0]
}

/// What `log k!` has beyond `(k + 1/2) log(k + 1) - (k + 1) + log(2π) / 2`, to 1e-13.
fn stirling_error(k: Value) -> Value {
    let table: [Literal; 16] = std::array::from_fn(|k| {
        let (factorial, k) = ((1..=k).map(|factor| factor as f64).product::<f64>(), k as f64);
        Literal::from_f64(DType::F64, factorial.ln() - (k + 0.5) * (k + 1.0).ln() + k + 1.0 - TAU.ln() / 2.0)
    });
    let inverse = 1.0 / (k + 1.0);
    let series = (inverse * inverse).horner(&[1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0]);
    k.lt(16.0).select(k.convert(DType::I32).lookup(&table), series * inverse)
}

/// The logarithm of `sqrt(2π mean)` times the Poisson chance of `k`, which is `mean + excess`. Unlike a
/// formula with lgamma, it has no terms of the size of `mean` that cancel.
fn log_poisson(k: Value, mean: Value, excess: Value) -> Value {
    (excess + 1.0) - (k + 0.5) * ((excess + 1.0) / mean).log1p() - stirling_error(k)
}

/// The hat of Hörmann's transformed rejection, which maps a uniform `u` in (-1/2, 1/2) to the count
/// `floor((2a / (1/2 - |u|) + b) u + centre)`. The constants are from his "The transformed rejection method
/// for generating Poisson random variables" and "The generation of binomial random variates".
struct Hat {
    a: Value,
    b: Value,
    centre: Value,
    height: Value,
}

impl Hat {
    /// `log_chance` is on the scale of the height.
    fn sample(
        self,
        stream: Stream,
        wanted: Value,
        most: Value,
        log_chance: impl FnOnce(Value) -> Value,
    ) -> Value {
        until_accepted(stream, wanted, |[first, second, third, fourth]| {
            let u = open_unit(first, second) - 0.5;
            let stretch = 1.0 / (0.5 - u.abs());
            let k = ((2.0 * self.a * stretch + self.b) * u + self.centre).floor();
            let level = open_unit(third, fourth) * self.height / (self.a * stretch * stretch + self.b);
            [k, k.lt(0.0) | k.gt(most) | level.log().gt(log_chance(k))]
        })
    }
}

#[aten]
fn poisson(x: Tensor, _generator: Generator) -> Result<Tensor> {
    Promotion::Floats.apply(x.dtype())?;
    require(x.ge(0), || error!(Runtime, "a Poisson rate must not be negative"))?;
    let [count] = sample_each("poisson", [x.to(DType::F64)], |[rate], stream| {
        let (large, unbounded) = (rate.ge(LARGE_MEAN), f64::INFINITY.like(rate));
        let by_rejection = || {
            let b = 0.931 + 2.53 * rate.sqrt();
            let height = (1.1239 + 1.1328 / (b - 3.4)) * rate.sqrt() * TAU.sqrt();
            let hat = Hat { a: 0.02483 * b - 0.059, b, centre: rate + 0.43, height };
            hat.sample(stream, large, unbounded, |k| log_poisson(k, rate, k - rate))
        };
        let by_inversion =
            || search(stream, large.select(0.0, unbounded), (-rate).exp(), |k| rate / (k + 1.0));
        [rate.equal(unbounded).select(rate, either(large, by_rejection, by_inversion))]
    });
    Ok(count.to(x.dtype()))
}

/// The successes in `trials` with a chance `p` of at most 1/2.
fn successes(stream: Stream, trials: Value, p: Value) -> Value {
    let mean = trials * p;
    let large = mean.ge(LARGE_MEAN);
    let by_rejection = || {
        // But for a constant factor, the chance is that of two Poisson counts, of successes and of failures.
        let log_chance =
            |k: Value| log_poisson(k, mean, k - mean) + log_poisson(trials - k, trials - mean, mean - k);
        let deviation = (mean * (1.0 - p)).sqrt();
        let (b, at_mode) = (1.15 + 2.53 * deviation, log_chance((mean + p).floor()));
        let height = (2.83 + 5.1 / b) * deviation;
        let hat = Hat { a: 0.0248 * b + 0.01 * p - 0.0873, b, centre: mean + 0.5, height };
        hat.sample(stream, large, trials, |k| log_chance(k) - at_mode)
    };
    let by_inversion = || {
        let (of_zero, odds) = ((trials * (-p).log1p()).exp(), p / (1.0 - p));
        search(stream, large.select(0.0, trials), of_zero, |k| (trials - k) * odds / (k + 1.0))
    };
    either(large, by_rejection, by_inversion)
}

/// As in eager, the parameters are not checked: a chance outside [0, 1] counts as the nearer end.
#[aten]
fn binomial(count: Tensor, prob: Tensor, _generator: Generator) -> Result<Tensor> {
    ensure!(count.dtype().is_float() && prob.dtype().is_float(), Value, "count and prob must be floats");
    check_parameters(&[count, prob])?;
    let [sample] =
        sample_each("binomial", [count, prob].map(|each| each.to(DType::F64)), |[count, p], stream| {
            let rarer = successes(stream, count.floor(), p.min(1.0 - p).max(0.0));
            let sample = (count * p).is_nan().select(f64::NAN, p.gt(0.5).select(count - rarer, rarer));
            [(count.le(0.0) | p.le(0.0)).select(0.0, sample)]
        });
    Ok(sample.to(count.dtype()))
}

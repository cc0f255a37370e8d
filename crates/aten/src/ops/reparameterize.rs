//! Derivatives of samples with respect to their distributions' parameters.
//!
//! A sample `x` moves by `-(∂F/∂α) / f`, for its distribution function `F` and density `f`. The
//! approximations, their regions and their fitted coefficients are those of eager, after Jankowiak and
//! Obermeyer, "Pathwise derivatives beyond the reparameterization trick". They are computed in float64.

use primfuse_ir::{Operand, Value};
use primfuse_math::{Float, either};

use super::prelude::*;
use super::sampler::check_parameters;

/// The numerator and the denominator of the gamma derivative's logarithm, by powers of `log(x / α)` and of
/// `log α`.
const GAMMA_FIT: [[[f64; 4]; 3]; 2] = [
    [
        [0.16009398, -0.094634809, 0.025146376, -0.0030648343],
        [0.53487893, 0.1298071, 0.065735949, -0.0015649758],
        [0.040121004, -0.0065914022, -0.0026286047, -0.0013441777],
    ],
    [
        [1.0, 0.32668115, 0.10406089, 0.0014179084],
        [0.16639465, 0.020070113, -0.0035938915, -0.00058392623],
        [0.017050642, -0.0021309326, 0.00085092367, -1.5247877e-07],
    ],
];

/// The same for a factor of the beta derivative, by powers of `log x`, `log(α / x)` and `log((α + β) x / α)`.
const BETA_FIT: [[[[f64; 4]; 3]; 3]; 2] = [
    [
        [
            [1.003668233, -0.01061107488, -0.0657888334, 0.01201642863],
            [0.6336835991, -0.3557432599, 0.05486251648, -0.001465281033],
            [-0.03276231906, 0.004474107445, 0.002429354597, -0.0001557569013],
        ],
        [
            [0.221950385, -0.3187676331, 0.01799915743, 0.01074823814],
            [-0.2951249643, 0.06219954479, 0.01535556598, 0.001550077057],
            [0.02155310298, 0.004170831599, 0.001292462449, 6.976601077e-05],
        ],
        [
            [-0.05980841433, 0.008441916499, 0.01085618172, 0.002319392565],
            [0.02911413504, 0.01400243777, -0.002721828457, 0.000751041181],
            [0.005900514878, -0.001936558688, -9.495446725e-06, 5.385558597e-05],
        ],
    ],
    [
        [
            [1.0, -0.02924021934, -0.04438342661, 0.007285809825],
            [0.6357567472, -0.3473456711, 0.05454656494, -0.002407477521],
            [-0.03301322327, 0.004845219414, 0.00231480583, -0.0002307248149],
        ],
        [
            [0.5925320577, -0.1757678135, 0.01505928619, 0.000564515273],
            [0.1014815858, -0.06589186703, 0.01272886114, -0.0007316646956],
            [-0.007258481865, 0.001096195486, 0.0003934994223, -4.12701925e-05],
        ],
        [
            [0.06469649321, -0.0236701437, 0.002902096474, -5.896963079e-05],
            [0.001925008108, -0.002869809258, 0.0008000589141, -6.063713228e-05],
            [-0.0003477407336, 6.959756487e-05, 1.097287507e-05, -1.650964693e-06],
        ],
    ],
];

fn bivariate(outer: Value, inner: Value, coefficients: [[f64; 4]; 3]) -> Value {
    outer.horner(&coefficients.map(|row| inner.horner(&row)))
}

/// `Γ(x)` over Stirling's formula for it.
fn stirling_factor(x: Value) -> Value {
    (1.0 / x).horner(&[1.0, 1.0 / 12.0, 1.0 / 288.0])
}

/// `x^-1.5`, negated where `negative` holds.
fn signed_power(x: Value, negative: Value) -> Value {
    let power = 1.0 / (x * x.sqrt());
    negative.select(-power, power)
}

fn nan_to_zero(x: Value) -> Value {
    x.is_nan().select(0.0, x)
}

#[aten]
fn _standard_gamma_grad(x: Tensor, output: Tensor) -> Result<Tensor> {
    check_parameters(&[x, output])?;
    let [slope] = formula("gamma_slope", [x, output].map(|each| each.to(DType::F64)), |[alpha, x]| {
        let (small, log_ratio) = (x.lt(f64::from(0.8f32)), (x / alpha).log());
        let fitted = || {
            let [above, below] = GAMMA_FIT.map(|fit| bivariate(log_ratio, alpha.log(), fit));
            (above / below).exp()
        };
        let others = || either(alpha.gt(8.0), || gamma_saddle_point(alpha, x, log_ratio), fitted);
        [either(small, || gamma_series(alpha, x), others)]
    });
    Ok(slope.to(x.dtype()))
}

/// From `Γ(α) F = x^α Σ (-x)^k / (k! (α + k))`. As in eager, it is 0 where `x^α` underflows.
fn gamma_series(alpha: Value, x: Value) -> Value {
    let terms = power_series(alpha, 5, |k| x * (-1.0 / k), alpha.digamma() - x.log());
    (alpha * x.log()).lt(-745.0).select(0.0, nan_to_zero(x * x.exp() * terms))
}

/// `Σ c[k] / (α + k) * (offset + 1 / (α + k))` up to `last`, where `c[0] = 1` and `c[k] = c[k - 1] *
/// ratio(k)`.
fn power_series(alpha: Value, last: i32, ratio: impl Fn(f64) -> Value, offset: Value) -> Value {
    let term = |k: f64| (offset + 1.0 / (alpha + k)) * (1.0 / (alpha + k));
    (1..=last).map(f64::from).rfold(term(last.into()), |rest, k| rest.fma(ratio(k), term(k - 1.0)))
}

/// Rice's expansion, which is singular at `x = α` and so gives way to a polynomial around there.
fn gamma_saddle_point(alpha: Value, x: Value, log_ratio: Value) -> Value {
    let near = x.ge(alpha * f64::from(0.9f32)) & x.le(alpha * f64::from(1.1f32));
    let square = alpha * alpha;
    let central =
        x.horner(&[alpha * alpha.fma(1440.0, 107.0), alpha.fma(3600.0, 318.0), -720.0 - 65.0 / alpha]);
    let central = alpha.horner(&[1.0, 24.0, 288.0]) * central / (1244160.0 * square * square);

    let (width, gap) = ((8.0 * alpha).sqrt(), alpha - x);
    let tail = width / gap + signed_power(-gap - alpha * log_ratio, x.lt(alpha));
    let terms = log_ratio * tail - 4.0 / width * (alpha + x) / (gap * gap);
    near.select(central, -stirling_factor(alpha) * x * terms / width)
}

/// The derivative of a sample `x` of `Beta(α, total - α)` with respect to `α`, over `1 - x`.
#[aten]
fn _dirichlet_grad(r#x: Tensor, alpha: Tensor, total: Tensor) -> Result<Tensor> {
    check_parameters(&[x, alpha, total])?;
    let [slope] = formula("beta_slope", [x, alpha, total], |[x, alpha, total]| {
        // The regions are told apart in the tensors' own dtype.
        let spread = total * x * (1.0 - x);
        let (near_zero, near_one) = (x.le(0.5) & spread.lt(2.5), x.ge(0.5) & spread.lt(0.75));
        let large = alpha.gt(6.0) & (total - alpha).gt(6.0);
        let [x, alpha, total] = [x, alpha, total].map(|each| each.convert(DType::F64));
        let beta = Beta { x, alpha, beta: total - alpha, total };
        let skewed = || {
            let gap = total.digamma() - alpha.digamma();
            let others = || either(near_one, || beta.near_one(gap), || beta.fitted(gap));
            either(near_zero, || beta.near_zero(gap), others)
        };
        [either(large & !near_zero & !near_one, || beta.saddle_point(), skewed)]
    });
    Ok(slope.to(x.dtype()))
}

/// A sample and its parameters. The methods' `gap` is `ψ(α + β) - ψ(α)`.
#[derive(Clone, Copy)]
struct Beta {
    x: Value,
    alpha: Value,
    beta: Value,
    total: Value,
}

impl Beta {
    fn near_zero(self, gap: Value) -> Value {
        let Self { x, alpha, beta, .. } = self;
        let terms = power_series(alpha, 10, |k| (k - beta) * x * (1.0 / k), -gap - x.log());
        nan_to_zero(x * (-beta * (-x).log1p()).exp() * terms)
    }

    /// A series in `1 - x`, whose coefficients hold the falling factorials of `α - 1` and their derivatives.
    fn near_one(self, gap: Value) -> Value {
        let Self { x, alpha, beta, .. } = self;
        let (mut coefficient, mut derivative, mut sum) = (1.0.like(x), 0.0.like(x), gap / beta);
        for k in (1..=8).map(f64::from) {
            let step = (x - 1.0) * (1.0 / k);
            derivative = derivative.fma(alpha - k, coefficient) * step;
            coefficient = coefficient * (alpha - k) * step;
            sum = sum + gap.fma(coefficient, derivative) / (beta + k);
        }
        nan_to_zero(((1.0 - alpha) * x.log()).exp() * sum)
    }

    /// Rice's expansion, with a polynomial around its singularity at the mean.
    fn saddle_point(self) -> Value {
        let Self { x, alpha, beta, total } = self;
        let (mean, rest, squared) = (alpha / total, 1.0 - x, beta * beta);
        let near = (x - mean).abs().le(0.1 * (alpha * beta / (total + 1.0)).sqrt() / total);
        let by_powers = [
            47.0 * x * squared * squared,
            x.fma(beta.fma(540.0, 320.0), 43.0) * squared * beta,
            (177.0 + 540.0 * beta - 270.0 * x) * squared,
            (453.0 + 1620.0 * beta * rest - 455.0 * x) * beta,
            rest * beta.fma(1080.0, -88.0),
        ];
        let [for_alpha, for_beta, for_total] = [alpha, beta, total].map(|each| each.fma(12.0, 1.0));
        let divisor = 12960.0 * alpha * alpha * alpha * squared * for_total * total * total * rest;
        let central = for_alpha * for_beta * alpha.horner(&by_powers) / divisor;

        let (width, offset) = ((2.0 * mean * beta).sqrt(), beta * x - alpha * rest);
        let log_ratio = (mean / x).log();
        let divergence = beta * (beta / (total * rest)).log() + alpha * log_ratio;
        let leading = -(alpha * rest * (alpha + total) + x * squared) * beta
            / (width * (total * offset) * (total * offset));
        let terms = leading + 0.5 * log_ratio * (2.0 * width / offset - signed_power(divergence, x.lt(mean)));
        let stirling = stirling_factor(alpha) * stirling_factor(beta) / stirling_factor(total);
        near.select(central, -stirling * x * terms / width)
    }

    fn fitted(self, gap: Value) -> Value {
        let log_x = self.x.log();
        let middle = self.alpha.log() - log_x;
        let inner = self.total.log() - middle;
        let [above, below] =
            BETA_FIT.map(|fit| log_x.horner(&fit.map(|part| bivariate(middle, inner, part))));
        above / below * self.x * gap / self.beta
    }
}

//! Activations, dropout and other functions of single elements.

use super::convert::converted;
use super::prelude::*;
use crate::randomness::Generator;

const SELU_ALPHA: f64 = 1.673_263_242_354_377_3;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

#[aten(square, square_)]
fn square(x: Tensor) -> Result<Tensor> {
    Ok(call!(pow.Tensor_Scalar(x, 2)))
}

#[aten(float_power.Tensor_Tensor, float_power.Tensor_Scalar, float_power.Scalar)]
fn float_power(x: Tensor, exponent: Tensor) -> Result<Tensor> {
    Ok(match (x.is_number(), exponent.is_number()) {
        (true, _) => call!(pow.Scalar(x * 1.0, converted(exponent, DType::F64)?)),
        (_, true) => call!(pow.Tensor_Scalar(converted(x, DType::F64)?, exponent * 1.0)),
        _ => call!(pow.Tensor_Tensor(converted(x, DType::F64)?, converted(exponent, DType::F64)?)),
    })
}

#[aten(float_power_.Tensor, float_power_.Scalar)]
fn float_power_in_place(x: Tensor, exponent: Tensor) -> Result<Tensor> {
    ensure!(x.dtype() == DType::F64, Runtime, "the base has to be float64, as the result is");
    float_power(x, exponent)
}

#[aten]
fn special_round(x: Tensor, #[default(0)] decimals: i64) -> Result<Tensor> {
    Ok(if decimals == 0 { call!(round(x)) } else { call!(round.decimals(x, decimals)) })
}

#[aten(max.other)]
fn max_other(x: Tensor, other: Tensor) -> Result<Tensor> {
    Ok(call!(maximum(x, other)))
}

#[aten(min.other)]
fn min_other(x: Tensor, other: Tensor) -> Result<Tensor> {
    Ok(call!(minimum(x, other)))
}

#[aten("aten.where.Scalar", "aten.where.ScalarOther", "aten.where.ScalarSelf")]
fn where_number(condition: Tensor, x: Tensor, other: Tensor) -> Result<Tensor> {
    let dtype = result_type(&[x, other]);
    let tensor =
        |choice: Tensor| if choice.is_number() { Scalar::of(choice).cast(dtype) } else { Ok(choice) };
    Ok(call!(where.self(condition, tensor(x)?, tensor(other)?)))
}

#[aten(relu6, relu6_)]
fn relu6(x: Tensor) -> Result<Tensor> {
    Ok(call!(hardtanh(x, 0, 6)))
}

#[aten(selu, selu_)]
fn selu(x: Tensor) -> Result<Tensor> {
    Ok(call!(elu(x, SELU_ALPHA, SELU_SCALE)))
}

#[aten]
fn log_sigmoid(x: Tensor) -> Result<Tensor> {
    Ok(call_for!([Tensor; 2], log_sigmoid_forward(x))[0])
}

#[aten]
fn prelu(x: Tensor, weight: Tensor) -> Result<Tensor> {
    ensure!(x.dtype() == weight.dtype(), Runtime, "the input and the weight must have one dtype");
    ensure!(weight.rank() <= 1, Runtime, "the weight must be 0-d or 1-d");
    let is_shared = weight.numel().equals(1);
    let fits = is_shared || x.rank() > 1 && weight.numel().equals(x.size(1));
    ensure!(fits, Runtime, "the weight must have one element, or one for each channel");
    Ok(call!(_prelu_kernel(x, if is_shared { weight.reshape(&[]) } else { weight.along(1, x.rank()) })))
}

#[aten(rrelu, rrelu_)]
fn rrelu(
    x: Tensor,
    #[default(0.125)] lower: Scalar,
    #[default(1.0 / 3.0)] upper: Scalar,
    #[default(false)] training: bool,
    _generator: Generator,
) -> Result<Tensor> {
    require(lower.le(upper), || error!(Runtime, "lower must not exceed upper"))?;
    Ok(call!(rrelu_with_noise(x, call!(empty_like(x)), lower, upper, training)))
}

#[aten(softmax.int, special_softmax)]
fn softmax(x: Tensor, dim: i64, dtype: Option<DType>) -> Result<Tensor> {
    Ok(call!(_softmax(converted(x, dtype)?, dim, false)))
}

#[aten(log_softmax.int, special_log_softmax)]
fn log_softmax(x: Tensor, dim: i64, dtype: Option<DType>) -> Result<Tensor> {
    Ok(call!(_log_softmax(converted(x, dtype)?, dim, false)))
}

/// `whole_channels` are dropped together. `keeps_moments` drops to SELU's lower limit, and restores mean and variance.
fn dropped(
    input: Tensor,
    p: Scalar,
    train: bool,
    whole_channels: bool,
    keeps_moments: bool,
) -> Result<Tensor> {
    require(p.ge(0) & p.le(1), || error!(Runtime, "the dropout probability must be between 0 and 1"))?;
    if !train || p.known() == Some(0.0) || input.is_empty() {
        return Ok(input);
    }
    let mut shape = input.shape();
    if whole_channels {
        ensure!(input.rank() >= 2, Runtime, "feature dropout needs at least 2 dims");
        shape[2..].fill(Size::ONE);
    }
    let (share, drops_all) = (1.0 - p, p.equal(1));
    let kept = call!(bernoulli.p(Tensor::full(0, input.dtype(), &shape), share));
    if !keeps_moments {
        return Ok(call!(mul.Tensor(input, call!(div.Scalar(kept, drops_all.select(1.0, share))))));
    }
    let limit = SELU_ALPHA * SELU_SCALE;
    let scale = drops_all.select(0.0, ((p * (limit * limit) + 1.0) * share).rsqrt());
    let shift = ((kept - 1) * (scale * limit) + scale * limit * p).rounded();
    Ok(call!(add.Tensor(call!(mul.Tensor(input, (kept * scale).rounded())), shift)))
}

macro_rules! dropouts {
    ($($name:ident $in_place:ident $whole_channels:literal $keeps_moments:literal),*) => {$(
        #[aten($name, aliases)]
        fn $name(input: Tensor, p: Scalar, train: bool) -> Result<Tensor> {
            dropped(input, p, train, $whole_channels, $keeps_moments)
        }

        #[aten]
        fn $in_place(x: Tensor, p: Scalar, train: bool) -> Result<Tensor> {
            $name(x, p, train)
        }
    )*};
}
dropouts!(
    dropout dropout_ false false, feature_dropout feature_dropout_ true false,
    alpha_dropout alpha_dropout_ false true, feature_alpha_dropout feature_alpha_dropout_ true true
);

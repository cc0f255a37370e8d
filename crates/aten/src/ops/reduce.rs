//! Reductions.

use super::norm::moments;
use super::prelude::*;

/// The dims to reduce. None and an empty list both mean all.
pub fn reduced(x: Tensor, dim: Option<Vec<i64>>) -> Result<Vec<usize>> {
    match dim {
        Some(dims) if !dims.is_empty() => {
            ensure!(x.rank() <= 64, Runtime, "only tensors with up to 64 dims are supported");
            x.dims(&dims)
        }
        _ => Ok((0..x.rank()).collect()),
    }
}

pub fn finish(result: Tensor, dims: &[usize], keepdim: bool) -> Tensor {
    if keepdim { result } else { result.squeeze(dims) }
}

/// Integers and bools are totalled in int64 by default.
pub fn to_total_dtype(x: Tensor, dtype: Option<DType>) -> Tensor {
    x.to(dtype.unwrap_or(if x.dtype().is_float() { x.dtype() } else { DType::I64 }))
}

#[aten(sum, sum.dim_IntList)]
fn sum(
    x: Tensor,
    dim: Option<Vec<i64>>,
    #[default(false)] keepdim: bool,
    dtype: Option<DType>,
) -> Result<Tensor> {
    let dims = reduced(x, dim)?;
    Ok(finish(to_total_dtype(x, dtype).sum(&dims), &dims, keepdim))
}

#[aten]
fn nansum(
    x: Tensor,
    dim: Option<Vec<i64>>,
    #[default(false)] keepdim: bool,
    dtype: Option<DType>,
) -> Result<Tensor> {
    sum(if x.dtype().is_float() { x.is_nan().select(0, x) } else { x }, dim, keepdim, dtype)
}

#[aten(count_nonzero, count_nonzero.dim_IntList)]
fn count_nonzero(x: Tensor, dim: Option<Vec<i64>>) -> Result<Tensor> {
    let dims = reduced(x, dim)?;
    Ok(x.to(DType::Bool).to(index_dtype(&x.count(&dims))).sum(&dims).squeeze(&dims).to(DType::I64))
}

#[aten(prod, prod.dim_int)]
fn prod(
    x: Tensor,
    dim: Option<Vec<i64>>,
    #[default(false)] keepdim: bool,
    dtype: Option<DType>,
) -> Result<Tensor> {
    let dims = reduced(x, dim)?;
    Ok(finish(to_total_dtype(x, dtype).prod(&dims), &dims, keepdim))
}

#[aten(mean, mean.dim)]
fn mean(
    x: Tensor,
    dim: Option<Vec<i64>>,
    #[default(false)] keepdim: bool,
    dtype: Option<DType>,
) -> Result<Tensor> {
    let (dims, dtype) = (reduced(x, dim)?, dtype.unwrap_or(x.dtype()));
    Promotion::Floats.apply(dtype)?;
    Ok(finish(x.to_unrounded(dtype).mean(&dims), &dims, keepdim))
}

/// Eager's running mean becomes NaN at the element after an infinity, so only the last can make it infinite.
fn as_running_mean(mean: Tensor, x: Tensor, dims: &[usize]) -> Tensor {
    if x.is_empty() {
        return mean;
    }
    let last = dims.iter().fold(x, |rest, &dim| rest.slice(dim, x.size(dim) - 1, 1, 1));
    let wild = (!x.abs().lt(f64::INFINITY)).to(index_dtype(&x.count(dims))).sum(dims);
    wild.equal(0).select(mean, (wild.equal(1) & last.is_infinite()).select(last, f64::NAN))
}

/// The variance and the mean, unrounded. Like eager, it takes float32 to float64, where no square overflows.
fn variance(
    x: Tensor,
    dim: Option<Vec<i64>>,
    correction: Option<Scalar>,
    keepdim: bool,
) -> Result<[Tensor; 2]> {
    Promotion::Floats.apply(x.dtype())?;
    let dims = reduced(x, dim)?;
    let (mean, squares) = if x.dtype() == DType::F32 {
        let wide = x.to(DType::F64);
        (wide.mean(&dims), (wide - wide.mean(&dims)).square().sum(&dims))
    } else {
        moments(x, &dims)
    };
    let freedom = Tensor::from(&x.count(&dims)) - correction.map_or(1.into(), Tensor::from);
    Ok([squares / freedom.max(0), as_running_mean(mean, x, &dims)]
        .map(|result| finish(result, &dims, keepdim)))
}

#[aten(var_mean.correction)]
fn var_mean(
    x: Tensor,
    dim: Option<Vec<i64>>,
    correction: Option<Scalar>,
    #[default(false)] keepdim: bool,
) -> Result<[Tensor; 2]> {
    Ok(variance(x, dim, correction, keepdim)?.map(|result| result.to(x.dtype())))
}

#[aten(std_mean.correction)]
fn std_mean(
    x: Tensor,
    dim: Option<Vec<i64>>,
    correction: Option<Scalar>,
    #[default(false)] keepdim: bool,
) -> Result<[Tensor; 2]> {
    let [variance, mean] = variance(x, dim, correction, keepdim)?;
    Ok([variance.sqrt().to(x.dtype()), mean.to(x.dtype())])
}

#[aten(var.correction)]
fn var(
    x: Tensor,
    dim: Option<Vec<i64>>,
    correction: Option<Scalar>,
    #[default(false)] keepdim: bool,
) -> Result<Tensor> {
    Ok(var_mean(x, dim, correction, keepdim)?[0])
}

#[aten(std.correction)]
fn deviation(
    x: Tensor,
    dim: Option<Vec<i64>>,
    correction: Option<Scalar>,
    #[default(false)] keepdim: bool,
) -> Result<Tensor> {
    Ok(std_mean(x, dim, correction, keepdim)?[0])
}

/// Declares the older overloads, where `unbiased` stands for a correction of 1.
macro_rules! by_unbiased {
    ($($operator:ident $corrected:ident $all:ident $along:ident -> $result:ty),*) => {$(
        #[aten($operator)]
        fn $all(x: Tensor, #[default(true)] unbiased: bool) -> Result<$result> {
            $along(x, None, unbiased, false)
        }

        #[aten($operator.dim)]
        fn $along(
            x: Tensor,
            dim: Option<Vec<i64>>,
            #[default(true)] unbiased: bool,
            #[default(false)] keepdim: bool,
        ) -> Result<$result> {
            $corrected(x, dim, Some(Scalar::of(i64::from(unbiased).into())), keepdim)
        }
    )*};
}
by_unbiased!(
    var var var_of_all var_along -> Tensor,
    std deviation std_of_all std_along -> Tensor,
    var_mean var_mean var_mean_of_all var_mean_along -> [Tensor; 2],
    std_mean std_mean std_mean_of_all std_mean_along -> [Tensor; 2]
);

/// The dims of a reduction that has no answer for no elements.
fn occupied(x: Tensor, dim: Vec<i64>) -> Result<Vec<usize>> {
    ensure!(!dim.is_empty() || !x.is_empty(), Runtime, "an empty tensor needs a dim to reduce");
    let dims = reduced(x, Some(dim))?;
    ensure!(!dims.iter().any(|&dim| x.size(dim).equals(0)), Index, "a reduced dim must not have size 0");
    Ok(dims)
}

#[aten(amax, max)]
fn amax(x: Tensor, #[default([])] dim: Vec<i64>, #[default(false)] keepdim: bool) -> Result<Tensor> {
    let dims = occupied(x, dim)?;
    Ok(finish(x.amax(&dims), &dims, keepdim))
}

#[aten(amin, min)]
fn amin(x: Tensor, #[default([])] dim: Vec<i64>, #[default(false)] keepdim: bool) -> Result<Tensor> {
    let dims = occupied(x, dim)?;
    Ok(finish(x.amin(&dims), &dims, keepdim))
}

#[aten]
fn aminmax(x: Tensor, dim: Option<i64>, #[default(false)] keepdim: bool) -> Result<[Tensor; 2]> {
    let dim = Vec::from_iter(dim);
    Ok([amin(x, dim.clone(), keepdim)?, amax(x, dim, keepdim)?])
}

/// The extremes along one dim or over all, and where each first is. A NaN is the extreme.
fn locate_extremes(
    x: Tensor,
    dim: Option<i64>,
    keepdim: bool,
    fold: fn(Tensor, &[usize]) -> Tensor,
) -> Result<[Tensor; 2]> {
    ensure!(dim.is_some() || !x.is_empty(), Index, "an empty tensor needs a dim to reduce");
    let dims = occupied(x, dim.into_iter().collect())?;
    let (count, best) = (x.count(&dims), fold(x, &dims));
    let shape: Vec<Size> =
        (0..x.rank()).map(|dim| if dims.contains(&dim) { x.size(dim) } else { Size::ONE }).collect();
    let positions = Tensor::iota(index_dtype(&count), count.clone()).reshape(&shape);
    let first = (x.equal(best) | x.is_nan()).select(positions, &count).amin(&dims);
    // Zeros of both signs tie, and the first is the one given.
    let best = match dims[..] {
        [dim] if x.dtype().is_float() && !x.is_empty() => x.take_along(dim, first),
        _ => best,
    };
    Ok([best, first.to(DType::I64)].map(|result| finish(result, &dims, keepdim)))
}

#[aten(max.dim)]
fn max_along(x: Tensor, dim: i64, #[default(false)] keepdim: bool) -> Result<[Tensor; 2]> {
    locate_extremes(x, Some(dim), keepdim, Tensor::amax)
}

#[aten(min.dim)]
fn min_along(x: Tensor, dim: i64, #[default(false)] keepdim: bool) -> Result<[Tensor; 2]> {
    locate_extremes(x, Some(dim), keepdim, Tensor::amin)
}

#[aten]
fn argmax(x: Tensor, dim: Option<i64>, #[default(false)] keepdim: bool) -> Result<Tensor> {
    ensure!(x.dtype() != DType::Bool, Runtime, "the input must not be a bool tensor");
    Ok(locate_extremes(x, dim, keepdim, Tensor::amax)?[1])
}

#[aten]
fn argmin(x: Tensor, dim: Option<i64>, #[default(false)] keepdim: bool) -> Result<Tensor> {
    ensure!(x.dtype() != DType::Bool, Runtime, "the input must not be a bool tensor");
    Ok(locate_extremes(x, dim, keepdim, Tensor::amin)?[1])
}

/// Here an empty list means no dim. For old times' sake, uint8 stays uint8.
fn truth(
    x: Tensor,
    dim: Option<Vec<i64>>,
    keepdim: bool,
    fold: fn(Tensor, &[usize]) -> Tensor,
) -> Result<Tensor> {
    let dims = dim.map_or_else(|| reduced(x, None), |dims| x.dims(&dims))?;
    let result = finish(fold(x.to(DType::Bool), &dims), &dims, keepdim);
    Ok(if x.dtype() == DType::U8 { result.to(DType::U8) } else { result })
}

#[aten(any, any.dim, any.dims, _is_any_true)]
fn any(x: Tensor, dim: Option<Vec<i64>>, #[default(false)] keepdim: bool) -> Result<Tensor> {
    truth(x, dim, keepdim, Tensor::amax)
}

#[aten(all, all.dim, all.dims, _is_all_true)]
fn all(x: Tensor, dim: Option<Vec<i64>>, #[default(false)] keepdim: bool) -> Result<Tensor> {
    truth(x, dim, keepdim, Tensor::amin)
}

#[aten(promote = IntToFloat)]
fn logsumexp(x: Tensor, dim: Vec<i64>, #[default(false)] keepdim: bool) -> Result<Tensor> {
    let dims = reduced(x, Some(dim))?;
    let shift = x.amax(&dims).is_infinite().select(0, x.amax(&dims));
    Ok(finish((x - shift).exp().sum(&dims).log() + shift, &dims, keepdim))
}

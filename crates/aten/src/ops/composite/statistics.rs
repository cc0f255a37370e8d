//! Means, quantiles and histograms.

use super::prelude::*;
use crate::item::Item;
use crate::shape::{replaced, without};

#[aten]
fn nanmean(
    x: Tensor,
    dim: Option<Vec<i64>>,
    #[default(false)] keepdim: bool,
    dtype: Option<DType>,
) -> Result<Tensor> {
    Promotion::Floats.apply(x.dtype())?;
    let count = call!(sum.dim_IntList(!x.is_nan(), dim.clone(), keepdim));
    Ok(call!(div.Tensor(call!(nansum(x, dim, keepdim; dtype = dtype)), count)))
}

/// NaNs sort last. They are left out if `ignores_nan`, and otherwise any one of them is the answer.
fn quantiles(
    x: Tensor,
    q: Tensor,
    dim: Option<i64>,
    keepdim: bool,
    interpolation: &str,
    ignores_nan: bool,
) -> Result<Tensor> {
    ensure!(matches!(x.dtype(), DType::F32 | DType::F64), Runtime, "the input must be float32 or float64");
    ensure!(!x.is_empty(), Runtime, "the input must not be empty");
    ensure!(
        q.rank() <= 1 && (q.is_number() || q.dtype() == x.dtype()),
        Runtime,
        "q must be 0-d or 1-d, of the input's dtype"
    );
    require(q.ge(0) & q.le(1), || error!(Runtime, "q must be between 0 and 1"))?;
    let dims = dim.map_or_else(|| Ok((0..x.rank()).collect()), |dim| x.dims(&[dim]))?;
    let others = without(&x.shape(), &dims);
    let order: Vec<usize> =
        (0..x.rank()).filter(|dim| !dims.contains(dim)).chain(dims.iter().copied()).collect();
    let rows = x.permute(&order).reshape(&[others.iter().product(), x.count(&dims)]);
    let sorted = call_for!([Tensor; 2], sort(rows))[0];

    let (shares, last) = (q.to(x.dtype()).flattened(), rows.size(1) - 1);
    let ranks = match ignores_nan {
        true => (shares * ((!rows.is_nan()).to(DType::I64).sum(&[1]) - 1)).max(0),
        false => rows.is_nan().amax(&[1]).select(&last, shares * &last),
    };
    let at = |ranks: Tensor| sorted.take_along(1, ranks.to(DType::I64));
    let values = match interpolation {
        "lower" => at(ranks.floor()),
        "higher" => at(ranks.ceil()),
        "nearest" => at(ranks.round()),
        "linear" => call!(lerp.Tensor(at(ranks.floor()), at(ranks.ceil()), ranks - ranks.floor())),
        "midpoint" => call!(lerp.Scalar(at(ranks.floor()), at(ranks.ceil()), 0.5)),
        _ => bail!(Runtime, "there is no interpolation {interpolation:?}"),
    };
    let kept =
        if keepdim { dims.iter().fold(x.shape(), |shape, &dim| replaced(&shape, dim, 1)) } else { others };
    let values = values.reshape(&[kept, q.shape()].concat());
    Ok(if q.rank() == 0 { values } else { call!(movedim.int(values.contiguous(), -1, 0)) })
}

macro_rules! quantiles {
    ($($name:ident $ignores_nan:literal),*) => {$(
        #[aten($name, $name.scalar)]
        fn $name(
            x: Tensor,
            q: Tensor,
            dim: Option<i64>,
            #[default(false)] keepdim: bool,
            #[default("linear")] interpolation: String,
        ) -> Result<Tensor> {
            quantiles(x, q, dim, keepdim, &interpolation, $ignores_nan)
        }
    )*};
}
quantiles!(quantile false, nanquantile true);

/// The counts, and then the edges along each dim.
fn with_edges(counts: Tensor, edges: Vec<Tensor>) -> [Item; 2] {
    [counts.into(), edges.into()]
}

#[aten]
fn histogramdd(
    x: Tensor,
    bins: Vec<i64>,
    range: Option<Vec<Scalar>>,
    weight: Option<Tensor>,
    #[default(false)] density: bool,
) -> Result<[Item; 2]> {
    let edges = call_for!(_, _histogramdd_bin_edges(x, bins.clone(); range = range.clone(), weight = weight, density = density));
    Ok(with_edges(
        call!(_histogramdd_from_bin_cts(x, bins; range = range, weight = weight, density = density)),
        edges,
    ))
}

#[aten(histogramdd.TensorList_bins, aliases)]
fn histogramdd_with_edges(
    x: Tensor,
    bins: Vec<Tensor>,
    _range: Option<Vec<Scalar>>,
    weight: Option<Tensor>,
    #[default(false)] density: bool,
) -> Result<[Item; 2]> {
    Ok(with_edges(
        call!(_histogramdd_from_bin_tensors(x, bins.clone(); weight = weight, density = density)),
        bins,
    ))
}

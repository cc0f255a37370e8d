//! Running totals along a dim.

use primfuse_ir::{Binary, Literal, Value, trace};

use super::prelude::*;
use super::reduce::to_total_dtype;
use crate::tensor::extremes;

/// Like eager, totals of float32 are carried in float64.
fn carried(dtype: DType) -> DType {
    if dtype == DType::F32 { DType::F64 } else { computed(dtype) }
}

/// The totals so far.
pub fn running(x: Tensor, dim: usize, op: Binary, identity: i64) -> Tensor {
    if x.rank() == 0 || x.is_empty() {
        return x;
    }
    let carried = carried(x.dtype());
    let identity = [Literal::from_i64(carried, identity)];
    let totals = trace::scan(&[x.to(carried).value()], dim, &identity, |a, b| vec![a[0].binary(op, b[0])]);
    Tensor::from(totals[0]).to(x.dtype())
}

fn cumulate(x: Tensor, dim: i64, dtype: Option<DType>, op: Binary, identity: i64) -> Result<Tensor> {
    let (dim, x) = (x.dim(dim)?, to_total_dtype(x, dtype));
    if x.rank() > 0 && !x.is_empty() {
        Promotion::Numbers.apply(x.dtype())?;
    }
    Ok(running(x, dim, op, identity))
}

#[aten(cumsum, cumsum_)]
pub fn cumsum(x: Tensor, dim: i64, dtype: Option<DType>) -> Result<Tensor> {
    cumulate(x, dim, dtype, Binary::Add, 0)
}

#[aten(cumprod, cumprod_)]
fn cumprod(x: Tensor, dim: i64, dtype: Option<DType>) -> Result<Tensor> {
    cumulate(x, dim, dtype, Binary::Mul, 1)
}

/// The running extreme, and where it last was. A NaN is the extreme.
fn running_extreme(x: Tensor, dim: i64, greatest: bool) -> Result<[Tensor; 2]> {
    let dim = x.dim(dim)?;
    if x.rank() == 0 || x.is_empty() {
        return Ok([x, Tensor::full(0, DType::I64, &x.shape())]);
    }
    let (held, index) = (computed(x.dtype()), index_dtype(&x.size(dim)));
    let operands = [x.to(held).value(), trace::iota(index, &x.shape(), dim)];
    let identity = [extremes(held)[usize::from(!greatest)], Literal::from_i64(index, 0)];
    let found = trace::scan(&operands, dim, &identity, |best, next| {
        let wins = if greatest { next[0].ge(best[0]) } else { next[0].le(best[0]) };
        let wins = if held.is_float() { wins | next[0].is_nan() } else { wins };
        vec![wins.select(next[0], best[0]), wins.select(next[1], best[1])]
    });
    Ok([Tensor::from(found[0]).to(x.dtype()), Tensor::from(found[1]).to(DType::I64)])
}

#[aten]
fn cummax(x: Tensor, dim: i64) -> Result<[Tensor; 2]> {
    running_extreme(x, dim, true)
}

#[aten]
fn cummin(x: Tensor, dim: i64) -> Result<[Tensor; 2]> {
    running_extreme(x, dim, false)
}

/// Each total is carried as `exp(peak) * (1 + rest)`, so that no step has to wait for a logarithm.
#[aten(logcumsumexp, _logcumsumexp, promote = Floats)]
fn logcumsumexp(x: Tensor, dim: i64) -> Result<Tensor> {
    let dim = x.dim(dim)?;
    if x.rank() == 0 || x.is_empty() {
        return Ok(x);
    }
    let held = carried(x.dtype());
    let operands = [x.to(held), Tensor::full(0, held, &x.shape())].map(Tensor::value);
    let identity = [f64::NEG_INFINITY, 0.0].map(|part| Literal::from_f64(held, part));
    let add = |a: &[Value], b: &[Value]| {
        let ratio = a[0].equal(b[0]).select(1.0, (-(a[0] - b[0]).abs()).exp());
        let rises = a[0].lt(b[0]);
        vec![a[0].max(b[0]), rises.select(a[1], b[1]).fma(ratio, ratio + rises.select(b[1], a[1]))]
    };
    let totals = trace::scan(&operands, dim, &identity, add);
    Ok(Tensor::from(totals[0] + totals[1].log1p()).to(x.dtype()))
}

//! Running totals along a dim.

use primfuse_ir::{Binary, Literal, trace};

use super::prelude::*;
use super::reduce::to_total_dtype;

/// Like eager, it carries float32 in float64.
fn cumulate(x: Tensor, dim: i64, dtype: Option<DType>, op: Binary, identity: i64) -> Result<Tensor> {
    let dim = x.dim(dim)?;
    let x = to_total_dtype(x, dtype);
    if x.rank() == 0 || x.is_empty() {
        return Ok(x);
    }
    let carried =
        if x.dtype() == DType::F32 { DType::F64 } else { computed(Promotion::Numbers.apply(x.dtype())?) };
    let identity = [Literal::from_i64(carried, identity)];
    let totals = trace::scan(&[x.to(carried).value()], dim, &identity, |a, b| vec![a[0].binary(op, b[0])]);
    Ok(Tensor::from(totals[0]).to(x.dtype()))
}

#[aten(cumsum, cumsum_)]
fn cumsum(x: Tensor, dim: i64, dtype: Option<DType>) -> Result<Tensor> {
    cumulate(x, dim, dtype, Binary::Add, 0)
}

#[aten(cumprod, cumprod_)]
fn cumprod(x: Tensor, dim: i64, dtype: Option<DType>) -> Result<Tensor> {
    cumulate(x, dim, dtype, Binary::Mul, 1)
}

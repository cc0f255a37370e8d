//! Operators whose result's size depends on the elements.

use primfuse_ir::{Coordinate, DType::I64};

use super::prelude::*;

#[aten]
fn masked_select(x: Tensor, mask: Tensor) -> Result<Tensor> {
    ensure!(mask.dtype() == DType::Bool, Runtime, "the mask must be a bool tensor");
    let shape = crate::shape::broadcast(&x.shape(), &mask.shape())?;
    let [x, mask] = [x, mask].map(|own| own.expand(&shape).reshape(&[shape.iter().product()]));
    if x.is_empty() {
        return Ok(x);
    }
    let (count, []) = measure(mask.to(I64).sum(&[0]), [])?;
    let zero = primfuse_ir::Literal::from_i64(I64, 0);
    let places = primfuse_ir::trace::scan(&[mask.to(I64).value()], 0, &[zero], |a, b| vec![a[0] + b[0]]);
    let places = mask.select(Tensor::from(places[0]) - 1, &count);
    let selected =
        Tensor::full(0, x.dtype(), &[&count + 1]).scatter(x, &[Coordinate::Operand(1)], &[places], None);
    Ok(selected.slice(0, 0, count, 1))
}

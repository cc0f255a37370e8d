//! Putting pooled maxima back where they came from.

use primfuse_ir::Coordinate;

use super::prelude::*;
use crate::shape::is_empty;

fn max_unpool(x: Tensor, indices: Tensor, rank: usize, output_size: &[Size]) -> Result<Tensor> {
    indices.check_like("indices", DType::I64, &x.shape())?;
    let fits = (rank + 1..=rank + 2).contains(&x.rank()) && !is_empty(&x.shape()[1..]);
    ensure!(
        fits,
        Runtime,
        "the input must have {} or {} dims, and only the first may be empty",
        rank + 1,
        rank + 2
    );
    ensure!(output_size.len() == rank, Runtime, "output_size must have {rank} elements");
    check_extents(output_size)?;
    let (leading, area) = (&x.shape()[..x.rank() - rank], output_size.iter().product::<Size>());
    let planes = Tensor::full(0, x.dtype(), &[leading, std::slice::from_ref(&area)].concat());
    if !planes.is_empty() {
        Promotion::Floats.apply(x.dtype())?;
        require(indices.ge(0) & indices.lt(&area), || error!(Runtime, "an index is outside the output"))?;
    }
    let coordinates: Vec<_> =
        (0..leading.len()).map(Coordinate::Dim).chain([Coordinate::Operand(1)]).collect();
    let output = planes.scatter(x, &coordinates, &[indices], None).reshape(&[leading, output_size].concat());
    output.in_format(if rank == 2 { x.layout().suggested_format() } else { MemoryFormat::Contiguous })
}

#[aten]
fn max_unpool2d(x: Tensor, indices: Tensor, output_size: Vec<Size>) -> Result<Tensor> {
    max_unpool(x, indices, 2, &output_size)
}

#[aten]
fn max_unpool3d(
    x: Tensor,
    indices: Tensor,
    output_size: Vec<Size>,
    stride: [i64; 3],
    _padding: [i64; 3],
) -> Result<Tensor> {
    ensure!(stride.iter().all(|&step| step > 0), Runtime, "stride must be at least 1");
    max_unpool(x, indices, 3, &output_size)
}

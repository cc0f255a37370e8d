//! Reading and writing where a mask is true, with results whose sizes do not depend on it.

use primfuse_ir::{Literal, trace};

use super::index::Places;
use super::prelude::*;
use super::subscript::{index, index_put};
use super::view::zeros_for;
use crate::shape::broadcast;

/// The shape that `x` and the mask broadcast to.
fn masked_shape(x: Tensor, mask: Tensor) -> Result<Vec<Size>> {
    ensure!(mask.dtype() == DType::Bool, Runtime, "the mask must be a bool tensor");
    broadcast(&x.shape(), &mask.shape())
}

/// A broadcast mask as rows that are each selected whole, such as the embeddings of some tokens.
struct Rows {
    /// A column.
    selected: Tensor,
    /// How many selected rows come before each selected one.
    ranks: Tensor,
    /// The number of rows, and their length.
    shape: [Size; 2],
}

impl Rows {
    /// The shape is not empty. At most `room` elements may be selected.
    fn new(mask: Tensor, shape: &[Size], room: &Size) -> Result<Self> {
        let strides = mask.layout().expanded(shape);
        let varying = strides.iter().rposition(|stride| !stride.equals(0)).map_or(0, |dim| dim + 1);
        let column =
            (varying..shape.len()).fold(mask.expand(shape), |column, dim| column.slice(dim, 0, 1, 1));
        let (count, length): (Size, Size) = (column.numel(), shape[varying..].iter().product());
        let (selected, dtype) = (column.reshape(std::slice::from_ref(&count)), index_dtype(&count));
        let totals = trace::scan(&[selected.to(dtype).value()], 0, &[Literal::from_i64(dtype, 0)], |a, b| {
            vec![a[0] + b[0]]
        });
        let totals = Tensor::from(totals[0]);
        let fits = totals.slice(0, &count - 1, 1, 1).to(DType::I64).le(&room.floor_div(&length));
        require(fits, || error!(Runtime, "the mask selects more elements than the source has"))?;
        Ok(Self { selected: selected.unsqueeze(1), ranks: totals - 1, shape: [count, length] })
    }
}

#[aten(masked_scatter, masked_scatter_)]
fn masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Result<Tensor> {
    let (shape, room) = (masked_shape(x, mask)?, source.numel());
    ensure!(source.dtype() == x.dtype(), Runtime, "the source must have the tensor's dtype");
    let x = x.expand(&shape);
    if x.is_empty() {
        return Ok(x);
    }
    let rows = Rows::new(mask, &shape, &room)?;
    let (count, length) = (room.floor_div(&rows.shape[1]), &rows.shape[1]);
    let source = source.reshape(&[room]).slice(0, 0, &count * length, 1).reshape(&[count, length.clone()]);
    let spread = Places::slices(source, 0, rows.ranks).read(source);
    Ok(rows.selected.select(spread, x.reshape(&rows.shape)).reshape(&shape))
}

#[aten]
fn masked_scatter_backward(grad_output: Tensor, mask: Tensor, sizes: Vec<Size>) -> Result<Tensor> {
    let (shape, zeros) = (masked_shape(grad_output, mask)?, zeros_for(grad_output, &sizes)?);
    let (grad, room) = (grad_output.expand(&shape), zeros.numel());
    if grad.is_empty() {
        return Ok(zeros);
    }
    let rows = Rows::new(mask, &shape, &room)?;
    // The rows that are not selected go to a spare one at the end.
    let spare = room.ceil_div(&rows.shape[1]);
    let packed = Tensor::full(0, grad.dtype(), &[&spare + 1, rows.shape[1].clone()]);
    let targets = rows.selected.squeeze(&[1]).select(rows.ranks.to(DType::I64), &spare);
    let packed = Places::slices(packed, 0, targets).write(packed, grad.reshape(&rows.shape), None);
    Ok(packed.flattened().slice(0, 0, room, 1).reshape(&sizes))
}

fn clamped(x: Tensor, indices: Vec<Option<Tensor>>) -> Result<Vec<Option<Tensor>>> {
    ensure!(indices.len() <= x.rank(), Index, "too many indices for a tensor of {} dims", x.rank());
    let valid = indices.iter().flatten().all(|index| matches!(index.dtype(), DType::I32 | DType::I64));
    ensure!(valid, Runtime, "indices must be int32 or int64");
    let clamp = |(index, extent): (Option<Tensor>, Size)| {
        Some(index?.to(DType::I64).clamp(&-&extent, &(&extent - 1)))
    };
    Ok(indices.into_iter().zip(x.shape()).map(clamp).collect())
}

#[aten]
fn _unsafe_masked_index(
    x: Tensor,
    mask: Tensor,
    indices: Vec<Option<Tensor>>,
    fill: Scalar,
) -> Result<Tensor> {
    let fill = fill.cast(x.dtype())?;
    if x.is_empty() {
        // Nothing is read, so an indexed dim may be empty.
        let extent =
            |(dim, extent)| if matches!(indices.get(dim), Some(Some(_))) { Size::ONE } else { extent };
        let filled = fill.expand(&x.shape().into_iter().enumerate().map(extent).collect::<Vec<_>>());
        return Ok(fill.expand(&index(filled, clamped(filled, indices)?)?.shape()));
    }
    let picked = index(x, clamped(x, indices)?)?;
    masked_shape(picked, mask)?;
    Ok(mask.select(picked, fill))
}

#[aten]
fn _unsafe_masked_index_put_accumulate(
    x: Tensor,
    mask: Tensor,
    indices: Vec<Option<Tensor>>,
    values: Tensor,
) -> Result<Tensor> {
    if x.is_empty() {
        return Ok(x.like(x));
    }
    masked_shape(values, mask)?;
    index_put(x, clamped(x, indices)?, mask.select(values, Tensor::full(0, values.dtype(), &[])), true)
}

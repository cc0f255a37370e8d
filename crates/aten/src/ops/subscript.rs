//! `x[indices]` and `x[indices] = values`, with a tensor or `None` for each leading dim.

use primfuse_ir::{Binary, Coordinate};

use super::index::{Places, wrapped};
use super::prelude::*;
use crate::layout;
use crate::shape::broadcast;

fn is_mask(index: Tensor) -> bool {
    matches!(index.dtype(), DType::Bool | DType::U8)
}

/// The places, and the strides of what eager reads from them.
///
/// The indices broadcast together. Their dims replace the indexed ones if those are adjacent, and else go first.
fn locate(x: Tensor, indices: &[Option<Tensor>]) -> Result<(Places, Vec<Size>)> {
    ensure!(indices.len() <= x.rank(), Index, "too many indices for a tensor of {} dims", x.rank());
    let (dims, given): (Vec<usize>, Vec<Tensor>) =
        indices.iter().enumerate().filter_map(|(dim, index)| Some((dim, (*index)?))).unzip();
    ensure!(
        !given
            .iter()
            .any(|index| index.dtype().is_float() || matches!(index.dtype(), DType::I8 | DType::I16)),
        Index,
        "indices must be int64, int32, uint8 or bool"
    );
    ensure!(
        !given.iter().copied().any(is_mask),
        Unsupported,
        "the number of elements that a mask selects depends on data"
    );
    ensure!(!dims.is_empty(), Runtime, "there must be at least one index");
    let block = given.iter().try_fold(Vec::new(), |all, index| broadcast(&all, &index.shape()));
    let block = block.map_err(|_| error!(Index, "the indices do not broadcast together"))?;
    let others: Vec<usize> = (0..x.rank()).filter(|dim| !dims.contains(dim)).collect();
    let first = if dims[dims.len() - 1] - dims[0] < dims.len() { dims[0] } else { 0 };
    let around = |own: &[Size], middle: &[Size]| {
        let kept = crate::shape::permuted(own, &others);
        [&kept[..first], middle, &kept[first..]].concat()
    };
    let (shape, ones) = (around(&x.shape(), &block), vec![Size::ONE; x.rank()]);
    let mut coordinates = vec![Coordinate::Dim(0); x.rank()];
    for (position, &dim) in others.iter().enumerate() {
        coordinates[dim] = Coordinate::Dim(if position < first { position } else { position + block.len() });
    }
    let mut layouts =
        vec![Layout::new(shape.clone(), around(&x.layout().strides, &vec![Size::ZERO; block.len()]))];
    let mut indices = Vec::new();
    for (&dim, &index) in dims.iter().zip(&given) {
        ensure!(
            x.size(dim).exceeds(0) || crate::shape::is_empty(&block),
            Index,
            "dim {dim} is empty, so no index is in range"
        );
        let checked = if crate::shape::is_empty(&shape) { index } else { wrapped(index, &x.size(dim))? };
        indices.push(checked.reshape(&[index.shape(), ones[..others.len() - first].to_vec()].concat()));
        coordinates[dim] = Coordinate::Operand(indices.len());
        // The strides that eager's reshape gives to dims of size 1 take part in ordering the result.
        let (widened, placed) =
            (Layout::new(block.clone(), index.layout().expanded(&block)), around(&ones, &block));
        let strides = widened.viewed_as(&placed).expect("dims of size 1 can be added to any view");
        layouts.push(Layout::new(placed, strides));
    }
    let strides = layout::elementwise(&shape, &layouts);
    Ok((Places { shape, coordinates, indices }, strides))
}

#[aten(index.Tensor)]
pub fn index(x: Tensor, indices: Vec<Option<Tensor>>) -> Result<Tensor> {
    let (places, strides) = locate(x, &indices)?;
    Ok(places.read(x).with_strides(strides))
}

/// Interpolation arrives as this, and eager refuses to interpolate an empty dim with a `RuntimeError`.
#[aten(_unsafe_index.Tensor)]
fn _unsafe_index(x: Tensor, indices: Vec<Option<Tensor>>) -> Result<Tensor> {
    let from_nothing =
        indices.iter().zip(x.shape()).any(|(index, extent)| index.is_some() && extent.equals(0));
    ensure!(!from_nothing, Runtime, "an empty dim has no elements to sample");
    index(x, indices)
}

/// A lone mask, shaped to broadcast with `x`.
fn lone_mask(x: Tensor, indices: &[Option<Tensor>]) -> Result<Option<Tensor>> {
    let given: Vec<Tensor> = indices.iter().flatten().copied().collect();
    let (&[mask], Some(first)) = (&given[..], indices.iter().position(Option::is_some)) else {
        return Ok(None);
    };
    if !is_mask(mask) {
        return Ok(None);
    }
    ensure!(
        indices.len() - 1 + mask.rank() <= x.rank(),
        Index,
        "too many indices for a tensor of {} dims",
        x.rank()
    );
    let end = first + mask.rank();
    ensure!(
        same_sizes(&mask.shape(), &x.shape()[first..end]),
        Index,
        "the mask must have the sizes of the dims that it indexes"
    );
    Ok(Some(mask.reshape(&[mask.shape(), vec![Size::ONE; x.rank() - end]].concat())))
}

#[aten(index_put, index_put_, _unsafe_index_put)]
pub fn index_put(
    x: Tensor,
    indices: Vec<Option<Tensor>>,
    values: Tensor,
    #[default(false)] accumulate: bool,
) -> Result<Tensor> {
    if values.numel().equals(1)
        && let Some(mask) = lone_mask(x, &indices)?
    {
        ensure!(
            !accumulate || values.dtype() == x.dtype(),
            Runtime,
            "the values must have the tensor's dtype"
        );
        let value = values.reshape(&[]).to(x.dtype());
        return Ok(mask.select(if accumulate { x + value } else { value }, x).like(x));
    }
    let (places, _) = locate(x, &indices)?;
    ensure!(values.dtype() == x.dtype(), Runtime, "the values must have the tensor's dtype");
    check_expands(&values.shape(), &places.shape)?;
    Ok(places.write(x, values, accumulate.then_some(Binary::Add)).like(x))
}

#[aten]
fn _index_put_impl_(
    x: Tensor,
    indices: Vec<Option<Tensor>>,
    values: Tensor,
    #[default(false)] accumulate: bool,
    #[default(false)] _unsafe: bool,
) -> Result<Tensor> {
    index_put(x, indices, values, accumulate)
}

//! `x[indices]` and `x[indices] = values`, with a tensor or `None` for each leading dim.

use primfuse_ir::{Binary, Coordinate};

use super::index::{Places, wrapped};
use super::prelude::*;
use super::selection::{coordinates_set, count_set, measure_set};
use crate::layout;
use crate::shape::broadcast;

fn is_mask(index: Tensor) -> bool {
    matches!(index.dtype(), DType::Bool | DType::U8)
}

/// Each tensor among the indices, after the first dim that it indexes. A mask indexes as many as it has.
fn indexed_dims(x: Tensor, indices: &[Option<Tensor>]) -> Result<Vec<(usize, Tensor)>> {
    let width = |index: &Option<Tensor>| index.filter(|&index| is_mask(index)).map_or(1, Tensor::rank);
    let fits = indices.len().max(indices.iter().map(width).sum()) <= x.rank();
    ensure!(fits, Index, "too many indices for a tensor of {} dims", x.rank());
    let (mut given, mut dim) = (Vec::new(), 0);
    for entry in indices {
        if let Some(index) = *entry {
            let is_position = matches!(index.dtype(), DType::I32 | DType::I64);
            ensure!(is_position || is_mask(index), Index, "indices must be int64, int32, uint8 or bool");
            let fits = is_position || same_sizes(&index.shape(), &x.shape()[dim..dim + index.rank()]);
            ensure!(fits, Index, "a mask must have the sizes of the dims that it indexes");
            given.push((dim, if is_position { index } else { index.to(DType::Bool) }));
        }
        dim += width(entry);
    }
    Ok(given)
}

/// The places, and the strides of what eager reads from them.
///
/// A mask stands for the coordinates of its set elements, which are measured unless there is a `count`. The indices
/// broadcast together. Their dims replace the indexed ones if those are adjacent, and else go first.
fn locate(x: Tensor, indices: &[(usize, Tensor)], count: Option<&Size>) -> Result<(Places, Vec<Size>)> {
    let (mut dims, mut given, mut masked) = (Vec::new(), Vec::new(), Vec::new());
    for &(dim, index) in indices {
        if is_mask(index) {
            let (count, mask) =
                count.map_or_else(|| measure_set(index), |count| Ok((count.clone(), index)))?;
            given.extend(coordinates_set(mask, &count).into_iter().map(Tensor::tabulated));
            dims.extend(dim..dim + mask.rank());
            masked.extend(dim..dim + mask.rank());
        } else {
            given.push(index);
            dims.push(dim);
        }
    }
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
        let is_safe = masked.contains(&dim) || crate::shape::is_empty(&shape);
        let checked = if is_safe { index } else { wrapped(index, &x.size(dim))? };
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
    let (places, strides) = locate(x, &indexed_dims(x, &indices)?, None)?;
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

#[aten(index_put, index_put_, _unsafe_index_put)]
pub fn index_put(
    x: Tensor,
    indices: Vec<Option<Tensor>>,
    values: Tensor,
    #[default(false)] accumulate: bool,
) -> Result<Tensor> {
    let indices = indexed_dims(x, &indices)?;
    let lone_mask = indices.first().filter(|(_, index)| indices.len() == 1 && is_mask(*index));
    let is_fill = lone_mask.is_some() && !accumulate && values.numel().equals(1);
    let values = if is_fill { values.reshape(&[]).to(x.dtype()) } else { values };
    ensure!(values.dtype() == x.dtype(), Runtime, "the values must have the tensor's dtype");
    // A lone mask is never measured: either the values repeat over its elements, or they tell its count.
    let mut count = None;
    if let Some(&(first, mask)) = lone_mask {
        let (shape, end) = (x.shape(), first + mask.rank());
        let block = |middle: &[Size]| [&shape[..first], middle, &shape[end..]].concat();
        count = values.shape().into_iter().rev().nth(x.rank() - end).filter(|count| !count.equals(1));
        let Some(count) = &count else {
            check_expands(&values.shape(), &block(&[Size::ONE]))?;
            let values = values.expand(&block(&[Size::ONE])).reshape(&block(&vec![Size::ONE; mask.rank()]));
            let mask = mask.reshape(&[mask.shape(), vec![Size::ONE; x.rank() - end]].concat());
            return Ok(mask.select(if accumulate { x + values } else { values }, x).like(x));
        };
        let mismatch = || error!(Runtime, "there must be a value for each element that the mask selects");
        ensure!(!mask.is_empty() || count.equals(0), Runtime, "{}", mismatch().message);
        require(count_set(mask).equal(count), mismatch)?;
    }
    let (places, _) = locate(x, &indices, count.as_ref())?;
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

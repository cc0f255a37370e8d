//! Reading and writing along one dim, at the positions in a tensor of indices.

use primfuse_ir::{Binary, Coordinate, ErrorKind};

use super::prelude::*;
use crate::shape::{replaced, without};
use crate::tensor::extremes;

/// Where in a tensor each element of a block of `shape` lies.
pub struct Places {
    pub shape: Vec<Size>,
    pub coordinates: Vec<Coordinate>,
    /// These broadcast to the shape.
    pub indices: Vec<Tensor>,
}

impl Places {
    /// Whole slices: the index's dims take the place of `dim`.
    pub fn slices(x: Tensor, dim: usize, index: Tensor) -> Self {
        let (own, rank) = (x.shape(), index.rank());
        let coordinate = |other: usize| match other.cmp(&dim) {
            std::cmp::Ordering::Less => Coordinate::Dim(other),
            std::cmp::Ordering::Equal => Coordinate::Operand(1),
            std::cmp::Ordering::Greater => Coordinate::Dim(other + rank - 1),
        };
        Self {
            shape: [&own[..dim], &index.shape(), &own[dim + 1..]].concat(),
            coordinates: (0..own.len()).map(coordinate).collect(),
            indices: vec![index.reshape(&[index.shape(), vec![Size::ONE; own.len() - dim - 1]].concat())],
        }
    }

    /// Single elements: the index has a position along `dim` for each.
    fn elements(dim: usize, index: Tensor) -> Self {
        let coordinate = |own| if own == dim { Coordinate::Operand(1) } else { Coordinate::Dim(own) };
        Self {
            shape: index.shape(),
            coordinates: (0..index.rank()).map(coordinate).collect(),
            indices: vec![index],
        }
    }

    fn expanded(&self) -> Vec<Tensor> {
        self.indices.iter().map(|index| index.to(DType::I64).expand(&self.shape)).collect()
    }

    pub fn read(&self, x: Tensor) -> Tensor {
        if x.is_empty() || crate::shape::is_empty(&self.shape) {
            return Tensor::full(0, x.dtype(), &self.shape);
        }
        x.gather(&self.coordinates, &self.expanded())
    }

    pub fn write(&self, x: Tensor, updates: Tensor, combine: Option<Binary>) -> Tensor {
        x.scatter(updates.to(x.dtype()).expand(&self.shape), &self.coordinates, &self.expanded(), combine)
    }

    /// Folds the updates into `x`, or only into each other.
    fn reduce(&self, x: Tensor, updates: Tensor, reduce: &str, include_self: bool) -> Result<Tensor> {
        let [least, greatest] = extremes(x.dtype()).map(|end| primfuse_ir::trace::constant(end, &[]).into());
        let (op, identity) = match reduce {
            "sum" | "mean" => (Binary::Add, 0.into()),
            "prod" => (Binary::Mul, 1.into()),
            "amax" | "max" => (Binary::Max, least),
            "amin" | "min" => (Binary::Min, greatest),
            _ => bail!(Runtime, "reduce must be sum, prod, mean, amax or amin"),
        };
        let total =
            self.write(if include_self { x } else { self.write(x, identity, None) }, updates, Some(op));
        if reduce != "mean" {
            return Ok(total);
        }
        Promotion::Numbers.apply(x.dtype())?;
        let counts = Tensor::full(i64::from(include_self), DType::I64, &x.shape());
        let counts = self.write(counts, 1.into(), Some(Binary::Add)).max(1);
        if x.dtype().is_float() {
            Ok(total / counts)
        } else {
            Ok(super::arithmetic::floor_divide(total, counts)?.to(x.dtype()))
        }
    }
}

/// The index as int64, which has to be in `0..extent`.
pub fn within(index: Tensor, extent: &Size, kind: ErrorKind) -> Result<Tensor> {
    let index = index.to(DType::I64);
    require(index.ge(0) & index.lt(extent), || primfuse_ir::Error::new(kind, "an index is out of range"))?;
    Ok(index)
}

/// The same, where a negative index counts from the end.
pub fn wrapped(index: Tensor, extent: &Size) -> Result<Tensor> {
    let index = index.to(DType::I64);
    within(index.lt(0).select(index + extent, index), extent, ErrorKind::Index)
}

fn check_index_dtype(index: Tensor) -> Result<()> {
    ensure!(matches!(index.dtype(), DType::I32 | DType::I64), Runtime, "indices must be int32 or int64");
    Ok(())
}

/// These operators take a 0-d tensor for one of a single element.
fn with_a_dim(x: Tensor) -> Tensor {
    if x.rank() == 0 { x.unsqueeze(0) } else { x }
}

#[aten]
fn embedding(
    weight: Tensor,
    indices: Tensor,
    #[default(-1)] _padding_idx: Size,
    #[default(false)] _scale_grad_by_freq: bool,
    #[default(false)] _sparse: bool,
) -> Result<Tensor> {
    ensure!(weight.rank() == 2, Runtime, "the weight must have 2 dims");
    check_index_dtype(indices)?;
    Ok(Places::slices(weight, 0, within(indices, &weight.size(0), ErrorKind::Index)?).read(weight))
}

/// As in eager, an index out of range is passed over like the padding.
#[aten]
fn embedding_dense_backward(
    grad_output: Tensor,
    indices: Tensor,
    num_weights: Size,
    padding_idx: Size,
    scale_grad_by_freq: bool,
) -> Result<Tensor> {
    check_index_dtype(indices)?;
    let (rank, rows) = (indices.rank(), indices.to(DType::I64));
    let fits = grad_output.rank() == rank + 1 && same_sizes(&grad_output.shape()[..rank], &indices.shape());
    ensure!(fits, Runtime, "grad_output must have a row for each index");
    let shape = [num_weights.clone(), grad_output.size(rank)];
    check_extents(&shape)?;
    let mut grad = grad_output;
    if scale_grad_by_freq {
        let zeros = Tensor::full(0, DType::I64, &shape[..1]);
        let places = Places::slices(zeros, 0, rows);
        grad = grad / places.read(places.write(zeros, 1.into(), Some(Binary::Add))).unsqueeze(rank);
    }
    let counted = rows.not_equal(&padding_idx) & rows.ge(0) & rows.lt(&num_weights);
    let zeros = Tensor::full(0, grad.dtype(), &shape);
    Ok(Places::slices(zeros, 0, rows).write(
        zeros,
        counted.unsqueeze(rank).select(grad, 0),
        Some(Binary::Add),
    ))
}

/// `x` with at least one dim, the wrapped `dim`, and the index as a vector.
fn slice_arguments(x: Tensor, dim: i64, index: Tensor) -> Result<(Tensor, usize, Tensor)> {
    let dim = x.dim(dim)?;
    ensure!(index.rank() <= 1, Index, "the index must be a vector");
    check_index_dtype(index)?;
    Ok((with_a_dim(x), dim, with_a_dim(index)))
}

#[aten]
fn index_select(x: Tensor, dim: i64, index: Tensor) -> Result<Tensor> {
    let (source, dim, index) = slice_arguments(x, dim, index)?;
    ensure!(x.rank() > 0 || index.numel().equals(1), Runtime, "a 0-d tensor takes a single index");
    ensure!(index.is_empty() || source.size(dim).exceeds(0), Runtime, "the indexed dim is empty");
    // Eager has a kernel of its own for dim 1, with another class of error.
    let kind = if dim == 1 { ErrorKind::Runtime } else { ErrorKind::Index };
    let selected = Places::slices(source, dim, within(index, &source.size(dim), kind)?).read(source);
    Ok(if x.rank() == 0 { selected.reshape(&[]) } else { selected })
}

/// Runs `write` on `x` and `source`, which has a slice for each index.
fn write_slices(
    x: Tensor,
    dim: i64,
    index: Tensor,
    source: Tensor,
    [miscounted, out_of_range]: [ErrorKind; 2],
    write: impl FnOnce(Places, Tensor, Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let ((base, dim, index), source) = (slice_arguments(x, dim, index)?, with_a_dim(source));
    ensure!(source.dtype() == x.dtype(), Runtime, "the source must have the tensor's dtype");
    let fits = source.rank() == base.rank()
        && same_sizes(&without(&source.shape(), &[dim]), &without(&base.shape(), &[dim]));
    ensure!(fits, Runtime, "the source must have the tensor's sizes, except in dim {dim}");
    if !source.size(dim).equals(index.numel()) {
        return Err(primfuse_ir::Error::new(miscounted, "the source must have a slice for each index"));
    }
    let places = Places::slices(base, dim, within(index, &base.size(dim), out_of_range)?);
    Ok(write(places, base, source)?.reshape(&x.shape()))
}

#[aten(index_copy, index_copy_)]
fn index_copy(x: Tensor, dim: i64, index: Tensor, source: Tensor) -> Result<Tensor> {
    ensure!(index.dtype() == DType::I64, Runtime, "the index must be int64");
    write_slices(x, dim, index, source, [ErrorKind::Index; 2], |places, x, source| {
        Ok(places.write(x, source, None))
    })
}

#[aten(index_add, index_add_)]
fn index_add(
    x: Tensor,
    dim: i64,
    index: Tensor,
    source: Tensor,
    #[default(1)] alpha: Scalar,
) -> Result<Tensor> {
    // Eager makes some calls into a `scatter_add`, with that operator's class of error.
    let outer = x.rank() > 1 && [0, x.rank() - 1].contains(&x.dim(dim)?);
    let scatters = outer && index.dtype() == DType::I64 && alpha.known() == Some(1.0);
    let out_of_range = if scatters { ErrorKind::Runtime } else { ErrorKind::Index };
    write_slices(x, dim, index, source, [ErrorKind::Runtime, out_of_range], |places, x, source| {
        Ok(places.write(x, source * alpha.cast(x.dtype())?, Some(Binary::Add)))
    })
}

#[aten(index_reduce, index_reduce_)]
fn index_reduce(
    x: Tensor,
    dim: i64,
    index: Tensor,
    source: Tensor,
    reduce: String,
    #[default(true)] include_self: bool,
) -> Result<Tensor> {
    ensure!(reduce != "sum", Runtime, "reduce must be prod, mean, amax or amin");
    write_slices(x, dim, index, source, [ErrorKind::Runtime, ErrorKind::Index], |places, x, source| {
        places.reduce(x, source, &reduce, include_self)
    })
}

#[aten(index_fill.int_Scalar, index_fill.int_Tensor, index_fill_.int_Scalar, index_fill_.int_Tensor)]
fn index_fill(x: Tensor, dim: i64, index: Tensor, value: Tensor) -> Result<Tensor> {
    ensure!(value.rank() == 0, Runtime, "the value must be a number or a 0-d tensor");
    ensure!(index.dtype() == DType::I64, Index, "the index must be int64");
    ensure!(index.rank() <= 1, Runtime, "the index must be a vector");
    let (base, dim, index) = slice_arguments(x, dim, index)?;
    let places = Places::slices(base, dim, wrapped(index, &base.size(dim))?);
    Ok(places.write(base, Scalar::of(value).cast(x.dtype())?, None).reshape(&x.shape()).like(x))
}

/// The places that `gather` reads and `scatter` writes, in `x` with at least one dim.
fn element_places(x: Tensor, dim: i64, index: Tensor) -> Result<Places> {
    let (dim, x, index) = (x.dim(dim)?, with_a_dim(x), with_a_dim(index));
    if index.is_empty() {
        return Ok(Places::elements(dim, Tensor::full(0, DType::I64, &vec![Size::ZERO; x.rank()])));
    }
    check_index_dtype(index)?;
    ensure!(index.rank() == x.rank(), Runtime, "the index must have as many dims as the tensor");
    let fits = is_inside(&replaced(&index.shape(), dim, 0), &x.shape());
    ensure!(fits, Runtime, "the index must be no larger than the tensor, except in dim {dim}");
    Ok(Places::elements(dim, within(index, &x.size(dim), ErrorKind::Runtime)?))
}

fn is_inside(part: &[Size], whole: &[Size]) -> bool {
    part.len() == whole.len() && part.iter().zip(whole).all(|(part, whole)| !part.exceeds(whole))
}

#[aten]
fn gather(x: Tensor, dim: i64, index: Tensor, #[default(false)] _sparse_grad: bool) -> Result<Tensor> {
    Ok(element_places(x, dim, index)?.read(with_a_dim(x)).reshape(&index.shape()))
}

/// Runs `write` on `x` and the corner of `src` that the index covers. A number stands for all elements.
fn write_elements(
    x: Tensor,
    dim: i64,
    index: Tensor,
    src: Tensor,
    write: impl FnOnce(&Places, Tensor, Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let places = element_places(x, dim, index)?;
    ensure!(src.is_number() || src.dtype() == x.dtype(), Runtime, "src must have the tensor's dtype");
    let updates = if index.is_empty() {
        0.into()
    } else if src.is_number() {
        Scalar::of(src).cast(x.dtype())?
    } else {
        let src = with_a_dim(src);
        ensure!(is_inside(&places.shape, &src.shape()), Runtime, "the index must be no larger than src");
        places.shape.iter().enumerate().fold(src, |corner, (dim, extent)| corner.slice(dim, 0, extent, 1))
    };
    Ok(write(&places, with_a_dim(x), updates)?.reshape(&x.shape()))
}

#[aten(scatter.src, scatter.reduce, scatter_.src, scatter_.reduce)]
fn scatter(x: Tensor, dim: i64, index: Tensor, src: Tensor, reduce: Option<String>) -> Result<Tensor> {
    let combine = match reduce.as_deref() {
        None => None,
        Some("add") => Some(Binary::Add),
        Some("multiply") => Some(Binary::Mul),
        Some(_) => bail!(Runtime, "reduce must be add or multiply"),
    };
    write_elements(x, dim, index, src, |places, x, src| Ok(places.write(x, src, combine)))
}

#[aten(scatter.value, scatter.value_reduce, scatter_.value, scatter_.value_reduce)]
fn scatter_value(
    x: Tensor,
    dim: i64,
    index: Tensor,
    value: Scalar,
    reduce: Option<String>,
) -> Result<Tensor> {
    scatter(x, dim, index, *value, reduce)
}

#[aten(scatter_add, scatter_add_)]
fn scatter_add(x: Tensor, dim: i64, index: Tensor, src: Tensor) -> Result<Tensor> {
    scatter(x, dim, index, src, Some("add".into()))
}

#[aten(scatter_reduce.two, scatter_reduce_.two)]
fn scatter_reduce(
    x: Tensor,
    dim: i64,
    index: Tensor,
    src: Tensor,
    reduce: String,
    #[default(true)] include_self: bool,
) -> Result<Tensor> {
    write_elements(x, dim, index, src, |places, x, src| places.reduce(x, src, &reduce, include_self))
}

/// The index into the flattened `x`, checked and counted from the start.
fn flat_index(x: Tensor, index: Tensor) -> Result<Tensor> {
    ensure!(index.dtype() == DType::I64, Runtime, "the index must be int64");
    ensure!(index.is_empty() || !x.is_empty(), Index, "an empty tensor has no element to index");
    wrapped(index, &x.numel())
}

#[aten]
fn take(x: Tensor, index: Tensor) -> Result<Tensor> {
    let flat = x.flattened();
    Ok(Places::slices(flat, 0, flat_index(x, index)?).read(flat))
}

#[aten(put, put_)]
fn put(x: Tensor, index: Tensor, source: Tensor, #[default(false)] accumulate: bool) -> Result<Tensor> {
    ensure!(source.dtype() == x.dtype(), Runtime, "the source must have the tensor's dtype");
    let index = flat_index(x, index)?;
    ensure!(source.numel().equals(index.numel()), Index, "the source must have an element for each index");
    let [index, source] = [index, source].map(|each| each.reshape(&[index.numel()]));
    // Flattening costs a copy, and keeping the dims costs divisions for each index.
    let base = if x.rank() > 0 && (index.numel() * 16).less(x.numel()) { x } else { x.flattened() };
    let shape = base.shape();
    let coordinate = |dim: usize| {
        let outer = index / &shape[dim + 1..].iter().product::<Size>();
        if dim == 0 { outer } else { outer % &shape[dim] }
    };
    let places = Places {
        shape: index.shape(),
        coordinates: (1..=shape.len()).map(Coordinate::Operand).collect(),
        indices: (0..shape.len()).map(coordinate).collect(),
    };
    Ok(places.write(base, source, accumulate.then_some(Binary::Add)).reshape(&x.shape()).like(x))
}

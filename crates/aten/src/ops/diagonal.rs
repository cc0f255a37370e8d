//! Diagonals, and matrices that are made of them.

use primfuse_ir::{Coordinate, ErrorKind, Value, trace};

use super::index::{Places, within};
use super::prelude::*;
use super::view::zeros_for;
use crate::shape::{inserted, replaced, without, wrap_dim};

/// A diagonal of the matrices in two dims of a tensor.
struct Diagonal {
    dims: [usize; 2],
    starts: [Size; 2],
    length: Size,
    /// The other dims, and then the diagonal's.
    shape: Vec<Size>,
}

fn matrix_dims(dim1: i64, dim2: i64, rank: usize) -> Result<[usize; 2]> {
    let dims = [wrap_dim(dim1, rank)?, wrap_dim(dim2, rank)?];
    ensure!(dims[0] != dims[1], Runtime, "the two dims of a diagonal must differ");
    Ok(dims)
}

impl Diagonal {
    fn new(x: Tensor, offset: i64, dim1: i64, dim2: i64) -> Result<Self> {
        let dims = matrix_dims(dim1, dim2, x.rank())?;
        let starts = [offset.saturating_neg().max(0), offset.max(0)].map(Size::from);
        let [rows, columns] = [0, 1].map(|n| x.size(dims[n]) - &starts[n]);
        let length = if rows.exceeds(&columns) { columns } else { rows };
        let (length, starts) =
            if length.exceeds(0) { (length, starts) } else { (Size::ZERO, [Size::ZERO; 2]) };
        Ok(Self { dims, starts, shape: [without(&x.shape(), &dims), vec![length.clone()]].concat(), length })
    }

    fn places(&self) -> Places {
        let coordinate = |dim: usize| match self.dims.iter().position(|&own| own == dim) {
            Some(n) => Coordinate::Operand(n + 1),
            None => Coordinate::Dim(dim - self.dims.iter().filter(|&&own| own < dim).count()),
        };
        Places {
            shape: self.shape.clone(),
            coordinates: (0..=self.shape.len()).map(coordinate).collect(),
            indices: self
                .starts
                .iter()
                .map(|start| Tensor::iota(DType::I64, self.length.clone()) + start)
                .collect(),
        }
    }

    /// `zeros` with the elements on this diagonal. It is elementwise, so its consumers need not store it.
    fn drawn(&self, zeros: Tensor, elements: Tensor) -> Tensor {
        let ([first, second], last) = (self.dims, elements.rank() - 1);
        let (none, below) = (vec![Size::ZERO; last + 1], zeros.size(first) - &self.starts[0] - &self.length);
        let by_row =
            elements.padded(&replaced(&none, last, &self.starts[0]), &replaced(&none, last, below), 0.into());
        let by_row = by_row.move_dim(last, first - usize::from(second < first)).unsqueeze(second);
        let dtype = index_dtype(&(zeros.size(first) + zeros.size(second)));
        let [row, column] = [0, 1].map(|n| {
            Tensor::iota(dtype, zeros.size(self.dims[n])).along(self.dims[n], zeros.rank()) - &self.starts[n]
        });
        row.equal(column).select(by_row, zeros)
    }
}

#[aten(aliases)]
fn diagonal(
    x: Tensor,
    #[default(0)] offset: i64,
    #[default(0)] dim1: i64,
    #[default(1)] dim2: i64,
) -> Result<Tensor> {
    let (diagonal, Layout { strides, offset, .. }) = (Diagonal::new(x, offset, dim1, dim2)?, x.layout());
    let [down, across] = diagonal.dims.map(|dim| &strides[dim]);
    let offset = offset + down * &diagonal.starts[0] + across * &diagonal.starts[1];
    Ok(x.view(
        diagonal.places().read(x),
        [without(&strides, &diagonal.dims), vec![down + across]].concat(),
        offset,
    ))
}

#[aten]
fn diagonal_scatter(
    x: Tensor,
    src: Tensor,
    #[default(0)] offset: i64,
    #[default(0)] dim1: i64,
    #[default(1)] dim2: i64,
) -> Result<Tensor> {
    let places = Diagonal::new(x, offset, dim1, dim2)?.places();
    ensure!(
        same_sizes(&src.shape(), &places.shape),
        Runtime,
        "src must have the diagonal's size {:?}",
        hints(&places.shape)
    );
    Ok(places.write(x, src, None).replacing(x))
}

#[aten]
fn diagonal_backward(
    grad_output: Tensor,
    input_sizes: Vec<Size>,
    offset: i64,
    dim1: i64,
    dim2: i64,
) -> Result<Tensor> {
    let zeros = zeros_for(grad_output, &input_sizes)?;
    let diagonal = Diagonal::new(zeros, offset, dim1, dim2)?;
    check_expands(&grad_output.shape(), &diagonal.shape)?;
    Ok(diagonal.drawn(zeros, grad_output.expand(&diagonal.shape)))
}

#[aten]
fn diag_embed(
    x: Tensor,
    #[default(0)] offset: i64,
    #[default(-2)] dim1: i64,
    #[default(-1)] dim2: i64,
) -> Result<Tensor> {
    let mut dims = matrix_dims(dim1, dim2, x.rank() + 1)?;
    dims.sort();
    let mut shape = x.shape();
    let side = shape.pop().expect("with the new dim there are two") + offset.saturating_abs();
    diagonal_backward(
        x,
        dims.iter().fold(shape, |shape, &dim| inserted(&shape, dim, &side)),
        offset,
        dim1,
        dim2,
    )
}

#[aten(trace)]
fn trace_of(x: Tensor) -> Result<Tensor> {
    let dtype = if Promotion::Numbers.apply(x.dtype())?.is_float() { x.dtype() } else { DType::I64 };
    ensure!(x.rank() == 2, Runtime, "expected a matrix");
    Ok(diagonal(x, 0, 0, 1)?.to(dtype).sum(&[0]).squeeze(&[0]))
}

#[aten]
fn block_diag(tensors: Vec<Tensor>) -> Result<Tensor> {
    ensure!(tensors.iter().all(|tensor| tensor.rank() <= 2), Runtime, "each tensor must have at most 2 dims");
    if tensors.is_empty() {
        return Ok(Tensor::full(0, default_dtype(), &[Size::ONE, Size::ZERO]));
    }
    let as_matrix =
        |tensor: &Tensor| tensor.reshape(&[vec![Size::ONE; 2 - tensor.rank()], tensor.shape()].concat());
    let blocks: Vec<Tensor> = tensors.iter().map(as_matrix).collect();
    let (dtype, shape) =
        (result_type(&tensors), [0, 1].map(|dim| blocks.iter().map(|block| block.size(dim)).sum()));
    let (mut matrix, mut corner) = (Tensor::full(0, dtype, &shape), [Size::ZERO; 2]);
    for block in blocks {
        matrix = matrix.updated(block.to(dtype), &corner, &[1, 1]);
        corner = [0, 1].map(|dim| &corner[dim] + block.size(dim));
    }
    Ok(matrix)
}

/// Each element's row less its column, in a matrix of this size.
fn depths(rows: Size, columns: Size) -> Tensor {
    let dtype = index_dtype(&(&rows + &columns));
    Tensor::iota(dtype, rows).unsqueeze(1) - Tensor::iota(dtype, columns)
}

#[aten(eye, eye.m)]
fn eye(n: Size, m: Option<Size>, options: Options) -> Result<Tensor> {
    let m = m.unwrap_or(n.clone());
    check_extents(&[n.clone(), m.clone()])?;
    Ok(depths(n, m).equal(0).to(options.dtype.unwrap_or(default_dtype())))
}

/// Where each of the rows ends up, if row `n` is swapped with row `pivots[.., n]` for one `n` after another.
fn swapped_rows(pivots: Tensor, rows: Size) -> Tensor {
    let last = pivots.rank() - 1;
    let start = Tensor::iota(DType::I32, rows.clone()).expand(&replaced(&pivots.shape(), last, rows));
    if pivots.is_empty() {
        return start;
    }
    let swap = |state: &[Value]| {
        let [n, places] = [state[0], state[1]].map(Tensor::from);
        let pivot = pivots.take_along(last, n.expand(&replaced(&pivots.shape(), last, 1))).to(DType::I32);
        let row = n.to(DType::I32);
        vec![
            (n + 1).value(),
            places.equal(row).select(pivot, places.equal(pivot).select(row, places)).value(),
        ]
    };
    let unfinished = |state: &[Value]| Tensor::from(state[0]).lt(&pivots.size(last)).value();
    trace::repeat_while(&[Tensor::from(0).value(), start.value()], unfinished, swap)[1].into()
}

#[aten]
#[allow(non_snake_case, reason = "the names are PyTorch's")]
fn lu_unpack(
    LU_data: Tensor,
    LU_pivots: Tensor,
    #[default(true)] unpack_data: bool,
    #[default(true)] unpack_pivots: bool,
) -> Result<[Tensor; 3]> {
    ensure!(LU_data.rank() >= 2, Runtime, "LU_data must have at least 2 dims");
    let (dtype, last) = (LU_data.dtype(), LU_data.rank() - 1);
    let (rows, columns) = (LU_data.size(last - 1), LU_data.size(last));
    let side = if rows.exceeds(&columns) { columns.clone() } else { rows.clone() };
    let [zero, one] = [0, 1].map(|number| Tensor::full(number, dtype, &[]));
    let mut factors = [zero.expand(&[Size::ZERO]); 3];
    if unpack_pivots {
        LU_pivots.check_like(
            "LU_pivots",
            DType::I32,
            &replaced(&LU_data.shape()[..last], last - 1, &side),
        )?;
        let places = swapped_rows(within(LU_pivots - 1, &rows, ErrorKind::Runtime)?, rows.clone());
        factors[0] = places.unsqueeze(last).equal(Tensor::iota(DType::I32, rows.clone())).to(dtype);
    }
    if unpack_data {
        let below = depths(rows, side.clone());
        factors[1] = below.gt(0).select(LU_data.slice(last, 0, &side, 1), below.equal(0).select(one, zero));
        factors[2] = depths(side.clone(), columns).le(0).select(LU_data.slice(last - 1, 0, side, 1), zero);
    }
    Ok(factors)
}

/// The rows and the columns of a matrix's elements up to the diagonal at `offset`, in row-major order or
/// `backward`.
fn lower_positions(rows: i64, columns: i64, offset: i64, backward: bool) -> Result<[Tensor; 2]> {
    ensure!(rows >= 0 && columns >= 0, Runtime, "row and col must not be negative");
    // After the empty rows come those that grow by one, and then the full ones.
    let offset = offset.clamp(-rows, columns);
    let (empty, shortest) = ((-offset).max(0), offset.max(0).saturating_add(1));
    let growing = (columns - shortest).clamp(0, rows - empty);
    let (full, halfway) = (rows - empty - growing, shortest as f64 - 0.5);
    let slanted = growing as f64 * (halfway + growing as f64 / 2.0);
    let count = slanted + full as f64 * columns as f64;
    // The square root has to tell neighbouring radicands apart.
    let radicand = 2.0 * count + halfway * halfway;
    ensure!(radicand < 2f64.powi(50), Unsupported, "the positions may not be exact in float64");
    let (dtype, count) =
        (if radicand < 2f64.powi(21) { DType::F32 } else { DType::F64 }, Size::from(count as i64));
    let number = Tensor::iota(index_dtype(&count), count);
    let number = if backward { number.reversed(0) } else { number }.to(dtype);
    // Growing row `r` starts at `r * (halfway + r / 2)`.
    let upper = ((number * 2.0 + halfway * halfway).sqrt() - halfway).floor();
    let lower = ((number - (slanted - 0.5)) * (1.0 / columns as f64)).floor();
    let is_upper = number.lt(slanted);
    let start = is_upper.select(upper * (upper * 0.5 + halfway), lower * columns + slanted);
    Ok([
        is_upper.select(upper, lower + growing).to(index_dtype(&rows.into())) + empty,
        (number - start).to(index_dtype(&columns.into())),
    ])
}

fn stacked_positions(positions: [Tensor; 2], options: Options) -> Result<Tensor> {
    let dtype = options.dtype.unwrap_or(DType::I64);
    ensure!(matches!(dtype, DType::I32 | DType::I64), NotImplemented, "not implemented for {dtype}");
    Ok(Tensor::concat(&positions.map(|each| each.to(dtype).unsqueeze(0)), 0))
}

#[aten]
fn tril_indices(
    row: i64,
    col: i64,
    #[default(0)] offset: i64,
    #[default(DType::I64)] options: Options,
) -> Result<Tensor> {
    stacked_positions(lower_positions(row, col, offset, false)?, options)
}

/// An upper triangle is a lower one, turned halfway round.
#[aten]
fn triu_indices(
    row: i64,
    col: i64,
    #[default(0)] offset: i64,
    #[default(DType::I64)] options: Options,
) -> Result<Tensor> {
    let [rows, columns] = lower_positions(row, col, col.saturating_sub(row).saturating_sub(offset), true)?;
    stacked_positions([(row - 1) - rows, (col - 1) - columns], options)
}

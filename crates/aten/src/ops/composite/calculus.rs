//! Differences, derivatives and integrals of samples.

use super::prelude::*;

fn checked_dim(x: Tensor, dim: i64) -> Result<usize> {
    ensure!(x.rank() > 0, Runtime, "the input must have at least one dim");
    x.dim(dim)
}

/// All elements but the last, and all but the first.
fn neighbours(x: Tensor, dim: usize) -> Result<[Tensor; 2]> {
    Ok([call!(slice.Tensor(x, dim, 0, -1)), call!(slice.Tensor(x, dim, 1))])
}

#[aten]
fn diff(
    x: Tensor,
    #[default(1)] n: i64,
    #[default(-1)] dim: i64,
    prepend: Option<Tensor>,
    append: Option<Tensor>,
) -> Result<Tensor> {
    let dim = checked_dim(x, dim)?;
    ensure!(n >= 0, Runtime, "n must not be negative");
    let pieces: Vec<Tensor> = [prepend, Some(x), append].into_iter().flatten().collect();
    ensure!(pieces.iter().all(|own| own.rank() == x.rank()), Runtime, "what is added must have as many dims");
    let mut x = if n > 0 && pieces.len() > 1 { call!(cat(pieces, dim)) } else { call!(clone(x)) };
    let n = if x.size(dim).less(n) { x.size(dim).specialize() } else { n };
    crate::limits::check_pieces(n)?;
    for _ in 0..n {
        let [earlier, later] = neighbours(x, dim)?;
        x = if x.dtype() == DType::Bool {
            call!(logical_xor(later, earlier))
        } else {
            call!(sub.Tensor(later, earlier))
        };
    }
    Ok(x)
}

/// Twice the area of each trapezoid, and the dim that counts them. `points` are coordinates, or a number's spacing.
fn doubled_areas(y: Tensor, points: Tensor, dim: i64) -> Result<(Tensor, usize)> {
    let dim = y.dim(dim)?;
    ensure!(y.rank() > 0, Index, "a 0-d tensor has no dims");
    ensure!(y.dtype() != DType::Bool && points.dtype() != DType::Bool, Runtime, "bools cannot be integrated");
    let widths = if points.is_number() {
        points * 1.0
    } else {
        let fits = points.rank() != 1 || points.size(0).equals(y.size(dim));
        ensure!(fits, Runtime, "there must be one x for each sample");
        let padded = [vec![Size::ONE; y.rank().saturating_sub(points.rank())], points.shape()].concat();
        let points = if points.rank() == 1 { points.along(dim, y.rank()) } else { points.reshape(&padded) };
        diff(points, 1, dim as i64, None, None)?
    };
    let [left, right] = neighbours(y, dim)?;
    Ok((call!(mul.Tensor(call!(add.Tensor(left, right)), widths)), dim))
}

#[aten(trapezoid.x, trapz.x)]
fn trapezoid(y: Tensor, r#x: Tensor, #[default(-1)] dim: i64) -> Result<Tensor> {
    if y.rank() > 0 && y.size(y.dim(dim)?).equals(0) {
        return Ok(call!(sum.dim_IntList(y, [dim]; dtype = y.dtype())));
    }
    let (areas, dim) = doubled_areas(y, r#x, dim)?;
    Ok(call!(div.Tensor(call!(sum.dim_IntList(areas, [dim])), 2.0)))
}

#[aten(trapezoid.dx, trapz.dx)]
fn trapezoid_evenly(y: Tensor, #[default(1)] dx: Scalar, #[default(-1)] dim: i64) -> Result<Tensor> {
    trapezoid(y, *dx, dim)
}

#[aten(cumulative_trapezoid.x)]
fn cumulative_trapezoid(y: Tensor, r#x: Tensor, #[default(-1)] dim: i64) -> Result<Tensor> {
    let (areas, dim) = doubled_areas(y, r#x, dim)?;
    Ok(call!(div.Tensor(call!(cumsum(areas, dim)), 2.0)))
}

#[aten(cumulative_trapezoid.dx)]
fn cumulative_trapezoid_evenly(
    y: Tensor,
    #[default(1)] dx: Scalar,
    #[default(-1)] dim: i64,
) -> Result<Tensor> {
    cumulative_trapezoid(y, *dx, dim)
}

/// The slope of the parabola through three neighbours, or at the ends of a line if `edge_order` is 1.
fn derivative(x: Tensor, dim: usize, spacing: Tensor, edge_order: i64) -> Result<Tensor> {
    let length = x.size(dim);
    ensure!(length.exceeds(edge_order), Runtime, "each dim must have more than edge_order elements");
    let fits = spacing.is_number() || same_sizes(&spacing.shape(), std::slice::from_ref(&length));
    ensure!(fits, Runtime, "there must be one coordinate for each sample");
    let x = x.to(Promotion::IntToFloat.of(&[x, spacing])?);
    let part = |of: Tensor, start: Size, count: &Size| of.slice(dim, start, count, 1);
    let width = |start: Size, count: &Size| match spacing.is_number() {
        true => spacing * 1.0,
        false => {
            let points = spacing.to(x.dtype()).along(dim, x.rank());
            part(points, &start + 1, count) - part(points, start, count)
        }
    };
    // The slope at the first, the middle or the last of each three.
    let slope = |start: Size, count: &Size, at: i64| {
        let [a, b, c] = [0, 1, 2].map(|n| part(x, &start + n, count));
        let [left, right] = [0, 1].map(|n| width(&start + n, count));
        let (first, second) = ((b - a) / left, (c - b) / right);
        match at {
            1 if spacing.is_number() => (c - a) / 2 / left,
            1 => (first * right + second * left) / (left + right),
            0 => first - (second - first) * left / (left + right),
            _ => second + (second - first) * right / (left + right),
        }
    };
    let line = |start: Size| {
        (part(x, &start + 1, &Size::ONE) - part(x, start.clone(), &Size::ONE)) / width(start, &Size::ONE)
    };
    let [first, last] = match edge_order {
        1 => [line(Size::ZERO), line(&length - 2)],
        _ => [slope(Size::ZERO, &Size::ONE, 0), slope(&length - 3, &Size::ONE, 2)],
    };
    Ok(Tensor::concat(&[first, slope(Size::ZERO, &(length - 2), 1), last], dim))
}

#[aten(
    gradient.scalarint,
    gradient.scalararray,
    gradient.array,
    gradient.scalarrayint,
    gradient.scalarrayarray,
    gradient.tensorarrayint,
    gradient.tensorarray
)]
fn gradient(
    x: Tensor,
    spacing: Option<crate::item::Item>,
    dim: Option<Vec<i64>>,
    #[default(1)] edge_order: i64,
) -> Result<Vec<Tensor>> {
    use crate::item::{FromItem, Item};
    ensure!(x.dtype() != DType::U8, Runtime, "not implemented for uint8");
    ensure!(matches!(edge_order, 1 | 2), Runtime, "edge_order must be 1 or 2");
    let dims = crate::shape::wrap_dims(&dim.unwrap_or_else(|| (0..x.rank() as i64).collect()), x.rank())?;
    let spacings = match spacing.unwrap_or(Item::from(1.0)) {
        list @ Item::List(_) => Vec::<Tensor>::from_item(list)?,
        number => vec![Tensor::from_item(number)?; dims.len()],
    };
    ensure!(spacings.len() == dims.len(), Runtime, "there must be a spacing for each dim");
    dims.into_iter().zip(spacings).map(|(dim, spacing)| derivative(x, dim, spacing, edge_order)).collect()
}
